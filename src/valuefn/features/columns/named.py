"""Features that the user named, such as tiles or a function, over a log's state columns."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Array, Floats, Ints, chunks, is_whole
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Variable
from valuefn.core.validation import Folds
from valuefn.errors import InputError
from valuefn.features.base import FeatureMap, Features, Inputs, as_features, with_own
from valuefn.features.columns.basis import Basis, check_size
from valuefn.features.columns.splines import Splines
from valuefn.features.inputs import Axes, Axis

ACTION = "@action"
"""The last input of features in action-in form."""
_SAMPLE_VISITS = 200_000


@dataclass(frozen=True)
class NamedBasis(Basis):
    """The built-in kinds cover the columns of numbers, and categories and gaps get levels beside them.

    A function or a matrix is given every column as it is. Features that the log never uses are left out.
    """

    features: Features
    variables: tuple[Variable, ...]
    axes: Axes
    typical: Floats
    """A state. Its numbers fill gaps."""
    used: Ints
    levels: Splines | None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of(cls, features: Features, folds: Folds) -> Self:
        states, rows = folds.data.states, folds.data.path().rows
        variables = states.variables
        own = is_own(features)
        places = [i for i, variable in enumerate(variables) if own or variable.labels is None]
        if not places:
            raise InputError(
                f"{features} needs a --state column of numbers. For categories, use --features table."
            )
        axes = tuple(_axis(variables[i], states.columns[i]) for i in places)
        sample = states[folds.sample(_SAMPLE_VISITS).data.path().rows[: 2 * _SAMPLE_VISITS]]
        typical = sample[0] if own else np.ma.median(np.ma.masked_invalid(sample), axis=0).filled(0.0)
        labelled = [Variable(variable.name, ()) for variable in variables]
        levels = None if own else Splines.of(labelled, _labels_and_gaps(variables, sample), knots=0)
        levels = levels if levels and levels.size > 1 else None
        basis = cls(features, variables, axes, typical, np.arange(0), levels)
        inputs = replace(basis._inputs, sample=basis._numbers(sample[:: 1 + len(sample) // 2000]))
        basis = replace(basis, features=features.resolve(inputs))
        check_size(min(basis.map.size, basis.width * len(rows)), basis.width, len(rows))
        used = np.zeros(basis.map.size, bool)
        for part in chunks(len(rows), 1 + 2**20 // basis.width):
            used[basis.map.rows(basis._numbers(states[rows[part]]))[1]] = True
            if used.all():
                break
        return replace(basis, used=np.flatnonzero(used) if used.any() else np.arange(1))

    @classmethod
    def open(cls, bundle: Bundle, variables: tuple[Variable, ...], given: Any) -> Self:
        features = with_own(as_features(bundle.data["features"]), given)
        axes = tuple(map(Axis.from_json, bundle.data["axes"]))
        levels = Splines.open(bundle.part("levels")) if "levels" in bundle.data else None
        basis = cls(features, variables, axes, bundle.arrays["typical"], bundle.arrays["used"], levels)
        if basis.map.size != bundle.data["built"]:
            raise InputError(f"The model was built on {bundle.data['built']} features, not {basis.map.size}.")
        return basis

    @property
    def _inputs(self) -> Inputs:
        count = sum(variable.name != ACTION for variable in self.variables)
        numbers = all(variable.labels is None for variable in self.variables[:count])

        def arguments(state: Floats) -> tuple[Any, ...]:
            shown = [variable.show(x) for variable, x in zip(self.variables, state.tolist(), strict=True)]
            return state[:count].copy() if numbers else tuple(shown[:count]), *shown[count:]

        return Inputs(self.axes, self._numbers(self.typical[None]), arguments)

    @cached_property
    def map(self) -> FeatureMap:
        return self.features.build(self._inputs)

    @cached_property
    def places(self) -> Array:
        places = np.full(self.map.size, -1, np.int32)
        places[self.used] = np.arange(len(self.used))
        return places

    @property
    def size(self) -> int:
        return len(self.used) + (self.levels.size if self.levels else 0)

    @property
    def width(self) -> int:
        return self.map.most_active + (self.levels.width if self.levels else 0)

    def _numbers(self, states: Floats) -> Floats:
        if is_own(self.features):
            return states
        return np.where(np.isnan(states), self.typical, states)[:, [v.labels is None for v in self.variables]]

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        with self._lock:  # the map works in arrays of its own
            value, where, first = self.map.rows(self._numbers(states))
        active = np.arange(self.map.most_active) < np.diff(first)[:, None]
        indices, values = np.zeros(active.shape, np.int32), np.zeros(active.shape)
        places = self.places[where]
        indices[active], values[active] = places.clip(min=0), value * (places >= 0)
        if not self.levels:
            return indices, values
        slots, ones = self.levels.encode(_labels_and_gaps(self.variables, states))
        return np.hstack([indices, slots + len(self.used)]), np.hstack([values, ones])

    def penalty(self) -> sparse.csr_array:
        own = sparse.eye_array(len(self.used), format="csr")
        return sparse.block_diag([own, self.levels.penalty()], format="csr") if self.levels else own

    def bundle(self) -> Bundle:
        axes = [axis.to_json() for axis in self.axes]
        data = {"kind": "named", "features": self.features.to_json(), "axes": axes, "built": self.map.size}
        own = Bundle(data, {"typical": self.typical, "used": self.used})
        return own.joined(levels=self.levels.bundle() if self.levels else None)

    def __str__(self) -> str:
        return str(self.features)


def is_own(features: Features) -> bool:
    return any(part.holds for part in features.parts)


def _labels_and_gaps(variables: Sequence[Variable], states: Floats) -> Floats:
    return np.where([variable.labels is None for variable in variables], np.isnan(states), states)


def _axis(variable: Variable, column: Array) -> Axis:
    if variable.labels is not None:
        return Axis.discrete(variable.name, len(variable.labels))
    known = column[~np.isnan(column)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    whole = high - low < 2**31 and is_whole(known)
    return Axis(variable.name, low, high, int(high - low) + 1 if whole else 0)
