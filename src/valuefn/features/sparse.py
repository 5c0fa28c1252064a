"""Sparse feature vectors, and the compiled encoders that fill them."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from valuefn.compiled import part, stepping_kernel
from valuefn.compiled.simd import LANES, blocks, load, padded, store
from valuefn.core.arrays import Array, Floats, Ints


@part
class Sparse(NamedTuple):
    """A vector whose first `used[0]` entries of `where` and `value` are its active features."""

    where: Array
    """Unsigned, so that compiled code need not ask whether a position counts from the end."""
    value: Floats
    used: Ints

    def clear(self) -> None:
        self.used[0] = 0

    def put(self, where: int, value: float) -> None:
        k = self.used[0]
        self.where[k], self.value[k] = where, value
        self.used[0] = k + 1

    def assign(self, other: "Sparse") -> None:
        self.assign_spread(other, 1, 0)

    def assign_spread(self, other: "Sparse", times: int, shift: int) -> None:
        """Become `other`, with its feature i at `times` · i + `shift`."""
        self.used[0] = used = other.used[0]
        for block in range(blocks(used)):
            store(self.where, block * LANES, load(other.where, block * LANES, LANES) * times + shift)
            store(self.value, block * LANES, load(other.value, block * LANES, LANES))

    def dot(self, dense: Floats) -> float:
        total = 0.0
        for k in range(self.used[0]):
            total += dense[self.where[k]] * self.value[k]
        return total

    def add_to(self, dense: Floats, times: float) -> None:
        for k in range(self.used[0]):
            dense[self.where[k]] += times * self.value[k]


def sparse(room: int) -> Sparse:
    """An empty vector with room for so many active features."""
    return Sparse(padded(room, np.uint32), padded(room), np.zeros(1, np.int64))


class Encoder(Protocol):
    def encode(self, state: Floats, x: Sparse) -> None:
        """Add the state's active features to those already in `x`."""


@part
class Beside(NamedTuple):
    """Two encoders' features, with the second's numbered from `shift`."""

    left: Any
    right: Any
    shift: int

    def encode(self, state: Floats, x: Sparse) -> None:
        self.left.encode(state, x)
        first = x.used[0]
        self.right.encode(state, x)
        for k in range(first, x.used[0]):
            x.where[k] += self.shift


@stepping_kernel
def encode_all(encoder: Encoder, states: Floats, rows: Sparse, first: Ints) -> None:
    """Lay the features of many states end to end in `rows`, and note in `first` where each begins."""
    for row in range(len(states)):
        encoder.encode(states[row], rows)
        first[row + 1] = rows.used[0]
