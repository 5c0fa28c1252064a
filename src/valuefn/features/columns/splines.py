"""The default features: one-hot labels and linear splines with quantile knots, alone and in pairs."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Floats, Ints, largest
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Variable
from valuefn.features.columns.basis import Basis

Variables = Sequence[Variable]
LEVELS_IN_ALL = 800
_LEVELS_IN_PAIRS = 12
_PAIRED_FEATURES = 600
_BLOCK = 128
"""So many rows' features stay in the processor's fastest cache while they are written term by term."""
_BEND, _LEVEL, _PAIR = 3.0, 3.0, 3.0
"""How much the ridge weighs on a line's bends, on a category's levels and on pairs, against 1 on slopes."""
LEVELS, SPLINE, SLOPE, SLOPE_OR_GAP = range(4)
"""The kinds of basis. The first two have a slot a point, and a last one for other labels or for gaps.

The others are a spline of two knots in fewer slots: one for its slope and, if the log has gaps, one for them.
"""


class _Term(NamedTuple):
    """The features of one column."""

    column: int
    kind: int
    points: Floats

    @property
    def slots(self) -> int:
        return {SLOPE: 1, SLOPE_OR_GAP: 2}.get(self.kind, len(self.points) + 1)


@dataclass(frozen=True)
class Splines(Basis):
    """A constant, and then levels and splines. Numbers beyond the outer knots count as those knots."""

    bases: Ints
    """One row a basis: its column, its kind, and where its points start and stop."""
    points: Floats
    """Knots, or the codes of labels, in order."""
    terms: Ints
    """One row a term: its basis, a second basis or -1, and its first feature."""
    count: int
    firmness: Mapping[int, float] = field(default_factory=dict)
    """For some columns of labels, how much more the ridge weighs on their levels. It is not stored."""
    needs_ridge: ClassVar[bool] = True

    @classmethod
    def of(
        cls,
        variables: Variables,
        states: Floats,
        knots: int,
        pairs: bool = False,
        both: Sequence[int] = (),
        every: Mapping[int, Floats] | None = None,
    ) -> Self:
        """Knots at quantiles of these states, and a level for each of their commoner labels.

        The columns of numbers in `both` get levels as well as knots. Those in `every` get one for each of
        the codes there.
        """
        labelled = len(both) + sum(variable.labels is not None for variable in variables)
        bases = _bases(variables, states, knots, levels := max(1, LEVELS_IN_ALL // max(1, labelled)))
        for column in both:
            own = _bases([Variable("", ())], states[:, [column]], knots, levels)
            bases += [basis._replace(column=column) for basis in own]
        bases = [
            b._replace(points=every[b.column]) if every and b.kind == LEVELS and b.column in every else b
            for b in bases
        ]
        if knots == 2:
            kinds = np.where(np.isnan(states).any(axis=0), SLOPE_OR_GAP, SLOPE)
            bases = [b._replace(kind=kinds[b.column]) if b.kind == SPLINE else b for b in bases]
        terms = [(i, -1) for i in range(len(bases))]
        if pairs:
            coarse = _coarse_bases(variables, states)
            terms += itertools.combinations(range(len(bases), len(bases) + len(coarse)), 2)
            bases += coarse
        slots = [basis.slots for basis in bases] + [1]
        firsts = np.cumsum([1, *(slots[a] * slots[b] for a, b in terms)])
        stops = np.cumsum([len(basis.points) for basis in bases], dtype=np.int64)
        rows = [(b.column, b.kind, stop - len(b.points), stop) for b, stop in zip(bases, stops, strict=True)]
        points = np.concatenate([[], *(basis.points for basis in bases)])
        table = np.column_stack([np.array(terms, np.int64).reshape(-1, 2), firsts[:-1]])
        return cls(np.array(rows, np.int64).reshape(-1, 4), points, table, int(firsts[-1]))

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        arrays = bundle.arrays
        return cls(arrays["bases"], arrays["points"], arrays["terms"], bundle.data["size"])

    @property
    def size(self) -> int:
        return self.count

    @property
    def paired(self) -> bool:
        return bool((self.terms[:, 1] >= 0).any())

    @property
    def levels(self) -> dict[int, Floats]:
        """For each column in which several values have a level of their own, those values."""
        own = [row for row in self.bases[::-1].tolist() if row[1] == LEVELS and row[3] - row[2] > 1]
        return {column: self.points[start:stop] for column, _, start, stop in own}

    @cached_property
    def width(self) -> int:
        spans = np.append(1 + (self.bases[:, 1] == SPLINE), 1)
        return 1 + int(spans[self.terms[:, 0]] @ spans[self.terms[:, 1]])

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        shape = (len(states), self.width)
        indices, values = np.empty(shape, np.int32), np.empty(shape)
        _encode(np.ascontiguousarray(states.T), self.bases, self.points, self.terms, indices, values)
        return indices, values

    def penalty(self) -> sparse.csr_array:
        """The constant is free. The ridge straightens and flattens each line, and pulls levels together."""
        blocks = [sparse.coo_array((1, 1))]
        for a, b, _ in self.terms:
            own = self._roughness(a, b < 0)
            blocks.append(own if b < 0 else _PAIR * sparse.kron(own, self._roughness(b, False)))
        return sparse.block_diag(blocks, format="csr")

    def _roughness(self, basis: int, bends: bool) -> sparse.sparray:
        column, kind, start, stop = self.bases[basis]
        if kind in (SLOPE, SLOPE_OR_GAP):
            return sparse.diags_array([1.0] if kind == SLOPE else [1.0, _LEVEL])
        if kind == LEVELS:
            return sparse.diags_array(np.full(stop - start + 1, _LEVEL * self.firmness.get(column, 1.0)))
        penalty, line = _LEVEL * np.eye(stop - start + 1), np.eye(stop - start)
        slope, bend = np.diff(line, axis=0), np.diff(line, 2, axis=0)
        penalty[:-1, :-1] = slope.T @ slope + bends * _BEND * bend.T @ bend + 1 / (stop - start)
        return sparse.coo_array(penalty)

    def bundle(self) -> Bundle:
        arrays = {"bases": self.bases, "points": self.points, "terms": self.terms}
        return Bundle({"kind": "splines", "size": self.size}, arrays)

    def __str__(self) -> str:
        return "additive splines with pairwise interactions" if self.paired else "additive splines"


def _bases(variables: Variables, states: Floats, knots: int, levels: int) -> list[_Term]:
    bases = []
    for column, (variable, seen) in enumerate(zip(variables, states.T, strict=True)):
        known = seen[~np.isnan(seen)]
        points, counts = np.unique(known, return_counts=True)
        if len(points) + (len(known) < len(seen)) < 2:
            continue
        if variable.labels is not None:
            points = np.sort(points[largest(counts, levels)])
        elif len(points) > knots:
            points = np.unique(np.quantile(known, np.linspace(0, 1, knots), method="nearest"))
            if len(points) <= knots // 2:  # most rows share one value, so spread the knots over the others
                shares = np.linspace(0, 1, knots - len(points))
                points = np.union1d(points, np.quantile(np.unique(known), shares, method="nearest"))
        kind = SPLINE if variable.labels is None and len(points) > 1 else LEVELS
        bases.append(_Term(column, kind, points))
    return bases


def _coarse_bases(variables: Variables, states: Floats) -> list[_Term]:
    """The finest bases whose pairs are few enough, or none."""
    for knots in (16, 12, 9, 7, 5, 4, 3, 2):
        bases = _bases(variables, states, knots, min(2 * knots, _LEVELS_IN_PAIRS))
        slots = np.array([basis.slots for basis in bases])
        if (slots.sum() ** 2 - slots @ slots) / 2 <= _PAIRED_FEATURES:
            return bases
    return []


@threaded_kernel
def _encode(columns: Floats, bases: Ints, points: Floats, terms: Ints, where: Array, values: Floats) -> None:
    rows = columns.shape[1]
    slots, shares = np.zeros((len(bases) + 1, rows), np.int32), np.zeros((len(bases) + 1, rows))
    for b in range(len(bases)):
        x, own, slot = columns[bases[b, 0]], points[bases[b, 2] : bases[b, 3]], slots[b]
        if bases[b, 1] == SPLINE:
            for knot in own[1:-1]:
                for row in range(rows):
                    slot[row] += x[row] >= knot
            for row in range(rows):
                if np.isnan(x[row]):
                    slot[row], shares[b, row] = len(own) - 1, 1.0
                else:
                    low, high = own[slot[row]], own[slot[row] + 1]
                    shares[b, row] = min(max((x[row] - low) / (high - low), 0.0), 1.0)
        elif bases[b, 1] == LEVELS:
            for row in range(rows):
                low, span = 0, len(own)
                while span > 1:
                    low += span // 2 * (own[low + span // 2] <= x[row])
                    span -= span // 2
                slot[row] = low if own[low] == x[row] else len(own)
        else:  # the one feature is 1 − share: from 1/2 to −1/2 along the line, and 0 or 1 at a gap
            gap = int(bases[b, 1] == SLOPE_OR_GAP)
            for row in range(rows):
                if np.isnan(x[row]):
                    slot[row], shares[b, row] = gap, 1.0 - gap
                else:
                    shares[b, row] = 0.5 + min(max((x[row] - own[0]) / (own[1] - own[0]), 0.0), 1.0)
    for start in range(0, rows, _BLOCK):
        top, bottom, place = np.uint64(start), np.uint64(min(start + _BLOCK, rows)), 1
        for row in range(top, bottom):
            where[row, 0], values[row, 0] = 0, 1.0
        for t in range(len(terms)):
            a, b, first = terms[t, 0], terms[t, 1], terms[t, 2]
            stride = 1 if b < 0 else bases[b, 3] - bases[b, 2] + 1
            for i in range(1 + (bases[a, 1] == SPLINE)):
                for j in range(1 if b < 0 else 1 + (bases[b, 1] == SPLINE)):
                    for row in range(top, bottom):
                        one, other = shares[a, row], shares[b, row]
                        where[row, place] = first + (slots[a, row] + i) * stride + slots[b, row] + j
                        values[row, place] = (one if i else 1 - one) * (other if j else 1 - other)
                    place += 1
