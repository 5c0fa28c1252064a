"""What the numbers in a flat state vector are, and how far they range."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Floats

_STORED = ("name", "low", "high", "levels", "category", "open")
_HUGE = 1e30
"""A bound this large stands for infinity, as the largest float32 does in Gymnasium."""
_LEAST_COVERAGE = 0.05
_OVERSTEP = 0.05
"""The share of its declared range by which a number may pass it, and the range still stand."""


@dataclass(frozen=True)
class Axis:
    """One number of a state."""

    name: str
    low: float
    high: float
    levels: int = 0
    """How many whole numbers it can be, counted from `low`; 0 if it is continuous."""
    category: bool = False
    """Whether its values may be mere labels, with no order."""
    open: bool = False
    """Whether the range is only an estimate, which values may leave."""

    @classmethod
    def discrete(cls, name: str, count: int, start: int = 0) -> Self:
        return cls(name, float(start), float(start + count - 1), int(count), category=True)

    def to_json(self) -> dict[str, Any]:
        return dict(zip(_STORED, astuple(self), strict=True))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(*(data[key] for key in _STORED))

    @property
    def bounded(self) -> bool:
        return max(abs(self.low), abs(self.high)) < _HUGE

    def widened(self, seen: Floats) -> Self:
        """The axis with a range that holds the values seen, if they leave the one that is declared."""
        least, most = float(seen.min()), float(seen.max())
        leeway = 0.0 if self.levels else _OVERSTEP * (self.high - self.low)
        if self.category or (self.low - leeway <= least and most <= self.high + leeway):
            return self
        low, high = min(self.low, least), max(self.high, most)
        return replace(self, low=low, high=high, levels=int(high - low) + 1 if self.levels else 0, open=True)

    def measured(self, seen: Floats) -> Self:
        """The axis with a range that suits the values seen.

        Declared bounds stand unless they are infinite, or so wide that experience fills a sliver of them.
        """
        if self.category or (self.levels and self.levels <= 1 / _LEAST_COVERAGE):
            return self
        least, most = float(seen.min()), float(seen.max())
        if self.bounded and most - least >= _LEAST_COVERAGE * (self.high - self.low):
            return self
        low, high = (float(value) for value in np.quantile(seen, [0.02, 0.98]))
        if low == high:
            low, high = least, most
        if low == high:
            if self.bounded:
                return self
            low, high = low - max(abs(low), 1.0), high + max(abs(high), 1.0)
        return replace(self, low=low, high=high, levels=0, open=True)


Axes = tuple[Axis, ...]


def count_states(axes: Sequence[Axis]) -> int:
    """How many states there are, or 0 if any input is continuous."""
    return math.prod(axis.levels for axis in axes)
