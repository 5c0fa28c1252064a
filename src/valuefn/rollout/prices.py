"""Keeping to limits on side measures, by a price on each that rises while its limit is broken.

It is dual ascent on the logarithm of the price. Each step is divided by the usual size of the excess, so that
it does not depend on the measure's unit.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from valuefn.compiled import constant
from valuefn.core.arrays import Floats, Ints
from valuefn.methods.requirements import Requirement

_FIRST_STEP, _LAST_STEP = 0.05, 0.002
"""They follow the networks' step size, since the policy answers a price ever more slowly."""
_MEMORY = 20
_MARGIN = 0.15
"""The prices aim inside a limit, by this share of the noise in one period's mean."""
_RANGE = 12.0
"""Of a price's logarithm, either way from its first."""


class Prices(NamedTuple):
    requirements: tuple[Requirement, ...]
    columns: Ints
    """Of their measures, among the named numbers."""
    first: Floats
    logs: Floats
    squares: Floats
    """The running mean of each excess's square."""
    charged: Floats
    """What a unit of each named number takes off the reward."""

    @classmethod
    def of(cls, requirements: Sequence[Requirement], names: Sequence[str], reward: float) -> Self:
        """At first, a measure at its limit costs as much as a typical `reward`."""
        count = len(requirements)
        prices = cls(
            requirements=tuple(requirements),
            columns=constant([names.index(each.name) for each in requirements], np.int64),
            first=constant([each.sign * reward / (abs(each.bound) or 1.0) for each in requirements], float),
            logs=np.zeros(count),
            squares=np.zeros(count),
            charged=np.zeros(len(names)),
        )
        prices._charge()
        return prices

    def adjust(self, means: Floats, pace: float) -> None:
        """After a period with these means of the named numbers. `pace` falls from 1 to 0 over a run."""
        pairs = zip(self.requirements, self.columns, strict=True)
        excess = np.array([each.excess(means[column]) for each, column in pairs])
        self.squares[:] += (excess**2 - self.squares) / np.where(self.squares > 0, _MEMORY, 1)
        usual = np.sqrt(self.squares)
        signal = np.divide(excess + _MARGIN * usual, usual, out=np.zeros(len(usual)), where=usual > 0)
        self.logs[:] = (self.logs + (_LAST_STEP + pace * _FIRST_STEP) * signal).clip(-_RANGE, _RANGE)
        self._charge()

    def _charge(self) -> None:
        self.charged[:] = np.bincount(self.columns, self.first * np.exp(self.logs), len(self.charged))
