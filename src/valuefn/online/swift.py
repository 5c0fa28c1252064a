"""SwiftTD (Javed, Sharifnassab and Sutton, 2024): true online TD(λ) with a step size αᵢ for each weight.

ln αᵢ follows the meta-gradient, (δ − v_δ)pᵢ. hᵢ estimates how wᵢ moves with ln αᵢ, and p and z̄ are its
traces. Where τ = Σαᵢxᵢ² passes η, the update is scaled down to it, and those step sizes decay.

The meta-gradient is slow to lower a step size that is merely noisy. So with `anneal`, 1/αᵢ also grows by that
share of xᵢ² at each visit, as it would in least squares, and the meta-gradient can raise it again.
"""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import inline, part, scalars
from valuefn.compiled.simd import LANES, blocks, fma, if_above, load, padded, store
from valuefn.core.arrays import Array, Floats
from valuefn.core.schedules import Ramp
from valuefn.features.sparse import Sparse
from valuefn.online.rule import Step, Task
from valuefn.online.weights import Weights

_ALPHA, _H, _H_OLD, _H_TEMP, _P, _Z_BAR, _FRESH, _ROWS = range(8)
_FADED, _LEAST_ALPHA = 1e-5, 1e-10
_LONGEST = 2000
"""About the most steps for which the meta-gradient's traces last."""
_SCALE_MEMORY = 1e-3


