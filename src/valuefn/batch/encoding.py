"""What the solvers ask of a feature map, and what they do with any of them."""

from typing import Any, Protocol

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Array, Floats
from valuefn.core.bundle import Bundle


class Encoder(Protocol):
    @property
    def size(self) -> int:
        """How many features there are."""

    @property
    def width(self) -> int:
        """The most that one state has."""

    @property
    def tabular(self) -> bool:
        """Whether each state has one feature of its own, equal to 1."""

    @property
    def needs_ridge(self) -> bool:
        """Whether the features are made too rich on purpose, for the ridge to tame."""

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        """Each state's features, as a row of 32-bit indices and a row of values."""

    def penalty(self) -> Any:
        """The sparse matrix that the ridge multiplies."""

    def bundle(self) -> Bundle: ...


def design(encoder: Encoder, states: Floats) -> Any:
    """The sparse matrix with one state's features in each row."""
    indices, values = encoder.encode(states)
    rows, width = indices.shape
    pointers = np.arange(rows + 1, dtype=np.int32 if indices.size < 2**31 else np.int64) * width
    return sparse.csr_array((values.ravel(), indices.ravel(), pointers), shape=(rows, encoder.size))


def chunk_size(encoder: Encoder) -> int:
    """How many states to encode at a time, so that their features stay in the processor's cache."""
    return max(64, 2**17 // encoder.width)
