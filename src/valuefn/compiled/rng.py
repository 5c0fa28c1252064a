"""Random numbers for compiled code, from a generator whose whole state is one array, and hashes."""

import random
from typing import NamedTuple

import numpy as np

from valuefn.compiled import inline, part, threaded_kernel
from valuefn.core.arrays import Array, Floats
from valuefn.core.seeds import derive

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
"""The kinds of generator that a user's code may hold."""


@inline
def scramble(bits: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: each bit in affects every bit out."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def mixed(key: np.uint64, number: float) -> np.uint64:
    """A hash with one more number in it."""
    return scramble((key ^ np.float64(number + 0.0).view(np.uint64)) + np.uint64(0x9E3779B97F4A7C15))


@part
class Rng(NamedTuple):
    """The SplitMix64 generator."""

    state: Array

    def reseed(self, seed: int, episode: int) -> None:
        self.state[0] = scramble(np.uint64(seed) + np.uint64(episode))

    def bits(self) -> np.uint64:
        self.state[0] += np.uint64(0x9E3779B97F4A7C15)
        return scramble(self.state[0])

    def uniform(self) -> float:
        return float(self.bits() >> np.uint64(11)) * 2.0**-53

    def below(self, count: int) -> int:
        return int(self.uniform() * count)

    def among(self, cumulative: Floats, low: int, high: int) -> int:
        """A position from `low` up to `high`, given the running sum of their probabilities."""
        draw = self.uniform() * cumulative[high - 1]
        high -= 1
        while low < high:
            middle = (low + high) // 2
            if cumulative[middle] > draw:
                high = middle
            else:
                low = middle + 1
        return low


def draw_position(probabilities: Floats, generator: np.random.Generator) -> int:
    """`Rng.among` for Python: a position with these probabilities, from one uniform draw."""
    running = probabilities.cumsum()
    return int(running.searchsorted(generator.random() * running[-1], side="right"))


def make_rng(seed: int, *names: str | int) -> Rng:
    """A generator on the stream with these names."""
    return Rng(np.array([derive(seed, *names)], np.uint64))


def fingerprints(rows: Floats) -> Array:
    """A 64-bit hash of each row. All gaps are alike, and so are both zeros."""
    return _fingerprints(np.ascontiguousarray(rows, float))


@threaded_kernel
def _fingerprints(rows: Floats) -> Array:
    keys = np.zeros(len(rows), np.uint64)
    for i in range(len(rows)):
        for x in rows[i]:
            keys[i] = mixed(keys[i], np.nan if np.isnan(x) else x)
    return keys
