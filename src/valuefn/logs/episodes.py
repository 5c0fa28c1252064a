"""A log in memory: episodes laid end to end, as every learner takes them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints

GOES_ON, TERMINATES, STOPS = 0, 1, 2
"""What follows a visit: the next visit, nothing, or no one knows.

The last is only a state to bootstrap from.
"""


@dataclass(frozen=True)
class Variable:
    """One column of the state."""

    name: str
    labels: tuple[str, ...] | None = None
    """For a category, what its codes stand for. A label that is not among them has the code -1."""

    def show(self, value: float) -> str | float | None:
        if self.labels is not None:
            return self.labels[int(value)]
        return None if np.isnan(value) else int(value) if value.is_integer() else value


@dataclass(frozen=True)
class Episodes:
    """Visits to states, in order. A *run* is a stretch of them that ends in `TERMINATES` or `STOPS`.

    An episode is one run, or several if transitions are missing from it.
    """

    variables: tuple[Variable, ...]
    columns: tuple[Array, ...]
    """One array a variable, in the file's order."""
    rows: Ints
    """Where each visit is in `columns`. Next states come after the file's own rows."""
    rewards: Floats
    fates: Array
    starts: Ints
    """Where each episode begins, with the number of visits as a last entry."""
    dated: bool = False
    """Whether the times are dates, so that some episodes are later than others."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def steps(self) -> Bools:
        """Which visits have a reward, and so can be learned from and scored."""
        return self.fates != STOPS

    def states(self, visits: Array | slice = slice(None)) -> Floats:
        """One row a visit."""
        return gather(self.columns, self.rows[visits])

    def take(self, episodes: Ints) -> Self:
        lengths = self.starts[episodes + 1] - self.starts[episodes]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        visits = np.repeat(self.starts[episodes] - starts[:-1], lengths) + np.arange(starts[-1])
        rows, rewards, fates = self.rows[visits], self.rewards[visits], self.fates[visits]
        return replace(self, rows=rows, rewards=rewards, fates=fates, starts=starts)

    def first(self, episodes: Ints, visits: int, least: int = 1) -> Self:
        """As many of these episodes as have about so many visits."""
        ends = np.cumsum(self.starts[episodes + 1] - self.starts[episodes])
        return self.take(episodes[: max(least, np.searchsorted(ends, visits) + 1)])

    def run_ends(self) -> Ints:
        """For each visit, the last visit of its run."""
        ends = np.flatnonzero(self.fates != GOES_ON)
        return np.repeat(ends, np.diff(ends, prepend=-1))


def gather(columns: tuple[Array, ...], rows: Array | slice) -> Floats:
    states = np.empty((len(columns), len(columns[0][rows])))
    for own, column in zip(states, columns, strict=True):
        own[:] = column[rows]
    return states.T


def chunks(count: int, size: int = 2**14) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
