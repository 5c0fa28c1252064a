"""A log's rows with their meaning: their states, their order, and where episodes end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.transitions import Variable
from valuefn.errors import InputError
from valuefn.logs import names
from valuefn.logs.cells import Wanted
from valuefn.logs.clock import NUMBER, Clock, read_clock
from valuefn.logs.flags import read_flags
from valuefn.logs.labels import Labels, merged
from valuefn.logs.order import joint_key, sort_rows
from valuefn.logs.repeats import Sorted, find_copies
from valuefn.logs.settings import ELAPSED, STEP, Columns, Reading
from valuefn.logs.sources import Source
from valuefn.logs.table import Table, read_table, separator

_COUNTED = ("step", "steps", "row", "rows")


@dataclass
class Rows:
    """Arrays have one entry a row, in the file's order, unless they say otherwise."""

    table: Table
    variables: tuple[Variable, ...]
    states: dict[str, Array]
    next_states: dict[str, Array]
    rewards: Floats | None
    terminal: Bools | None
    truncated: Bools | None
    clock: Clock | None
    actions: Labels | Floats | None
    propensities: Floats | None
    keys: list[Labels]
    terminal_labels: list[str]
    """What the column of `--terminal` holds."""
    order: Ints
    starts: Ints
    """Where each episode begins in `order`, with the number of rows as a last entry."""
    stand_ins: Ints | None = None
    """If rows have been left out, then for each row of the log, the one that stands for it."""

    @property
    def reading(self) -> Reading:
        source = self.table.source
        clock = self.clock.spelled if self.clock else None
        return Reading(source.spelling, separator(source.parts[0]), clock, self.table.spellings)

    def gaps(self, places: Ints) -> Bools:
        """Whether the next state of the row at each place in `order` differs from the row after it."""
        differs, here, there = np.zeros(len(places), bool), self.order[places], self.order[places + 1]
        for name, then in self.next_states.items():
            differs |= ~np.isclose(then[here], self.states[name][there], rtol=1e-12, atol=0, equal_nan=True)
        return differs

    def episode_names(self) -> list[pa.Array]:
        """The labels of each episode, in each column of its key."""
        return [key.names.take(key.codes[self.order[self.starts[:-1]]]) for key in self.keys]

    def leave_out(self, rows: Ints, stand_ins: Ints) -> None:
        """Remove these rows, for each of which another stands."""
        kept = np.ones(len(self.order), bool)
        kept[rows] = False
        places = np.cumsum(kept) - 1
        places[rows] = places[stand_ins]

        def less(column: Any) -> Any:
            if isinstance(column, Labels):
                return Labels(column.codes[kept], column.names)
            return None if column is None else column[kept]

        self.states, self.next_states = (
            {name: column[kept] for name, column in each.items()} for each in (self.states, self.next_states)
        )
        for name in ("rewards", "terminal", "truncated", "actions", "propensities"):
            setattr(self, name, less(getattr(self, name)))
        self.keys = list(map(less, self.keys))
        if self.clock:
            self.clock = Clock(self.clock.times[kept], self.clock.ticks, self.clock.spelled)
        self.starts = np.unique(np.append(0, np.cumsum(kept[self.order]))[self.starts])
        self.order = places[self.order[kept[self.order]]]
        self.stand_ins = places if self.stand_ins is None else places[self.stand_ins]
        self.table.kept = np.flatnonzero(kept) if self.table.kept is None else self.table.kept[kept]


def counts_rows(columns: Columns) -> bool:
    """Whether the time to go is a number of rows."""
    return not columns.time or (columns.time_to_go or "").lower() in _COUNTED


def read_rows(source: Source, columns: Columns, known: Sequence[Variable] = ()) -> Rows:
    """Read the columns that have a part. States are coded as the `known` variables, if there are any."""
    rows = _read(source, columns, known)
    _leave_out_copies(rows, columns)
    if not columns.episode and len(rows.order):
        rows.starts = _starts_by_flags(rows)
    elif columns.end_at == "first" and rows.terminal is not None:
        _leave_out_aftermath(rows, rows.terminal)
    for name in {STEP, ELAPSED} & set(columns.state):
        rows.states[name] = _since_start(rows, rows.clock if name == ELAPSED else None)
    rows.states = {name: rows.states[name] for name in columns.state}
    return rows


def _read(source: Source, columns: Columns, known: Sequence[Variable]) -> Rows:
    texts = {variable.name: variable.labels is not None for variable in known}
    texts, case = texts or dict.fromkeys(columns.categorical, True), "keep" if known else source.spelling.case

    def want_state(name: str, like: str, flag: str) -> Wanted:
        return Wanted(
            name, flag, "either" if like not in texts else "text" if texts[like] else "number", case
        )

    logged, (flag, value) = columns.logged_state, names.split_terminal(columns.terminal or "", source.header)
    state = {name: want_state(name, name, "--state") for name in logged}
    following = {
        a: want_state(b, a, "--next-state") for a, b in zip(logged, columns.next_state, strict=False)
    }
    keys = [Wanted(name, "--episode", "text", source.spelling.case) for name in columns.episode]
    time, reward = (
        Wanted(columns.time or "", "--time", "time"),
        Wanted(columns.reward or "", "--reward", "number"),
    )
    ending, cut = Wanted(flag, "--terminal", "text"), Wanted(columns.truncated or "", "--truncated", "text")
    action = Wanted(columns.action or "", "--action", "either", source.spelling.case)
    propensity = Wanted(columns.propensity or "", "--propensity", "number")
    parts = (*keys, time, *state.values(), *following.values(), reward, ending, cut, action, propensity)
    table = read_table(source, [want for want in parts if want.name] or [Wanted("1", "--state", "text")])
    states, next_states = (
        {name: table.columns[w] for name, w in each.items()} for each in (state, following)
    )
    for name, then in next_states.items():
        if isinstance(then, Labels) or isinstance(states[name], Labels):  # numbers can lead to "end"
            both, notes = merged([states[name], then], name, case)
            states[name], next_states[name] = (Labels(codes, both.names) for codes in np.split(both.codes, 2))
            table.notes += notes
    variables = tuple(known) or tuple(_variable(name, states.get(name)) for name in columns.state)
    for coded in (states, next_states):
        coded |= {v.name: coded[v.name].recoded(v.labels) for v in variables if v.labels and v.name in coded}
    clock = _clock(table, table.columns[time], columns) if time.name else None
    labels = [_key(table, want) for want in keys]
    key = joint_key(labels) if keys else np.zeros(len(table), np.int32)
    rows = Rows(
        table,
        variables,
        states,
        next_states,
        table.columns.get(reward),
        read_flags(table, ending, value) if ending.name else None,
        read_flags(table, cut, None) if cut.name else None,
        clock,
        table.columns.get(action),
        table.columns.get(propensity),
        labels,
        table.columns[ending].names.to_pylist() if ending.name else [],
        *sort_rows(key, clock.times if clock else None),
    )
    table.columns.clear()
    return rows


