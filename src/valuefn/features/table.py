"""Discrete states by number, and the table that gives each a weight of its own."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from valuefn.compiled import constant, part
from valuefn.core.arrays import Floats, Ints
from valuefn.errors import InputError
from valuefn.features.base import MOST_FEATURES, FeatureMap, Features, Inputs, check_size
from valuefn.features.inputs import Axes, count_states
from valuefn.features.sparse import Sparse


@part
class Numbering(NamedTuple):
    """Counts states from 0, with the last input changing fastest."""

    low: Floats
    levels: Ints

    def number(self, state: Floats) -> int:
        number = 0
        for j in range(len(self.levels)):
            number = number * self.levels[j] + int(min(max(state[j] - self.low[j], 0), self.levels[j] - 1))
        return number

    def encode(self, state: Floats, x: Sparse) -> None:
        x.put(self.number(state), 1.0)


def numbering(axes: Axes) -> Numbering:
    """With no axes, every state has the number 0."""
    return Numbering(constant([a.low for a in axes], float), constant([a.levels for a in axes], np.int64))


def all_states(axes: Axes) -> Floats:
    """Every discrete state, one a row, in the order of their numbers."""
    levels = [axis.levels for axis in axes]
    grid = np.unravel_index(np.arange(math.prod(levels)), levels)
    return np.column_stack(grid) + np.array([axis.low for axis in axes])


class Table(Features):
    """One feature a state."""

    name: ClassVar[str] = "table"

    def build(self, inputs: Inputs) -> FeatureMap:
        if smooth := [axis.name for axis in inputs.axes if not axis.levels]:
            raise InputError(f"A table needs discrete states, and {smooth[0]} is not. Use tiles instead.")
        check_size(count_states(inputs.axes), MOST_FEATURES, "Use tiles, which are hashed to fit")
        return FeatureMap(numbering(inputs.axes), count_states(inputs.axes), 1, norm=1.0)
