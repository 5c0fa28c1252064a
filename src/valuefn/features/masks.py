"""Action masks: the forms that they come in, where observations hold them, and those seen in training."""

import functools
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from valuefn.compiled import part
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.errors import InputError
from valuefn.features.inputs import Axes, count_states
from valuefn.features.spaces import axes_of, children, leaves, pieces_for, size_of
from valuefn.features.table import Numbering, numbering

MASK_KEYS = ("action_mask", "action_masks")
_MOST_CELLS = 10_000_000


def joint_mask(space: Space[Any], counts: Sequence[int], mask: Any) -> Bools:
    """Whether each action is allowed, the last axis changing fastest. Axis `j` has `counts[j]` choices.

    A mask may have an entry for each choice on each axis: nested, as `space.sample` takes it, or in one row,
    as MaskablePPO does. Failing that, it has one for each action. Any other raises `ValueError`.
    """
    if isinstance(space, spaces.Discrete):
        return _choices(np.asarray(mask).reshape(counts))
    rows, ends = _rows(space, counts, mask), list(accumulate(counts))
    entries = np.concatenate(rows)
    if len(entries) == ends[-1] and set(accumulate(map(len, rows))) <= set(ends):
        axes = (_choices(entries[start:end]) for start, end in pairwise([0, *ends]))
        return functools.reduce(np.logical_and.outer, axes).ravel()
    if np.shape(mask) not in (tuple(counts), (math.prod(counts),)):
        raise ValueError("it has the wrong shape")
    return _choices(entries)


def _choices(flags: Array) -> Bools:
    """Which of these choices are allowed: all, if none is."""
    allowed = flags.astype(bool)
    if np.count_nonzero(allowed != flags):
        raise ValueError("an entry is neither 0 nor 1")
    return allowed if np.count_nonzero(allowed) else ~allowed


def _rows(space: Space[Any] | None, counts: Any, mask: Any) -> list[Array]:
    """The innermost rows of a nested mask, in the order of the space. A part that is None allows all."""
    if mask is None:
        return [np.ones(count) for count in counts]
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        # Gymnasium's form: a bit must be 0, must be 1, or is free if 2.
        return [np.array({0: (1, 0), 1: (0, 1), 2: (1, 1)}[bit]) for bit in np.ravel(mask).tolist()]
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        mask = [mask[name] for name in space]
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space) == len(mask):
        parts = children(space).values()
        each = pieces_for(parts, np.array(counts))
        return [row for child in zip(parts, each, mask, strict=True) for row in _rows(*child)]
    if np.isscalar(mask[0]):
        return [np.asarray(mask)]
    return [row for piece in mask for row in _rows(None, (), piece)]


def mask_key(observations: Space[Any], actions: Space[Any]) -> str | None:
    """The key under which observations hold their action mask, if they do.

    Tianshou's plain `mask` may mean other things, so it counts only as one flag for each discrete action.
    """
    if not isinstance(observations, spaces.Dict):
        return None
    keys = [key for key in MASK_KEYS if key in observations.spaces]
    plain = observations.spaces.get("mask")
    if plain is not None and isinstance(actions, spaces.Discrete) and size_of(plain) == actions.n:
        keys += ["mask"] * all((axis.low, axis.high) == (0, 1) for axis in axes_of(plain))
    return keys[0] if keys else None


def mask_inputs(observations: Space[Any], actions: Space[Any]) -> list[int]:
    """The positions in a flat observation that hold its action mask."""
    key = mask_key(observations, actions)
    held = [keys[:1] == (key,) for keys, leaf in leaves(observations) for _ in range(size_of(leaf))]
    return np.flatnonzero(held).tolist()


def masks_for(key: str | None, observations: Sequence[Any], masks: Any) -> list[Any]:
    """For each observation, the mask given, or else the one that it holds under `key`, or else None."""
    if masks is not None and len(masks) != len(observations):
        raise InputError(f"There are {len(observations)} observations and {len(masks)} masks.")
    given = [None] * len(observations) if masks is None else list(masks)
    if key is None:
        return given
    try:
        return [each[key] if mask is None else mask for each, mask in zip(observations, given, strict=True)]
    except (TypeError, LookupError) as error:
        raise InputError(f"Expected a sequence of observations that each have the key {key!r}.") from error


@part
class SeenMasks(NamedTuple):
    """The actions that each discrete state has ever allowed. Other kinds of state have no rows.

    A forbidden action is never trained, so its value means nothing. A model that keeps these needs no mask.
    """

    numbering: Numbering
    allowed: Bools

    def note(self, state: Floats, mask: Bools) -> None:
        if len(self.allowed):
            row = self.allowed[self.numbering.number(state)]
            for a in range(len(row)):
                row[a] |= mask[a]

    def note_each(self, states: Floats, masks: Bools) -> None:
        """`note` for many states, from Python."""
        if len(self.allowed):
            rows, actions = masks.nonzero()
            self.allowed[self._numbers(states)[rows], actions] = True

    def allowed_in(self, states: Floats) -> Bools:
        """One row a state, from Python. A state that was never seen allows everything."""
        if not len(self.allowed):
            return np.ones((len(states), self.allowed.shape[1]), bool)
        rows = self.allowed[self._numbers(states)]
        return rows | ~rows.any(axis=1, keepdims=True)

    def kept(self) -> Bools | None:
        """A copy of `allowed` for a model to keep, or None if no action was ever forbidden."""
        masked = (self.allowed.any(axis=1) & ~self.allowed.all(axis=1)).any()
        return self.allowed.copy() if masked else None

    def _numbers(self, states: Floats) -> Ints:
        low, levels = self.numbering
        places = (states[:, : len(low)] - low).astype(np.int64)
        return np.asarray(np.ravel_multi_index(tuple(places.T), tuple(levels), mode="clip"))


def seen_masks(axes: Axes, actions: int) -> SeenMasks:
    """With nothing seen yet, for the states that these axes span."""
    states = count_states(axes) if axes else 0
    states *= states * actions <= _MOST_CELLS
    return SeenMasks(numbering(axes if states else ()), np.zeros((states, actions), bool))
