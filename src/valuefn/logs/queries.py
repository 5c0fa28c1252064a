"""The rows that a model is asked about. Their episodes are usually still running."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.transitions import States, Variable
from valuefn.errors import InputError, UnfamiliarRows
from valuefn.logs import names
from valuefn.logs.labels import Vocabulary, as_label
from valuefn.logs.rows import read_rows
from valuefn.logs.schema import Schema
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.sources import Source, is_path, open_source


@dataclass(frozen=True)
class Queries:
    """Arrays have one entry a row, unless they say otherwise."""

    states: States
    terminal: Bools | None = None
    sizes: Sequence[int] = ()
    """How many rows each part of the log has."""
    order: Ints | None = None
    """The rows by episode and time, if they were read in order. Repeated ones come once."""
    starts: Ints | None = None
    """Where each episode begins in `order`, with the length of that as a last entry."""
    stand_ins: Ints | None = None
    """If some rows are not in `order`, the one that stands for each row."""

    def __len__(self) -> int:
        return len(self.states)

    def episodes(self) -> Iterator[tuple[Ints, Bools]]:
        """The rows in order, some whole episodes at a time, and which of them begin one."""
        if self.order is not None and self.starts is not None:
            starts = self.starts
            edges = np.union1d(starts[starts.searchsorted(np.arange(0, starts[-1], 2**16))], starts[-1])
            for start, stop in pairwise(edges):
                yield self.order[start:stop], np.isin(np.arange(start, stop), starts)


@dataclass(frozen=True)
class RowReader:
    """What every model of a log has: it reads rows as its fit did, and knows which are new to it."""

    schema: Schema

    @property
    def columns(self) -> Columns:
        return self.schema.columns

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.schema.variables

    @property
    def remembers(self) -> bool:
        """Whether a value depends on the rows before it."""
        return False

    def unfamiliar(self, observations: Any, **spelling: Any) -> dict[str, dict[str, int]]:
        """How many rows have `unseen` labels, `new_gaps` and numbers `out_of_range`, by column."""
        queries = read_queries(observations, self.schema, Spelling(**spelling))
        return asdict(self.schema.unfamiliar(queries.states.columns))

    def _read(self, observations: Any, spelling: Mapping[str, Any]) -> Queries:
        queries = read_queries(observations, self.schema, Spelling(**spelling), self.remembers)
        self._warn_of(queries.states.columns)
        return queries

    def _coded(self, observation: Any) -> Floats:
        """One state, as a matrix of one row, without opening a database."""
        titles = [each.name for each in self.variables]
        if hasattr(observation, "keys") and all(name in observation for name in titles):
            observation = [observation[name] for name in titles]
        try:
            pairs = zip(leaves(observation), self._vocabularies, strict=True)
            state = np.array([[known.code(as_label(x)) if known else x] for x, known in pairs], float)
        except (TypeError, ValueError):
            raise InputError(
                f"Expected a state that gives {', '.join(titles)}, not {observation!r}."
            ) from None
        self._warn_of(columns := self.schema.familiar(list(state)))
        return np.column_stack(columns)

    @cached_property
    def _vocabularies(self) -> list[Vocabulary | None]:
        return [Vocabulary(each.labels) if each.labels else None for each in self.variables]

    def _warn_of(self, states: Sequence[Array]) -> None:
        if notes := self.schema.unfamiliar(states).notes():
            warnings.warn(" ".join(notes), UnfamiliarRows, stacklevel=4)


def read_queries(given: Any, schema: Schema, spelling: Spelling, ordered: bool = False) -> Queries:
    """From anything that `fit` reads, or from a sequence of states, which is one episode."""
    if isinstance(given, list | tuple | range | np.ndarray) and not _lists_rows_or_files(given):
        variables = tuple(Variable(each.name.replace("@", "at "), each.labels) for each in schema.variables)
        schema = replace(schema, columns=Columns(state=tuple(v.name for v in variables)), variables=variables)
        if not len(given):
            return Queries(States(variables, [np.empty(0)] * len(variables)))
        given = _as_table(given, variables)
    with open_source(given, spelling, schema.columns.mentioned(), schema.reading) as source:
        return queries_in(source, schema, ordered)


def queries_in(source: Source, schema: Schema, ordered: bool = False) -> Queries:
    """Read only what the states need, and the flags that say for certain where an episode ends."""
    columns, header = schema.columns, source.header
    flag = names.split_terminal(columns.terminal or "", header)[0]
    marked = bool(flag) and names.has(flag, header)
    closes = marked and columns.ends_on_row and columns.end_at == "first"
    closes = closes and all(names.has(name, header) for name in (*columns.episode, columns.time) if name)
    ordered = ordered or closes or columns.state != columns.logged_state
    splits = ordered and not columns.episode
    cut = splits and columns.truncated and names.has(columns.truncated, header)
    needed = columns.replace(
        episode=columns.episode if ordered else (),
        time=columns.time if ordered else None,
        reward=None,
        terminal=columns.terminal if marked and (splits or columns.ends_on_row) else None,
        truncated=columns.truncated if cut else None,
        next_state=(),
        action=None,
        propensity=None,
    )
    rows = read_rows(source, needed, schema.variables)
    each = slice(None) if rows.stand_ins is None else rows.stand_ins
    states = schema.familiar([column[each] for column in rows.states.values()])
    terminal, kept = None if rows.terminal is None else rows.terminal[each], rows.table.kept
    queries = Queries(States(schema.variables, states), terminal, rows.table.sizes)
    if ordered and kept is not None:
        return replace(queries, order=kept[rows.order], starts=rows.starts, stand_ins=kept[each])
    return replace(queries, order=rows.order, starts=rows.starts) if ordered else queries


def _lists_rows_or_files(given: Any) -> bool:
    """Whether a sequence holds rows or paths, and not states. Text is a path if there is such a file."""
    first = given[0] if len(given) else None
    if isinstance(first, str):
        return "." in first and all(isinstance(each, str) and os.path.isfile(each) for each in given)  # noqa: PTH113
    return isinstance(first, Mapping) or is_path(first)


def leaves(state: Any) -> Iterator[Any]:
    """The single values in a state, which may hold vectors."""
    if isinstance(state, np.ndarray):
        yield from state.ravel().tolist()
    elif isinstance(state, Mapping | list | tuple):
        for part in state.values() if isinstance(state, Mapping) else state:
            yield from leaves(part)
    else:
        yield state


def _as_table(states: Any, variables: Sequence[Variable]) -> dict[str, Any]:
    try:
        plain = isinstance(states, np.ndarray) and states.dtype != object
        rows = states if plain else np.array([list(leaves(state)) for state in states], object)
        rows = rows.reshape(len(states), len(variables))
    except (TypeError, ValueError):
        listed = ", ".join(variable.name for variable in variables)
        raise InputError(f"Expected a table, or a sequence of states that each give: {listed}.") from None
    return {each.name: cells for each, cells in zip(variables, rows.T, strict=True)}
