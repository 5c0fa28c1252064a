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
class Backlog(NamedTuple):
    """A ring of the steps that still wait for their update, counted from the oldest."""

    alpha: StepSize
    steps: Array
    where: Ints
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

    def look_back(self, t: int, steps: int, lam: float) -> float:
        """The λ-return from step `t`, cut after so many steps.

        Each step on the way notes its own as `target`.
        """
        last = min(t + steps, self.waiting()) - 1
        target = self.entry(last)["bootstrap"]
        for k in range(last, t - 1, -1):
            each = self.entry(k)
            after = lam * target + (1 - lam) * each["bootstrap"]
            target = each["target"] = each["ratio"] * (each["reward"] + each["discount"] * after)
        return target

    def pop(self) -> Sparse:
        """Forget the oldest step, and give its features."""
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


def backlog(alpha: StepSize, task: Task, steps: int) -> Backlog:
    """Room for so many steps, or for a whole episode."""
    room = min(steps, task.longest or _MOST_STEPS, _MOST_ENTRIES // task.most_active)
    numbers = dict.fromkeys(("reward", "discount", "bootstrap", "ratio", "interest", "target"), float)
    entries = np.zeros(room, scalars(**numbers, time=np.int64, used=np.int64).dtype)
    shape, ring = (room, task.most_active), scalars(oldest=np.int64, count=np.int64)
    return Backlog(
        alpha, entries, np.zeros(shape, np.uint32), np.zeros(shape), sparse(task.most_active), ring
    )


@part
class NStep(NamedTuple):
    """G = r₁ + … + γⁿ⁻¹rₙ + γⁿvₙ, as soon as it is known."""

    backlog: Backlog
    n: Ramp

    def update(self, w: Weights, step: Step) -> None:
        if not step.carry:
            self.conclude(w)
        self.backlog.push(step)
        while self.backlog.waiting() >= round(self.n.at(step.time)) or self.backlog.full():
            self.backlog.look_back(0, self.backlog.waiting(), 1.0)
            self.backlog.apply(w)

    def conclude(self, w: Weights) -> None:
        if self.backlog.waiting():
            self.backlog.look_back(0, self.backlog.waiting(), 1.0)
        while self.backlog.waiting():
            self.backlog.apply(w)


@part
class Seen(NamedTuple):
    """The fingerprints of the feature vectors met in this episode, in an open-addressed table."""

    prints: Array
    episode_of: Ints
    episode: Ints

    def again(self, where: Ints, value: Floats, used: int) -> bool:
        """Whether this vector was met before. From now on it was."""
        key = np.uint64(0)
        for k in range(used):
            key = scramble(key + scramble(np.uint64(where[k] + 1)) + np.float64(value[k]).view(np.uint64))
        slot = np.int64(key % np.uint64(len(self.prints)))
        while self.episode_of[slot] == self.episode[0]:
            if self.prints[slot] == key:
                return True
            slot = (slot + 1) % len(self.prints)
        self.prints[slot], self.episode_of[slot] = key, self.episode[0]
        return False


@part
class Episodic(NamedTuple):
    """At the episode's end, G is the λ-return, or else the sum of `shares` of the `lengths`-step returns."""

    backlog: Backlog
    lam: Ramp
    lengths: Ints
    shares: Floats
    seen: Seen
    """Empty unless only first visits count."""

    def update(self, w: Weights, step: Step) -> None:
        self.backlog.push(step)
        if self.backlog.full():
            self.conclude(w)

    def conclude(self, w: Weights) -> None:
        log = self.backlog
        if log.waiting():
            log.look_back(0, log.waiting(), self.lam.at(log.entry(0)["time"]))
        self.seen.episode[0] += 1
        while log.waiting():
            if len(self.lengths):
                target = 0.0
                for k in range(len(self.lengths)):
                    target += self.shares[k] * log.look_back(0, self.lengths[k], 1.0)
                log.entry(0)["target"] = target
            slot = log.slot(0)
            if len(self.seen.prints) and self.seen.again(
                log.where[slot], log.value[slot], log.entry(0)["used"]
            ):
                log.pop()
            else:
                log.apply(w)


def episodic(
    alpha: StepSize, task: Task, lam: Ramp, mixture: dict[int, float], first_visit: bool
) -> Episodic:
    """Values wait for the end, so an episode that far outlasts its returns is applied in pieces."""
    reach = max(mixture, default=1 / max(1 - task.gamma * max(lam.start, lam.end), 1 / _MOST_STEPS))
    log = backlog(alpha, task, min(max(round(100 * reach), 1000), _MOST_STEPS))
    room = 2 * len(log.steps) * first_visit
    seen = Seen(np.zeros(room, np.uint64), np.zeros(room, np.int64), np.zeros(1, np.int64))
    return Episodic(log, lam, constant([*mixture], np.int64), constant([*mixture.values()], float), seen)
