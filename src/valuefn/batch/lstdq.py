"""Action values by least squares: what policy iteration and evaluation ask of them, and the linear kind."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from valuefn.batch.predictors import Linear, Support
from valuefn.core.arrays import Floats, Ints
from valuefn.core.intervals import Estimate
from valuefn.core.linalg import Matrix, solver
from valuefn.core.predictor import Predictor, Regressor
from valuefn.core.transitions import Transitions
from valuefn.errors import InputError
from valuefn.features.columns.state_action import Blocks, StateAction

_DENSE_WEIGHTS = 2000
MOST_WEIGHTS, MOST_DENSE = 50_000, 6000
_FLOOR = 1e-9


def expected(pi: Floats, q: Floats) -> Floats:
    """Each state's value under a policy. Both have a row a state and a column an action."""
    return np.einsum("sa,sa->s", pi, q)


class LSTDQ(Regressor[Floats]):
    """A regressor that can also solve for a policy's action values at once, and knows their uncertainty."""

    @property
    @abstractmethod
    def support(self) -> Floats:
        """How many rows bear on each action's value in each state."""

    @abstractmethod
    def on(self, data: Transitions) -> Self:
        """The same features over other steps among the same states."""

    @abstractmethod
    def solve(self, pi: Floats, costs: Floats | None = None) -> Floats:
        """The weights of a policy's action values. `costs` are taken off each next state's value."""

    @abstractmethod
    def variances(self, q: Floats, values: Floats) -> Floats:
        """The variance of r + γ'v': for each state and action, or one for all."""

    @abstractmethod
    def evidence(self, variances: Floats) -> Predictor:
        """A function that gives any state's support and variances."""

    @abstractmethod
    def estimate(self, pi: Floats, q: Floats, start: Floats) -> Estimate:
        """`start` · v for a policy with these action values, with its influence function."""


class Ridge(LSTDQ):
    """Linear action values, by ridge regression."""

    def __init__(
        self,
        data: Transitions,
        features: StateAction,
        ridge: float,
        blocks: Blocks | None = None,
    ) -> None:
        self.blocks = blocks = blocks or features.blocks(data.states[:])
        if blocks.size > (most := MOST_DENSE if blocks.dense else MOST_WEIGHTS):
            raise InputError(
                f"These features make {blocks.size:,} weights over all actions, and the limit is "
                f"{most:,}. Choose smaller --features, or --form action-in."
            )
        self.data, self.features, self.ridge = data, features, ridge
        self._taken = [np.flatnonzero(data.action == action) for action in range(data.actions)]
        own = ridge * features.basis.penalty() + _FLOOR * sparse.eye_array(blocks.width)
        self._prior = sparse.block_diag([own] * (blocks.size // blocks.width), format="csr")
        self._weights = np.ones(len(data)) if data.weight is None else data.weight
        self._gram = self._prior + self._placed((a, a, self._squares(a)) for a in range(data.actions))

    def on(self, data: Transitions) -> Self:
        blocks = Blocks(self.blocks.matrices[: data.actions], self.blocks.offsets[: data.actions])
        return type(self)(data, self.features, self.ridge, blocks)

    def fit(self, targets: Floats) -> Floats:
        return self._regression(self._b(targets))

    def q(self, fitted: Floats) -> Floats:
        return self.blocks.q(fitted)

    def predictor(self, fitted: Floats) -> Predictor:
        return Linear(self.features, fitted.reshape(-1, self.blocks.width).T[..., None])

    def solve(self, pi: Floats, costs: Floats | None = None) -> Floats:
        return solver(self._a(pi))(self._b(self.data.reward if costs is None else self.data.targets(-costs)))

    @cached_property
    def support(self) -> Floats:
        return self.blocks.support(self._inverse_gram)

    def variances(self, q: Floats, values: Floats) -> Floats:
        return np.array(self._residuals(q, values)[1])

    def evidence(self, variances: Floats) -> Predictor:
        return Support(self.features, self._inverse_gram, float(variances))

    def estimate(self, pi: Floats, q: Floats, start: Floats) -> Estimate:
        data, values = self.data, expected(pi, q)
        dual = solver(self._a(pi).T)(self.blocks.total(start[:, None] * pi))
        weights = self.q(dual)[data.state, data.action] * self._weights
        residuals, variance = self._residuals(q, values)
        hidden = variance * (weights**2 @ self._leverages + dual @ (self._prior @ dual))
        influences = data.totals(weights * residuals)
        return Estimate(float(start @ values), influences - influences.mean(), float(hidden))

    def _squares(self, action: int) -> Matrix:
        """Σ φφᵀ over the steps that took an action."""
        rows = self._taken[action]
        x = self.blocks.matrices[action][self.data.state[rows]]
        x = x if self.data.weight is None else x * np.sqrt(self._weights[rows, None])
        return x.T @ x

    def _a(self, pi: Floats) -> Matrix:
        """Σ φ(φ − γ'φ')ᵀ, where φ' is the next state's features under the policy."""
        data, matrices, weights = self.data, self.blocks.matrices, self.data.discount * self._weights

        def product(a: int, b: int, rows: Ints) -> Matrix:
            after = data.next_state[rows]
            onward = matrices[b][after] * (weights[rows] * pi[after, b])[:, None]
            return matrices[a][data.state[rows]].T @ onward

        terms = (
            (a, b, rows[data.discount[rows] * pi[data.next_state[rows], b] > 0])
            for a, rows in enumerate(self._taken)
            for b in range(data.actions)
        )
        return self._gram - self._placed((a, b, product(a, b, rows)) for a, b, rows in terms if len(rows))

    def _b(self, targets: Floats) -> Floats:
        return self.blocks.total(self.data.by_pair(targets * self._weights))

    def _placed(self, products: Iterable[tuple[int, int, Matrix]]) -> Matrix:
        """The sum of (action, next action, matrix) terms, each in its own block."""
        size, span = self.blocks.size, self.blocks.span
        if size <= _DENSE_WEIGHTS or self.blocks.dense:
            total = np.zeros((size, size))
            for a, b, product in products:
                total[span(a), span(b)] += product if isinstance(product, np.ndarray) else product.toarray()
            return total
        parts = [(sparse.coo_array(product), span(a).start, span(b).start) for a, b, product in products]
        cells = [(m.data, m.row + top, m.col + left) for m, top, left in parts] or [(np.empty(0, int),) * 3]
        entries, rows, columns = map(np.concatenate, zip(*cells, strict=True))
        return sparse.csr_array((entries, (rows, columns)), shape=(size, size))

    @cached_property
    def _regression(self) -> Callable[[Floats], Floats]:
        return solver(self._gram)

    @cached_property
    def _inverse_gram(self) -> Floats:
        """G⁻¹ for each block of weights, or with sparse features, the inverse of G's diagonal."""
        width, gram = self.blocks.width, self._gram
        if not self.blocks.dense:
            return np.asarray(1 / gram.diagonal()).reshape(-1, width)
        spans = map(self.blocks.span, range(self.blocks.size // width))
        return np.array([solver(gram[span, span])(np.eye(width)) for span in spans])

    @cached_property
    def _leverages(self) -> Floats:
        return 1 / self.support[self.data.state, self.data.action].clip(min=1)

    def _residuals(self, q: Floats, values: Floats) -> tuple[Floats, float]:
        """The TD errors, and their variance."""
        residuals = self.data.targets(values) - q[self.data.state, self.data.action]
        return residuals, float(residuals @ residuals / max(len(residuals) - self._leverages.sum(), 1))
