"""A log's coded states as a network takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from gymnasium.spaces import Box

from valuefn.core.arrays import Array, Arrays, Floats
from valuefn.core.bundle import nest, under
from valuefn.logs.episodes import Variable
from valuefn.neural.inputs import Inputs

_KNOTS = 65
_MOST_LEVELS = 500
_LEAST_COUNT = 3


@dataclass(frozen=True)
class Coding:
    """A number gives its standard score and its rank, and a flag if it has gaps. A label is one-hot.

    A number beyond the log's range counts as the end of that range. A rare or unseen label has no level.
    """

    knots: Arrays
    """For each column of numbers, by its place: some quantiles, and the two inputs at each, as three rows."""
    levels: Arrays
    """For each column of labels, the codes that have a level. For numbers with gaps, a NaN."""

    @classmethod
    def of(cls, variables: Sequence[Variable], states: Floats) -> Self:
        knots, levels = {}, {}
        most = _MOST_LEVELS // max(1, sum(each.labels is not None for each in variables)) + 1
        for place, (variable, column) in enumerate(zip(variables, states.T, strict=True)):
            known = np.sort(column[~np.isnan(column)])
            if variable.labels is not None:
                codes, counts = np.unique(known, return_counts=True)
                common = np.argsort(-counts, kind="stable")[:most]
                levels[str(place)] = codes[common[counts[common] >= min(_LEAST_COUNT, len(known) // 100)]]
                continue
            if len(known) < len(column):
                levels[str(place)] = np.array([np.nan])
            if len(known) and known[0] < known[-1]:
                knots[str(place)] = _knots(known)
        return cls(knots, levels)

    @property
    def inputs(self) -> Inputs:
        width = 2 * len(self.knots) + sum(map(len, self.levels.values()))
        return Inputs(Box(-np.inf, np.inf, (max(width, 1),)))

    def encode(self, states: Floats) -> Array:
        columns = [np.zeros((len(states), 0 if self.knots or any(map(len, self.levels.values())) else 1))]
        for place, (at, *inputs) in sorted(self.knots.items()):
            columns += [np.nan_to_num(np.interp(states[:, int(place), None], at, each)) for each in inputs]
        for place, codes in sorted(self.levels.items()):
            column = states[:, int(place), None]
            columns.append((column == codes) | (np.isnan(column) & np.isnan(codes)))
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def save(self) -> Arrays:
        return nest(knots=self.knots, levels=self.levels)

    @classmethod
    def open(cls, saved: Arrays) -> Self:
        return cls(under("knots", saved), under("levels", saved))


def _knots(known: Floats) -> Floats:
    """From sorted numbers. Scores far from the centre grow only logarithmically."""
    at = np.unique(np.quantile(known, np.linspace(0, 1, _KNOTS), method="nearest"))
    size = np.abs(at).max()
    score = (at / size - np.mean(known / size)) / (np.std(known / size) or 1.0)
    rank = (known.searchsorted(at) + known.searchsorted(at, side="right")) / (2 * len(known))
    return np.array([at, 2 * np.arcsinh(score / 2), 3 * (rank - 0.5)])
