"""A policy's true values, and how far a linear function is from them by each measure."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse

from valuefn.core.arrays import Floats
from valuefn.core.linalg import span
from valuefn.envs.mdp import FiniteMDP
from valuefn.exact.chains import Chain, weighting
from valuefn.exact.system import gram
from valuefn.features.base import FeatureMap

MOST_FEATURES = 4_000
"""The most for which features × features matrices are formed."""


def feature_matrix(mdp: FiniteMDP, features: FeatureMap) -> sparse.csr_array:
    states = np.arange(mdp.states, dtype=float)[:, None] + mdp.first_state
    X = sparse.csr_array(features.rows(states), shape=(mdp.states, features.size))
    X.sum_duplicates()
    return X


@dataclass(frozen=True)
class Truth:
    """A policy's true values. Each error is a root mean square, weighted by the update frequencies `d`."""

    chain: Chain
    X: sparse.csr_array
    d: Floats
    gamma: float
    values: Floats

    @classmethod
    def of(cls, mdp: FiniteMDP, X: sparse.csr_array, gamma: float) -> Self:
        chain = Chain(mdp, mdp.target)
        return cls(chain, X, weighting(mdp), gamma, chain.values(gamma))

    @cached_property
    def tabular(self) -> bool:
        """Whether each state has one feature, of its own."""
        return bool((np.diff(self.X.indptr) == 1).all() and len(np.unique(self.X.indices)) == self.X.shape[0])

    @cached_property
    def on_policy(self) -> bool:
        """Whether no state is arrived at more often than it is updated, which makes TD stable."""
        d = self.d
        return bool((d @ self.chain.P <= d + 1e-9 * d + 1e-13 * d.max()).all())

    def value_error(self, w: Floats) -> float:
        return self._norm(self.X @ w - self.values)

    def bellman_error(self, w: Floats) -> float:
        return self._norm(self._residual(w))

    def projected_error(self, w: Floats) -> float:
        """The part of the Bellman error that the features can express."""
        if self.tabular:
            return self.bellman_error(w)
        return float(np.linalg.norm(self._whitening @ (self.X.T @ (self.d * self._residual(w)))))

    def td_error(self, w: Floats) -> float:
        mdp, v = self.chain.mdp, self.X @ w
        after = np.where(mdp.terminal, 0, self.gamma * v[mdp.successor])
        delta = mdp.reward + after - v[mdp.pair // mdp.actions]
        return float(np.sqrt(self.d @ self.chain.mean(delta**2)))

    @np.errstate(all="ignore")
    def errors(self, w: Floats) -> dict[str, float]:
        """The columns of a learning curve."""
        errors = {"true_error": self.value_error(w)}
        if self.tabular or self.X.shape[1] <= MOST_FEATURES // 4:
            errors["projected_error"] = self.projected_error(w)
        return errors

    def _residual(self, w: Floats) -> Floats:
        v = self.X @ w
        return self.chain.r + self.gamma * (self.chain.P @ v) - v

    def _norm(self, each: Floats) -> float:
        return float(np.sqrt(self.d @ each**2))

    @cached_property
    def _whitening(self) -> Floats:
        """W, with WᵀW the pseudo-inverse of XᵀDX."""
        C = gram(self.X, self.d)
        basis = span(C)
        sizes, vectors = linalg.eigh(basis.T @ C @ basis)
        kept = sizes > 1e-15 * sizes.max(initial=0)
        return (basis @ vectors[:, kept] / np.sqrt(sizes[kept])).T
