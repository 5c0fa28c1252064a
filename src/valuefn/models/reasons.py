"""How much each state column matters to a value: over a log, and in one row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Array, Floats, chunks, largest
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Variable

Values = Callable[[Floats], Floats]
REASONS = 3
_POINTS, _EXPLAINED = 16, 20
"""A column is replaced by so many typical values. Only so many columns, the weightiest, can be reasons."""
_CELLS, _LEAST_ROWS, _MOST_ROWS = 2e7, 20, 2000


@dataclass(frozen=True)
class Reasons:
    points: Floats
    """Typical values, in a column for each state column. A row of it is no row of the log."""
    effects: Floats
    """For each column, the standard deviation of what it adds to a value (permutation importance)."""

    @classmethod
    def of(
        cls, values: Values, states: Floats, variables: Sequence[Variable], rng: np.random.Generator
    ) -> Self:
        """From a sample of a log's states."""
        count, places = states.shape[1], (2 * np.arange(_POINTS) + 1) * len(states) // (2 * _POINTS)
        order, points = np.argsort(values(states), kind="stable"), np.sort(states, axis=0)[places]
        for place, variable in enumerate(variables):
            if variable.labels is not None:  # spread over the labels in order of their values
                codes = states[order, place].astype(int) + 1
                ranks = np.bincount(codes, np.arange(len(codes))) / np.bincount(codes).clip(min=1)
                points[:, place] = codes[np.lexsort((codes, ranks[codes]))][places] - 1
        rows = int(np.clip(_CELLS / count**2, _LEAST_ROWS, _MOST_ROWS))
        some, others = (states[rng.integers(len(states), size=rows)] for _ in range(2))
        before, changes = values(some), []
        for part in chunks(count, 1 + 2**22 // some.size):
            swapped = np.where(np.eye(count, dtype=bool)[part, None], others, some)
            changes.append(values(swapped.reshape(-1, count)).reshape(-1, rows) - before)
        return cls(points, np.sqrt(np.mean(np.concatenate(changes) ** 2, axis=1) / 2))

    def contributions(self, values: Values, states: Floats) -> Floats:
        """Each state's value, less its mean value with one column typical, by state and column."""
        found, whole = np.zeros(states.shape), values(states)
        for place in largest(self.effects, _EXPLAINED):
            changed = states.copy()
            for point, count in zip(*np.unique(self.points[:, place], return_counts=True), strict=True):
                changed[:, place] = point
                found[:, place] += (whole - values(changed)) * count / _POINTS
        return found

    def bundle(self) -> Bundle:
        return Bundle({}, vars(self))

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(**bundle.arrays)


def named(variable: Variable, x: float) -> str:
    """A column and its value, such as `priority=low`."""
    shown = "(unseen)" if variable.labels and x < 0 else variable.show(x)
    text = _plain(shown, 4) if isinstance(shown, float) else "(empty)" if shown in (None, "") else shown
    return f"{variable.name.removeprefix('@')}={text}"


def worded(contributions: Floats, subject: Callable[[int, int], str]) -> Array:
    """Each row's largest contributions, such as `priority=low (+3.2)`. `subject` names a row's column."""
    texts, sizes = np.full((len(contributions), REASONS), None), np.abs(contributions)
    least = 1e-9 * sizes.max(initial=0)
    for row, places in enumerate(np.argsort(-sizes, axis=1, kind="stable")[:, :REASONS].tolist()):
        for rank, place in enumerate(places):
            if sizes[row, place] > least:
                amount = _plain(contributions[row, place], 3, sign=True)
                texts[row, rank] = f"{subject(row, place)} ({amount})"
    return texts


def _plain(x: float, digits: int, sign: bool = False) -> str:
    return np.format_float_positional(x, digits, False, False, "-", sign)
