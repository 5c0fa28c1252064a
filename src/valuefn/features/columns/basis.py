"""What the batch solvers ask of linear features."""

from typing import ClassVar

import numpy as np
import psutil
from scipy import sparse

from valuefn.core.arrays import Array, Floats, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.linalg import Matrix
from valuefn.errors import InputError

MOST_FEATURES, DENSE_FEATURES = 5_000_000, 2000
MOST_ENTRIES = 50_000_000


class Basis:
    """Linear features of states that are the rows of a matrix."""

    tabular: ClassVar[bool] = False
    """Whether each state has one feature of its own, equal to 1."""
    needs_ridge: ClassVar[bool] = False
    """Whether the features are made too rich on purpose, for the ridge to tame."""

    @property
    def size(self) -> int:
        """How many features there are."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The most that one state has."""
        return self.size

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        """Each state's features, as a row of 32-bit indices and a row of values."""
        raise NotImplementedError

    def bundle(self) -> Bundle:
        raise NotImplementedError

    def penalty(self) -> sparse.csr_array:
        """The matrix that the ridge multiplies."""
        return sparse.eye_array(self.size, format="csr")

    def matrix(self, states: Floats) -> Matrix:
        """The design matrix, with one state's features in each row."""
        indices, values = self.encode(states)
        rows, width = indices.shape
        pointers = np.arange(rows + 1, dtype=np.int32 if indices.size < 2**31 else np.int64) * width
        return sparse.csr_array((values.ravel(), indices.ravel(), pointers), shape=(rows, self.size))

    @property
    def chunk(self) -> int:
        """How many states to encode at a time, so that their features stay in the processor's cache."""
        return max(64, 2**16 // self.width)

    def times(self, states: Floats, weights: Floats) -> Floats:
        """The design matrix times a vector or a matrix of weights."""
        if len(states) == 1:  # a sparse matrix takes longer to set up than to use
            indices, features = self.encode(states)
            return features @ weights[indices[0]]
        values, weights = np.empty((len(states), *weights.shape[1:])), np.ascontiguousarray(weights)
        for part in chunks(len(states), self.chunk):
            values[part] = self.matrix(states[part]) @ weights
        return values


def check_size(size: int, width: int, rows: int) -> None:
    """Refuse features that cannot be solved, before any memory is taken for them."""
    need, free = 36 * width * rows + 1000 * size, psutil.virtual_memory().available
    if size > MOST_FEATURES or (size > DENSE_FEATURES and (need > free or width * rows > MOST_ENTRIES)):
        raise InputError(
            f"{size:,} features, {width:,} in each of {rows:,} rows, are too many to solve. They need about "
            f"{need / 1e9:,.1f} GB with {free / 1e9:,.1f} GB free, and the limits are {MOST_FEATURES:,} "
            f"features and {MOST_ENTRIES:,} over all rows. Use smaller --features or fewer columns."
        )
