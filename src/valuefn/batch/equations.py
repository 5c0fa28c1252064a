"""A log's least-squares equations, with any share of its episodes left out."""

import functools
import operator
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from valuefn.batch.sums import Target, sums_of
from valuefn.batch.systems import Dense, Iterative
from valuefn.core.arrays import Floats, chunks
from valuefn.core.validation import FOLDS, Folds, in_threads
from valuefn.features.columns.basis import DENSE_FEATURES, Basis

MOST_GROUPS, GROUP_BYTES = 40, 2**28
_DENSE_CELLS = 500
_DENSE_WHEN_FULL = 4001
"""Iterating is slow when a third of the features are active. This is enough for 2,000 columns with gaps."""


def is_dense(basis: Basis) -> bool:
    """Whether A is held whole."""
    if basis.tabular:
        return basis.size <= _DENSE_CELLS
    return basis.size <= (_DENSE_WHEN_FULL if 3 * basis.width >= basis.size else DENSE_FEATURES)


class Equations:
    """The episodes are in groups, for the jackknife. That in place p is in group p mod `groups`."""

    def __init__(self, folds: Folds, basis: Basis, target: Target, most_groups: int = MOST_GROUPS) -> None:
        self.basis, self.target, self._data = basis, target, (data := folds.data)
        self._dense, self._forward = is_dense(basis), folds.forward
        affordable = (
            GROUP_BYTES // (8 * basis.size**2) if self._dense else 4e6 // (len(data) * basis.width**2)
        )
        least = FOLDS if self._dense else 2 * FOLDS
        self.groups = int(min(data.episodes, most_groups, max(least, affordable // FOLDS * FOLDS)))
        if self._dense:
            members = [np.sort(folds.order[group :: self.groups]) for group in range(self.groups)]
            self._parts = in_threads(lambda own: sums_of(data.take(own), basis, target), members)
            self.sums = functools.reduce(operator.add, self._parts)
            self._penalty = basis.penalty().toarray()
        else:
            self._path = path = data.path()
            parts = chunks(len(path.rows), basis.chunk)
            self._x = sparse.vstack(
                [basis.matrix(data.states[path.rows[part]]) for part in parts], format="csr"
            )
            self._counted = target.counted(data)
            self._group = np.repeat(np.argsort(folds.order) % self.groups, data.lengths)

    def without(self, groups: Sequence[int] = ()) -> Dense | Iterative:
        if self._dense:
            sums = functools.reduce(operator.sub, (self._parts[group] for group in groups), self.sums)
            return Dense(sums, self.basis, self._penalty)
        counted = self._counted & ~np.isin(self._group, groups)
        return Iterative(self._data, self._path, self._x, counted, self.basis, self.target.lam)

    def without_fold(self, fold: int) -> Dense | Iterative:
        """Without this fold and, in a backtest, the later ones."""
        folds = range(fold, FOLDS if self._forward else fold + 1)
        return self.without([group for group in range(self.groups) if group % FOLDS in folds])

    def resampled(self, ridge: float, whole: Floats) -> Floats:
        """One row of weights for each group of episodes left out."""
        groups = range(self.groups)
        return np.array(in_threads(lambda g: self.without(range(g, g + 1)).solve(ridge, whole), groups))
