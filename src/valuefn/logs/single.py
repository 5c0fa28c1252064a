"""A few states that are given as Python values, coded without opening a database."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isinf, nan
from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.logs import names
from valuefn.logs.flags import flag_of
from valuefn.logs.labels import Vocabulary, as_label
from valuefn.logs.schema import Schema
from valuefn.logs.sources import is_path

_MOST_STATES = 200
"""With more, the database is the faster."""
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_LABELS = (str, type(None), *_NUMBERS)

Coded = tuple[Floats, Bools | None]
"""States, and which of them match the terminal flag, if they came with it."""


def leaves(state: Any) -> Iterator[Any]:
    """The single values in a state, which may hold vectors."""
    if isinstance(state, np.ndarray):
        yield from state.ravel().tolist()
    elif isinstance(state, Mapping | list | tuple):
        for part in state.values() if isinstance(state, Mapping) else state:
            yield from leaves(part)
    else:
        yield state


def lists_files(given: Any) -> bool:
    """Whether a sequence that is not empty holds paths. Text is a path if there is such a file."""
    if isinstance(first := given[0], str):
        return "." in first and all(isinstance(each, str) and os.path.isfile(each) for each in given)  # noqa: PTH113
    return is_path(first)


@dataclass(frozen=True)
class Coder:
    schema: Schema

    def lone_row(self, given: Any) -> Any:
        """What is given, as a dictionary or a tuple, if it is one row and not a table. Otherwise None."""
        if isinstance(given, tuple):
            flat = not any(isinstance(each, list | tuple | np.ndarray | Mapping) for each in given)
            return given if flat and len(given) == len(self._titles) > 1 and not lists_files(given) else None
        if hasattr(given, "iloc") and given.ndim == 1:
            given = dict(zip(given.index.tolist(), given.tolist(), strict=True))
            return given if self._titles[0] in given else None
        cells = given.values() if isinstance(given, Mapping) else ()
        return given if any(isinstance(x, str) or not hasattr(x, "__len__") for x in cells) else None

    def one(self, row: Any) -> Coded | None:
        """What `lone_row` found, coded. None if that takes the readers."""
        return self._row(row) if isinstance(row, Mapping) else self._states([row])

    def few(self, given: Any) -> Coded | None:
        """The same for a short list."""
        short = isinstance(given, list | np.ndarray) and 0 < len(given) <= _MOST_STATES
        if not short or lists_files(given):
            return None
        if not isinstance(given[0], Mapping):
            return self._states(given)
        alone = len(given) == 1 and len(given[0]) == len(self._titles)  # other rows may bring their history
        return self._row(given[0]) if alone else None

    def named(self, row: Any) -> list[Any] | None:
        """The state's cells in order, if this mapping or Series has them all."""
        cells = [row[name] for name in self._titles if name in row]
        return cells if len(cells) == len(self._titles) else None

    def _state(self, given: Any) -> list[float] | None:
        """One state's codes, if its cells are plain numbers and labels. It may name its columns."""
        if hasattr(given, "keys") and (given := self.named(given)) is None:
            return None
        cells, codes = list(leaves(given)), list[float]()
        for cell, known in zip(cells, self._vocabularies, strict=False):
            if known and isinstance(cell, _LABELS):
                codes.append(known.code(as_label(cell)))
            elif not known and (cell is None or (isinstance(cell, _NUMBERS) and not isinf(cell))):
                codes.append(nan if cell is None else float(cell))
        return codes if len(codes) == len(cells) == len(self._titles) else None

    def is_usual(self, state: Sequence[float]) -> bool:
        """Whether the fit saw its like, so that there is nothing to warn of and nothing to snap."""
        return all(
            low <= x <= high and (not levels or x in levels or not x % 1)
            for x, (low, high, levels) in zip(state, self._usual, strict=True)
        )

    def _states(self, given: Any) -> Coded | None:
        states = [self._state(each) for each in given]
        return None if None in states else (np.array(states, float), None)

    def _row(self, row: Mapping[str, Any]) -> Coded | None:
        columns, found = self.schema.columns, self._states([row])
        if not found or (self.schema.aged and columns.time in row):
            return None
        flag, value = names.split_terminal(columns.terminal or "", list(row))
        if not (columns.ends_on_row and flag in row):
            return found
        ended = flag_of(as_label(row[flag]), value) if isinstance(row[flag], _LABELS) else None
        return None if ended is None else (found[0], np.array([ended]))

    @cached_property
    def _titles(self) -> list[str]:
        return [each.name for each in self.schema.variables]

    @cached_property
    def _vocabularies(self) -> list[Vocabulary | None]:
        return [Vocabulary(each.labels) if each.labels else None for each in self.schema.variables]

    @cached_property
    def _usual(self) -> list[tuple[float, float, set[float]]]:
        ranges = (self.schema.ranges.get(place) for place in range(len(self._titles)))
        return [(seen.low, seen.high, set(seen.levels)) if seen else (0, np.inf, set()) for seen in ranges]
