"""A log's coded states as moderate numbers, for networks and RBFs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Arrays, Floats, Ints, largest
from valuefn.core.bundle import Bundle, nest, under
from valuefn.core.transitions import Variable

_KNOTS = 65
_MOST_LEVELS = 500
_LEAST_COUNT = 3
_LEVELS_IN_ALL = 100
BEND = 3.0
"""Beyond about this many standard deviations, a number grows only logarithmically."""


@dataclass(frozen=True)
class Standard:
    """Each number standardised, and a flag for each commoner label or gap."""

    numbers: Ints
    mean: Floats
    std: Floats
    flagged: Ints
    levels: Floats

    @classmethod
    def of(cls, variables: Sequence[Variable], states: Floats) -> Self:
        known = np.ma.masked_invalid(states)
        std, labelled = known.std(axis=0).filled(0.0), sum(each.labels is not None for each in variables)
        numbers = np.flatnonzero((std > 0) & [each.labels is None for each in variables])
        flags = []
        for place, (variable, column) in enumerate(zip(variables, states.T, strict=True)):
            if variable.labels is not None:
                codes, counts = np.unique(column, return_counts=True)
                commonest = largest(counts, max(2, _LEVELS_IN_ALL // labelled))
                flags += [(place, code) for code in codes[commonest]]
            elif np.isnan(column).any():
                flags.append((place, np.nan))
        flagged, levels = np.reshape(flags, (-1, 2)).T
        mean = known.mean(axis=0).filled(0.0)
        return cls(numbers, mean[numbers], std[numbers], flagged.astype(int), levels)

    def __call__(self, states: Floats) -> Floats:
        numbers = np.nan_to_num((states[:, self.numbers] - self.mean) / self.std, posinf=0, neginf=0)
        seen = states[:, self.flagged]
        flags = (seen == self.levels) | (np.isnan(seen) & np.isnan(self.levels))
        return np.hstack([BEND * np.arcsinh(numbers / BEND), flags])

    @property
    def size(self) -> int:
        return len(self.numbers) + len(self.flagged)

    def bundle(self) -> Bundle:
        arrays = {"numbers": self.numbers, "mean": self.mean, "std": self.std}
        return Bundle({"kind": "standard"}, arrays | {"flagged": self.flagged, "levels": self.levels})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(*(bundle.arrays[name] for name in ("numbers", "mean", "std", "flagged", "levels")))


@dataclass(frozen=True)
class Quantile:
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
                common = largest(counts, most)
                levels[str(place)] = codes[common[counts[common] >= min(_LEAST_COUNT, len(known) // 100)]]
                continue
            if len(known) < len(column):
                levels[str(place)] = np.array([np.nan])
            if len(known) and known[0] < known[-1]:
                knots[str(place)] = _knots(known)
        return cls(knots, levels)

    @property
    def size(self) -> int:
        return max(2 * len(self.knots) + sum(map(len, self.levels.values())), 1)

    def __call__(self, states: Floats) -> Floats:
        columns = [np.zeros((len(states), 0 if self.knots or any(map(len, self.levels.values())) else 1))]
        for place, (at, *inputs) in sorted(self.knots.items()):
            columns += [np.nan_to_num(np.interp(states[:, int(place), None], at, each)) for each in inputs]
        for place, codes in sorted(self.levels.items()):
            column = states[:, int(place), None]
            columns.append((column == codes) | (np.isnan(column) & np.isnan(codes)))
        return np.concatenate(columns, axis=1, dtype=float)

    def bundle(self) -> Bundle:
        return Bundle({"kind": "quantile"}, nest(knots=self.knots, levels=self.levels))

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(under("knots", bundle.arrays), under("levels", bundle.arrays))


Scaler = Standard | Quantile


def open_scaler(bundle: Bundle) -> Scaler:
    return Standard.open(bundle) if bundle.data["kind"] == "standard" else Quantile.open(bundle)


def _knots(known: Floats) -> Floats:
    """From sorted numbers. Scores far from the centre grow only logarithmically."""
    at = np.unique(np.quantile(known, np.linspace(0, 1, _KNOTS), method="nearest"))
    size = np.abs(at).max()
    score = (at / size - np.mean(known / size)) / (np.std(known / size) or 1.0)
    rank = (known.searchsorted(at) + known.searchsorted(at, side="right")) / (2 * len(known))
    return np.array([at, 2 * np.arcsinh(score / 2), 3 * (rank - 0.5)])
