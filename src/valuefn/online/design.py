"""The shape of a linear value function: everything about it but its weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import Space

from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.base import FeatureMap, Features, Inputs, as_features, with_own
from valuefn.features.custom import Matrix, SparseRows
from valuefn.features.inputs import Axes, Axis
from valuefn.features.memory import Memory, Recent
from valuefn.features.sparse import sparse
from valuefn.models.env_model import setting_from_json, setting_to_json
from valuefn.online.function import ActionIn, ActionOut, QFunction

MOST_WEIGHTS = 100_000_000
_MATRIX = ("value", "where", "first", "columns")
"""The stored names of a matrix's parts."""


@dataclass(frozen=True)
class Design:
    observation_space: Space[Any]
    actions: Actions
    memory: Memory
    form: str | None
    """`action-out`, `action-in`, or None for state values."""
    axes: Axes
    """Those of the agent's state, with the ranges that the features use."""
    sample: Floats
    """Some typical states of the agent."""
    features: Features

    @cached_property
    def observed(self) -> Axes:
        return spaces.axes_of(self.observation_space)

    @cached_property
    def inputs(self) -> Inputs:
        """What the features see: the agent's state and, in action-in form, an action."""
        if self.form != "action-in":
            return Inputs(self.axes, self.sample, self._arguments)
        rows = np.arange(len(self.sample)) % len(self.actions)
        action_axes = tuple(replace(axis, category=False) for axis in self.actions.axes)
        sample = np.hstack([self.sample, self.actions.coordinates[rows]])
        return Inputs(self.axes + action_axes, sample, self._arguments)

    def _arguments(self, vector: Floats) -> tuple[Any, ...]:
        state, action = np.split(vector.copy(), [len(self.axes)])
        first = spaces.unflatten(self.observation_space, state) if len(state) == len(self.observed) else state
        return (first, spaces.unflatten(self.actions.space, action)) if len(action) else (first,)

    @cached_property
    def map(self) -> FeatureMap:
        built = self.features.build(self.inputs)
        if (size := built.size * self.outputs) > MOST_WEIGHTS:
            raise InputError(
                f"That makes {size:,} weights, and the limit is {MOST_WEIGHTS:,}. "
                "Use fewer features, or --form action-in."
            )
        return built

    @property
    def tabular(self) -> bool:
        """Whether each state is learned by itself."""
        return self.features.name in ("table", "hashed")

    @property
    def outputs(self) -> int:
        return len(self.actions) if self.form == "action-out" else 1

    @property
    def size(self) -> int:
        """How many weights there are."""
        return self.map.size * self.outputs

    @property
    def values(self) -> int:
        """How many values a state has."""
        return len(self.actions) if self.form else 1

    def function(self) -> QFunction:
        encoder, scratch = self.map.encoder, sparse(self.map.most_active)
        if self.form == "action-in":
            return ActionIn(encoder, scratch, self.actions.coordinates, np.zeros(len(self.inputs.axes)))
        return ActionOut(encoder, scratch, self.outputs)

    def recent(self) -> Recent:
        return self.memory.build(self.observed, len(self.actions))

    def bundle(self) -> Bundle:
        data = setting_to_json(self.observation_space, self.actions, self.memory) | {"form": self.form}
        data |= {"axes": [axis.to_json() for axis in self.axes], "features": self.features.to_json()}
        arrays = {"sample": self.sample}
        for k, kind in enumerate(self.features.parts):
            if isinstance(kind, Matrix) and kind.rows:
                arrays |= {f"matrix{k}/{n}": np.asarray(a) for n, a in zip(_MATRIX, kind.rows, strict=True)}
        return Bundle(data, arrays)

    @classmethod
    def open(cls, bundle: Bundle, features: Any) -> Self:
        """`features` are the user's own, which a file cannot hold."""
        data = bundle.data
        kinds = list(as_features(data["features"]).parts)
        for k, kind in enumerate(kinds):
            if isinstance(kind, Matrix):
                value, where, first, columns = (bundle.arrays[f"matrix{k}/{name}"] for name in _MATRIX)
                kinds[k] = kind.replace(rows=SparseRows(value, where, first, int(columns)))
        axes, features = tuple(map(Axis.from_json, data["axes"])), with_own(as_features(kinds), features)
        return cls(*setting_from_json(data), data["form"], axes, bundle.arrays["sample"], features)
