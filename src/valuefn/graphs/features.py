"""Linear features. Each kind gives its `Active` features for a matrix of states."""

import math
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.errors import InputError
from valuefn.features.bases import Cosines, Products
from valuefn.features.bumps import GAUSSIAN_REACH, Lattice
from valuefn.features.columns import splines
from valuefn.features.columns.named import NamedBasis, is_own
from valuefn.features.columns.rbf import FittedRBF
from valuefn.features.columns.scalers import BEND, Quantile, Standard
from valuefn.features.columns.table import StateTable
from valuefn.features.custom import Lookup
from valuefn.features.hashed import HASHES, Hashes
from valuefn.features.ranges import RangeScaler
from valuefn.features.sparse import Beside
from valuefn.features.table import Numbering
from valuefn.features.tiles import Grids
from valuefn.graphs.graph import Tensor, beside, last_below, place_among


class Active(NamedTuple):
    """The same number of features for each row: which they are, and their values."""

    where: Tensor
    value: Tensor

    @classmethod
    def ones(cls, where: Tensor) -> "Active":
        return cls(where, (where >= 0).astype(float))

    @classmethod
    def dense(cls, value: Tensor, size: int) -> "Active":
        return cls(value.zeros(1).astype(np.int64) + np.arange(size), value)

    def times(self, weights: Floats) -> Tensor:
        """With a row of weights for each feature, a row of sums for each state."""
        return (self.value.rows(1, -1) @ self.where.look_up(weights)).rows(-1)


def _joined(*parts: Active) -> Active:
    return Active(*map(beside, zip(*parts, strict=True)))


@singledispatch
def encode(features: Any, x: Tensor) -> Active:
    raise InputError("A feature function is Python code, so it cannot be exported. Use built-in features.")


@encode.register
def _(features: Beside, x: Tensor) -> Active:
    right = encode(features.right, x)
    return _joined(encode(features.left, x), right._replace(where=right.where + features.shift))


def number(numbering: Numbering, x: Tensor) -> Tensor:
    """Each state's, as a column."""
    places = (
        (x.columns(range(len(numbering.low))) - numbering.low).clip(0, numbering.levels - 1).apply("Floor")
    )
    strides = np.cumprod([1, *numbering.levels[:0:-1]])[::-1]
    return (places @ strides[:, None]).astype(np.int64)


@encode.register
def _(features: Numbering, x: Tensor) -> Active:
    return Active.ones(number(features, x))


@encode.register
def _(features: Lookup, x: Tensor) -> Active:
    (value, where, first, _), state = features.rows, number(features.numbering, x).rows()
    places = first[:-1, None] + np.arange(np.diff(first).max())
    real, places = places < first[1:, None], places.clip(max=len(value) - 1)
    return Active(state.look_up(where[places].astype(np.int64)), state.look_up(value[places] * real))


def _centred(scaler: RangeScaler, x: Tensor) -> Tensor:
    return (x - scaler.middle) * scaler.scale


def _shares(scaler: RangeScaler, x: Tensor) -> Tensor:
    centred = _centred(scaler, x)
    return 0.5 + 0.5 * (centred / (1 + abs(centred) * scaler.open))


@encode.register
def _(features: Grids, x: Tensor) -> Active:
    position, used = _shares(features.scaler, x).clip(0, 1 - 1e-12) * features.cells, slice(features.tilings)
    shifted = position.columns(features.axis[..., None]) + features.offset[..., used]
    cells = x.graph.constant(features.first[:, None, used])
    for k in range(features.axis.shape[1]):  # not a sum over the axis, which runtimes may round
        own = shifted.astype(np.int64).apply("Gather", x.graph.constant([k]), axis=2)
        cells += own * features.stride[:, [k], used]
    return Active.ones(_slot(cells.rows(-1), features.hash_size) if features.hash_size else cells.rows(-1))


def _scrambled(bits: Tensor) -> Tensor:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        moved = bits.astype(np.uint64).apply("BitShift", shift, direction="RIGHT").astype(np.int64)
        bits = (bits ^ moved) * np.uint64(factor).view(np.int64)
    return bits


def _slot(key: Tensor, size: int) -> Tensor:
    return (_scrambled(key).astype(np.uint64) % size).astype(np.int64)


def _bits(x: Tensor) -> Tensor:
    """Those of each double that a single could be, found by arithmetic."""
    size = abs(x).where(~x.equals(0), 1)
    power = (size.apply("Log") / math.log(2)).apply("Round")
    power -= (2.0**power > size).astype(float)
    bits = ((size / 2.0**power - 1) * 2.0**52).astype(np.int64) + (power + 1023).astype(np.int64) * 2**52
    return (bits + (x < 0).astype(np.int64) * -(2**63)).where(~x.equals(0), 0)


@encode.register
def _(features: Hashes, x: Tensor) -> Active:
    bits, key = _bits(x), x.zeros(1).astype(np.int64)
    for j in range(features.inputs):
        key = _scrambled(key + bits.columns([j]) + 1)
    return Active.ones(_slot(key + np.arange(HASHES), features.each) + features.each * np.arange(HASHES))


@encode.register
def _(features: Cosines, x: Tensor) -> Active:
    phase = (_shares(features.scaler, x).clip(0, 1).columns(features.axis) * features.multiple).reduce(
        "Sum", 2, False
    )
    return Active.dense((phase * math.pi + math.pi / 2).apply("Sin"), len(features.axis))


@encode.register
def _(features: Products, x: Tensor) -> Active:
    factors = beside([x.zeros(1) + 1, _centred(features.scaler, x)]).columns(features.factors)
    return Active.dense(factors.reduce("Prod", 2, False), len(features.factors))


