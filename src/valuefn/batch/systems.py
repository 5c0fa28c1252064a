"""Solving Aw = b, with A held whole or known only by what it does to a vector."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, bicgstab, gmres, splu

from valuefn.batch.encoding import Encoder
from valuefn.batch.returns import lambda_returns, observed_returns
from valuefn.batch.sums import Sums, Target
from valuefn.core.arrays import Bools, Floats
from valuefn.logs.episodes import STOPS, TERMINATES, Episodes

_ROUNDING = 1e-7
_SINGULAR = 1e-12
_TOLERANCE, _ROUGH = 1e-10, 1e-3


def undetermined(links: Any) -> Bools:
    """In a table's A, the states from which no path reaches an end, a discount or a known value."""
    links = sparse.coo_array(links)
    size = links.shape[0]
    rounding = _ROUNDING + _SINGULAR * np.abs(links.diagonal())
    leads = links.data < -rounding[links.row]
    leaks = np.flatnonzero(links.sum(axis=1) > rounding)
    heads = np.concatenate([links.col[leads], np.full(len(leaks), size)])
    tails = np.concatenate([links.row[leads], leaks])
    backwards = sparse.csr_array((np.ones(len(heads)), (heads, tails)), shape=(size + 1, size + 1))
    lost = np.ones(size + 1, bool)
    lost[csgraph.breadth_first_order(backwards, size, return_predecessors=False)] = False
    return lost[:size]


def _pooled(total: float, ends: float) -> float:
    """The value that all states would have if they were one. It stands in for undetermined ones."""
    return total / ends if ends > _ROUNDING else 0.0


@dataclass(frozen=True)
class Dense:
    sums: Sums
    encoder: Encoder
    penalty: Floats

    @cached_property
    def lost(self) -> Bools:
        return undetermined(self.sums.a) if self.encoder.tabular else np.zeros(self.encoder.size, bool)

    def solve(self, ridge: float, near: Floats | None = None) -> Floats:
        """Where features are redundant, the least weights that solve the system."""
        a, b = self.sums.a + ridge * self.penalty, self.sums.b.copy()
        if len(lost := np.flatnonzero(self.lost)):
            a[lost], b[lost] = 0.0, _pooled(self.sums.b.sum(), self.sums.a.sum())
            a[lost, lost] = 1.0
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            return np.full(len(b), np.nan)
        diagonal = np.abs(a.diagonal())
        scale = np.where(diagonal > _ROUNDING**2 * diagonal.max(), diagonal, np.inf) ** -0.5
        if scale.all():
            scaled = a * scale * scale[:, None]
            factors, pivots, failed = linalg.lapack.dgetrf(scaled)
            if not failed and linalg.lapack.dgecon(factors, np.abs(scaled).sum(axis=0).max())[0] > _SINGULAR:
                return scale * linalg.lapack.dgetrs(factors, pivots, scale * b)[0]
        return linalg.lstsq(a, b, cond=_SINGULAR, lapack_driver="gelsy", check_finite=False)[0]


@dataclass(frozen=True)
class Iterative:
    """Aw − b = Xᵀ(v − G), where v = Xw and G is the λ-return under v.

    Each product is one pass over the log.
    """

    episodes: Episodes
    x: Any
    counted: Bools
    encoder: Encoder
    target: Target

    def _returns(self, rewards: Floats, values: Floats) -> Floats:
        return lambda_returns(rewards, self.episodes.fates, values, self.target.gamma, self.target.lam)

    def _times(self, weights: Floats) -> Floats:
        values = self.x @ weights
        return self.x.T @ (self.counted * (values - self._returns(np.zeros(len(values)), values)))

    @cached_property
    def _links(self) -> Any:
        """A table's A at λ = 1, or else at λ = 0, which links the same states as any λ below 1."""
        episodes, gamma, visits = self.episodes, self.target.gamma, np.flatnonzero(self.counted)
        if self.target.lam == 1:
            onward, discounts = (
                episodes.run_ends(),
                observed_returns(episodes.rewards, episodes.fates, gamma)[1],
            )
        else:
            onward = np.arange(len(self.counted)) + ~np.isin(episodes.fates, (TERMINATES, STOPS))
            discounts = gamma * (episodes.fates != TERMINATES)
        here = self.x[visits]
        return (here.T @ (here - self.x[onward[visits]] * discounts[visits, None])).tocsr()

    @cached_property
    def lost(self) -> Bools:
        return undetermined(self._links) if self.encoder.tabular else np.zeros(self.encoder.size, bool)

    def solve(self, ridge: float, near: Floats | None = None) -> Floats:
        """NaN if the iteration does not settle.

        From weights that are `near`, it settles for a rough answer.
        """
        size, lost, penalty = self.encoder.size, self.lost, ridge * self.encoder.penalty()
        b = self.x.T @ (self.counted * self._returns(self.episodes.rewards, np.zeros(len(self.counted))))
        if lost.any():
            b[lost] = _pooled(b.sum(), self._times(np.ones(size)).sum())
        a = LinearOperator(
            (size, size), lambda w: np.where(lost, w, self._times(w) + penalty @ w), dtype=float
        )
        diagonal = self.x.power(2).T @ self.counted + penalty.diagonal()
        diagonal[lost | (diagonal == 0)] = 1.0
        start = np.zeros(size) if near is None else near
        tabular, inverse = self.encoder.tabular, sparse.diags_array(1 / diagonal)
        enough = _TOLERANCE * np.linalg.norm(b)
        if near is not None:
            enough = max(enough, (_ROUGH**2 if tabular else _ROUGH) * np.linalg.norm(b - a @ near))
        rounds = 150 if tabular else 300 if near is not None else 5000
        weights, failed = bicgstab(a, b, start, M=inverse, rtol=0, atol=enough, maxiter=rounds)
        if failed and tabular:
            # Slow progress means long chains of states, and those are cheap to factorise.
            links = sparse.diags_array(~lost * 1.0) @ (self._links + penalty) + sparse.diags_array(lost * 1.0)
            factors, lam = splu(links.tocsc()), self.target.lam % 1
            inverse = LinearOperator(
                (size, size), lambda r: lam * r / diagonal + (1 - lam) * factors.solve(r)
            )
            weights, failed = gmres(a, b, start, M=inverse, rtol=0, atol=100 * enough, restart=30, maxiter=10)
        elif failed:
            failed = not np.linalg.norm(b - a @ weights) <= (10 if near is not None else 1e4) * enough
        return np.full(size, np.nan) if failed else weights
