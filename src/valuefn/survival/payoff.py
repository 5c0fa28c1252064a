"""What a log's value adds up, and how time discounts it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.returns import Bounds, outcome_range
from valuefn.core.transitions import Transitions


@dataclass(frozen=True)
class Payoff:
    earned: Literal["time", "leaving", "arrival"]
    """The time itself, or a reward at the start or at the end of each step."""
    gamma: float
    per: float | None = None
    """The time for which `gamma` discounts, if not for each row."""
    horizon: float | None = None
    """Only what comes within this time counts."""

    @property
    def row_discount(self) -> float:
        return 1.0 if self.per else self.gamma

    @property
    def limit(self) -> float:
        """The most time that can count."""
        return (
            float(self.accrued(np.array(self.horizon))) if self.horizon and self.earned == "time" else np.inf
        )

    def by_time(self) -> "Payoff":
        """The same, with no discount for each row."""
        return self if self.per else replace(self, gamma=1.0)

    def decay(self, times: Floats) -> Floats:
        """The discount on what comes after so long."""
        return self.gamma ** (times / self.per) if self.per else np.ones_like(times)

    def accrued(self, times: Floats) -> Floats:
        """What waiting so long earns, discounted."""
        if self.earned != "time":
            return np.zeros_like(times)
        return (
            (self.decay(times) - 1) * self.per / np.log(self.gamma) if self.per and self.gamma < 1 else times
        )

    def worth(self, wait: Floats, onward: Floats) -> Floats:
        """The value of a wait, after which comes `onward`."""
        return np.minimum(self.accrued(wait) + self.decay(wait) * onward, self.limit)

    def bounds(self, data: Transitions) -> Bounds:
        """The range of a return, going by a log's undiscounted steps."""
        if data.duration is None:
            return outcome_range((steps := self.discounted(data)).reward, steps.discount)
        if self.earned == "time":
            return 0.0, self.limit
        steps, rows = self.discounted(data), ~data.silent | data.silent.all()
        return outcome_range(steps.reward[rows], steps.discount[rows])

    def discounted(self, data: Transitions) -> Transitions:
        """A log's undiscounted steps with their discounts. A silence is no row, so only time discounts it."""
        if data.duration is None:
            return data.discounted(self.gamma)
        decay = self.decay(data.duration)
        reward = self.accrued(data.duration) if self.earned == "time" else data.reward
        discount = data.discount * decay * np.where(data.silent, 1.0, self.row_discount)
        return replace(data, reward=reward * decay if self.earned == "arrival" else reward, discount=discount)
