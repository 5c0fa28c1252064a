"""A table over the states that a log holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from valuefn.compiled.rng import fingerprints
from valuefn.core.arrays import Array, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import States, Transitions
from valuefn.errors import InputError
from valuefn.features.columns.basis import MOST_FEATURES, Basis

SMALL_TABLE, WELL_FILLED = 64, 100
"""With at most so many cells, or at least so many visits a cell, other features have little to pool."""


@dataclass(frozen=True)
class StateTable(Basis):
    tabular: ClassVar[bool] = True
    states: Floats
    """One row a cell, in sorted order."""

    @classmethod
    def among(cls, states: Floats) -> Self:
        distinct = states[np.unique(fingerprints(states), return_index=True)[1]]
        return cls(np.ascontiguousarray(distinct[np.lexsort(distinct.T[::-1])]))

    @classmethod
    def of(cls, data: Transitions, most: int) -> Self | None:
        """The table of the states visited, unless it would have more than `most` cells."""
        found, rows = np.empty((0, len(data.states.columns))), data.path().rows
        for part in chunks(len(rows), max(2**16, min(most + 1, 2**20))):
            states = np.concatenate([found, data.states[rows[part]]])
            found = states[np.unique(fingerprints(states), return_index=True)[1]]
            if len(found) > most:
                return None
        return cls.among(found)

    @classmethod
    def whole(cls, data: Transitions) -> Self:
        """The table that the user asked for, unless hardly any state repeats."""
        most = min(MOST_FEATURES, max(10_000, int(0.9 * len(data))))
        if not (table := cls.of(data, most)):
            raise InputError(
                f"The {len(data):,} rows hold more than {most:,} different states, which is too many for a "
                "table. Use fewer or coarser --state columns, or the default method and features."
            )
        return table

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(bundle.arrays["states"])

    @property
    def width(self) -> int:
        return 1

    @property
    def size(self) -> int:
        return len(self.states)

    @cached_property
    def _index(self) -> tuple[Array, Ints]:
        keys = fingerprints(self.states)
        order = np.argsort(keys)
        return keys[order], order

    def of_states(self, states: Floats) -> Ints:
        """Each state's cell, or -1."""
        (keys, order), wanted = self._index, fingerprints(states)
        places = np.searchsorted(keys, wanted).clip(max=self.size - 1)
        return np.where(keys[places] == wanted, order[places], -1)

    def numbered(self, data: Transitions) -> Transitions:
        """The same steps, with the cells as their states."""
        cells = np.concatenate([self.of_states(data.states[part]) for part in chunks(len(data.states))])
        return data.among(States(data.states.variables, list(self.states.T)), cells.clip(min=0))

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        cells = self.of_states(states)[:, None]
        return cells.clip(min=0).astype(np.int32), (cells >= 0).astype(float)

    def bundle(self) -> Bundle:
        return Bundle({"kind": "table"}, {"states": self.states})

    def __str__(self) -> str:
        return "table"
