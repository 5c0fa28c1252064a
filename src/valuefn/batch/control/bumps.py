"""The default features for choosing actions: broad Gaussians over the log's states, and a plane."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import generator
from valuefn.logs.episodes import Variable

_SAMPLE = 20_000
_LEVELS_IN_ALL = 100
_REACH = 2.0
"""The outer centres of a grid lie this many standard deviations from the mean."""
_BEND = 3.0
"""Beyond about this many standard deviations, a number grows only logarithmically."""


@dataclass(frozen=True)
class Scaler:
    """A state as moderate numbers: each number standardised, and a flag for each commoner label or gap."""

    numbers: Ints
    middle: Floats
    spread: Floats
    flagged: Ints
    levels: Floats

    @classmethod
    def of(cls, variables: Sequence[Variable], states: Floats) -> Self:
        known = np.ma.masked_invalid(states)
        spread, labelled = known.std(axis=0).filled(0.0), sum(each.labels is not None for each in variables)
        numbers = np.flatnonzero((spread > 0) & [each.labels is None for each in variables])
        flags = []
        for place, (variable, column) in enumerate(zip(variables, states.T, strict=True)):
            if variable.labels is not None:
                codes, counts = np.unique(column, return_counts=True)
                commonest = np.argsort(-counts, kind="stable")[: max(2, _LEVELS_IN_ALL // labelled)]
                flags += [(place, code) for code in codes[commonest]]
            elif np.isnan(column).any():
                flags.append((place, np.nan))
        flagged, levels = np.reshape(flags, (-1, 2)).T
        return cls(
            numbers, known.mean(axis=0).filled(0.0)[numbers], spread[numbers], flagged.astype(int), levels
        )

    def __call__(self, states: Floats) -> Floats:
        numbers = np.nan_to_num((states[:, self.numbers] - self.middle) / self.spread, posinf=0, neginf=0)
        seen = states[:, self.flagged]
        flags = (seen == self.levels) | (np.isnan(seen) & np.isnan(self.levels))
        return np.hstack([_BEND * np.arcsinh(numbers / _BEND), flags])

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(**{name: bundle.arrays[name] for name in cls.__dataclass_fields__})


@dataclass(frozen=True)
class Bumps:
    """Feature 0 is the constant."""

    scaler: Scaler
    centres: Floats
    sigma: float
    marks: Floats
    """The centres of narrower Gaussians along each number alone."""
    tabular = False
    needs_ridge = True

    @classmethod
    def of(cls, variables: Sequence[Variable], states: Floats, budget: int) -> Self:
        """Up to `budget` Gaussians: on a grid if that allows three a column.

        Otherwise some are centred on states, and about half lie along single columns.
        """
        sample = states[generator(0, "centres").permutation(len(states))[:_SAMPLE]]
        scaler = Scaler.of(variables, sample)
        points, numbers = scaler(sample), len(scaler.numbers)
        each = min(int(budget ** (1 / max(numbers, 1)) + 1e-9), 9)
        if each >= 3 and numbers and not len(scaler.flagged):
            line = np.linspace(-_REACH, _REACH, each)
            grid = np.stack(np.meshgrid(*[line] * numbers), axis=-1).reshape(-1, numbers)
            return cls(scaler, grid, float(line[1] - line[0]), np.empty(0))
        each = min(2 * budget // (3 * numbers or 1), 5)
        marks = np.linspace(-_REACH, _REACH, each + 1)[1:] - _REACH / max(each, 1)
        centres = np.unique(points[: budget - each * numbers], axis=0)
        return cls(scaler, centres, float(np.sqrt(points.var(axis=0).sum())) or 1.0, marks)

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(
            Scaler.open(bundle), bundle.arrays["centres"], bundle.data["sigma"], bundle.arrays["marks"]
        )

    @property
    def size(self) -> int:
        return 1 + sum(self.centres.shape) + len(self.marks) * len(self.scaler.numbers)

    @property
    def width(self) -> int:
        return self.size

    def matrix(self, states: Floats) -> Floats:
        points = self.scaler(states)
        near = points @ self.centres.T
        near -= np.sum(points**2, axis=1, keepdims=True) / 2
        near -= np.sum(self.centres**2, axis=1) / 2
        numbers, spacing = points[:, : len(self.scaler.numbers)], 2 * _REACH / max(len(self.marks), 1)
        alone = [np.exp(-(((numbers - mark) / spacing) ** 2) / 2) for mark in self.marks]
        return np.hstack([np.ones((len(states), 1)), points, np.exp(near / self.sigma**2, out=near), *alone])

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        return np.tile(np.arange(self.size, dtype=np.int32), (len(states), 1)), self.matrix(states)

    def penalty(self) -> Any:
        return sparse.diags_array(np.minimum(np.arange(self.size), 1.0), format="csr")

    def bundle(self) -> Bundle:
        return Bundle(
            {"kind": "bumps", "sigma": self.sigma},
            vars(self.scaler) | {"centres": self.centres, "marks": self.marks},
        )

    def __str__(self) -> str:
        return "a plane and broad Gaussians"
