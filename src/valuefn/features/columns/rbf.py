"""The default features for choosing actions: linear terms, and broad RBFs over the log's states."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Array, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.features.columns.basis import Basis
from valuefn.features.columns.scalers import Standard

_SAMPLE = 20_000
_REACH = 2.0
"""The outer centres of a grid lie this many standard deviations from the mean."""


@dataclass(frozen=True)
class FittedRBF(Basis):
    """A constant, the standardised columns, and Gaussians of width `sigma` around the `centres`."""

    scaler: Standard
    centres: Floats
    sigma: float
    marks: Floats
    """The centres of narrower Gaussians along each number alone."""
    needs_ridge: ClassVar[bool] = True

    @classmethod
    def of(cls, data: Transitions, budget: int) -> Self:
        """Up to `budget` Gaussians: on a grid if that allows three a column.

        Otherwise some are centred on states, and about half lie along single columns.
        """
        sample = data.states[generator(0, "centres").permutation(data.path().rows)[:_SAMPLE]]
        scaler = Standard.of(data.states.variables, sample)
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
        scaler = Standard.open(bundle.part("scaler"))
        return cls(scaler, bundle.arrays["centres"], bundle.data["sigma"], bundle.arrays["marks"])

    @property
    def size(self) -> int:
        return 1 + sum(self.centres.shape) + len(self.marks) * len(self.scaler.numbers)

    @property
    def spacing(self) -> float:
        """Of the marks."""
        return 2 * _REACH / max(len(self.marks), 1)

    def matrix(self, states: Floats) -> Floats:
        points = self.scaler(states)
        near = points @ self.centres.T
        near -= np.sum(points**2, axis=1, keepdims=True) / 2
        near -= np.sum(self.centres**2, axis=1) / 2
        numbers = points[:, : len(self.scaler.numbers)]
        alone = [np.exp(-(((numbers - mark) / self.spacing) ** 2) / 2) for mark in self.marks]
        return np.hstack([np.ones((len(states), 1)), points, np.exp(near / self.sigma**2, out=near), *alone])

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        return np.tile(np.arange(self.size, dtype=np.int32), (len(states), 1)), self.matrix(states)

    def penalty(self) -> sparse.csr_array:
        return sparse.diags_array(np.minimum(np.arange(self.size), 1.0), format="csr")

    def bundle(self) -> Bundle:
        own = Bundle({"kind": "rbf", "sigma": self.sigma}, {"centres": self.centres, "marks": self.marks})
        return own.joined(scaler=self.scaler.bundle())

    def __str__(self) -> str:
        return "linear terms and RBFs"
