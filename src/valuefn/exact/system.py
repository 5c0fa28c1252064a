"""The linear systems whose solutions the learning methods go to."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from valuefn.core.arrays import Array, Floats
from valuefn.core.linalg import resolvent, span
from valuefn.exact.chains import Chain

_BLOCK = 32
_SMALL = 2_000_000
"""States × features up to which each λ is simply solved for."""
_MOST_TERMS = 100


def gram(X: sparse.csr_array, weights: Floats) -> Floats:
    """Xᵀ diag(weights) X"""
    return (X.T @ (sparse.diags_array(weights) @ X)).toarray()


class TDSystem:
    """A(λ) = XᵀD(I − γλP)⁻¹(I − γP)X and b(λ) = XᵀD(I − γλP)⁻¹r, for the update frequencies `d`."""

    def __init__(self, chain: Chain, X: sparse.csr_array, d: Floats, gamma: float) -> None:
        self.chain, self.X, self.d, self.gamma = chain, X, d, gamma
        self.large = X.shape[0] * X.shape[1] > _SMALL
        self.left = (sparse.diags_array(d) @ X).T
        self.C = gram(X, d)

    @cached_property
    def basis(self) -> Floats:
        """A basis of the updated states' features. The weights move only within their span."""
        return span(gram(self.X, (self.d > 0).astype(float)))

    @cached_property
    def ahead(self) -> Floats:
        """XᵀDPX"""
        return (self.left @ (self.chain.P @ self.X)).toarray()

    def at(self, lam: float) -> tuple[Floats, Floats]:
        """A(λ) and b(λ), by A = C − γ(1 − λ)XᵀD(I − γλP)⁻¹PX."""
        P, decay = self.chain.P, self.gamma * lam
        if not decay:
            return self.C - self.gamma * (1 - lam) * self.ahead, self.left @ self.chain.r
        solve = resolvent(decay * P)
        if lam == 1:
            beyond: Floats | float = 0.0
        elif self._series:
            terms, rate = self._series
            powers = decay ** np.arange(len(terms))
            powers[-1] /= 1 - decay * rate
            beyond = np.tensordot(powers, terms, 1)
        else:
            beyond = np.hstack([self.left @ solve(P @ block) for block in self._blocks()])
        return self.C - self.gamma * (1 - lam) * beyond, self.left @ solve(self.chain.r)

    def _blocks(self) -> Iterator[Floats]:
        columns = self.X.tocsc()
        width = _BLOCK if self.large else columns.shape[1]
        return (columns[:, k : k + width].toarray(order="C") for k in range(0, columns.shape[1], width))

    @cached_property
    def _series(self) -> tuple[Floats, float] | None:
        """XᵀDPᵏX for k = 1, 2, …, until each is a fixed `rate` times the last, if that comes soon.

        On a large chain that mixes fast, these few terms give A for every λ at once.
        """
        if not self.large:
            return None
        P, size = self.chain.P, self.X.shape[1]
        probe = self.X @ (1 + np.random.default_rng(0).standard_normal(size))
        floor = 1e-9 * np.linalg.norm(probe)
        for count in range(1, min(_MOST_TERMS, 10**8 // size**2)):
            before, probe = probe, P @ probe
            rate = float(probe @ before / (before @ before or 1))
            if self.gamma**count * np.linalg.norm(probe - rate * before) <= floor:
                break
        else:
            return None
        terms = np.empty((count, size, size))
        for number, block in enumerate(self._blocks()):
            for k in range(count):
                block = P @ block
                terms[k, :, number * _BLOCK : (number + 1) * _BLOCK] = self.left @ block
        return terms, min(rate, 1.0)

    def eigenvalues(self, A: Floats) -> Array:
        """The eigenvalues of A within the span in which the weights move."""
        return np.sort_complex(linalg.eigvals(self.basis.T @ A @ self.basis))

    def is_stable(self, A: Floats) -> bool:
        """Whether every eigenvalue has a positive real part."""
        reduced, margin = self.basis.T @ A @ self.basis, 1e-12 * self._sizes
        with suppress(linalg.LinAlgError):
            # Being positive definite is enough, is much quicker to check, and holds up when scales differ.
            linalg.cholesky(reduced + reduced.T - np.diag(margin))
            return True
        return bool(linalg.eigvals(reduced).real.min() > margin.min())

    @cached_property
    def _sizes(self) -> Floats:
        return ((self.C @ self.basis) * self.basis).sum(axis=0)
