"""Solving (I − M)x = b, for a sparse substochastic M."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import lgmres, splu

from valuefn.core.arrays import Floats
from valuefn.errors import InputError

_DENSE = 1500
_MOST_FILL = 6e7
_LOCAL = 0.05
"""Moves are local if the factors fill at most this share of the matrix. Random moves fill about a quarter."""


def solver(moves: Any) -> Callable[[Floats], Floats]:
    """A function from b, a vector or a matrix, to x.

    A chain whose moves are local mixes slowly, and factors cheaply. One that jumps all over fills its factors
    in, but mixes fast, so that iteration converges. Factors that fit in memory still pay for a matrix.
    """
    size = moves.shape[0]
    system = (sparse.eye_array(size) - moves).tocsr()
    if size <= _DENSE:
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
    """About how many entries the factors would have.

    A few hubs do no harm, since they are eliminated last.
    """
    links = (abs(system) + abs(system.T)).tocsr()
    ordinary = np.flatnonzero(np.diff(links.indptr) <= 10 * np.sqrt(links.shape[0]))
    links = (links[ordinary][:, ordinary] + sparse.eye_array(len(ordinary))).tocsr()
    if not len(ordinary):
        return int(system.shape[0] ** 2)
    place = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    return int((place - np.minimum.reduceat(place[links.indices], links.indptr[:-1])).sum())


def _iterate(system: Any, rounds: int, b: Floats) -> Floats:
    x = np.zeros(len(b))
    for _ in range(rounds):
        x, _ = lgmres(system, b, x, rtol=1e-13, maxiter=3)
        if np.abs(system @ x - b).max() <= 1e-12 * (np.abs(x).max() + np.abs(b).max()):
            return x
    raise InputError("This chain is too large to factor, and mixes too slowly to solve. Lower --gamma.")