@part
class Swift(NamedTuple):
    """The weights that have traces lie side by side in `slots`, so that one loop of vectors serves them."""

    lam: Ramp
    theta: float
    relative: bool
    """Whether θ is divided by the mean square of δ, which frees it from the rewards' unit."""
    eta: float
    decay: float
    anneal: float
    alpha: Floats
    h: Floats
    """For each weight, as they were when it last left its slot."""
    slot: Array
    """For each weight, 1 more than its slot, or 0."""
    owner: Array
    slots: Floats
    scaled: Floats
    now: Array

    def update(self, w: Weights, step: Step) -> None:
        now, x, v = self.now[0], step.x, w.value(step.x)
        v_old = now["old"] if now["begun"] else v
        delta, v_delta = step.reward + step.discount * step.bootstrap - v_old, v - v_old
        now["old"], now["begun"] = w.value(step.x_next), True
        w.decay_trace(step.carry * step.previous_discount * self.lam.at(step.time))
        z_delta = self.enter(w, x)
        w.add_trace(delta)
        w.add(z_delta, -v_delta)
        now["weight"] += _SCALE_MEMORY * (1 - now["weight"])
        now["square"] += _SCALE_MEMORY / now["weight"] * ((delta - v_delta) ** 2 - now["square"])
        theta = self.theta / (now["square"] + 1e-300) if self.relative else self.theta
        for k in range(x.used[0]):
            self.slots[_H_TEMP, self.slot[x.where[k]] - np.uint32(1)] -= z_delta.value[k] * v_delta
        self.adapt(theta * (delta - v_delta), delta, step.discount * self.lam.at(step.time))
        if step.time % 16 == 0:
            self.release(_FADED)

    def enter(self, w: Weights, x: Sparse) -> Sparse:
        """Add x to the traces. Gives z_δ: αx, within the bound."""
        now, slots, tau = self.now[0], self.slots, 0.0
        if now["count"] + x.used[0] > len(self.owner):
            self.release(np.inf)
        for k in range(x.used[0]):
            i = x.where[k]
            if not self.slot[i]:
                s = np.uint64(now["count"])
                self.owner[s], self.slot[i], now["count"] = i, s + np.uint64(1), now["count"] + 1
                slots[_ALPHA, s], slots[_P, s], slots[_Z_BAR, s] = self.alpha[i], 0.0, 0.0
                slots[_H, s] = slots[_H_OLD, s] = slots[_H_TEMP, s] = self.h[i]
            self.scaled[k] = slots[_ALPHA, self.slot[i] - np.uint32(1)] * x.value[k]
            tau += self.scaled[k] * x.value[k]
        for k in range(x.used[0] if tau > self.eta else 0):
            self.scaled[k] *= self.eta / tau
        z_delta, kept = Sparse(x.where, self.scaled, x.used), 1 - w.trace_dot(x)
        w.add_to_trace(z_delta, kept)
        for k in range(x.used[0]):
            s, value, new = self.slot[x.where[k]] - np.uint32(1), x.value[k], self.scaled[k]
            slots[_P, s] += slots[_H_OLD, s] * value
            slots[_FRESH, s] = 1.0
            if self.anneal:
                slots[_ALPHA, s] /= 1 + self.anneal * new * value
            if tau > self.eta:
                slots[_H, s] = slots[_H_OLD, s] = slots[_H_TEMP, s] = slots[_Z_BAR, s] = 0.0
                slots[_ALPHA, s] *= self.decay if value == 1 else self.decay ** (value * value)
            else:
                slots[_Z_BAR, s] += new * (kept - slots[_Z_BAR, s] * value)
                earlier = w.trace_at(x.where[k]) - new
                slots[_H_TEMP, s] = slots[_H, s] * (1 - new * value) - slots[_H_OLD, s] * value * earlier
        return z_delta

    def adapt(self, push: float, delta: float, fading: float) -> None:
        """ln α += push·p/α and h += δz̄, for each slot. Then the traces fade."""
        slots, room = self.slots, self.slots.shape[1]
        for block in range(blocks(self.now[0]["count"])):
            at = block * LANES
            alpha, p = load(slots, _ALPHA * room + at, LANES), load(slots, _P * room + at, LANES)
            z_bar = load(slots, _Z_BAR * room + at, LANES)
            alpha *= _exp(push * p / (alpha + 1e-8))
            alpha = if_above(alpha, self.eta, self.eta, if_above(alpha, _LEAST_ALPHA, alpha, _LEAST_ALPHA))
            h = fma(delta, z_bar, load(slots, _H_TEMP * room + at, LANES))
            store(slots, _H_OLD * room + at, load(slots, _H * room + at, LANES))
            store(slots, _ALPHA * room + at, alpha)
            store(slots, _H * room + at, h)
            store(slots, _H_TEMP * room + at, h)
            store(slots, _P * room + at, fading * p)
            store(slots, _Z_BAR * room + at, fading * z_bar)
            store(slots, _FRESH * room + at, fading * load(slots, _FRESH * room + at, LANES))

    def release(self, below: float) -> None:
        """Free the slots whose traces have faded below this. The last slot fills each gap."""
        now, slots = self.now[0], self.slots
        for s in range(now["count"] - 1, -1, -1):
            if not slots[_FRESH, np.uint64(s)] >= below:
                i, last = self.owner[s], now["count"] - 1
                self.alpha[i], self.h[i] = slots[_ALPHA, s], slots[_H, s]
                self.owner[s], self.slot[self.owner[last]] = self.owner[last], s + 1
                for row in range(_ROWS):
                    slots[row, np.uint64(s)], slots[row, np.uint64(last)] = slots[row, np.uint64(last)], 0.0
                self.slot[i], now["count"] = 0, last

    def conclude(self, w: Weights) -> None:
        w.decay_trace(0.0)
        self.release(np.inf)
        self.now[0]["begun"] = False


@inline
def _exp(x: Any) -> Any:
    """eˣ, as the 16th power of a short series. Steps beyond ±8 count as that."""
    x = if_above(x, 8.0, 8.0, if_above(x, -8.0, x, -8.0)) * (1 / 16)
    y = fma(x, fma(x, fma(x, fma(x, 1 / 24, 1 / 6), 0.5), 1.0), 1.0)
    y *= y
    y *= y
    y *= y
    return y * y


def swift(
    task: Task, alpha: float, lam: Ramp, theta: float, relative: bool, eta: float, decay: float, anneal: float
) -> Swift:
    size = len(task.initial)
    room = min(size + task.most_active, _LONGEST * task.most_active)
    now = scalars(old=float, begun=np.bool_, count=np.int64, square=float, weight=float)
    own = np.full(size, alpha), np.zeros(size), np.zeros(size, np.uint32), np.zeros(room, np.uint32)
    slots = padded((_ROWS, room + -room % LANES))
    return Swift(lam, theta, relative, eta, decay, anneal, *own, slots, np.zeros(task.most_active), now)
