"""The sums of LSTD(λ): A = Σ z(x − γ'x')ᵀ and b = Σ z r. Those of separate episodes add up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.batch.encoding import Encoder, chunk_size
from valuefn.batch.table import fingerprints
from valuefn.compiled import threaded_kernel
from valuefn.compiled.simd import STRIP, add_strip, aligned_zeros
from valuefn.core.arrays import Array, Bools, Floats
from valuefn.logs.episodes import GOES_ON, STOPS, Episodes, chunks

_BLOCK = 256
_FADED = 1e-150
"""Traces below this are dropped, before they reach the sizes on which processors are slow."""


@dataclass(frozen=True)
class Target:
    """The return whose expectation is learned."""

    gamma: float
    lam: float
    first_visit: bool = False

    def counted(self, episodes: Episodes) -> Bools:
        """The visits whose returns count."""
        if not self.first_visit:
            return episodes.steps
        keys = np.concatenate([fingerprints(episodes.states(part)) for part in chunks(len(episodes.rows))])
        keys += np.repeat(np.arange(len(episodes), dtype=np.uint64), np.diff(episodes.starts))
        first = np.zeros(len(keys), bool)
        first[np.unique(keys, return_index=True)[1]] = True
        return first & episodes.steps


@dataclass(frozen=True)
class Sums:
    a: Floats
    b: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(self.a + other.a, self.b + other.b)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.a - other.a, self.b - other.b)


def sums_of(episodes: Episodes, encoder: Encoder, target: Target) -> Sums:
    size, counted = encoder.size, target.counted(episodes)
    strips = -(-size // STRIP)
    a, block = aligned_zeros(strips, size, STRIP), aligned_zeros(_BLOCK, strips * STRIP)
    b, trace = aligned_zeros(2, strips * STRIP)
    for part in chunks(len(episodes.rows), chunk_size(encoder)):
        indices, values = encoder.encode(episodes.states(part))
        steps = (episodes.rewards[part], episodes.fates[part], counted[part])
        _accumulate(indices, values, *steps, target.gamma, target.lam, trace, a, b, block)
    return Sums(a.transpose(0, 2, 1).reshape(-1, size)[:size], b[:size])


@threaded_kernel
def _accumulate(
    indices: Array,
    values: Floats,
    rewards: Floats,
    fates: Array,
    counted: Bools,
    gamma: float,
    lam: float,
    z: Floats,
    a: Floats,
    b: Floats,
    block: Floats,
) -> None:
    """Regrouped by state, A = Σ uₜxₜᵀ with uₜ = zₜ − γzₜ₋₁, which is half the work.

    `a[s, j]` is strip `s` of column `j` of A. One strip of every column fits the processor's fastest cache.
    """
    width = indices.shape[1]
    for first in range(0, len(rewards), _BLOCK):
        stop = min(first + _BLOCK, len(rewards))
        for t in range(first, stop):
            u, reward = block[t - first], rewards[t]
            decay = 0.0 if fates[t] == STOPS else gamma * lam
            for i in range(len(z)):
                u[i] = (decay - gamma) * z[i]
                z[i] = decay * z[i] if abs(z[i]) > _FADED else 0.0
            for k in range(width if counted[t] else 0):
                u[indices[t, k]] += values[t, k]
                z[indices[t, k]] += values[t, k]
            for i in range(len(z)):
                b[i] += reward * z[i]
            if fates[t] != GOES_ON:
                z[:] = 0.0
        for strip in range(len(a)):
            for t in range(first, stop):
                u_at = (t - first) * len(z) + strip * STRIP
                for k in range(width):
                    add_strip(a, (strip * a.shape[1] + indices[t, k]) * STRIP, values[t, k], block, u_at)
