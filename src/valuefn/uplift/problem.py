"""A weighted regression on the states of a log's steps, and its solution without each fold."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from valuefn.batch.sum import Sum
from valuefn.core.arrays import Floats, Ints
from valuefn.core.transitions import Transitions, Variable
from valuefn.core.validation import FOLDS
from valuefn.features.columns.rbf import FittedRBF
from valuefn.features.columns.table import StateTable

_ROWS_A_CENTRE, _MOST_CENTRES = 60, 80
_ROWS_A_CELL = 10


@dataclass(frozen=True)
class Inputs:
    """What every regression on these steps shares. Arrays have one entry or row a step."""

    variables: tuple[Variable, ...]
    states: Floats
    units: Ints
    """The episode or the cluster."""
    basis: FittedRBF
    features: Floats
    table: StateTable | None
    """None unless states repeat."""

    @classmethod
    def of(cls, data: Transitions) -> Self:
        basis = FittedRBF.of(data, min(len(data) // _ROWS_A_CENTRE, _MOST_CENTRES))
        states = data.states[data.state]
        return cls(
            variables=data.states.variables,
            states=states,
            units=data.units[data.episode],
            basis=basis,
            features=basis.matrix(states),
            table=StateTable.of(data, len(data) // _ROWS_A_CELL),
        )

    @cached_property
    def folds(self) -> Ints:
        return self.units % FOLDS


class CrossFit(NamedTuple):
    """A function that was fitted without each fold."""

    members: list[Sum]
    values: Floats
    """By member and step."""

    def held_out(self, folds: Ints) -> Floats:
        """Each step's value by the member that did not see it."""
        return self.values[folds, np.arange(len(folds))]

    def times(self, factors: Floats) -> "CrossFit":
        """With a factor for each member."""
        members = [member * factor for member, factor in zip(self.members, factors, strict=True)]
        return CrossFit(members, self.values * factors[:, None])

    def shifted(self, amounts: Floats) -> "CrossFit":
        members = [member.shifted(amount) for member, amount in zip(self.members, amounts, strict=True)]
        return CrossFit(members, self.values + amounts[:, None])

    def plus(self, other: "CrossFit") -> "CrossFit":
        members = [ours + theirs for ours, theirs in zip(self.members, other.members, strict=True)]
        return CrossFit(members, self.values + other.values)

    @classmethod
    def zero(cls, steps: int) -> "CrossFit":
        return cls([Sum(np.zeros(1))] * FOLDS, np.zeros((FOLDS, steps)))


@dataclass(frozen=True)
class Problem:
    """Find the f with the least Σ w (y − z f(s))². A step enters by its score w z y and information w z²."""

    inputs: Inputs
    scores: Floats
    information: Floats

    @classmethod
    def of(cls, inputs: Inputs, y: Floats, z: Floats | float, weights: Floats) -> Self:
        return cls(inputs, weights * z * y, weights * z * z)

    def mean(self) -> float:
        """The best constant."""
        return float(self.scores.sum() / (self.information.sum() or 1.0))

    def less(self, values: Floats | float) -> Self:
        """The problem of what these values leave."""
        return replace(self, scores=self.scores - self.information * values)

    @cached_property
    def rows(self) -> Ints:
        """The steps that count."""
        return np.flatnonzero(self.information > 0)

    @cached_property
    def squares(self) -> float:
        """The loss of f = 0."""
        return float(np.sum(self.scores[self.rows] ** 2 / self.information[self.rows]))

    @cached_property
    def dispersion(self) -> float:
        """The variance of the score for each unit of information. A unit's steps may vary together."""
        return float(np.sum(np.bincount(self.inputs.units, self.scores) ** 2) / self.information.sum())
