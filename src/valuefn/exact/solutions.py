"""Where each method ends up, and whether TD gets there."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Array, Floats
from valuefn.core.linalg import resolvent, solve_within, span
from valuefn.exact.system import TDSystem, gram
from valuefn.exact.truth import Truth


class TDLimit(NamedTuple):
    """The fixed point of the expected TD update, and whether that update goes to it."""

    weights: Floats
    stable: bool


class Solutions:
    """Each method's fixed point. Of several, it is the one that is reached from the `initial` weights."""

    def __init__(self, truth: Truth, initial: Floats) -> None:
        self.truth, self.initial = truth, initial
        self.system = TDSystem(truth.chain, truth.X, truth.d, truth.gamma)
        self.td = cache(self._td)

    def _td(self, lam: float) -> TDLimit:
        A, b = self.system.at(lam)
        stable = self.truth.on_policy or self.truth.tabular or self.system.is_stable(A)
        return TDLimit(solve_within(A, b, self.system.basis, self.initial), stable)

    def by_method(self, lam: float) -> dict[str, Floats]:
        return {
            "mc": self.monte_carlo(),
            "td": self.td(lam).weights,
            "gradient-td": self.td(0.0).weights,
            "emphatic": self.emphatic(lam),
            "residual-gradient": self.residual_gradient(),
            "bellman-error": self.bellman(),
        }

    def monte_carlo(self) -> Floats:
        """The weights that minimise the value error."""
        system = self.system
        return solve_within(system.C, system.left @ self.truth.values, system.basis, self.initial)

    def residual_gradient(self) -> Floats:
        """The weights that minimise the mean squared TD error."""
        chain, X, d, gamma = self.truth.chain, self.truth.X, self.truth.d, self.truth.gamma
        ahead = self.system.ahead
        curvature = self.system.C - gamma * (ahead + ahead.T) + gamma**2 * gram(X, d @ chain.P)
        pull = X.T @ (d * chain.r - gamma * (d @ chain.moves(chain.mdp.reward)))
        return solve_within(curvature, pull, span(curvature), self.initial)

    def bellman(self) -> Floats:
        """The weights that minimise the Bellman error."""
        chain, X, d = self.truth.chain, self.truth.X, self.truth.d
        change = X - self.truth.gamma * (chain.P @ X)
        curvature = gram(change, d)
        return solve_within(curvature, change.T @ (d * chain.r), span(curvature), self.initial)

    def emphatic(self, lam: float) -> Floats:
        """The fixed point of emphatic TD(λ): TD's, with the states weighted by their emphasis."""
        chain, d, gamma = self.truth.chain, self.truth.d, self.truth.gamma
        followon = resolvent(gamma * chain.P.T)(d)
        followon[followon < 1e-14 * followon.max()] = 0
        system = TDSystem(chain, self.truth.X, lam * d + (1 - lam) * np.maximum(followon, d), gamma)
        return solve_within(*system.at(lam), system.basis, self.initial)

    @cached_property
    def lambdas(self) -> list[float]:
        """The values of λ that are tried: fewer where each costs more."""
        states, features = self.truth.X.shape
        count = 5 if self.system.large else 100 if max(states, features) <= 100 else 10
        return [k / count for k in range(count + 1)]

    def least_stable_lam(self) -> float:
        """The least λ above which all are stable: found by bisection, above the last unstable one tried."""
        if self.truth.on_policy or self.truth.tabular:
            return 0.0
        unstable = [k for k, lam in enumerate(self.lambdas[:-1]) if not self.td(lam).stable]
        if not unstable:
            return 0.0
        low, high = self.lambdas[unstable[-1] : unstable[-1] + 2]
        while high - low > (1e-10 if len(self.lambdas) > 100 else 1e-2 if self.system.large else 1e-4):
            middle = (low + high) / 2
            low, high = (low, middle) if self.system.is_stable(self.system.at(middle)[0]) else (middle, high)
        return high


def above_rounding(eigenvalues: Array) -> Array:
    """Those that rounding has not swamped."""
    sizes = np.abs(eigenvalues)
    return eigenvalues[sizes > 1e-10 * sizes.max(initial=0)]


def largest_step(eigenvalues: Array) -> float:
    """min 2Re(μ)/|μ|², over the eigenvalues of a stable update."""
    clear = above_rounding(eigenvalues)
    return float((2 * clear.real / np.abs(clear) ** 2).min(initial=np.inf))


def table_weights(truth: Truth, lam: float, initial: Floats) -> Floats:
    """Where TD(λ) leaves a table: the states that are never updated keep their first values."""
    updated, chain, gamma = truth.d > 0, truth.chain, truth.gamma
    if updated.all():
        return truth.values
    # The λ-return u from an updated state is its value; from another it is mixed with the value that stays.
    onward = sparse.diags_array(np.where(updated, 1.0, lam))
    rewards = chain.r + gamma * (1 - lam) * (chain.P @ (initial * ~updated))
    return np.where(updated, resolvent(gamma * chain.P @ onward)(rewards), initial)
