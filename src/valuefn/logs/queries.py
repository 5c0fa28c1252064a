"""The rows that a model is asked about. Their episodes are usually still running."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.arrays import Array, Bools, Ints
from valuefn.errors import InputError
from valuefn.logs import names
from valuefn.logs.episodes import Variable
from valuefn.logs.rows import read_rows
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.sources import Source, is_path, open_source


@dataclass(frozen=True)
class Queries:
    states: tuple[Array, ...]
    terminal: Bools | None = None
    order: Ints | None = None
    """The rows by episode and time, if they were read in order."""
    starts: Ints | None = None
    """Where each episode begins in `order`, with the number of rows as a last entry."""

    def __len__(self) -> int:
        return len(self.states[0])


def read_queries(
    given: Any, columns: Columns, variables: Sequence[Variable], spelling: Spelling, ordered: bool = False
) -> Queries:
    """From anything that `fit` reads, or from a sequence of states, which is one episode."""
    if isinstance(given, list | tuple | range | np.ndarray) and not _lists_rows_or_files(given):
        variables = [Variable(each.name.replace("@", "at "), each.labels) for each in variables]
        count, columns = len(given), Columns(state=tuple(each.name for each in variables))
        given = _as_table(given, variables)
        if not count:
            return Queries(tuple(np.empty(0) for _ in variables))
    with open_source(given, spelling, columns.mentioned()) as source:
        return queries_in(source, columns, variables, ordered)


def queries_in(
    source: Source, columns: Columns, variables: Sequence[Variable], ordered: bool = False
) -> Queries:
    """Read only what the states need, and the flags that say for certain where an episode ends."""
    ordered = ordered or columns.state != columns.logged_state
    splits = ordered and not columns.episode
    flag = names.split_terminal(columns.terminal or "", source.header)[0]
    flagged = (splits or columns.ends_on_row) and flag and names.has(flag, source.header)
    cut = splits and columns.truncated and names.has(columns.truncated, source.header)
    needed = columns.replace(
        episode=columns.episode if ordered else (),
        time=columns.time if ordered else None,
        reward=None,
        terminal=columns.terminal if flagged else None,
        truncated=columns.truncated if cut else None,
        next_state=(),
        action=None,
        propensity=None,
    )
    rows = read_rows(source, needed, variables)
    return Queries(tuple(rows.states), rows.terminal, *((rows.order, rows.starts) if ordered else ()))


def _lists_rows_or_files(given: Any) -> bool:
    return len(given) > 0 and (
        isinstance(given[0], Mapping) or (is_path(given[0]) and not isinstance(given[0], str))
    )


def _as_table(states: Any, variables: Sequence[Variable]) -> dict[str, Any]:
    try:
        rows = np.asarray(states, dtype=None if isinstance(states, np.ndarray) else object)
        rows = rows.reshape(len(states), len(variables))
    except (TypeError, ValueError):
        listed = ", ".join(variable.name for variable in variables)
        raise InputError(f"Expected a table, or a sequence of states that each give: {listed}.") from None
    pairs = zip(variables, rows.T, strict=True)
    return {each.name: cells.tolist() if cells.dtype == object else cells for each, cells in pairs}
