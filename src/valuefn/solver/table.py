"""Action values for a list of states, as the function inside a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium import Space

from valuefn.core.arrays import Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context
from valuefn.core.seeds import generator
from valuefn.features.inputs import Axes, Axis
from valuefn.features.spaces import axes_of
from valuefn.models.env_model import EnvPredictor

_SAMPLE = 2000


class Level(NamedTuple):
    """One axis of a trie. A node's child for the value x is the last one whose key is at most

    node × `span` + clip(x, `low`, `high`) − `low`.
    """

    keys: Floats
    low: float
    high: float
    span: float


@dataclass(frozen=True, eq=False)
class StateTable(EnvPredictor):
    """A state that is not listed gets the row of the nearest that is, taking the axes in turn."""

    kind: ClassVar[str] = "env-table"
    states: Floats
    """In lexicographic order."""
    q: Floats
    """With −∞ for the actions that a state forbids."""
    axes: Axes
    sample: Floats

    @classmethod
    def of(cls, states: Floats, q: Floats, weights: Floats, space: Space[Any]) -> Self:
        """`weights` say how often the policy is in each state."""
        order = np.lexsort(states.T[::-1])
        sample = generator(0, "sample").choice(states, _SAMPLE, p=weights.clip(0) / weights.clip(0).sum())
        return cls(states[order], q[order], tuple(map(_as_listed, axes_of(space), states.T)), sample)

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        nodes = np.zeros(len(states), np.int64)
        for level, column in zip(self.levels, states.T, strict=True):
            places = nodes * level.span + (column.clip(level.low, level.high) - level.low)
            nodes = np.searchsorted(level.keys, places, side="right") - 1
        return self.q[nodes, :, None]

    def preferences(self, states: Floats, first: Bools | None = None) -> Floats:
        """They are finite, so that a caller's own mask has the last word."""
        return np.maximum(self.values(states), self.floor)

    @cached_property
    def floor(self) -> float:
        least = self.q[self.q > -np.inf].min()
        return float(least - max(abs(least), 1.0))

    @cached_property
    def levels(self) -> list[Level]:
        levels, parents = [], np.zeros(len(self.states), np.int64)
        for column in self.states.T:
            low, high = float(column.min()), float(column.max())
            span = 2 * (high - low) or 1.0
            eldest = np.diff(parents, prepend=-1) > 0
            begins = eldest | (column != np.roll(column, 1))
            borders = np.where(eldest, -span / 4, (column + np.roll(column, 1)) / 2 - low)
            levels.append(Level((parents * span + borders)[begins], low, high, span))
            parents = begins.cumsum() - 1
        return levels

    @property
    def size(self) -> int:
        return self.q.size

    def typical(self) -> tuple[Axes, Floats]:
        return self.axes, self.sample

    def bundle(self) -> Bundle:
        arrays = {"states": self.states, "q": self.q, "sample": self.sample}
        return Bundle({"axes": [axis.to_json() for axis in self.axes]}, arrays)

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        return cls(axes=tuple(map(Axis.from_json, bundle.data["axes"])), **bundle.arrays)


def _as_listed(axis: Axis, column: Floats) -> Axis:
    """The axis with the range of the listed states, and with their levels if they are whole numbers."""
    low, high = float(column.min()), float(column.max())
    if axis.category:
        return axis
    return Axis(axis.name, low, high, levels=0 if (column % 1).any() else int(high - low) + 1)
