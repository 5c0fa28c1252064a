"""Linear systems and fixed points."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import bicgstab, lgmres, splu, spsolve

from valuefn.core.arrays import Bools, Floats
from valuefn.errors import InputError

Matrix: TypeAlias = Floats | sparse.csr_array
_ROUNDING = 1e-7
_SINGULAR = 1e-12
_DENSE = 1000
_DENSE_CHAIN = 1500
_MOST_FILL = 6e7
_LOCAL = 0.05
"""Moves are local if the factors fill at most this share of the matrix. Random moves fill about a quarter."""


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


def resolvent(moves: Any) -> Callable[[Floats], Floats]:
    """The function from b to (I − M)⁻¹b, to full precision, for a sparse substochastic M.

    A chain whose moves are local mixes slowly, and factors cheaply. One that jumps all over fills its factors
    in, but mixes fast, so that iteration converges. Factors that fit in memory still pay for a matrix.
    """
    size = moves.shape[0]
    system = (sparse.eye_array(size) - moves).tocsr()
    if size <= _DENSE_CHAIN:
        return partial(linalg.lu_solve, linalg.lu_factor(system.toarray()))
    if (fill := _envelope(system)) > _MOST_FILL:
        return lambda b: np.apply_along_axis(partial(_iterate, system, 100), 0, b)
    factors = cache(partial(splu, system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0))

    def solve(b: Floats) -> Floats:
        if fill > _LOCAL * size**2 and b.ndim == 1:
            with suppress(InputError):
                return _iterate(system, 5, b)
        return factors().solve(b)

    return solve


def _envelope(system: Any) -> int:
    """About how many entries the factors would have. Hubs do not count: they are eliminated last."""
    links = (abs(system) + abs(system.T)).tocsr()
    ordinary = np.flatnonzero(np.diff(links.indptr) <= 10 * np.sqrt(links.shape[0]))
    links = (links[ordinary][:, ordinary] + sparse.eye_array(len(ordinary))).tocsr()
    if not len(ordinary):
        return int(system.shape[0] ** 2)
    place = np.argsort(csgraph.reverse_cuthill_mckee(links, symmetric_mode=True))
    return int((place - np.minimum.reduceat(place[links.indices], links.indptr[:-1])).sum())


def _iterate(system: Any, rounds: int, b: Floats) -> Floats:
    x = np.zeros(len(b))
    for _ in range(rounds):
        x, _ = lgmres(system, b, x, rtol=1e-13, maxiter=3)
        if np.abs(system @ x - b).max() <= 1e-12 * (np.abs(x).max() + np.abs(b).max()):
            return x
    raise InputError("This chain is too large to factor, and mixes too slowly to solve. Lower --gamma.")


def span(square: Floats) -> Floats:
    """An orthonormal basis of a positive semidefinite matrix's range, whatever the scale of each feature."""
    used = np.flatnonzero(np.diag(square) > 0)
    scale = np.sqrt(np.diag(square)[used])
    sizes, vectors = linalg.eigh(square[np.ix_(used, used)] / np.outer(scale, scale))
    kept = sizes > 1e-12 * sizes.max(initial=0)
    basis = np.zeros((len(square), kept.sum()))
    basis[used] = np.eye(len(used)) if kept.all() else np.linalg.qr(scale[:, None] * vectors[:, kept])[0]
    return basis


def solve_within(A: Floats, b: Floats, basis: Floats, initial: Floats) -> Floats:
    """The w with Aw = b that updates within the span of `basis` reach from the initial weights."""
    reduced, gap = basis.T @ A @ basis, basis.T @ (b - A @ initial)
    rows = np.abs(reduced).max(axis=1, initial=0)
    rows[rows == 0] = 1
    reduced, gap = reduced / rows[:, None], gap / rows
    with suppress(np.linalg.LinAlgError):
        return initial + basis @ np.linalg.solve(reduced, gap)
    return initial + basis @ np.linalg.lstsq(reduced, gap)[0]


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
