"""Platt scaling (1999): a logistic curve that turns a linear value, which may pass 0 or 1, into a chance."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from valuefn.core.arrays import Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor, open_predictor

_RIDGE = 0.01


@dataclass(frozen=True)
class Platt(Predictor):
    kind: ClassVar[str] = "platt"
    base: Predictor
    intercept: float
    slope: float

    @classmethod
    def of(cls, base: Predictor, values: Floats, outcomes: Floats) -> Self:
        """From its held-out values, by maximum likelihood with a slight ridge."""
        x = np.column_stack([np.ones(len(values)), values])

        def loss(weights: Floats) -> tuple[float, Floats]:
            odds = x @ weights
            value = np.sum(np.logaddexp(0, odds) - outcomes * odds) + _RIDGE / 2 * weights @ weights
            return value, (expit(odds) - outcomes) @ x + _RIDGE * weights

        return cls(base, *minimize(loss, np.zeros(2), jac=True).x.tolist())

    def scaled(self, values: Floats) -> Floats:
        return expit(self.intercept + self.slope * values)

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        return self.scaled(self.base(states))

    def replicates(self, states: Floats, first: Bools | None = None) -> Floats:
        return self.scaled(self.base.replicates(states))

    @property
    def size(self) -> int:
        return self.base.size

    def bundle(self) -> Bundle:
        return Bundle({"intercept": self.intercept, "slope": self.slope}).joined(base=self.base.stored())

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        return cls(
            open_predictor(bundle.part("base"), context), bundle.data["intercept"], bundle.data["slope"]
        )

    def __str__(self) -> str:
        return f"{self.base} under a logistic curve"
