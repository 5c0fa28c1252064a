"""Which steps of a compiled simulator are unlike those that have been checked against its Python.

A *tally* is one array. It holds the least and the greatest checked value of each number in the state, and
then a count for each class of reward, with and without an ending.
"""

import numpy as np

from valuefn.compiled import inline
from valuefn.compiled.marks import took_new_branch
from valuefn.core.arrays import Array, Floats

_CLASSES = 1024
_CHECKS_A_CLASS = 4
_LEEWAY = 0.1
"""The share of a checked range by which it is widened, so that a counter is not checked at every step."""


def tally_size(numbers: int) -> int:
    return 2 * numbers + 2 * _CLASSES


def blank_tally(numbers: int) -> Floats:
    return np.concatenate([np.full(numbers, np.inf), np.full(numbers, -np.inf), np.zeros(2 * _CLASSES)])


@inline
def is_due(tally: Floats, reward: float, terminated: float, state: Array) -> bool:
    """Whether a step took a new branch, had a rare reward or ending, or reached a new extreme."""
    size, due = len(state), took_new_branch()
    for j in range(size):
        due |= (state[j] < tally[j]) | (state[j] > tally[size + j])
    leading = np.float64(reward).view(np.int64) >> 50  # the sign, the exponent and two more bits
    place = 2 * size + (leading + (leading < 0) * _CLASSES // 2) % _CLASSES + _CLASSES * int(terminated)
    if tally[place] < _CHECKS_A_CLASS:
        tally[place] += 1
        return True
    return bool(due)


def note_checked(tally: Floats, state: Floats) -> None:
    """Widen the checked ranges to hold a state."""
    low, high = tally[: 2 * len(state)].reshape(2, -1)
    with np.errstate(invalid="ignore"):
        leeway = np.nan_to_num(_LEEWAY * (high - low), posinf=0.0, neginf=0.0)
    low[:] = np.where(state < low, state - leeway, low)
    high[:] = np.where(state > high, state + leeway, high)
