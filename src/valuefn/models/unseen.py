"""An allowance for a rare event that a state's episodes have not shown yet, and the jackknife cannot see.

After n episodes without it, its chance may still be z² / (n + z²), which is Wilson's (1927) upper limit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Transitions
from valuefn.features.columns.table import StateTable

_Z_SQUARED = 1.96**2
_ENOUGH = 10
"""So many episodes with an event show its size and rate well enough."""
_RARE = 0.06
"""Large surprises are rare events if, in the states that have them, at most this share of episodes do."""


@dataclass(frozen=True)
class UnseenEvents:
    """For states that agree in some columns, how far such an event could move their value."""

    columns: Ints
    cells: StateTable
    margins: Floats

    @classmethod
    def of(cls, data: Transitions, columns: Sequence[int], scale: float, least: float) -> Self | None:
        """From one in `scale` of a log's episodes, or None if no state needs it.

        An event is as large as the surprises that make up most of the variance, and at least `least`.
        """
        episodes, returns = data.episode, data.observed()[0]
        keys = _keys(data.states[data.state], own := np.array(columns, np.int64))
        cells = StateTable.among(keys)
        codes = cells.of_states(keys)
        rows, order = np.bincount(codes), np.lexsort((returns, codes))
        surprises = np.abs(returns - returns[order][np.cumsum(rows) - (rows + 1) // 2][codes])
        surprises *= surprises > 1e-9 * np.abs(returns).max()
        size = max(least, surprises @ (surprises / (surprises @ surprises or 1.0) * surprises))

        def count(among: Bools) -> Floats:
            pairs = np.unique((codes * data.episodes + episodes)[among])
            return np.bincount(pairs // data.episodes, minlength=len(rows)).astype(float) * scale

        seen, events = count(codes >= 0), count(surprises > size / 2)
        if events @ (events / seen) > _RARE * events.sum():  # then any return but the usual one is an event
            events = count(surprises > 0)
        margins = size * _Z_SQUARED / (seen + _Z_SQUARED) * (events < np.minimum(_ENOUGH * scale, seen / 2))
        return (
            cls(own, StateTable(cells.states[margins > 0]), margins[margins > 0]) if margins.any() else None
        )

    def __call__(self, states: Floats) -> Floats:
        return np.append(self.margins, 0.0)[self.cells.of_states(_keys(states, self.columns))]

    def bundle(self) -> Bundle:
        return Bundle({}, {"columns": self.columns, "keys": self.cells.states, "margins": self.margins})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(bundle.arrays["columns"], StateTable(bundle.arrays["keys"]), bundle.arrays["margins"])


def _keys(states: Floats, columns: Ints) -> Floats:
    return np.column_stack([np.zeros(len(states)), states[:, columns]])
