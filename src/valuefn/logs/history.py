"""The inputs that users can name in `--state` to bring in an episode's past, such as `@previous:stage`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Array, Bools
from valuefn.core.transitions import Variable
from valuefn.errors import InputError
from valuefn.logs.timeline import Timeline

FORMS = {
    "none": "@none",
    "step": "@step",
    "elapsed": "@elapsed",
    "weekday": "@weekday",
    "hour": "@hour",
    "total": "@total or @total:AMOUNT",
    "previous": "@previous:COL",
    "last": "@last:COL",
    "count": "@count:COL=VALUE",
    "since": "@since, @since:COL or @since:COL=VALUE",
}
_RARE = 0.01
"""The share of episodes below which a label counts as one that they do not begin with."""
_SOME = 0.1


@dataclass(frozen=True)
class Derived:
    """A state column that is computed from the rows so far."""

    kind: str
    column: str | None = None
    value: str | None = None
    window: str | None = None

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """None for the name of an ordinary column."""
        kind, _, argument = name.removeprefix("@").partition(":")
        if not name.startswith("@") or kind.lower() not in FORMS:
            return None
        kind, (column, equals, value) = kind.lower(), argument.partition("=")
        allowed = {"previous": [(1, 0)], "last": [(1, 0)], "count": [(1, 1)], "total": [(0, 0), (1, 0)]}
        allowed["since"] = [(0, 0), (1, 0), (1, 1)]
        if (bool(column), bool(equals)) not in allowed.get(kind, [(0, 0)]):
            raise InputError(f"Cannot read {name!r} in --state. Write {FORMS[kind]}.")
        if kind == "total":
            return cls(kind, window=argument or None)
        return cls(kind, column.strip() or None, value.strip() if equals else None)

    @property
    def copies(self) -> bool:
        """Whether its values are those of its column, labels included."""
        return self.kind in ("previous", "last")

    @property
    def needs_time(self) -> bool:
        return self.kind in ("elapsed", "weekday", "hour", "since") or self.window is not None

    @property
    def is_local(self) -> bool:
        """Whether it goes by the local time."""
        return self.kind in ("weekday", "hour")

    @property
    def needs_past(self) -> bool:
        return self.kind not in ("none", "weekday", "hour")

    def compute(
        self, timeline: Timeline, source: Array | None, variable: Variable, amount: Callable[[str], float]
    ) -> Array:
        """One value a row, in the timeline's order. `source` is its column, or which rows match."""
        now = timeline.at_rows()
        if self.kind in ("weekday", "hour") and not timeline.seconds:
            raise InputError(f"@{self.kind} needs dates in --time.")
        if source is None:
            plain = {
                "none": lambda: np.zeros(len(now)),
                "step": now.step,
                "elapsed": now.elapsed,
                "weekday": now.weekday,
                "hour": now.hour,
                "since": now.gap,
            }
            return (
                plain[self.kind]()
                if self.kind in plain
                else now.total(amount(self.window) if self.window else np.inf)
            )
        source, labels = source[timeline.rows], variable.labels
        gap = np.nan if labels is None else labels.index("") if "" in labels else -1
        if self.kind == "previous":
            return now.previous(source, gap)
        if self.kind == "last":
            return now.last_known(source, (source == source) & (source != gap), gap)
        if self.value is None:
            return now.changed(source)
        return now.count(source > 0) if self.kind == "count" else now.since(source > 0)


@dataclass(frozen=True)
class Beginnings:
    """How a log's episodes began, by which rows are known to have come without their history."""

    usual: Sequence[tuple[int, Sequence[int]]] = ()
    """For each column of labels that tells, the codes with which episodes began."""
    single: float = 1.0
    """The share of episodes that had one row."""

    @classmethod
    def of(cls, variables: Sequence[Variable], states: Sequence[Array], timeline: Timeline) -> Self:
        usual, firsts = [], timeline.rows[timeline.starts[:-1]]
        for place, (variable, column) in enumerate(zip(variables, states, strict=True)):
            if variable.labels is not None and not Derived.parse(variable.name):
                shares = np.bincount(column[firsts].clip(min=0), minlength=len(variable.labels)) / len(firsts)
                later = np.bincount(column.clip(min=0), minlength=len(shares)) / len(column)
                if shares[rare := shares < _RARE].sum() < _SOME / 3 and later[rare].sum() > _SOME:
                    usual.append((place, np.flatnonzero(~rare).tolist()))
        return cls(usual, float(np.mean(np.diff(timeline.starts) == 1)))

    def lacking(self, states: Sequence[Array], timeline: Timeline, as_of: bool) -> Bools:
        """Which episodes seem to lack their first rows: they begin in a state that the fit's seldom did.

        If no state tells, it is those with a single row, where hardly any had one. As of a date, though,
        such an episode may well be new.
        """
        firsts = timeline.rows[timeline.starts[:-1]]
        if not self.usual:
            return (np.diff(timeline.starts) == 1) & (self.single < _RARE and not as_of)
        return np.any([~np.isin(states[i][firsts], [*codes, -1]) for i, codes in self.usual], axis=0)

    def are_cut(self, lacking: Bools, timeline: Timeline, as_of: bool) -> bool:
        """Whether too many are `lacking` for chance, or all are single rows as few were in the fit."""
        if self.usual or not len(lacking):
            return bool(lacking.sum() > _SOME * len(lacking))
        return not as_of and len(lacking) == len(timeline.rows) and self.single ** len(lacking) < _RARE
