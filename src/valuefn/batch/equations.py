"""A log's least-squares equations, with any share of its episodes left out."""

import functools
import operator
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import psutil
from scipy import sparse

from valuefn.batch.encoding import Encoder, chunk_size, design
from valuefn.batch.sums import Target, sums_of
from valuefn.batch.systems import Dense, Iterative
from valuefn.core.arrays import Floats, Ints
from valuefn.errors import InputError
from valuefn.logs.episodes import Episodes, chunks

T = TypeVar("T")
FOLDS = 5
MOST_FEATURES = 5_000_000
_MOST_ENTRIES = 50_000_000
_MOST_GROUPS = 40
_MOST_THREADS = 4
_DENSE_FEATURES, _DENSE_CELLS = 2000, 500
_DENSE_WHEN_FULL = 4001
"""Iterating is slow when a third of the features are active. This is enough for 2,000 columns with gaps."""
_DENSE_BYTES = 2**28


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(function, items))


def is_dense(encoder: Encoder) -> bool:
    if encoder.tabular:
        return encoder.size <= _DENSE_CELLS
    return encoder.size <= (_DENSE_WHEN_FULL if 3 * encoder.width >= encoder.size else _DENSE_FEATURES)


def check_size(size: int, width: int, visits: int) -> None:
    """Refuse features that cannot be solved, before any memory is taken for them."""
    need = 36 * width * visits + 1000 * size
    free = psutil.virtual_memory().available
    if size > MOST_FEATURES or (size > _DENSE_FEATURES and (need > free or width * visits > _MOST_ENTRIES)):
        raise InputError(
            f"{size:,} features, {width:,} in each of {visits:,} rows, are too many to solve. "
            "They need about "
            f"{need / 1e9:,.1f} GB with {free / 1e9:,.1f} GB free, "
            f"and the limits are {MOST_FEATURES:,} features "
            f"and {_MOST_ENTRIES:,} over all rows. Choose smaller --features or fewer --state columns."
        )


@dataclass(frozen=True)
class Shuffled:
    """Episodes in a random order. The one in place p is in fold p mod 5, and likewise in its group."""

    episodes: Episodes
    order: Ints

    def sample(self, visits: int) -> "Shuffled":
        if len(self.episodes.rows) <= visits:
            return self
        episodes = self.episodes.first(self.order, visits, least=FOLDS)
        return Shuffled(episodes, np.arange(len(episodes)))


class Equations:
    def __init__(
        self, log: Shuffled, encoder: Encoder, target: Target, most_groups: int = _MOST_GROUPS
    ) -> None:
        self.encoder, self.target = encoder, target
        self._episodes = episodes = log.episodes
        self._dense = is_dense(encoder)
        affordable = (
            _DENSE_BYTES // (8 * encoder.size**2)
            if self._dense
            else 4e6 // (len(episodes.rows) * encoder.width**2)
        )
        least = FOLDS if self._dense else 2 * FOLDS
        self.groups = int(min(len(episodes), most_groups, max(least, affordable // FOLDS * FOLDS)))
        if self._dense:
            members = [np.sort(log.order[group :: self.groups]) for group in range(self.groups)]
            self._parts = in_threads(lambda own: sums_of(episodes.take(own), encoder, target), members)
            self.sums = functools.reduce(operator.add, self._parts)
            self._penalty = encoder.penalty().toarray()
        else:
            parts = chunks(len(episodes.rows), chunk_size(encoder))
            self._x = sparse.vstack([design(encoder, episodes.states(part)) for part in parts], format="csr")
            self._counted = target.counted(episodes)
            self._group = np.repeat(np.argsort(log.order) % self.groups, np.diff(episodes.starts))

    def without(self, groups: range = range(0)) -> Dense | Iterative:
        if self._dense:
            sums = functools.reduce(operator.sub, (self._parts[group] for group in groups), self.sums)
            return Dense(sums, self.encoder, self._penalty)
        counted = self._counted & ~np.isin(self._group, groups)
        return Iterative(self._episodes, self._x, counted, self.encoder, self.target)

    def without_fold(self, fold: int) -> Dense | Iterative:
        return self.without(range(fold, self.groups, FOLDS))

    def resampled(self, ridge: float, whole: Floats) -> Floats:
        """One row of weights for each group of episodes left out."""
        return np.array(
            in_threads(lambda g: self.without(range(g, g + 1)).solve(ridge, whole), range(self.groups))
        )
