"""A table over whichever states come up, however many numbers each has."""

from typing import ClassVar, NamedTuple

import numpy as np

from valuefn.compiled import part
from valuefn.compiled.rng import scramble
from valuefn.core.arrays import Floats
from valuefn.core.settings import Count
from valuefn.features.base import FeatureMap, Features, Inputs
from valuefn.features.sparse import Sparse

HASHES = 4


@part
class Hashes(NamedTuple):
    each: int
    inputs: int

    def encode(self, state: Floats, x: Sparse) -> None:
        key = np.uint64(0)
        for value in state:
            key = scramble(key + np.float64(value + 0.0).view(np.uint64) + np.uint64(1))
        for k in range(HASHES):
            x.put(k * self.each + int(np.int64(scramble(key + np.uint64(k)) % np.uint64(self.each))), 1.0)


class Hashed(Features):
    """Four features a state, picked from so many by hashing it. States seldom share one, and never all."""

    name: ClassVar[str] = "hashed"
    size: Count = 2**17

    def build(self, inputs: Inputs) -> FeatureMap:
        each = -(-self.size // HASHES)
        return FeatureMap(Hashes(each, len(inputs.axes)), each * HASHES, HASHES, norm=HASHES)
