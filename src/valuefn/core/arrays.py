"""Names for the kinds of array that the package passes around, and a few small helpers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Arrays = dict[str, Array]
NEVER = 2**62
"""A count of steps that no run reaches, and that compiled code can still add to."""


def chunks(count: int, size: int = 2**14) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def largest(sizes: Array, count: int) -> Ints:
    """The places of so many of the largest, from the largest down. Of equals, the earlier comes first."""
    return np.argsort(-sizes, kind="stable")[:count]


def is_whole(numbers: Array) -> bool:
    """Whether all are whole numbers or gaps."""
    return not np.nan_to_num(numbers % 1).any()


def is_constant_within(values: Array, groups: Ints) -> bool:
    """Whether each group has a single value."""
    some = np.empty(groups.max() + 1, values.dtype)
    some[groups] = values
    return np.array_equal(some[groups], values)


def one_hot(choices: Ints, count: int) -> Floats:
    """One row a choice, such as the probabilities of a policy that always takes these actions."""
    rows = np.zeros((len(choices), count))
    rows[np.arange(len(choices)), choices] = 1.0
    return rows


def mid_ranks(numbers: Floats) -> Floats:
    """Each number's rank, from 0 to 1. Ties share their middle one."""
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(numbers))[places]
