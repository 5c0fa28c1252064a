"""The sums of LSTD(λ): A = Σ z(x − γ'x')ᵀ and b = Σ z r. Those of separate episodes add up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.compiled import threaded_kernel
from valuefn.compiled.rng import fingerprints
from valuefn.compiled.simd import fma, load, padded, store
from valuefn.core.arrays import Array, Bools, Floats, chunks
from valuefn.core.transitions import Transitions
from valuefn.features.columns.basis import Basis

_BLOCK, _STRIP = 256, 32
_FADED = 1e-150
"""Traces below this are dropped, before they reach the sizes on which processors are slow."""


@dataclass(frozen=True)
class Target:
    """The return whose expectation is learned."""

    lam: float
    first_visit: bool = False

    def counted(self, data: Transitions) -> Bools:
        """The steps whose returns count."""
        if not self.first_visit:
            return np.ones(len(data), bool)
        keys = np.concatenate([fingerprints(data.states[data.state[part]]) for part in chunks(len(data))])
        keys += np.repeat(np.arange(data.episodes, dtype=np.uint64), data.lengths)
        first = np.zeros(len(keys), bool)
        first[np.unique(keys, return_index=True)[1]] = True
        return first


@dataclass(frozen=True)
class Sums:
    a: Floats
    b: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(self.a + other.a, self.b + other.b)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.a - other.a, self.b - other.b)


def sums_of(data: Transitions, basis: Basis, target: Target) -> Sums:
    size, path = basis.size, data.path()
    strips = -(-size // _STRIP)
    a, block = padded((strips, size, _STRIP)), padded((_BLOCK, strips * _STRIP))
    b, trace = padded((2, strips * _STRIP))
    arriving = np.roll(path.spread(data.discount), 1)
    decay = arriving * path.spread(np.full(len(data), target.lam))
    reward, counted = path.spread(data.reward), path.spread(target.counted(data))
    for part in chunks(len(path.rows), basis.chunk):
        visits = reward[part], arriving[part], decay[part], counted[part]
        _accumulate(*basis.encode(data.states[path.rows[part]]), visits, trace, a, b, block)
    return Sums(a.transpose(0, 2, 1).reshape(-1, size)[:size], b[:size])


@threaded_kernel
def _accumulate(
    indices: Array, values: Floats, visits: tuple[Array, ...], z: Floats, a: Floats, b: Floats, block: Floats
) -> None:
    """Regrouped by visit, A = Σ uₜxₜᵀ with uₜ = zₜ − γₜzₜ₋₁, which is half the work.

    γₜ is the discount of the step that arrives at visit t, and zₜ = γₜλzₜ₋₁ + xₜ, or 0 where no step leaves.
    `a[s, j]` is strip `s` of column `j` of A. One strip of every column fits the processor's fastest cache.
    """
    rewards, arriving, decays, counted = visits
    width = indices.shape[1]
    for first in range(0, len(rewards), _BLOCK):
        stop = min(first + _BLOCK, len(rewards))
        for t in range(first, stop):
            u, reward, gamma, decay = block[t - first], rewards[t], arriving[t], decays[t]
            for i in range(len(z)):
                u[i] = (decay - gamma) * z[i]
                z[i] = decay * z[i] if abs(z[i]) > _FADED else 0.0
            for k in range(width if counted[t] else 0):
                u[indices[t, k]] += values[t, k]
                z[indices[t, k]] += values[t, k]
            for i in range(len(z)):
                b[i] += reward * z[i]
        for strip in range(len(a)):
            for t in range(first, stop):
                u_at = (t - first) * len(z) + strip * _STRIP
                for k in range(width):
                    at = (strip * a.shape[1] + indices[t, k]) * _STRIP
                    store(a, at, fma(values[t, k], load(block, u_at, _STRIP), load(a, at, _STRIP)))
