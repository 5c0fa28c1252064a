"""Classes of states within which waits are taken to be alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats, Ints, largest
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Variable
from valuefn.features.columns.table import StateTable

_MOST_COLUMNS, _MOST_TRIED, _MOST_STRATA = 3, 40, 300
_BETTER = 0.995
"""The share of the unexplained variance to which one more column must bring it."""
_BINS = 4


@dataclass(frozen=True)
class Strata:
    """The common combinations of a few columns, with numbers in bins. A last stratum holds all others."""

    columns: Ints
    edges: Floats
    """For each of `columns`, where its bins part. NaN for labels."""
    table: StateTable

    @classmethod
    def of(
        cls, variables: tuple[Variable, ...], states: Floats, waits: Floats, ended: Floats, size: int = 20
    ) -> Self:
        """By the columns that best explain the waits' ranks and whether they ended, chosen one by one.

        A stratum has at least `size` states.
        """
        ranks = np.unique(waits, return_inverse=True)[1].astype(float)
        target = np.column_stack([ranks / (ranks.std() or 1.0), ended / (ended.std() or 1.0) / 2])
        edges = np.array(
            [_edges(variable, column) for variable, column in zip(variables, states.T, strict=True)]
        )
        codes = [
            np.unique(_binned(states[:, i], edges[i]), return_inverse=True)[1] for i in range(len(variables))
        ]
        chosen, groups = list[int](), np.zeros(len(waits), np.int64)
        least, tried = _unexplained(groups, target, size), list(range(len(variables)))
        while len(chosen) < _MOST_COLUMNS and tried:
            joint = {
                i: np.unique(groups * (codes[i].max() + 1) + codes[i], return_inverse=True)[1] for i in tried
            }
            errors = {i: _unexplained(each, target, size) for i, each in joint.items()}
            best, *tried = sorted(errors, key=errors.__getitem__)[:_MOST_TRIED]
            if not errors[best] < _BETTER * least:
                break
            chosen, groups, least = [*chosen, best], joint[best], errors[best]
        columns, counts = np.array(chosen, np.int64), np.bincount(groups)
        common = largest(counts, min(_MOST_STRATA, max(1, (counts >= size).sum())))
        strata = cls(columns, edges[columns], StateTable(np.empty((0, 0))))
        return cls(columns, edges[columns], StateTable.among(strata._keys(states[np.isin(groups, common)])))

    @property
    def count(self) -> int:
        return self.table.size + 1

    def __call__(self, states: Floats) -> Ints:
        return self.table.of_states(self._keys(states)) % self.count

    def relatives(self, stratum: int) -> Iterator[Ints]:
        """The strata that agree with this one in each column in turn, and then all of them."""
        if stratum < self.table.size and len(self.columns) > 1:
            yield from map(np.flatnonzero, (self.table.states == self.table.states[stratum]).T[1:])
        yield np.arange(self.count)

    def _keys(self, states: Floats) -> Floats:
        binned = [_binned(states[:, i], edges) for i, edges in zip(self.columns, self.edges, strict=True)]
        return np.column_stack([np.zeros(len(states)), *binned])

    def bundle(self) -> Bundle:
        return Bundle({}, {"columns": self.columns, "edges": self.edges, "keys": self.table.states})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(bundle.arrays["columns"], bundle.arrays["edges"], StateTable(bundle.arrays["keys"]))


@dataclass(frozen=True)
class Nested:
    """Strata within the classes of their first column. Each class has a further stratum for its other states.

    A state with a rare or a new label in a later column so keeps what the first column says of it.
    """

    fine: Strata
    coarse: Strata

    @classmethod
    def of(cls, fine: Strata, states: Floats) -> Self:
        first = Strata(fine.columns[:1], fine.edges[:1], fine.table)
        keys, counts = np.unique(first._keys(states), axis=0, return_counts=True)
        return cls(fine, replace(first, table=StateTable.among(keys[largest(counts, _MOST_STRATA)])))

    @cached_property
    def parents(self) -> Ints:
        """The class of each stratum."""
        keys = self.fine.table.states[:, : 1 + len(self.coarse.columns)]
        return np.append(self.coarse.table.of_states(keys) % self.coarse.count, np.arange(self.coarse.count))

    def __call__(self, states: Floats) -> Ints:
        own, known = self.fine(states), self.fine.table.size
        return np.where(own < known, own, known + self.coarse(states))

    def bundle(self) -> Bundle:
        return Bundle().joined(fine=self.fine.bundle(), coarse=self.coarse.bundle())

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(Strata.open(bundle.part("fine")), Strata.open(bundle.part("coarse")))


def _edges(variable: Variable, column: Floats) -> Floats:
    known = column[~np.isnan(column)]
    if variable.labels is not None or len(np.unique(known)) <= 3 * _BINS:
        return np.full(_BINS - 1, np.nan)
    return np.quantile(known, np.arange(1, _BINS) / _BINS)


def _binned(column: Floats, edges: Floats) -> Floats:
    return np.nan_to_num(
        column if np.isnan(edges[0]) else np.searchsorted(edges, column) + 0 * column, nan=-2.0
    )


def _unexplained(groups: Ints, target: Floats, size: int) -> float:
    """The mean squared error of each group's mean, left one out, with the rare groups as one."""
    counts = np.bincount(groups)
    groups = np.where(counts[groups] >= size, groups + 1, 0)
    counts = np.bincount(groups)[groups]
    errors = (each - np.bincount(groups, each)[groups] / counts for each in target.T)
    return float(sum(np.mean((each * counts / np.maximum(counts - 1, 1)) ** 2) for each in errors))
