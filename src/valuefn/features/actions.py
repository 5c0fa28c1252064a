"""The finite list of actions that a learner chooses among."""

import copy
import itertools
import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from valuefn.core.arrays import Bools
from valuefn.errors import InputError
from valuefn.features.masks import joint_mask
from valuefn.features.spaces import axes_of, flatten, unflatten

MOST_ACTIONS = 100_000
_CANDIDATES = {1: 9, 2: 5, 3: 3}
"""Candidates along each axis of a continuous action, by its number of axes."""


class Actions:
    """Every action of a discrete space, or an even grid of candidates from a continuous one.

    Learners work with positions in this list. `choices[i]` is what the environment is given, and
    `coordinates[i]` is the same action as a flat vector, which `axes` describe.
    """

    def __init__(self, space: Space[Any], candidates: int | None = None) -> None:
        self.space = space
        self.axes = axes_of(space, "action")
        free = sum(not axis.levels for axis in self.axes)
        self.continuous = free > 0
        if not all(axis.bounded for axis in self.axes):
            raise InputError(f"The action space {space} is unbounded. Wrap the environment to bound it.")
        if free > max(_CANDIDATES):
            raise InputError(
                f"The action space {space} has {free} continuous dimensions, and at most {max(_CANDIDATES)} "
                "are supported. Wrap the environment so that it offers a list of actions."
            )
        self.candidates = candidates or _CANDIDATES.get(free)
        self.counts = counts = tuple(axis.levels or self.candidates or 1 for axis in self.axes)
        if math.prod(counts) > MOST_ACTIONS:
            raise InputError(f"{space} has {math.prod(counts):,} actions, and the limit is {MOST_ACTIONS:,}.")
        grids = [np.linspace(axis.low, axis.high, n) for axis, n in zip(self.axes, counts, strict=True)]
        self.coordinates = np.array(list(itertools.product(*grids)))
        self.choices = [unflatten(space, row) for row in self.coordinates]

    def __len__(self) -> int:
        return len(self.choices)

    def fresh(self, position: int) -> Any:
        """An action that the caller may change without harm."""
        return copy.deepcopy(self.choices[position])

    def index(self, action: Any) -> int:
        """The position of an action, or of the candidate nearest to a continuous one."""
        if isinstance(self.space, spaces.Discrete) and action in self.space:
            return int(action - self.space.start)
        try:
            vector = flatten(self.space, [action])
        except InputError:
            raise InputError(f"{action!r} is not an action of {self.space}.") from None
        return int(np.abs(self.coordinates - vector).sum(axis=1).argmin())

    def allowed(self, mask: Any) -> Bools:
        """Which actions a mask allows, by position: all, if there is none or it forbids everything."""
        if mask is None:
            return np.ones(len(self), dtype=bool)
        try:
            return joint_mask(self.space, self.counts, mask)
        except (TypeError, ValueError, LookupError) as error:
            axes = f", or for each of the {[*self.counts]} choices on their axes" * (len(self.axes) > 1)
            raise InputError(
                f"An action mask needs one entry for each of the {len(self)} actions{axes}: "
                f"1 if it is allowed, and otherwise 0. This one is {mask!r}."
            ) from error
