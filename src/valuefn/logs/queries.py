"""The rows that a model is asked about. Their episodes are usually still running."""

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
from valuefn.logs.labels import Labels
from valuefn.logs.rows import Rows, read_rows
from valuefn.logs.schema import Schema
from valuefn.logs.settings import ELAPSED, Columns, Spelling
from valuefn.logs.single import Coder, leaves, lists_files
from valuefn.logs.sources import Source, open_source
from valuefn.logs.steps import finished_episodes, watch_of
from valuefn.logs.timeline import Moments, Timeline


@dataclass(frozen=True)
class AsOf:
    """Which rows are the latest of the episodes that are open at some moment."""

    rows: Ints
    times: Floats
    """That moment for each, in the log's unit."""
    seconds: float | None
    """How many make one unit, if the times are dates."""
    same_day: int = 0
    """As in `Rows`."""

    def notes(self) -> list[str]:
        return [
            f"A date alone is the start of its day, so {self.same_day:,} rows later that day are left out. "
            "To count them, give --as-of a time too, or the next day."
        ] * bool(self.same_day)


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
    past: tuple[States, Moments] | None = None
    """All the rows read, and each query's moment among them, if the rows came with their history."""
    idle: Floats | None = None
    """How long each has waited since its row, for queries as of a moment and for spells entered late."""
    as_of: AsOf | None = None
    whole: Bools | None = None
    """Which queries have all their episode's earlier rows in `past`, and are no ending. None if all."""
    lists: Labels | None = None
    """The cells of `--allowed`, unless their codes in `states` tell all."""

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

    @property
    def informed(self) -> bool:
        """Whether a value makes use of the rows before it, where they are given."""
        return False

    def unfamiliar(self, observations: Any, **spelling: Any) -> dict[str, dict[str, int]]:
        """How many rows have `unseen` labels, `new_gaps` and numbers `out_of_range`, by column."""
        row = self._coder.lone_row(observations)
        queries = read_queries(observations if row is None else [row], self.schema, Spelling(**spelling))
        return asdict(self.schema.unfamiliar(queries.states.columns))

    def _read(self, observations: Any, spelling: Mapping[str, Any]) -> Queries:
        coder = self._coder
        row, plain = coder.lone_row(observations), not (spelling or self.remembers)
        coded = (coder.few(observations) if row is None else coder.one(row)) if plain else None
        if coded and not (self.columns.allowed and (coded[0][:, -1] < 0).any()):
            return Queries(States(self.variables, self._familiar(coded[0])), coded[1])
        given = observations if row is None else [row]
        queries = read_queries(given, self.schema, Spelling(**spelling), self.remembers, self.informed)
        self._warn_of(queries.states.columns)
        return queries

    def _read_one(self, observation: Any) -> Queries:
        if hasattr(observation, "keys"):
            observation = self._coder.named(observation) or observation
        if len(cells := list(leaves(observation))) != len(self.variables):
            titles = ", ".join(each.name for each in self.variables)
            raise InputError(f"Expected a state that gives {titles}, not {observation!r}.")
        return self._read([cells], {})

    def _familiar(self, states: Floats) -> Sequence[Array]:
        if all(map(self._coder.is_usual, states.tolist())):
            return list(states.T)
        self._warn_of(columns := self.schema.familiar(list(states.T)), deeper=1)
        return columns

    @cached_property
    def _coder(self) -> Coder:
        return Coder(self.schema)

    def _warn_of(self, states: Sequence[Array], deeper: int = 0) -> None:
        if notes := self.schema.unfamiliar(states).notes():
            warnings.warn(" ".join(notes), UnfamiliarRows, stacklevel=4 + deeper)


def read_queries(
    given: Any, schema: Schema, spelling: Spelling, ordered: bool = False, informed: bool = False
) -> Queries:
    """From anything that `fit` reads, or from a sequence of states, which is one episode."""
    if isinstance(given, list | tuple | range | np.ndarray) and not _lists_rows_or_files(given):
        variables = tuple(Variable(each.name.replace("@", "at "), each.labels) for each in schema.variables)
        columns = Columns(state=tuple(v.name for v in variables), allowed=schema.columns.allowed)
        schema = replace(schema, columns=columns, variables=variables, aged=False)
        if not len(given):
            return Queries(States(variables, [np.empty(0)] * len(variables)))
        given = _as_table(given, variables)
    with open_source(given, spelling, schema.columns.mentioned(), schema.reading) as source:
        return queries_in(source, schema, ordered, informed)


