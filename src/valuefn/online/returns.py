"""The forward view: wait for a return G, then w += α(G − v)x."""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import constant, part, scalars
from valuefn.compiled.rng import scramble
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.schedules import Ramp
from valuefn.features.sparse import Sparse, sparse
from valuefn.online.rule import Step, StepSize, Task
from valuefn.online.weights import Weights

_MOST_STEPS = 100_000
_MOST_ENTRIES = 2**24
"""An episode that outgrows either limit is cut there, and bootstraps."""


@part
class NStepBuffer(NamedTuple):
    """A ring of the steps that still wait for their update, counted from the oldest."""

    alpha: StepSize
    steps: Array
    where: Array
    value: Floats
    x: Sparse
    ring: Array

    def waiting(self) -> int:
        return self.ring[0]["count"]

    def full(self) -> bool:
        return self.waiting() == len(self.steps)

    def slot(self, t: int) -> int:
        slot = self.ring[0]["oldest"] + t
        return slot if slot < len(self.steps) else slot - len(self.steps)

    def entry(self, t: int) -> Any:
        return self.steps[self.slot(t)]

    def push(self, step: Step) -> None:
        slot = self.slot(self.waiting())
        kept = self.steps[slot]
        kept["reward"], kept["discount"], kept["bootstrap"] = step.reward, step.discount, step.bootstrap
        kept["ratio"], kept["interest"], kept["time"] = step.ratio, step.interest, step.time
        kept["used"] = step.x.used[0]
        for k in range(step.x.used[0]):
            self.where[slot, k], self.value[slot, k] = step.x.where[k], step.x.value[k]
        self.ring[0]["count"] += 1

    def lambda_return(self, t: int, steps: int, lam: float) -> float:
        """The λ-return from step `t`, cut after so many steps.

        Each step on the way keeps its own return as `target`.
        """
        last = min(t + steps, self.waiting()) - 1
        target = self.entry(last)["bootstrap"]
        for k in range(last, t - 1, -1):
            each = self.entry(k)
            after = lam * target + (1 - lam) * each["bootstrap"]
            target = each["target"] = each["ratio"] * (each["reward"] + each["discount"] * after)
        return target

    def pop(self) -> Sparse:
        """The oldest step's features. The step leaves the buffer."""
        slot = self.ring[0]["oldest"]
        self.x.used[0] = self.steps[slot]["used"]
        for k in range(self.x.used[0]):
            self.x.where[k], self.x.value[k] = self.where[slot, k], self.value[slot, k]
        self.ring[0]["count"] -= 1
        self.ring[0]["oldest"] = self.slot(1) if self.waiting() else 0
        return self.x

    def apply(self, w: Weights) -> None:
        """Move the oldest step's value toward its target."""
        oldest, x = self.entry(0), self.pop()
        w.add(self.alpha.times(x, oldest["time"]), oldest["interest"] * (oldest["target"] - w.value(x)))


def n_step_buffer(alpha: StepSize, task: Task, steps: int) -> NStepBuffer:
    """An empty buffer with room for so many steps, or for a whole episode if that is less."""
    room = min(steps, task.longest or _MOST_STEPS, _MOST_ENTRIES // task.most_active)
    numbers = dict.fromkeys(("reward", "discount", "bootstrap", "ratio", "interest", "target"), float)
    entries = np.zeros(room, scalars(**numbers, time=np.int64, used=np.int64).dtype)
    where, value = np.zeros((room, task.most_active), np.uint32), np.zeros((room, task.most_active))
    ring = scalars(oldest=np.int64, count=np.int64)
    return NStepBuffer(alpha, entries, where, value, sparse(task.most_active), ring)


@part
class NStep(NamedTuple):
    """G = r₁ + … + γⁿ⁻¹rₙ + γⁿvₙ, as soon as it is known."""

    buffer: NStepBuffer
    n: Ramp

    def update(self, w: Weights, step: Step) -> None:
        if not step.carry:
            self.conclude(w)
        self.buffer.push(step)
        while self.buffer.waiting() >= round(self.n.at(step.time)) or self.buffer.full():
            self.buffer.lambda_return(0, self.buffer.waiting(), 1.0)
            self.buffer.apply(w)

    def conclude(self, w: Weights) -> None:
        if self.buffer.waiting():
            self.buffer.lambda_return(0, self.buffer.waiting(), 1.0)
        while self.buffer.waiting():
            self.buffer.apply(w)


@part
class Visited(NamedTuple):
    """The hashes of the feature vectors met in this episode, in an open-addressed table."""

    keys: Array
    episode_of: Ints
    episode: Ints

    def revisit(self, where: Array, value: Floats, used: int) -> bool:
        """Whether this vector was met before in the episode. It is then recorded."""
        key = np.uint64(0)
        for k in range(used):
            key = scramble(key + scramble(np.uint64(where[k] + 1)) + np.float64(value[k]).view(np.uint64))
        slot = np.int64(key % np.uint64(len(self.keys)))
        while self.episode_of[slot] == self.episode[0]:
            if self.keys[slot] == key:
                return True
            slot = (slot + 1) % len(self.keys)
        self.keys[slot], self.episode_of[slot] = key, self.episode[0]
        return False


@part
class Episodic(NamedTuple):
    """At the episode's end, G is the λ-return, or else the sum of `shares` of the `lengths`-step returns."""

    buffer: NStepBuffer
    lam: Ramp
    lengths: Ints
    shares: Floats
    visited: Visited
    """Empty unless only first visits count."""

    def update(self, w: Weights, step: Step) -> None:
        self.buffer.push(step)
        if self.buffer.full():
            self.conclude(w)

    def conclude(self, w: Weights) -> None:
        buffer, visited = self.buffer, self.visited
        if buffer.waiting():
            buffer.lambda_return(0, buffer.waiting(), self.lam.at(buffer.entry(0)["time"]))
        visited.episode[0] += 1
        while buffer.waiting():
            if len(self.lengths):
                target = 0.0
                for k in range(len(self.lengths)):
                    target += self.shares[k] * buffer.lambda_return(0, self.lengths[k], 1.0)
                buffer.entry(0)["target"] = target
            slot, used = buffer.slot(0), buffer.entry(0)["used"]
            if len(visited.keys) and visited.revisit(buffer.where[slot], buffer.value[slot], used):
                buffer.pop()
            else:
                buffer.apply(w)


def episodic(
    alpha: StepSize, task: Task, lam: Ramp, mixture: dict[int, float], first_visit: bool
) -> Episodic:
    """The rule that updates at an episode's end, or once it has lasted 100 times the reach of a return."""
    reach = max(mixture, default=1 / max(1 - task.discount * max(lam.start, lam.end), 1 / _MOST_STEPS))
    buffer = n_step_buffer(alpha, task, min(max(round(100 * reach), 1000), _MOST_STEPS))
    room = 2 * len(buffer.steps) * first_visit
    visited = Visited(np.zeros(room, np.uint64), np.zeros(room, np.int64), np.zeros(1, np.int64))
    lengths, shares = constant([*mixture], np.int64), constant([*mixture.values()], float)
    return Episodic(buffer, lam, lengths, shares, visited)
