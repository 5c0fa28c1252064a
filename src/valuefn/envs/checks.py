"""Checking the arrays that describe a finite problem. Each error names the entry at fault."""

from typing import Any

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.errors import InputError

ROUNDING = 1e-6
"""Probabilities that sum to within this of 1 are taken to sum to 1."""


def numbers(
    name: str, given: Any, shape: tuple[int, ...] | None = None, minus_infinity: bool = False
) -> Floats:
    """An array of numbers that are finite or, if that is allowed, −∞."""
    try:
        array = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold only numbers, in rows of equal length.") from None
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have the shape {shape}, not {array.shape}.")
    if (faults := ~(np.isfinite(array) | (np.isneginf(array) & minus_infinity))).any():
        raise InputError(f"{name}{_place(faults)} is not a finite number.")
    return array


def positions(name: str, given: Any, shape: tuple[int, ...], count: int) -> Ints:
    """An array of whole numbers below `count`."""
    array = numbers(name, given, shape)
    if (wrong := (array < 0) | (array >= count) | (array % 1 != 0)).any():
        raise InputError(f"{name}{_place(wrong)} must be a whole number from 0 to {count - 1}.")
    return array.astype(np.int64)


def flags(name: str, given: Any, shape: tuple[int, ...]) -> Bools:
    """An array of true and false, which may be written 1 and 0."""
    array = numbers(name, given, shape)
    if (wrong := (array != 0) & (array != 1)).any():
        raise InputError(f"{name}{_place(wrong)} must be true or false, or 1 or 0.")
    return array == 1


def distributions(name: str, given: Any, shape: tuple[int, ...]) -> Floats:
    """An array whose last axis holds probabilities."""
    array = numbers(name, given, shape)
    if (array < 0).any():
        raise InputError(f"{name}{_place(array < 0)} is a negative probability.")
    total = array.sum(axis=-1, keepdims=True)
    if (wrong := abs(total - 1) > ROUNDING).any():
        place = _place(wrong[..., 0])
        raise InputError(f"The probabilities in {name}{place} sum to {total[wrong][0]:.7g}, not to 1.")
    return array / total


def policy_table(name: str, given: Any, states: int, actions: int) -> Floats:
    """Read `table[s][a]`, the probability of each action, or `table[s]`, the position of the one to take."""
    table = numbers(name, given)
    if table.ndim == 1:
        table = (positions(name, table, (states,), actions)[:, None] == np.arange(actions)).astype(float)
    return distributions(name, table, (states, actions))


def _place(wrong: Array) -> str:
    return "".join(f"[{i}]" for i in np.argwhere(wrong)[0])
