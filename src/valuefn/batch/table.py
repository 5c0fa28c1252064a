"""A table over the states that a log holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.logs.episodes import Episodes, chunks


@dataclass(frozen=True)
class StateTable:
    states: Floats
    """One row a cell, in sorted order."""
    width = 1
    tabular = True
    needs_ridge = False

    @classmethod
    def of(cls, episodes: Episodes, most: int) -> Self | None:
        """The table, unless it would have more than `most` cells."""
        found = np.empty((0, len(episodes.variables)))
        for part in chunks(len(episodes.rows), max(2**16, min(most + 1, 2**20))):
            states = np.concatenate([found, episodes.states(part)])
            found = states[np.unique(fingerprints(states), return_index=True)[1]]
            if len(found) > most:
                return None
        return cls(np.ascontiguousarray(found[np.lexsort(found.T[::-1])]))

    @property
    def size(self) -> int:
        return len(self.states)

    @cached_property
    def _index(self) -> tuple[Array, Ints]:
        keys = fingerprints(self.states)
        order = np.argsort(keys)
        return keys[order], order

    def cells(self, states: Floats) -> Ints:
        """Each state's cell, or -1."""
        (keys, order), wanted = self._index, fingerprints(states)
        places = np.searchsorted(keys, wanted).clip(max=self.size - 1)
        return np.where(keys[places] == wanted, order[places], -1)

    def cells_of(self, episodes: Episodes) -> Ints:
        return np.concatenate([self.cells(episodes.states(part)) for part in chunks(len(episodes.rows))])

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        cells = self.cells(states)[:, None]
        return cells.clip(min=0).astype(np.int32), (cells >= 0).astype(float)

    def penalty(self) -> Any:
        return sparse.eye_array(self.size, format="csr")

    def bundle(self) -> Bundle:
        return Bundle({"kind": "table"}, {"states": self.states})

    def __str__(self) -> str:
        return "table"


def fingerprints(states: Floats) -> Array:
    """A 64-bit hash of each row, by the mixing step of SplitMix64."""
    keys = np.zeros(len(states), np.uint64)
    for column in states.T:
        keys ^= np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
        keys += np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            keys ^= keys >> np.uint64(shift)
            keys *= np.uint64(factor)
    return keys
