"""Linear systems and fixed points."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import bicgstab, spsolve

from valuefn.core.arrays import Bools, Floats

Matrix: TypeAlias = Floats | sparse.csr_array
_ROUNDING = 1e-7
_SINGULAR = 1e-12
_DENSE = 1000


def solver(a: Matrix) -> Callable[[Floats], Floats]:
    """The function from b to A⁻¹b."""
    diagonal = np.abs(a.diagonal()).clip(min=1e-9)
    if not isinstance(a, np.ndarray) and len(diagonal) > _DENSE:

        def iterate(b: Floats) -> Floats:
            x, _ = bicgstab(a, b, rtol=1e-10, maxiter=1000, M=sparse.diags_array(1 / diagonal))
            # Slow progress means long chains of states, and those are cheap to factorise.
            return x if np.linalg.norm(a @ x - b) <= 1e-6 * np.linalg.norm(b) else spsolve(a.tocsc(), b)

        return iterate
    scale, whole = diagonal**-0.5, a if isinstance(a, np.ndarray) else a.toarray()
    factors = linalg.lapack.dgetrf(whole * scale * scale[:, None] + 1e-14 * np.eye(len(whole)))[:2]
    return lambda b: (scale * linalg.lu_solve(factors, (scale * b.T).T, check_finite=False).T).T


def least_norm(a: Floats, b: Floats) -> Floats:
    """The solution of Aw = b, or the smallest of several. NaN if A or b is not finite."""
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


def undetermined(a: Matrix) -> Bools:
    """In a table's I − γP, the states from which no path reaches an end, a discount or a known value."""
    links = sparse.coo_array(a)
    size = links.shape[0]
    rounding = _ROUNDING + _SINGULAR * np.abs(links.diagonal())
    leads = links.data < -rounding[links.row]
    leaks = np.flatnonzero(links.sum(axis=1) > rounding)
    heads = np.concatenate([links.col[leads], np.full(len(leaks), size)])
    tails = np.concatenate([links.row[leads], leaks])
    backwards = sparse.csr_array((np.ones(len(heads)), (heads, tails)), shape=(size + 1, size + 1))
    found = np.ones(size + 1, bool)
    found[csgraph.breadth_first_order(backwards, size, return_predecessors=False)] = False
    return found[:size]


def fixed_point(step: Callable[[Floats], Floats], start: Floats, most: int, memory: int) -> Floats:
    """Where x = step(x), within `most` steps, by Anderson's acceleration (Walker and Ni, 2011).

    Each step goes on from the mix of the last `memory` points that would have moved least.
    """
    points, moves, now = list[Floats](), list[Floats](), start
    for _ in range(most):
        point = step(now)
        points, moves = [*points, point][-memory - 1 :], [*moves, point - now][-memory - 1 :]
        if np.linalg.norm(moves[-1]) <= 1e-5 * np.linalg.norm(point):
            break
        mix = np.linalg.lstsq(np.diff(moves, axis=0).T, moves[-1], rcond=1e-8)[0]
        now = point - mix @ np.diff(points, axis=0)
    return point
