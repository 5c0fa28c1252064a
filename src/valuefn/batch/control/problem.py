"""What improvement and evaluation ask of a log under some features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import bicgstab, spsolve

from valuefn.batch.control.steps import Steps
from valuefn.core.arrays import Floats, Ints
from valuefn.core.intervals import resampled

_GROUPS = 200
_DENSE = 1000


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
    unsupported: float = 0.0
    """The share of a policy's steps that are of that kind."""

    def __add__(self, other: Self) -> Self:
        spread = (self.hidden + other.hidden, self.slack + other.slack)
        return type(self)(self.value + other.value, self.influences + other.influences, *spread)

    def __sub__(self, other: Self) -> Self:
        return self + type(self)(-other.value, -other.influences, other.hidden, other.slack)

    @classmethod
    def of_mean(cls, values: Floats) -> Self:
        """`values` has one an episode."""
        return cls(float(values.mean()), (values - values.mean()) / len(values))

    @property
    def variance(self) -> float:
        return float(self.influences @ self.influences + self.hidden)

    def interval(self) -> list[float]:
        """From resampling the episodes, or groups of them where they are many."""
        groups = min(len(self.influences), _GROUPS)
        sums = np.bincount(np.arange(len(self.influences)) % groups, self.influences).astype(float)
        sums -= sums.mean()
        sums *= np.linalg.norm(self.influences) / (np.linalg.norm(sums) or 1.0)  # grouping adds no noise
        below, above = np.hypot(resampled(groups * sums), 1.96 * np.sqrt(self.hidden))
        reach = np.nan_to_num([below + self.slack, above + self.slack], nan=np.inf, posinf=np.inf)
        return [self.value - float(reach[0]), self.value + float(reach[1])]


class Problem(Protocol):
    """Tables such as `q` and `chances` have a row a state and a column an action."""

    steps: Steps

    @property
    def support(self) -> Floats:
        """How many rows bear on each action's value in each state."""

    def on(self, steps: Steps) -> "Problem":
        """The same features over other steps among the same states."""

    def behaviour(self) -> Floats:
        """An estimate of the logged policy's chances."""

    def q(self, weights: Any) -> Floats: ...

    def regress(self, values: Floats, gamma: float) -> Any:
        """The weights that best give r + γ'v'."""

    def lstdq(self, chances: Floats, gamma: float, costs: Floats | None = None) -> Any:
        """The weights of a policy's action values. `costs` are taken off each next state's value."""

    def variances(self, q: Floats, values: Floats, gamma: float) -> Floats:
        """The variance of r + γ'v': for each state and action, or one for all."""

    def sampling(self, chances: Floats, gamma: float, q: Floats, start: Floats) -> Estimate:
        """`start` · v for a policy with these action values, as the steps' outcomes determine it."""


def certain(choices: Ints, count: int) -> Floats:
    """The chances of a policy that always takes these actions."""
    chances = np.zeros((len(choices), count))
    chances[np.arange(len(choices)), choices] = 1.0
    return chances


def expected(chances: Floats, q: Floats) -> Floats:
    return np.einsum("sa,sa->s", chances, q)


def solver(a: Any) -> Callable[[Floats], Floats]:
    """From b to A⁻¹b."""
    diagonal = np.abs(a.diagonal()).clip(min=1e-9)
    if sparse.issparse(a) and len(diagonal) > _DENSE:

        def iterate(b: Floats) -> Floats:
            x, _ = bicgstab(a, b, rtol=1e-10, maxiter=1000, M=sparse.diags_array(1 / diagonal))
            # Slow progress means long chains of states, and those are cheap to factorise.
            return x if np.linalg.norm(a @ x - b) <= 1e-6 * np.linalg.norm(b) else spsolve(a.tocsc(), b)

        return iterate
    scale, a = diagonal**-0.5, a.toarray() if sparse.issparse(a) else a
    factors = linalg.lapack.dgetrf(a * scale * scale[:, None] + 1e-14 * np.eye(len(a)))[:2]
    return lambda b: (scale * linalg.lu_solve(factors, (scale * b.T).T, check_finite=False).T).T
