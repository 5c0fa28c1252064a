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


def chunks(count: int, size: int = 2**14) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def fingerprints(rows: Floats) -> Array:
    """A 64-bit hash of each row, by the mixing step of SplitMix64."""
    keys = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        keys ^= np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
        keys += np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            keys ^= keys >> np.uint64(shift)
            keys *= np.uint64(factor)
    return keys


def one_hot(choices: Ints, count: int) -> Floats:
    """One row a choice, such as the probabilities of a policy that always takes these actions."""
    rows = np.zeros((len(choices), count))
    rows[np.arange(len(choices)), choices] = 1.0
    return rows
