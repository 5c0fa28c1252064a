"""Action values that are linear in features, in action-out and action-in form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import optimize, sparse
from scipy.special import log_softmax

from valuefn.batch.control.problem import Estimate, expected, solver
from valuefn.batch.control.steps import Steps
from valuefn.core.arrays import Floats, Ints
from valuefn.errors import InputError

_DENSE_WEIGHTS = 2000
MOST_WEIGHTS, MOST_DENSE = 50_000, 6000
_FULL = 0.15
"""Features of which this share is active are faster to multiply as a plain matrix."""
_FLOOR = 1e-9
_RAREST = 0.05
_MOST_ITERATIONS = 3000
"""For the logistic regression: ten times what it took on 100,000 rows of a deterministic policy."""


@dataclass(frozen=True)
class Blocks:
    """The features φ(s, a) of some states: `matrices[a][s]`, placed at `offsets[a]` among the weights."""

    matrices: Sequence[Any]
    offsets: Sequence[int]

    @classmethod
    def of(cls, matrix: Callable[[Floats], Any], states: Floats, actions: int | Floats) -> Self:
        """`actions` is their number or, for action-in form, their coordinates, one row each."""

        def held(x: Any, like: Any) -> Any:
            return x.toarray() if sparse.issparse(x) and like.nnz >= _FULL * np.prod(x.shape) else x

        if isinstance(actions, int):
            x = held(x := matrix(states), x)
            return cls([x] * actions, [x.shape[1] * action for action in range(actions)])
        joint = (np.hstack([states, np.tile(action, (len(states), 1))]) for action in actions)
        first, *others = map(matrix, joint)
        return cls([held(x, first) for x in (first, *others)], [0] * len(actions))

    @property
    def width(self) -> int:
        return int(self.matrices[0].shape[1])

    @property
    def size(self) -> int:
        return self.offsets[-1] + self.width

    def span(self, action: int) -> slice:
        return slice(self.offsets[action], self.offsets[action] + self.width)

    def q(self, weights: Floats) -> Floats:
        if self.offsets[-1]:
            return np.asarray(self.matrices[0] @ weights.reshape(-1, self.width).T)
        return np.column_stack([x @ weights for x in self.matrices])

    def total(self, amounts: Floats) -> Floats:
        """Σ amounts[s, a] φ(s, a)."""
        if self.offsets[-1]:
            return np.asarray(self.matrices[0].T @ amounts).T.ravel()
        return np.sum([x.T @ own for x, own in zip(self.matrices, amounts.T, strict=True)], axis=0)

    def support(self, spreads: Floats) -> Floats:
        """1 / φᵀG⁻¹φ, which in a table is a count. `spreads` is as `Linear.spreads` gives it."""
        leverages = []
        for action, x in enumerate(self.matrices):
            own = spreads[min(action, len(spreads) - 1)]
            if own.ndim == 2:
                leverages.append((x * (x @ own)).sum(axis=1))
            else:
                leverages.append((x * x) @ own / np.maximum((x * x).sum(axis=1), _FLOOR))
        found = np.column_stack(leverages)
        return np.divide(1, found, out=np.zeros_like(found), where=found > 0)


class Linear:
    def __init__(self, steps: Steps, blocks: Blocks, ridge: float, penalty: Any, even: bool = False) -> None:
        """`penalty` is the matrix that the ridge multiplies, for one action's features.

        With `even`, rows weigh the inverse of their propensities. Every action is then fitted over the same
        states, and what the features cannot express is not mistaken for a difference between actions.
        """
        if blocks.size > (most := MOST_WEIGHTS if sparse.issparse(blocks.matrices[0]) else MOST_DENSE):
            raise InputError(
                f"These features make {blocks.size:,} weights over all actions, and the limit is "
                f"{most:,}. Choose smaller --features, or --form action-in."
            )
        self.steps, self.blocks, self.ridge, self._penalty = steps, blocks, ridge, penalty
        self._even, self._shares = even, np.ones(len(steps))
        if even and steps.propensities is not None:
            inverses = 1 / steps.propensities.clip(min=_RAREST / steps.choices)
            means = np.bincount(steps.actions, inverses) / np.bincount(steps.actions).clip(min=1)
            self._shares = inverses / means[steps.actions]
        self._taken = [np.flatnonzero(steps.actions == action) for action in range(steps.choices)]
        own = ridge * penalty + _FLOOR * sparse.eye_array(blocks.width)
        self._prior = sparse.block_diag([own] * (blocks.size // blocks.width), format="csr")
        self._gram = self._prior + self._placed(
            (a, a, (x := blocks.matrices[a][steps.here[rows]] * np.sqrt(self._shares[rows, None])).T @ x)
            for a, rows in enumerate(self._taken)
        )

    def on(self, steps: Steps) -> "Linear":
        blocks = Blocks(self.blocks.matrices[: steps.choices], self.blocks.offsets[: steps.choices])
        return Linear(steps, blocks, self.ridge, self._penalty, self._even)

    def with_ridge(self, ridge: float) -> "Linear":
        return Linear(self.steps, self.blocks, ridge, self._penalty, self._even)

    def evened(self, steps: Steps) -> "Linear":
        return Linear(steps, self.blocks, self.ridge, self._penalty, even=True)

    def _b(self, targets: Floats) -> Floats:
        return self.blocks.total(self.steps.by_pair(self._shares * targets))

    def _placed(self, products: Any) -> Any:
        """The sum of (action, next action, matrix) terms, each in its own block."""
        size, span = self.blocks.size, self.blocks.span
        if size <= _DENSE_WEIGHTS or not sparse.issparse(self.blocks.matrices[0]):
            total = np.zeros((size, size))
            for a, b, product in products:
                total[span(a), span(b)] += product.toarray() if sparse.issparse(product) else product
            return total
        parts = [(sparse.coo_array(product), span(a).start, span(b).start) for a, b, product in products]
        cells = [(m.data, m.row + top, m.col + left) for m, top, left in parts] or [(np.empty(0, int),) * 3]
        data, rows, columns = map(np.concatenate, zip(*cells, strict=True))
        return sparse.csr_array((data, (rows, columns)), shape=(size, size))

    @cached_property
    def spreads(self) -> Floats:
        """G⁻¹ for each block of weights, or with sparse features, the inverse of G's diagonal."""
        width, gram = self.blocks.width, self._gram
        if sparse.issparse(self.blocks.matrices[0]):
            return np.asarray(1 / gram.diagonal()).reshape(-1, width)
        spans = map(self.blocks.span, range(self.blocks.size // width))
        return np.array([solver(gram[span, span])(np.eye(width)) for span in spans])

    @cached_property
    def support(self) -> Floats:
        return self.blocks.support(self.spreads)

    def behaviour(self) -> Floats:
        """The logged policy's probabilities, by logistic regression in whitened coordinates."""
        x, counts = self.blocks.matrices[0], self.steps.by_pair()
        squares, directions = np.linalg.eigh(x.T @ x + np.eye(x.shape[1]))
        basis, visits = directions / np.sqrt(squares), counts.sum(axis=1, keepdims=True)
        x, pull = x @ basis, 1 / squares[:, None]

        def loss(flat: Floats) -> tuple[float, Floats]:
            w = flat.reshape(x.shape[1], -1)
            logs = log_softmax(x @ w, axis=1)
            slope = x.T @ (visits * np.exp(logs) - counts) + pull * w
            return np.sum(pull * w * w) / 2 - np.sum(counts * logs), slope.ravel()

        zeros = np.zeros(x.shape[1] * counts.shape[1])
        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-6}
        found = optimize.minimize(loss, zeros, jac=True, method="L-BFGS-B", options=options)
        if found.status == 1:  # out of iterations; 2 is a minimum that rounding keeps it from bettering
            raise InputError(
                "The logistic regression that estimates the logged policy did not converge. "
                "Name the column of its probabilities with --propensity, or use fewer --state columns."
            )
        return np.exp(log_softmax(x @ found.x.reshape(x.shape[1], -1), axis=1))

    def q(self, weights: Floats) -> Floats:
        return self.blocks.q(weights)

    @cached_property
    def _regression(self) -> Callable[[Floats], Floats]:
        return solver(self._gram)

    def regress(self, values: Floats, gamma: float) -> Floats:
        return self._regression(self._b(self.steps.targets(values, gamma)))

    def _a(self, chances: Floats, gamma: float) -> Any:
        """Σ φ(φ − γ'φ')ᵀ, where φ' is the next state's features under the policy."""
        steps, matrices = self.steps, self.blocks.matrices

        def product(a: int, b: int, rows: Ints) -> Any:
            there = steps.there[rows]
            return matrices[a][steps.here[rows]].T @ (
                matrices[b][there] * (self._shares[rows] * chances[there, b])[:, None]
            )

        onward = [rows[steps.goes_on[rows]] for rows in self._taken]
        terms = (
            (a, b, rows[chances[steps.there[rows], b] > 0])
            for a, rows in enumerate(onward)
            for b in range(steps.choices)
        )
        return self._gram - gamma * self._placed((a, b, product(a, b, r)) for a, b, r in terms if len(r))

    def lstdq(self, chances: Floats, gamma: float, costs: Floats | None = None) -> Floats:
        rewards = self.steps.rewards if costs is None else self.steps.targets(-costs, gamma)
        return solver(self._a(chances, gamma))(self._b(rewards))

    def _residuals(self, q: Floats, values: Floats, gamma: float) -> tuple[Floats, float]:
        """The TD errors, and their variance."""
        steps = self.steps
        residuals = steps.targets(values, gamma) - q[steps.here, steps.actions]
        fitted = np.sum(1 / self.support[steps.here, steps.actions].clip(min=1))
        return residuals, float(residuals @ residuals / max(len(steps) - fitted, 1))

    def variances(self, q: Floats, values: Floats, gamma: float) -> Floats:
        return np.array(self._residuals(q, values, gamma)[1])

    def sampling(self, chances: Floats, gamma: float, q: Floats, start: Floats) -> Estimate:
        steps, values = self.steps, expected(chances, q)
        dual = solver(self._a(chances, gamma).T)(self.blocks.total(start[:, None] * chances))
        weights = self._shares * self.q(dual)[steps.here, steps.actions]
        residuals, variance = self._residuals(q, values, gamma)
        leverages = 1 / self.support[steps.here, steps.actions].clip(min=1)
        hidden = variance * (weights**2 @ leverages + dual @ (self._prior @ dual))
        influences = steps.totals(weights * residuals)
        return Estimate(float(start @ values), influences - influences.mean(), float(hidden))
