"""Features that say which cell of a grid the state is in: aggregation and tile coding."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from valuefn.compiled import constant, part
from valuefn.compiled.rng import scramble
from valuefn.compiled.simd import LANES, blocks, convert, full, load, padded, store
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.seeds import generator
from valuefn.core.settings import Count, Natural, Several
from valuefn.errors import InputError
from valuefn.features.base import MOST_FEATURES, FeatureMap, Inputs, check_size, per_axis
from valuefn.features.inputs import Axes
from valuefn.features.ranges import Ranged, RangeScaler, range_scaler
from valuefn.features.sparse import Sparse

Counts = Annotated[tuple[Count, ...], Several]
Group = Annotated[tuple[Natural, ...], Several, Field(min_length=1)]
Groups = Annotated[tuple[Group, ...], BeforeValidator(lambda v: str(v).split(";") if np.isscalar(v) else v)]
_MOST_JOINT = 6
"""More continuous inputs than this are tiled in small groups."""
_MOST_GROUPS = 128
_FEW_LEVELS = 32


@part
class Grids(NamedTuple):
    """Group `g` tiles the inputs `axis[g]`. The last axis of the other tables is the tiling, and is padded.

    A cell is `first[g]` plus, for each input `k`, its shifted position times `stride[g, k]`.
    """

    scaler: RangeScaler
    cells: Floats
    axis: Array
    offset: Floats
    stride: Ints
    first: Ints
    tilings: int
    hash_size: int
    position: Floats
    unhashed: Ints

    def encode(self, state: Floats, x: Sparse) -> None:
        for j in range(len(self.cells)):
            self.position[j] = min(max(self.scaler.share(state, j), 0.0), 1 - 1e-12) * self.cells[j]
        (groups, width, room), used = self.offset.shape, x.used[0]
        for g in range(groups):
            for block in range(blocks(self.tilings)):
                t = block * LANES
                cell = load(self.first, g * room + t, LANES)
                for k in range(width):
                    at = (g * width + k) * room + t
                    shifted = self.position[self.axis[g, k]] + load(self.offset, at, LANES)
                    cell += convert(shifted, np.int64) * load(self.stride, at, LANES)
                store(x.where, used + t, convert(cell, np.uint32))
                store(x.value, used + t, full(LANES, 1.0))
                store(self.unhashed, t, cell)
            for t in range(self.tilings if self.hash_size else 0):
                x.where[used + t] = scramble(np.uint64(self.unhashed[t])) % np.uint64(self.hash_size)
            used += self.tilings
        x.used[0] = used


def _grids(
    axes: Axes, cells: Sequence[int], groups: Sequence[Sequence[int]], tilings: int, hash_size: int = 0
) -> FeatureMap:
    """`tilings` grids over each group of inputs, hashed if together they have more than `hash_size` cells."""
    cells = [min(count, axis.levels or count) for count, axis in zip(cells, axes, strict=True)]
    shape = len(groups) * tilings, max(map(len, groups))
    axis, offset, stride = np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape, np.int64)
    first, size = [], 0
    odd = [k for k in range(1, 2 * shape[1] * tilings + 1, 2) if math.gcd(k, tilings) == 1]
    for row, (group, tiling) in enumerate(itertools.product(groups, range(tilings))):
        count = 1
        for k, j in enumerate(group):
            shifts = tilings > 1 and not 0 < axes[j].levels <= cells[j]
            # Odd multiples keep the tilings from lining up along the diagonal.
            axis[row, k], offset[row, k] = j, shifts * (odd[k] * tiling % tilings) / tilings
            stride[row, k] = count % 2**61
            count *= cells[j] + shifts
        first.append(size % 2**61)
        size += count
    if size <= hash_size:
        hash_size = 0
    elif hash_size:
        stride[stride > 0] = generator(0, "hash").integers(2**40, size=(stride > 0).sum()) | 1
    check_size(hash_size or size, MOST_FEATURES, "Use tiles, which are hashed to fit")

    def by_group(table: Array) -> Array:
        table = np.moveaxis(table.reshape(len(groups), tilings, *table.shape[1:]), 1, -1)
        return constant(np.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, -tilings % LANES)]))

    tables = constant(axis[::tilings], np.uint32), *map(by_group, (offset, stride, np.array(first)))
    scratch = np.zeros(len(axes)), padded(tilings, np.int64)
    grids = Grids(range_scaler(axes, 0.5), constant(cells, float), *tables, tilings, hash_size, *scratch)  # type: ignore[arg-type, call-arg]
    return FeatureMap(grids, hash_size or size, shape[0], norm=shape[0])


class Aggregate(Ranged):
    """Disjoint groups of neighbouring states, so many `cells` along each input."""

    name: ClassVar[str] = "aggregate"
    cells: Counts = (10,)

    def build(self, inputs: Inputs) -> FeatureMap:
        axes = self.axes(inputs)
        return _grids(axes, per_axis("cells", self.cells, axes), [range(len(axes))[::-1]], 1)


class Tiles(Ranged):
    """Overlapping grids, each shifted a little, with so many `tiles` along each input.

    `over` lists the groups of inputs that are tiled together, such as `0/1;2/3`. Grids with more than `size`
    cells in all are hashed into that many features.
    """

    name: ClassVar[str] = "tiles"
    tilings: Annotated[int, Field(ge=1, le=4096)] | None = None
    tiles: Counts | None = None
    over: Groups | None = None
    size: Count = 2**19

    def resolve(self, inputs: Inputs) -> "Tiles":
        axes = self.axes(inputs)
        smooth = [j for j, axis in enumerate(axes) if not 0 < axis.levels <= _FEW_LEVELS]
        if any(not axes[j].category for j in smooth):
            smooth = [j for j in smooth if not axes[j].category]
        combinations = math.prod(axis.levels for j, axis in enumerate(axes) if j not in smooth)
        joint = len(smooth) + math.log(combinations, 16) <= _MOST_JOINT and combinations <= 4096
        over = self.over or (None if joint else _groups(len(axes)))
        width = min(len(smooth), max(map(len, over))) if over else len(smooth)
        each = 8 if width <= 2 else 6
        tiles = tuple(each if j in smooth else axis.levels for j, axis in enumerate(axes))
        tilings = 1 if not smooth else 4 if over and not self.over else 16
        return self.fill(tilings=tilings, tiles=tiles, over=over)

    def build(self, inputs: Inputs) -> FeatureMap:
        assert self.tiles and self.tilings
        axes = self.axes(inputs)
        groups = self.over or (tuple(range(len(axes))),)
        if (last := max(map(max, groups))) >= len(axes):
            raise InputError(f"`over` names input {last}, and they run from 0 to {len(axes) - 1}.")
        return _grids(axes, per_axis("tiles", self.tiles, axes), groups, self.tilings, self.size)


def _groups(inputs: int) -> tuple[tuple[int, ...], ...]:
    """Each input alone, then pairs, then triples, chosen at random once there are too many."""
    rng = generator(0, "groups")
    groups: list[tuple[int, ...]] = [(j,) for j in range(inputs)]
    for width, most in ((2, _MOST_GROUPS // 2), (3, _MOST_GROUPS // 4)):
        if math.comb(inputs, width) <= most:
            groups += itertools.combinations(range(inputs), width)
        else:
            drawn = (rng.choice(inputs, width, replace=False).tolist() for _ in range(most))
            groups += sorted({tuple(sorted(group)) for group in drawn})
    return tuple(groups)