def _variable(name: str, column: Labels | Floats | None) -> Variable:
    return Variable(name, tuple(column.names.to_pylist()) if isinstance(column, Labels) else None)


def _clock(table: Table, pieces: list[tuple[Floats, str]], columns: Columns) -> Clock:
    source, unit = table.source, None if counts_rows(columns) else columns.time_to_go
    clock, usual = read_clock(pieces, unit, source.spelling.dates, source.fitted), source.fitted
    if (row := clock.placeholder()) is not None:
        raise InputError(
            f"Column {columns.time!r} has {np.datetime64(int(clock.times[row]), 's').astype('M8[D]')} on "
            f"{table.locate(row)}, which stands for no date at all. If that event has not happened, remove "
            "its row, and its episode will count as unfinished."
        )
    mismatch = usual and usual.clock and clock.dated != (usual.clock != NUMBER) and len(clock.times)
    if mismatch and ELAPSED in columns.state and not unit and not source.spelling.dates:
        now, then = ("dates", "plain numbers") if clock.dated else ("plain numbers", "dates")
        raise InputError(
            f"Column {columns.time!r} holds {now}, and the fit's held {then}, so {ELAPSED} may have another "
            "unit. Write the times as they were, or pass --dates to say how these are spelled."
        )
    return clock


def _key(table: Table, want: Wanted) -> Labels:
    key: Labels = table.columns[want]
    if len(key.names) and not key.names[0].as_py():
        raise InputError(
            f"Column {want.name!r} is empty on {table.locate(int(np.argmin(key.codes)))}. "
            "Every row needs its --episode: fill the cell or remove the row."
        )
    rounded = np.flatnonzero(pc.match_substring_regex(key.names, r"^\d[.,]\d{1,6}E\+\d\d$"))
    if len(rounded):
        raise InputError(
            f"Column {want.name!r} has {key.names[rounded[0]].as_py()!r}: a spreadsheet has rounded its long "
            "numbers, so episodes can no longer be told apart. Export that column as text."
        )
    return key


def _leave_out_copies(rows: Rows, columns: Columns) -> None:
    actions = rows.actions.codes if isinstance(rows.actions, Labels) else rows.actions
    contents = [x for x in (*rows.states.values(), rows.rewards, actions) if x is not None]
    log = Sorted(rows.table, rows.order, rows.starts, rows.clock.times if rows.clock else None, contents)
    copies, originals = find_copies(log, columns, _ending(rows))
    if len(copies):
        for flags, joined in ((rows.terminal, np.logical_or), (rows.truncated, np.logical_and)):
            if flags is not None:  # a later export knows more about how an episode ended
                joined.at(flags, originals, flags[copies])
        rows.table.notes.append(f"{len(copies):,} rows are repeated from another export, and count once.")
        rows.leave_out(copies, originals)


def _leave_out_aftermath(rows: Rows, terminal: Bools) -> None:
    places = np.arange(len(rows.order))
    latest = np.maximum.accumulate(np.where(terminal[rows.order], places, -1))
    after = np.append(-1, latest[:-1]) >= np.repeat(rows.starts[:-1], np.diff(rows.starts))
    if after.any():
        rows.table.notes.append(f"{after.sum():,} rows that come after their episode's end are left out.")
        rows.leave_out(
            rows.order[after], rows.order[np.maximum.accumulate(np.where(after, 0, places))[after]]
        )


def _ending(rows: Rows) -> Bools:
    flags = [each for each in (rows.terminal, rows.truncated) if each is not None]
    return np.any(flags, axis=0) if flags else np.zeros(len(rows.order), bool)


def _starts_by_flags(rows: Rows) -> Ints:
    """Without a key, episodes end at flags, at gaps between states and, without times, with their files."""
    last, places = _ending(rows)[rows.order], np.arange(len(rows.order))
    last[:-1] |= rows.gaps(places[:-1])
    if not rows.clock:
        last[:-1] |= np.diff(rows.table.parts_of(places)) != 0
    last[-1] = True
    return np.concatenate([[0], np.flatnonzero(last) + 1])


def _since_start(rows: Rows, clock: Clock | None) -> Floats:
    """For each row, the time or the number of rows since its episode began."""
    now = clock.times[rows.order] if clock else np.arange(len(rows.order), dtype=float)
    now -= np.repeat(now[rows.starts[:-1]], np.diff(rows.starts))
    since = np.empty(len(now))
    since[rows.order] = now / clock.ticks if clock else now
    return since
