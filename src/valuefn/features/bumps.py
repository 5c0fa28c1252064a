"""Features centred on the points of a lattice: coarse coding and radial basis functions."""

import math
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from valuefn.compiled import constant, part
from valuefn.core.arrays import Floats, Ints
from valuefn.core.settings import Positive, Several
from valuefn.features.base import FeatureMap, Inputs, check_size, per_axis
from valuefn.features.ranges import Ranged, RangeScaler, range_scaler
from valuefn.features.sparse import Sparse
from valuefn.features.tiles import Counts

Widths = Annotated[tuple[Positive, ...], Several]
_MOST_ACTIVE = 100_000
GAUSSIAN_REACH = 6.0
"""A Gaussian is under 2e-8 this many widths from its centre, and counts as inactive."""


@part
class Lattice(NamedTuple):
    """Encodes a state by the centres near it. Distances are in widths, and widths are in spacings."""

    scaler: RangeScaler
    centres: Ints
    width: Floats
    binary: bool
    bias: int

    def encode(self, state: Floats, x: Sparse) -> None:
        reach = 1.0 if self.binary else GAUSSIAN_REACH
        start = x.used[0]
        x.put(0, 0.0)
        # Each input in turn multiplies the candidates, whose values are squared distances until the end.
        for j in range(len(self.centres)):
            share, last = self.scaler.share(state, j), self.centres[j] - 1
            here = last * (min(max(share, 0.0), 1.0) if self.binary else share)
            low = math.ceil(min(max(here - reach * self.width[j], 0.0), last + 1.0))
            high = math.floor(max(min(here + reach * self.width[j], last), -1.0))
            had, near = x.used[0] - start, max(high - low + 1, 0)
            for c in range(near - 1, -1, -1):
                distance = ((here - low - c) / self.width[j]) ** 2
                for k in range(start, start + had):
                    x.where[k + c * had] = x.where[k] * self.centres[j] + low + c
                    x.value[k + c * had] = x.value[k] + distance
            x.used[0] = start + had * near
        stop, x.used[0] = x.used[0], start
        for k in range(start, stop):
            if x.value[k] <= reach**2:
                x.put(x.where[k], 1.0 if self.binary else math.exp(-x.value[k] / 2))
        if self.bias >= 0:
            x.put(self.bias, 1.0)


class _Bumps(Ranged):
    binary: ClassVar[bool]
    budget: ClassVar[int]
    """About how many centres there are by default."""
    centres: Counts | None = None
    width: Widths | None = None

    def resolve(self, inputs: Inputs) -> "_Bumps":
        axes = self.axes(inputs)
        each = min(max(int(self.budget ** (1 / len(axes)) + 1e-9), 2), 20)
        centres = per_axis("centres", self.centres or [min(each, a.levels or each) for a in axes], axes)
        wide = max(2.5 if len(axes) <= 3 else 1.5, 0.55 * math.sqrt(len(axes))) if self.binary else 0.7
        # Where each label has a centre of its own, it stays apart from its neighbours.
        width = [0.1 if a.category and n == a.levels else wide for a, n in zip(axes, centres, strict=True)]
        return self.fill(centres=centres, width=tuple(width))

    def build(self, inputs: Inputs) -> FeatureMap:
        assert self.centres and self.width
        axes = self.axes(inputs)
        centres, width = per_axis("centres", self.centres, axes), per_axis("width", self.width, axes)
        reach = 1.0 if self.binary else GAUSSIAN_REACH
        active = math.prod(min(n, int(2 * reach * w) + 2) for n, w in zip(centres, width, strict=True))
        check_size(active, _MOST_ACTIVE, "Use fewer centres, or tiles, which suit many inputs")
        size, bias = math.prod(centres), not self.binary
        tables = constant(centres, np.int64), constant(width, float)
        lattice = Lattice(range_scaler(axes), *tables, self.binary, size if bias else -1)
        return FeatureMap(lattice, size + bias, active + bias, size if bias else None)


class Coarse(_Bumps):
    """Overlapping round regions, each 1 inside and 0 outside.

    There are so many `centres` along each input, and `width` is the radius in spacings between them. A
    different width for each input stretches the regions.
    """

    name: ClassVar[str] = "coarse"
    binary: ClassVar[bool] = True
    budget: ClassVar[int] = 20_000


class RBF(_Bumps):
    """A constant, and Gaussians on so many `centres` along each input. `width` is their σ, in spacings."""

    name: ClassVar[str] = "rbf"
    binary: ClassVar[bool] = False
    budget: ClassVar[int] = 256
