"""The backward view: TD(λ) with each kind of eligibility trace.

γ' is the step's own discount, and γ that of the step before.

The trace holds αz, not z. With a constant α that changes nothing; with a changing one, each state keeps the
step size that it had when it was visited, as it does in the forward view.
"""

from typing import NamedTuple

from valuefn.compiled import inline, part
from valuefn.compiled.simd import exchange
from valuefn.core.arrays import Floats
from valuefn.core.schedules import Ramp
from valuefn.online.rule import Step, StepSize
from valuefn.online.weights import Weights


@inline
def td_error(w: Weights, step: Step) -> float:
    """δ = r + γ'v' − v"""
    return step.reward + step.discount * step.bootstrap - w.value(step.x)


@part
class Trace(NamedTuple):
    """z = ρ(γλz + ix), or with `replacing` z = x where x is active; then w += αδz."""

    alpha: StepSize
    lam: Ramp
    replacing: bool

    def update(self, w: Weights, step: Step) -> None:
        delta = td_error(w, step)
        w.decay_trace(step.ratio * step.carry * step.previous_discount * self.lam.at(step.time))
        scaled = self.alpha.times(step.x, step.time)
        if self.replacing:
            w.replace_trace(scaled)
        else:
            w.add_to_trace(scaled, step.ratio * step.interest)
        w.add_trace(delta)

    def conclude(self, w: Weights) -> None:
        w.decay_trace(0.0)


@part
class TrueOnline(NamedTuple):
    """z = γλz + (1 − αγλ z·x)x, then w += α(δ + v − v_old)z − α(v − v_old)x, then v_old = v'."""

    alpha: StepSize
    lam: Ramp
    old: Floats

    def update(self, w: Weights, step: Step) -> None:
        v, v_old = w.value(step.x), exchange(self.old, w.value(step.x_next))
        delta = step.reward + step.discount * step.bootstrap - v
        w.decay_trace(step.carry * step.previous_discount * self.lam.at(step.time))
        scaled = self.alpha.times(step.x, step.time)
        w.add_to_trace(scaled, 1 - w.trace_dot(step.x))
        w.add_trace(delta + v - v_old)
        w.add(scaled, v_old - v)

    def conclude(self, w: Weights) -> None:
        w.decay_trace(0.0)
        for j in range(len(self.old)):
            self.old[j] = 0.0


@part
class Emphasis(NamedTuple):
    """F = γρ_previous F + i, z = ρ(γλz + (λi + (1 − λ)F)x), w += αδz."""

    alpha: StepSize
    lam: Ramp
    inherited: Floats
    """γ'ρF of the previous step."""

    def update(self, w: Weights, step: Step) -> None:
        delta, lam = td_error(w, step), self.lam.at(step.time)
        followon = self.inherited[0] + step.interest
        self.inherited[0] = step.discount * step.ratio * followon
        w.decay_trace(step.ratio * step.previous_discount * lam)
        emphasis = lam * step.interest + (1 - lam) * followon
        w.add_to_trace(self.alpha.times(step.x, step.time), step.ratio * emphasis)
        w.add_trace(delta)

    def conclude(self, w: Weights) -> None:
        w.decay_trace(0.0)
        self.inherited[0] = 0.0
