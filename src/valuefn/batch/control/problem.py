"""What improvement and evaluation ask of a log under some features."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from valuefn.arrays import Floats, Ints
from valuefn.batch.control.steps import Steps


@dataclass(frozen=True)
class Estimate:
    """A number from a log, and to first order, how it depends on the episodes."""

    value: float
    influences: Floats
    """What each episode adds to it. They sum to about 0."""
    hidden: float = 0.0
    """The variance that residuals cannot show, as where an action was seen only once."""
    slack: float = 0.0
    """An allowance for what the log says nothing about."""

    def __add__(self, other: Self) -> Self:
        spread = (self.hidden + other.hidden, self.slack + other.slack)
        return type(self)(self.value + other.value, self.influences + other.influences, *spread)

    def __sub__(self, other: Self) -> Self:
        return self + type(self)(-other.value, -other.influences, other.hidden, other.slack)

    @classmethod
    def of_mean(cls, values: Floats) -> Self:
        """`values` has one an episode."""
        return cls(float(values.mean()), (values - values.mean()) / len(values))


class Problem(Protocol):
    """Tables such as `q` and `chances` have a row a state and a column an action."""

    steps: Steps

    @property
    def support(self) -> Floats:
        """How many rows bear on each action's value in each state."""

    def on(self, steps: Steps) -> "Problem":
        """The same features over other steps among the same states."""

    def q(self, weights: Any) -> Floats: ...

    def regress(self, values: Floats, gamma: float) -> Any:
        """The weights that best give r + γ'v'."""

    def lstdq(self, chances: Floats, gamma: float, costs: Floats | None = None) -> Any:
        """The weights of a policy's action values. `costs` are taken off each next state's value."""

    def errors(self, q: Floats, values: Floats, gamma: float) -> Floats:
        """The standard error of each action's value, if the next states' values are right."""

    def sampling(self, chances: Floats, gamma: float, q: Floats, start: Floats) -> Estimate:
        """`start` · v for a policy with these action values, as the steps' outcomes determine it."""


def certain(choices: Ints, count: int) -> Floats:
    """The chances of a policy that always takes these actions."""
    chances = np.zeros((len(choices), count))
    chances[np.arange(len(choices)), choices] = 1.0
    return chances


def expected(chances: Floats, q: Floats) -> Floats:
    return np.einsum("sa,sa->s", chances, q)
