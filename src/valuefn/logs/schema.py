"""What a model remembers of its log, so that it reads other rows as it read those."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Array, Floats
from valuefn.core.transitions import Variable
from valuefn.logs.ends import Ends
from valuefn.logs.history import Beginnings
from valuefn.logs.settings import Columns, Reading
from valuefn.logs.watch import Unit

_MOST_LEVELS = 1000
_FIRST_LOOK = 50_000
_LEEWAY = 0.1
"""The share of a range by which a number may pass it unremarked, as a few do in any fresh sample."""


@dataclass(frozen=True)
class Range:
    """The numbers that a state column held."""

    low: float
    high: float
    gaps: bool
    levels: Sequence[float] = ()
    """Its values that are not whole, in order, if it has few."""

    @classmethod
    def of(cls, column: Floats) -> Self:
        low, high = np.nan_to_num([np.fmin.reduce(column), np.fmax.reduce(column)]).tolist()
        first = np.unique(column[:_FIRST_LOOK])
        few = len(first) <= _MOST_LEVELS and (first % 1 > 0).any()
        values = np.unique(column) if few else np.empty(0)
        levels = values[values % 1 > 0].tolist() if len(values) <= _MOST_LEVELS else []
        return cls(low, high, bool(np.isnan(column.min())), levels)

    def __or__(self, other: Self) -> Self:
        levels = sorted({*self.levels, *other.levels})[:_MOST_LEVELS]
        return type(self)(
            min(self.low, other.low), max(self.high, other.high), self.gaps or other.gaps, levels
        )

    def snapped(self, column: Floats) -> Floats:
        """With each number replaced by the level that it equals in single precision, if there is one."""
        if not self.levels:
            return column
        levels = np.array(self.levels)
        nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, column)]
        return np.where(np.isclose(column, nearest, rtol=2**-23, atol=0), nearest, column)

    def excess(self, column: Floats) -> Floats:
        """How far each number is outside, as a share of the range. It is infinite beyond the leeway."""
        beyond = np.fmax(np.maximum(self.low - column, column - self.high) - 1e-6 * abs(self.high), 0.0)
        span = self.high - self.low
        return np.where(beyond > _LEEWAY * span, np.inf, beyond / (span or 1.0))


@dataclass(frozen=True)
class Unfamiliar:
    """For each state column, how many rows hold something that the fit never saw."""

    unseen: dict[str, int] = field(default_factory=dict)
    """Labels."""
    new_gaps: dict[str, int] = field(default_factory=dict)
    out_of_range: dict[str, int] = field(default_factory=dict)

    def notes(self) -> list[str]:
        texts = {
            "{} is a label that the fit never saw": self.unseen,
            "{} is missing, as it never was in the fit": self.new_gaps,
            "{} is outside the range that the fit saw": self.out_of_range,
        }
        return [
            f"In {rows:,} row{'s' * (rows > 1)}, {text.format(name)}."
            for text, counts in texts.items()
            for name, rows in counts.items()
        ]


@dataclass(frozen=True)
class Schema:
    columns: Columns
    """As the header spells them, and with those that were found by their usual names."""
    variables: tuple[Variable, ...]
    ends: Ends = field(default_factory=Ends)
    reading: Reading = field(default_factory=Reading)
    ranges: Mapping[int, Range] = field(default_factory=dict)
    """By the position of each column of numbers in the state."""
    beginnings: Beginnings = field(default_factory=Beginnings)
    aged: bool = False
    """Whether the times are ages."""
    chance: bool = False
    """Whether the outcome is 0 or 1, so that its value is a probability."""
    unit: Unit = field(default_factory=lambda: Unit("steps"))
    """Of time."""

    def describe(self, state: Floats) -> dict[str, str | float | None]:
        return {each.name: each.show(x) for each, x in zip(self.variables, state.tolist(), strict=True)}

    def familiar(self, states: Sequence[Array]) -> tuple[Array, ...]:
        """These state columns, with numbers that differ from the fit's only by their type made the same."""
        return tuple(self.ranges[i].snapped(x) if i in self.ranges else x for i, x in enumerate(states))

    def unfamiliar(self, states: Sequence[Array]) -> Unfamiliar:
        found = Unfamiliar()
        for place, (variable, column) in enumerate(zip(self.variables, states, strict=True)):
            if variable.name == self.columns.allowed:
                continue
            if variable.labels is not None:
                found.unseen[variable.name] = int(np.count_nonzero(column < 0))
            elif seen := self.ranges.get(place):
                found.new_gaps[variable.name] = 0 if seen.gaps else int(np.isnan(column).sum())
                found.out_of_range[variable.name] = int(np.isinf(seen.excess(column)).sum())
        return Unfamiliar(*({k: n for k, n in counts.items() if n} for counts in vars(found).values()))

    def novelty(self, states: Floats) -> Floats:
        """By state and column: 1 for a label or a gap that the fit never saw, or a number's `excess`."""
        found = 1.0 * (states < 0) * [each.labels is not None for each in self.variables]
        for place, seen in self.ranges.items():
            found[:, place] = seen.excess(states[:, place]) + np.isnan(states[:, place]) * (not seen.gaps)
        return found

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": self.columns.to_json(),
            "variables": [[variable.name, variable.labels] for variable in self.variables],
            "ends": asdict(self.ends),
            "reading": self.reading.to_json(),
            "ranges": [[place, asdict(each)] for place, each in self.ranges.items()],
            "beginnings": asdict(self.beginnings),
            "aged": self.aged,
            "chance": self.chance,
            "unit": asdict(self.unit),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            Columns(**data["columns"]),
            tuple(
                Variable(name, None if labels is None else tuple(labels))
                for name, labels in data["variables"]
            ),
            Ends(**data["ends"]),
            Reading.from_json(data["reading"]),
            {place: Range(**each) for place, each in data["ranges"]},
            Beginnings(**data["beginnings"]),
            data["aged"],
            data["chance"],
            Unit(**data["unit"]),
        )
