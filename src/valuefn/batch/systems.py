"""Solving LSTD's Aw = b, with A held whole or known only by what it does to a vector."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, gmres, splu

from valuefn.batch.sums import Sums
from valuefn.core.arrays import Bools, Floats
from valuefn.core.linalg import least_norm, undetermined
from valuefn.core.returns import lambda_returns, pooled
from valuefn.core.transitions import Path, Transitions
from valuefn.features.columns.basis import Basis

_TOLERANCE, _ROUGH = 1e-10, 1e-3


@dataclass(frozen=True)
class Dense:
    sums: Sums
    basis: Basis
    penalty: Floats

    @cached_property
    def undetermined(self) -> Bools:
        return undetermined(self.sums.a) if self.basis.tabular else np.zeros(self.basis.size, bool)

    def solve(self, ridge: float, near: Floats | None = None) -> Floats:
        a, b = self.sums.a + ridge * self.penalty, self.sums.b.copy()
        if len(cells := np.flatnonzero(self.undetermined)):
            a[cells], b[cells] = 0.0, pooled(self.sums.b.sum(), self.sums.a.sum())
            a[cells, cells] = 1.0
        return least_norm(a, b)


@dataclass(frozen=True)
class Iterative:
    """Aw − b = Xᵀ(v − G), where v = Xw and G is the λ-return under v. A product is one pass over the log."""

    data: Transitions
    path: Path
    x: sparse.csr_array
    """One row for each visit on the path."""
    counted: Bools
    basis: Basis
    lam: float

    @cached_property
    def _visits(self) -> tuple[Floats, Floats, Bools]:
        """The discount, the carry and whether it counts, for each visit."""
        spread, data = self.path.spread, self.data
        return spread(data.discount), spread(self.lam * ~data.boundary), spread(self.counted)

    def _errors(self, rewards: Floats, values: Floats) -> Floats:
        discount, carry, counted = self._visits
        return self.x.T @ (counted * (values - lambda_returns(rewards, discount, np.roll(values, -1), carry)))

    def _times(self, weights: Floats) -> Floats:
        return self._errors(np.zeros(len(self.path.rows)), self.x @ weights)

    @cached_property
    def _links(self) -> sparse.csr_array:
        """A table's A at λ = 1, or else at λ = 0, which links the same states as any λ below 1."""
        data, places, steps = self.data, self.path.places, np.flatnonzero(self.counted)
        last = data.run_ends() if self.lam == 1 else slice(None)
        discounts = data.observed()[1] if self.lam == 1 else data.discount
        here, onward = self.x[places[steps]], (places + (data.discount > 0))[last][steps]
        return (here.T @ (here - self.x[onward] * discounts[steps, None])).tocsr()

    @cached_property
    def undetermined(self) -> Bools:
        return undetermined(self._links) if self.basis.tabular else np.zeros(self.basis.size, bool)

    def solve(self, ridge: float, near: Floats | None = None) -> Floats:
        """The weights, or NaN if the iteration does not settle. From weights that are `near`, rough ones."""
        size, fixed, penalty = self.basis.size, self.undetermined, ridge * self.basis.penalty()
        b = -self._errors(self.path.spread(self.data.reward), np.zeros(len(self.path.rows)))
        if fixed.any():
            b[fixed] = pooled(b.sum(), self._times(np.ones(size)).sum())
        shape = size, size
        a = LinearOperator(shape, lambda w: np.where(fixed, w, self._times(w) + penalty @ w), dtype=float)
        diagonal = self.x.power(2).T @ self._visits[2] + penalty.diagonal()
        diagonal[fixed | (diagonal == 0)] = 1.0
        start = np.zeros(size) if near is None else near
        tabular, inverse = self.basis.tabular, sparse.diags_array(1 / diagonal)
        enough = _TOLERANCE * np.linalg.norm(b)
        if near is not None:
            enough = max(enough, (_ROUGH**2 if tabular else _ROUGH) * np.linalg.norm(b - a @ near))
        rounds = 150 if tabular else 300 if near is not None else 5000
        weights, failed = bicgstab(a, b, start, M=inverse, rtol=0, atol=enough, maxiter=rounds)
        if failed and tabular:
            # Slow progress means long chains of states, and those are cheap to factorise.
            free, held = sparse.diags_array(~fixed * 1.0), sparse.diags_array(fixed * 1.0)
            factors, lam = splu((free @ (self._links + penalty) + held).tocsc()), self.lam % 1
            inverse = LinearOperator(shape, lambda r: lam * r / diagonal + (1 - lam) * factors.solve(r))
            weights, failed = gmres(a, b, start, M=inverse, rtol=0, atol=100 * enough, restart=30, maxiter=10)
        elif failed:
            failed = not np.linalg.norm(b - a @ weights) <= (10 if near is not None else 1e4) * enough
        return np.full(size, np.nan) if failed else weights