def queries_in(source: Source, schema: Schema, ordered: bool = False, informed: bool = False) -> Queries:
    """Read only what the states need, and the flags that say for certain where an episode ends.

    The rows must be in `ordered` episodes. An `informed` model is given their history if they have it.
    """
    columns, header, as_of = schema.columns, source.header, source.spelling.as_of

    def present(*wanted: str | None) -> bool:
        return all(names.has(name, header) for name in wanted if name)

    flag, keyed = (
        names.split_terminal(columns.terminal or "", header)[0],
        bool(columns.episode or columns.spells),
    )
    ended = names.split_terminal(columns.outcome or "", header)[0]
    marked, placed = bool(flag) and present(flag), present(*columns.episode, columns.time)
    if as_of and flag and not (marked or schema.ends.marks or columns.until or (ended and present(ended))):
        raise InputError(
            f"There is no column {flag!r}, so --as-of cannot tell which episodes are open. Add that column, "
            "which the fit had as --terminal."
        )
    totals = any(each.kind == "total" for each in columns.derived.values())
    historic = (
        keyed
        and bool(columns.time or as_of)
        and placed
        and present(columns.reward)
        and (informed or bool(as_of))
    )
    closes = marked and placed and columns.ends_on_row and columns.end_at == "first"
    late = schema.aged and bool(columns.time) and present(columns.time)
    ordered = ordered or historic or closes or bool(as_of or columns.derived) or (late and placed)
    spells = bool(as_of) or (ordered and not columns.time)
    needed = columns.replace(
        episode=columns.episode if ordered else (),
        time=columns.time if ordered or late else None,
        reward=columns.reward if historic or totals else None,
        terminal=columns.terminal
        if marked and (as_of or historic or columns.ends_on_row or (ordered and not keyed))
        else None,
        truncated=columns.truncated if ordered and not keyed and present(columns.truncated) else None,
        duration=columns.duration if spells else None,
        until=columns.until if spells else None,
        reward_per=columns.reward_per if spells and (historic or totals) else None,
        outcome=columns.outcome if (as_of or historic) and not marked and present(ended) else None,
        next_state=(),
        action=None,
        cluster=None,
        control=None,
        cost=None,
        propensity=None,
    )
    rows = read_rows(
        source, needed, schema.variables, schema.aged, unkeyed_too=not as_of, apart=columns.spells
    )
    known = States(schema.variables, schema.familiar([*rows.states.values()]))
    timeline = rows.timeline() if ordered else None
    lacking = (
        schema.beginnings.lacking(known.columns, timeline, bool(as_of)) if timeline else np.zeros(0, bool)
    )
    if columns.needs_past and timeline and schema.beginnings.are_cut(lacking, timeline, bool(as_of)):
        raise InputError(
            "These episodes do not begin as the fit's did, so their earlier rows seem to be missing, and "
            f"{', '.join(columns.derived)} cannot be found. Give each episode from its first row. "
            "For the latest rows alone, add --as-of."
        )
    single = late and rows.clock and not (ELAPSED in columns.state or columns.time in columns.state)
    entered = (
        rows.clock.times if single and rows.clock and (not ordered or rows.entered() is not None) else None
    )
    if as_of and timeline:
        return _open_episodes(rows, schema, known, timeline, entered, ~lacking if historic else None)
    each, kept = slice(None) if rows.stand_ins is None else rows.stand_ins, rows.table.kept
    terminal, idle = (
        None if rows.terminal is None else rows.terminal[each],
        None if entered is None else entered[each],
    )
    queries = Queries(
        known.take(each), terminal, rows.table.sizes, idle=idle, lists=rows.lists and rows.lists.take(each)
    )
    if not timeline:
        return queries
    now = timeline.at_states(each)
    whole = ~lacking[now.episodes]
    if terminal is not None and not columns.ends_on_row:
        whole &= ~terminal
    past = (known, now) if historic else None
    order, stand_ins = rows.table.origin(rows.order), None if kept is None else kept[each]
    return replace(
        queries, order=order, starts=rows.starts, stand_ins=stand_ins, past=past, whole=_unless_all(whole)
    )


def moment_in(log: Any, schema: Schema, spelling: Spelling) -> float:
    """`--as-of`, in the log's unit."""
    columns = Columns(time=schema.columns.time, time_to_go=schema.columns.time_to_go)
    with open_source(log, spelling, schema.columns.mentioned(), schema.reading) as source:
        moment = read_rows(source, columns).moment
    assert moment is not None
    return moment


def _open_episodes(
    rows: Rows, schema: Schema, known: States, timeline: Timeline, entered: Floats | None, whole: Bools | None
) -> Queries:
    """One query for each episode that is open at `--as-of`, in the order of their latest rows in the log."""
    finished = finished_episodes(rows, open_ended=True)
    watch, latest = watch_of(rows, finished, calendar=True), rows.last_rows
    episodes = np.flatnonzero(~finished & (schema.ends.going_on(known[latest], None) > 0))
    episodes = episodes[np.argsort(latest[episodes])]
    times = watch.until[episodes] if rows.moment is None else np.full(len(episodes), rows.moment)
    now = timeline.between(timeline.last[episodes], times)
    return Queries(
        known.take(now.rows),
        sizes=rows.table.sizes,
        past=None if whole is None else (known, now),
        whole=None if whole is None else _unless_all(whole[episodes]),
        idle=now.idle() + (0.0 if entered is None else entered[now.rows]),
        as_of=AsOf(rows.table.origin(now.rows), times, timeline.seconds, rows.same_day),
        lists=rows.lists and rows.lists.take(now.rows),
    )


def _unless_all(mask: Bools) -> Bools | None:
    return None if mask.all() else mask


def _lists_rows_or_files(given: Any) -> bool:
    return len(given) > 0 and (isinstance(given[0], Mapping) or lists_files(given))


def _as_table(states: Any, variables: Sequence[Variable]) -> dict[str, Any]:
    try:
        plain = isinstance(states, np.ndarray) and states.dtype != object
        rows = states if plain else np.array([list(leaves(state)) for state in states], object)
        rows = rows.reshape(len(states), len(variables))
    except (TypeError, ValueError):
        listed = ", ".join(variable.name for variable in variables)
        raise InputError(f"Expected a table, or a sequence of states that each give: {listed}.") from None
    return {each.name: cells for each, cells in zip(variables, rows.T, strict=True)}
