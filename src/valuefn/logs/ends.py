"""Knowing the end of an episode on sight, in logs where it has a row of its own.

Such rows are never learned from, since nothing is left to come. A row is not an end merely for coming last.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints

_NEARLY_ALWAYS = 0.95
_LEAST_SHARE = 0.05
_LEAST_COUNT = 5


@dataclass(frozen=True)
class Ends:
    marks: Sequence[tuple[int, float]] = ()
    """State columns and values that were seen often, and only at the end."""
    after_terminal: float = 1.0
    """The chance that an episode goes on after a row that matches the terminal flag."""

    def going_on(self, states: Floats, terminal: Bools | None) -> Floats:
        """For each row, the chance that it is not the end."""
        chance = np.ones(len(states)) if terminal is None else np.where(terminal, self.after_terminal, 1.0)
        for column, value in self.marks:
            chance[states[:, column] == value] = 0.0
        return chance


def find_ends(columns: Sequence[Array], ends: Ints, terminal: Bools | None) -> Ends:
    """What sets these rows apart from the others."""
    least = max(min(_LEAST_COUNT, len(ends)), _LEAST_SHARE * len(ends))
    marks = [
        (place, float(value))
        for place, column in enumerate(columns)
        for value, count in zip(*np.unique(column[ends], return_counts=True), strict=True)
        if count >= least and np.count_nonzero(column == value) == count
    ]
    if terminal is None or not terminal.any():
        return Ends(marks)
    share = len(ends) / int(terminal.sum())
    return Ends(marks, 0.0 if share >= _NEARLY_ALWAYS else 1.0 - share)
