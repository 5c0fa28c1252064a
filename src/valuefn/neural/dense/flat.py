"""Weights that lie end to end in one array, as compiled code takes them."""

import threading
from collections.abc import Mapping
from typing import Any

from valuefn.compiled import inline, threaded_kernel
from valuefn.compiled.products import STRIP, Matrix
from valuefn.compiled.simd import padded
from valuefn.core.arrays import Array, Arrays


class FlatWeights(dict[str, Array]):
    """Named views of the array `flat`."""

    flat: Array


class FlatLayout:
    """Where the named weights of `Layers` lie in a flat array."""

    size: int

    def __init__(self) -> None:
        self._scratch: dict[int, Any] = {}

    def views(self, flat: Array) -> Arrays:
        """The weights by name. Writing to them changes the flat array."""
        raise NotImplementedError

    def network(self) -> Any:
        """The network's shape, and fresh room for one pass."""
        raise NotImplementedError

    @property
    def scratch(self) -> Any:
        """A `network` for the calling thread alone."""
        if (thread := threading.get_ident()) not in self._scratch:
            self._scratch[thread] = self.network()
        return self._scratch[thread]

    def flat(self, named: Mapping[str, Any] | None = None) -> Array:
        """A new flat array of these weights, or of zeros."""
        flat = padded(self.size, "float32")
        for name, view in self.views(flat).items() if named else ():
            view[...] = named[name]  # type: ignore[index]
        return flat

    def hold(self, named: Mapping[str, Any] | None = None) -> FlatWeights:
        """A copy of these weights, or zeros."""
        flat = self.flat(named)
        held = FlatWeights(self.views(flat))
        held.flat = flat
        return held

    def flat_of(self, named: Mapping[str, Any]) -> Array:
        """These weights as a flat array, uncopied if they are in one."""
        return named.flat if isinstance(named, FlatWeights) else self.flat(named)


def row_step(room: int) -> int:
    """How far apart the rows of a layer's weights lie. A power of two would crowd a few cache sets."""
    return room + STRIP * (room % 128 == 0)


@inline
def matrix_of(flat: Array, layer: Any) -> Matrix:
    """A layer's part of the weights, or of their gradient."""
    return Matrix(flat, layer["weights"], layer["down"], 1)


@threaded_kernel
def move_towards(target: Array, source: Array, share: Any) -> None:
    for i in range(len(target)):
        target[i] += share * (source[i] - target[i])
