"""The states that a policy meets when it is scored, which its model keeps for reports and exports."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from valuefn.core.arrays import Floats, Ints
from valuefn.envs.acting import Actor
from valuefn.features import spaces
from valuefn.features.inputs import Axes, Axis, count_states
from valuefn.models.env_model import EnvModel
from valuefn.scoring.arenas import Arena
from valuefn.scoring.policies import Policy

MOST_LISTED = 1_000_000
"""The most states that can be exported as a table."""
_MOST_SEEN, _MOST_KEPT = 40_000, 2000
_MOST_NUMBERS = 20_000
"""In a sample of continuous states."""
_WATCHED_COPIES = 32
"""With more, the first steps of the episodes would use up the room."""


def listed_axes(space: Space[Any], seen: Floats | None) -> Axes | None:
    """The axes of a table of every state, or None if the states are continuous or too many.

    A number of a `Box` counts as discrete if it was only ever `seen` whole. Its range is the declared one if
    that is finite and the table then fits, and otherwise the one that was seen.
    """
    axes = spaces.axes_of(space)
    if seen is None or (seen % 1).any() or all(axis.levels for axis in axes):
        return axes if 0 < count_states(axes) <= MOST_LISTED else None
    for declared in (True, False):
        whole = tuple(_whole(axis, column, declared) for axis, column in zip(axes, seen.T, strict=True))
        if count_states(whole) <= MOST_LISTED:
            return whole
    return None


def _whole(axis: Axis, seen: Floats, declared: bool) -> Axis:
    if axis.category:
        return axis
    low, high = seen.min(), seen.max()
    if declared:
        low = min(low, np.ceil(axis.low)) if axis.low > -MOST_LISTED else low
        high = max(high, np.floor(axis.high)) if axis.high < MOST_LISTED else high
    return Axis(axis.name, float(low), float(high), levels=int(high - low) + 1)


class Watched(Policy):
    """A model's policy, which notes the first states that it meets, if a report can draw them."""

    def __init__(self, policy: Policy, model: EnvModel) -> None:
        self._policy, self._model, self.quick = policy, model, policy.quick
        self._seen: list[Floats] = []
        self._room = _MOST_SEEN if model.typical() and not model.remembers else 0

    def begin(self, seed: int, first: int, count: int) -> None:
        self._policy.begin(seed, first, count)

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Any:
        if self._room > 0:
            self._seen.append(arena.observations[rows[rows < _WATCHED_COPIES]])
            self._room -= len(self._seen[-1])
        return self._policy.choose(arena, rows, rewards)

    def with_visits(self, baseline: Any) -> EnvModel:
        """The model with every state that was met if they can be listed, and otherwise with a sample.

        It also gets the `baseline`'s action in each, unless that has a memory.
        """
        if not self._seen:
            return self._model
        model = self._model
        space = model.observation_space
        seen = np.vstack(self._seen).astype(float)
        if not listed_axes(space, seen):
            most = min(_MOST_KEPT, _MOST_NUMBERS // spaces.size_of(space) + 1)
            seen = np.random.default_rng(0).permutation(seen)[:most]
        states, counts = np.unique(seen, axis=0, return_counts=True)
        model = replace(model, visited=states, visits=counts.astype(float))
        if baseline is None or getattr(baseline, "remembers", hasattr(baseline, "act")):
            return model
        actor, rng = Actor(baseline, space, model.actions), np.random.default_rng(0)
        chosen = (actor.choose(spaces.unflatten(space, state), None, 0.0, rng)[0] for state in states)
        return replace(model, baseline_choices=np.array([*map(model.actions.index, chosen)]))