@encode.register
def _(features: Lattice, x: Tensor) -> Active:
    shares, reach = _shares(features.scaler, x), 1.0 if features.binary else GAUSSIAN_REACH
    places, squares = (shares.clip(0, 1) if features.binary else shares) * (features.centres - 1), x.zeros(1)
    for j, (count, width) in enumerate(zip(features.centres, features.width, strict=True)):
        away = (places.columns([j]) - np.arange(count)) / width
        squares = (squares.rows(-1, 1) + (away * away).rows(1, -1)).rows(-1)
    near, size = (squares <= reach**2).astype(float), int(features.centres.prod())
    if features.binary:
        return Active.dense(near, size)
    return Active.dense(beside([near * (squares / -2).apply("Exp"), x.zeros(1) + 1]), size + 1)


def cell(table: StateTable, x: Tensor) -> Tensor:
    """Each state's cell as a column, or the table's size. Columns join the key one at a time."""
    known, key, keys = np.nan_to_num(table.states, nan=np.inf), x.zeros(1), np.zeros(table.size, np.int64)
    for j, column in enumerate(known.T):
        (points, codes), own = np.unique(column, return_inverse=True), x.columns([j])
        joined = key * (len(points) + 1) + place_among(
            points.astype(float), own.where(~own.is_nan(), np.inf)
        ).astype(float)
        points, keys = np.unique(keys * (len(points) + 1) + codes, return_inverse=True)
        key = place_among(points.astype(float), joined).astype(float)
    return key.astype(np.int64).look_up(np.append(np.argsort(keys), table.size))


@encode.register
def _(features: StateTable, x: Tensor) -> Active:
    cells = cell(features, x)
    return Active(cells.where(cells < features.size, 0), (cells < features.size).astype(float))


def _between(knots: Floats, x: Tensor) -> tuple[Tensor, Tensor]:
    """The knot that begins a number's stretch, and how far along it the number is."""
    slot = last_below(knots[:-1], x)
    return slot, ((x - slot.look_up(knots)) / slot.look_up(np.diff(knots))).clip(0, 1)


def _spline(kind: int, points: Floats, x: Tensor) -> Active:
    """One column's features, numbered from 0."""
    if kind == splines.LEVELS:
        return Active.ones(place_among(points, x))
    (slot, share), known = _between(points, x), ~x.is_nan()
    if kind == splines.SPLINE:
        slot, share = slot.where(known, len(points) - 1), share.where(known, 1)
        return Active(slot + np.arange(2), beside([1 - share, share]))
    gap = int(kind == splines.SLOPE_OR_GAP)
    return Active(slot.where(known, gap), (0.5 - share).where(known, gap))


@encode.register
def _(features: splines.Splines, x: Tensor) -> Active:
    bases = [_spline(kind, features.points[a:b], x.columns([j])) for j, kind, a, b in features.bases]
    parts = [Active.dense(x.zeros(1) + 1, 1)]
    for a, b, first in features.terms:
        where, value = bases[a]
        if b >= 0:
            stride = features.bases[b, 3] - features.bases[b, 2] + 1
            where = (where.rows(-1, 1) * stride + bases[b].where.rows(1, -1)).rows(-1)
            value = (value.rows(-1, 1) * bases[b].value.rows(1, -1)).rows(-1)
        parts.append(Active(where + first, value))
    return _joined(*parts)


@encode.register
def _(features: NamedBasis, x: Tensor) -> Active:
    numeric, gaps = np.array([each.labels is None for each in features.variables]), x.is_nan()
    own = is_own(features.features)
    numbers = x if own else x.where(~gaps, features.typical).columns(np.flatnonzero(numeric))
    where, value = encode(features.map.encoder, numbers)
    places = where.look_up(features.places).astype(np.int64)
    active = Active(places.where(places >= 0, 0), value.where(places >= 0, 0))
    if not features.levels:
        return active
    levels = encode(features.levels, gaps.astype(float).where(x.graph.constant(numeric), x))
    return _joined(active, levels._replace(where=levels.where + len(features.used)))


@encode.register
def _(features: FittedRBF, x: Tensor) -> Active:
    points, centres = scaled(features.scaler, x), features.centres
    near = points @ centres.T - (points * points).reduce("Sum") / 2 - np.sum(centres**2, axis=1) / 2
    parts = [x.zeros(1) + 1, points, (near / features.sigma**2).apply("Exp")]
    for mark in features.marks:
        away = (points.columns(range(len(features.scaler.numbers))) - mark) / features.spacing
        parts.append((away * away / -2).apply("Exp"))
    return Active.dense(beside(parts), features.size)


def _flags(x: Tensor, levels: Floats) -> Tensor:
    return (x.equals(levels) | (x.is_nan() & np.isnan(levels))).astype(float)


def scaled(scaler: Standard | Quantile, x: Tensor) -> Tensor:
    """A log's states as moderate numbers."""
    if isinstance(scaler, Standard):
        numbers = (x.columns(scaler.numbers) - scaler.mean) / scaler.std
        numbers = BEND * (numbers.where(abs(numbers) < np.inf, 0) / BEND).arcsinh()
        return beside([numbers, _flags(x.columns(scaler.flagged), scaler.levels)])
    parts = []
    for place, (at, *inputs) in sorted(scaler.knots.items()):
        slot, share = _between(at, column := x.columns([int(place)]))
        parts += [
            (slot.look_up(y) + share * slot.look_up(np.diff(y))).where(~column.is_nan(), 0) for y in inputs
        ]
    parts += [
        _flags(x.columns([int(place)]), codes) for place, codes in sorted(scaler.levels.items()) if len(codes)
    ]
    return beside(parts or [x.zeros(1)])
