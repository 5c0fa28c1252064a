"""Features that span the whole space: Fourier cosines, polynomials, and the inputs themselves."""

import itertools
import math
from typing import ClassVar, NamedTuple

import numpy as np

from valuefn.compiled import constant, part
from valuefn.core.arrays import Floats, Ints
from valuefn.core.settings import Count
from valuefn.features.base import FeatureMap, Inputs, check_size
from valuefn.features.inputs import Axis
from valuefn.features.ranges import Ranged, RangeScaler, range_scaler
from valuefn.features.sparse import Sparse

_MOST_TERMS = 100_000


@part
class Cosines(NamedTuple):
    """Feature `i` is cos(π c·s), where c is `multiple[i]` on the inputs `axis[i]`."""

    scaler: RangeScaler
    axis: Ints
    multiple: Floats
    scaled: Floats

    def encode(self, state: Floats, x: Sparse) -> None:
        for j in range(len(self.scaled)):
            self.scaled[j] = min(max(self.scaler.share(state, j), 0.0), 1.0)
        for i in range(len(self.axis)):
            phase = 0.0
            for k in range(self.axis.shape[1]):
                phase += self.multiple[i, k] * self.scaled[self.axis[i, k]]
            x.put(i, math.cos(math.pi * phase))


class Fourier(Ranged):
    """Cosines up to `order` along each input, each mixing at most `coupling` inputs."""

    name: ClassVar[str] = "fourier"
    order: Count | None = None
    coupling: Count | None = None

    def resolve(self, inputs: Inputs) -> "Fourier":
        count = len(inputs.axes)
        coupling = count if count <= 4 else 2 if count <= 16 else 1
        return self.fill(order=5 if count <= 2 else 3, coupling=coupling)

    def build(self, inputs: Inputs) -> FeatureMap:
        assert self.order and self.coupling
        axes = self.axes(inputs)
        mixed = min(self.coupling, len(axes))
        size = sum(math.comb(len(axes), k) * self.order**k for k in range(mixed + 1))
        check_size(size, _MOST_TERMS, "Lower the order or the coupling")
        terms = [
            (group + (0,) * (mixed - k), multiples + (0,) * (mixed - k))
            for k in range(mixed + 1)
            for group in itertools.combinations(range(len(axes)), k)
            for multiples in itertools.product(range(1, self.order + 1), repeat=k)
        ]
        axis, multiple = zip(*terms, strict=True)
        tables = constant(axis, np.int64), constant(multiple, float)
        return FeatureMap(Cosines(range_scaler(axes), *tables, np.zeros(len(axes))), size, size, bias=0)


@part
class Products(NamedTuple):
    """Feature `i` multiplies the entries `factors[i]` of `scaled`, which is 1 followed by the inputs."""

    scaler: RangeScaler
    factors: Ints
    scaled: Floats

    def encode(self, state: Floats, x: Sparse) -> None:
        for j in range(len(self.scaled) - 1):
            self.scaled[j + 1] = self.scaler.centred(state, j)
        for i in range(len(self.factors)):
            product = 1.0
            for k in range(self.factors.shape[1]):
                product *= self.scaled[self.factors[i, k]]
            x.put(i, product)


def _products(scale: RangeScaler, degree: int) -> FeatureMap:
    count = len(scale.middle)
    size = math.comb(count + degree, degree)
    check_size(size, _MOST_TERMS, "Lower the degree")
    factors = list(itertools.combinations_with_replacement(range(count + 1), degree))
    return FeatureMap(Products(scale, constant(factors, np.int64), np.ones(count + 1)), size, size, bias=0)


class Polynomial(Ranged):
    """Every product of at most `degree` inputs, each scaled to [−1, 1]."""

    name: ClassVar[str] = "polynomial"
    degree: Count = 3

    def build(self, inputs: Inputs) -> FeatureMap:
        return _products(range_scaler(self.axes(inputs)), self.degree)


class Raw(Ranged):
    """A constant and the inputs, scaled to [−1, 1] unless `scaled` is false."""

    name: ClassVar[str] = "raw"
    scaled: bool = True

    def build(self, inputs: Inputs) -> FeatureMap:
        as_they_are = tuple(Axis(axis.name, -1.0, 1.0) for axis in inputs.axes)
        return _products(range_scaler(self.axes(inputs) if self.scaled else as_they_are), 1)
