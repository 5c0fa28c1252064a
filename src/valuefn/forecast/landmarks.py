"""Landmarks: moments of episodes, with all that is known at each."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.forecast.till import Spending


@dataclass(frozen=True)
class Landmarks:
    """What a forecast reads. Each array has one entry a landmark."""

    inputs: Floats
    """The state, then any history, and then the idle time."""
    times: Floats
    """NaN where the date is not known."""
    idle: Floats
    ages: Floats
    """This and `idle` are in operational time. An age is NaN where the episode's first row is not known."""
    strata: Ints
    mark_strata: Ints
    unpaid: Bools
    """Whether the latest row's own reward is still to come."""
    rates: Floats
    """What a unit of time is worth, where spells earn as they go. NaN if that is not known."""
    spent: Floats
    """The fields of `spending` as columns, or none if nothing is bought."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def __len__(self) -> int:
        return len(self.idle)

    def take(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    @property
    def spending(self) -> Spending:
        return Spending(*self.spent.T)
