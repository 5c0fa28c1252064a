"""A log's rows with their meaning: their states, their order, and where episodes end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.transitions import Variable
from valuefn.errors import InputError, unknown
from valuefn.logs import boundaries, calendar, names
from valuefn.logs.allowed import as_sets
from valuefn.logs.cells import Wanted
from valuefn.logs.clock import DAY, Clock, are_whole_days
from valuefn.logs.flags import check_values, read_flags
from valuefn.logs.history import Derived
from valuefn.logs.labels import Labels, are_missing, joined, meaning, merged
from valuefn.logs.order import joint_key, sort_rows
from valuefn.logs.outcomes import final_rewards, read_outcomes
from valuefn.logs.repeats import Sorted, find_copies
from valuefn.logs.settings import Columns, Reading
from valuefn.logs.sources import Source
from valuefn.logs.table import Table, read_table
from valuefn.logs.timeline import Timeline
from valuefn.logs.watch import LAST_ROW, Unit
from valuefn.logs.zones import offsets_of

_OF_ACTIONS = ("actions", "propensities", "clusters", "costs", "lists")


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
    """What the column of `--terminal` holds, if that names values to look for."""
    order: Ints
    starts: Ints
    """Where each episode begins in `order`, with the number of rows as a last entry."""
    columns: Columns
    ends: Floats | None = None
    """When each spell ended, on the scale of the clock's times. NaN if it is open."""
    moment: float | None = None
    """`--as-of`, in the log's unit."""
    same_day: int = 0
    """How many rows were left out because they came later on the day that `--as-of` names."""
    offsets: Floats | None = None
    """The seconds by which each row's local time is ahead of UTC, if an input needs that."""
    aged: bool = False
    """Whether the times are ages."""
    stand_ins: Ints | None = None
    """If rows have been left out, then for each row that was read, the one that stands for it."""
    clusters: Labels | None = None
    costs: Floats | None = None
    lists: Labels | None = None
    """The cells of `--allowed`, as they were written."""

    @property
    def reading(self) -> Reading:
        return replace(
            self.table.reading, clock=self.clock.spelled if self.clock and self.columns.time else None
        )

    @property
    def unit(self) -> Unit:
        return calendar.unit_of(self.columns, self.clock)

    @property
    def seconds(self) -> float | None:
        """How many make one unit, if the times are dates."""
        return self.clock.ticks if self.clock and self.clock.dated else None

    @property
    def last_rows(self) -> Ints:
        """Each episode's last row."""
        return self.order[self.starts[1:] - 1]

    @property
    def cut(self) -> Bools:
        """Which episodes have `--truncated` on their last row."""
        last = self.last_rows
        return np.zeros(len(last), bool) if self.truncated is None else self.truncated[last]

    def times_of(self, places: Ints) -> Floats:
        """The times, in the log's unit, at these places in `order`. Without a clock they count rows."""
        return self.clock.times[self.order[places]] / self.clock.ticks if self.clock else places.astype(float)

    def entered(self) -> Floats | None:
        """The age at which each episode came under watch, if they are single spells entered late."""
        return (
            self.clock.times if self.aged and self.clock and len(self.order) == len(self.starts) - 1 else None
        )

    def timeline(self) -> Timeline:
        columns = self.columns
        rewards = None if self.rewards is None else np.nan_to_num(self.rewards[self.order])
        if columns.time_to_go and columns.counts_rows:
            rewards = np.where(np.isin(np.arange(len(self.order)), self.starts - 1), 0.0, 1.0)
        times = self.times_of(np.arange(len(self.order)))
        return Timeline(
            rows=self.order,
            starts=self.starts,
            times=times,
            rewards=None if columns.accrues else rewards,
            on_arrival=columns.reward_on == "arrival",
            seconds=self.seconds,
            aged=self.aged,
            rates=rewards if columns.accrues else None,
            pays_at_end=columns.spells and bool(columns.outcome),
        )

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
                return column.take(kept)
            return None if column is None else column[kept]

        self.states, self.next_states = (
            {name: column[kept] for name, column in each.items()} for each in (self.states, self.next_states)
        )
        for name in ("rewards", "terminal", "truncated", "ends", "offsets", *_OF_ACTIONS):
            setattr(self, name, less(getattr(self, name)))
        self.keys = list(map(less, self.keys))
        if self.clock:
            self.clock = replace(self.clock, times=self.clock.times[kept])
        self.starts = np.unique(np.append(0, np.cumsum(kept[self.order]))[self.starts])
        self.order = places[self.order[kept[self.order]]]
        self.stand_ins = places if self.stand_ins is None else places[self.stand_ins]
        self.table.kept = np.flatnonzero(kept) if self.table.kept is None else self.table.kept[kept]


def read_rows(
    source: Source,
    columns: Columns,
    known: Sequence[Variable] = (),
    aged: bool | None = None,
    unkeyed_too: bool = False,
    apart: bool = False,
) -> Rows:
    """Read the columns that have a part. States are coded as the `known` variables, if there are any.

    With `unkeyed_too`, each row that `--unkeyed drop` would leave out is an episode of its own. With `apart`,
    so is every row of a log with no key, as a spell is.
    """
    apart = apart or columns.spells
    rows = _read(source, columns, known, unkeyed_too, apart)
    if columns.episode or not apart:
        _leave_out_copies(rows, columns)
    if columns.outcome and rows.terminal is None:
        rows.terminal = boundaries.outcome_known(rows)
    if columns.outcome and rows.ends is not None and rows.terminal is not None:
        rows.terminal &= ~np.isnan(rows.ends)
    if not columns.episode and len(rows.order) and not apart:
        rows.starts = boundaries.starts_by_flags(rows)
    elif columns.end_at == "first" and rows.terminal is not None:
        boundaries.leave_out_aftermath(rows, rows.terminal)
    if columns.outcome and rows.rewards is not None and rows.terminal is not None:
        name = names.split_terminal(columns.outcome, source.header)[0]
        rows.rewards = final_rewards(rows.rewards, rows.last_rows, rows.terminal, rows.table, name)
    rows.aged = boundaries.are_ages(rows) if aged is None else aged
    timeline, variables = (
        rows.timeline() if columns.derived else None,
        {each.name: each for each in rows.variables},
    )
    for name, derived in columns.derived.items():
        assert timeline
        own = timeline
        if derived.is_local and rows.offsets is not None and timeline.seconds:
            own = replace(timeline, times=timeline.times + rows.offsets[rows.order] / timeline.seconds)
        values = derived.compute(
            own, rows.states.get(name), variables[name], lambda text: rows.unit.amount(text, "@total")
        )
        if rows.next_states and derived.kind == "previous":
            rows.next_states[name] = rows.states[name]  # its column, which it has yet to replace
        rows.states[name] = np.empty_like(values)
        rows.states[name][rows.order] = values
    rows.states = {name: rows.states[name] for name in columns.state}
    return rows


def _read(
    source: Source, columns: Columns, known: Sequence[Variable], unkeyed_too: bool, apart: bool
) -> Rows:
    texts = {variable.name: variable.labels is not None for variable in known}
    texts = texts or dict.fromkeys(columns.categorical, True) | dict.fromkeys(columns.numeric, False)
    case = "keep" if known else source.spelling.case

    def want_state(name: str, like: str, flag: str) -> Wanted:
        return Wanted(
            name, flag, "either" if like not in texts else "text" if texts[like] else "number", case
        )

    logged, (flag, value) = columns.logged_state, names.split_terminal(columns.terminal or "", source.header)
    state = {name: want_state(name, name, "--state") for name in logged}
    for name, each in columns.derived.items():
        if each.column:
            like = name if name in texts or known else each.column
            state[name] = (
                want_state(each.column, like, "--state")
                if each.copies
                else Wanted(each.column, "--state", "text", case)
            )
    following = {
        a: want_state(b, a, "--next-state") for a, b in zip(logged, columns.next_state, strict=False)
    }
    keys = [Wanted(name, "--episode", "text", source.spelling.case) for name in columns.episode]
    time, reward = (
        Wanted(columns.time or "", "--time", "time"),
        Wanted(columns.reward or "", "--reward", "number"),
    )
    ending, cut = Wanted(flag, "--terminal", "text"), Wanted(columns.truncated or "", "--truncated", "text")
    acted = names.split_action(columns.action, source.header)
    actions = [
        Wanted(name, "--action", "text" if acted[1:] else "either", source.spelling.case) for name in acted
    ]
    propensity = Wanted(columns.propensity or "", "--propensity", "number")
    cluster = Wanted(columns.cluster_column or "", "--cluster", "text", source.spelling.case)
    cost = Wanted(columns.cost_column or "", "--cost", "number")
    length, until = (
        Wanted(columns.duration or "", "--duration", "time"),
        Wanted(columns.until or "", "--until", "time"),
    )
    ended, wished = names.split_terminal(columns.outcome or "", source.header)
    outcome = Wanted(ended, "--outcome", "text" if wished else "either")
    local = any(each.is_local for each in columns.derived.values()) and (
        not source.fitted or source.fitted.local
    )
    written = Wanted(time.name if local else "", "--state", "text")
    parts = (
        written,
        outcome,
        *keys,
        time,
        *state.values(),
        *following.values(),
        reward,
        ending,
        cut,
        *actions,
        propensity,
        cluster,
        cost,
        length,
        until,
    )
    moment: float | None = None
    same_day = 0

    def up_to_moment(times: Table) -> Bools:
        nonlocal moment, same_day
        clock = calendar.clock_of(times, times.columns[time], columns)
        moment = calendar.moment_of(times, clock, columns)
        mask = clock.times <= (np.inf if moment is None else moment)
        if moment is not None and clock.dated and moment % DAY == 0:
            if are_whole_days(clock.times[mask]):  # a row of that day may have come at any time of it
                mask = clock.times < moment
            same_day = int(np.count_nonzero(~mask & (clock.times < moment + DAY)))
        if len(mask) and not mask.any():
            raise InputError(f"No row is as early as --as-of {source.spelling.as_of}.")
        return mask

    if (limited := source.spelling.as_of not in (None, LAST_ROW)) and not time.name:
        raise InputError(f"--as-of needs --time. Without one, it can only be {LAST_ROW}.")
    wanted = [want for want in parts if want.name] or [Wanted("1", "--state", "text")]
    keyed = bool(source.spelling.unkeyed) and not unkeyed_too
    table = read_table(source, wanted, up_to_moment if limited else None, keyed)
    states, next_states = (
        {name: table.columns[w] for name, w in each.items()} for each in (state, following)
    )
    for name, each in columns.derived.items():
        if name in states:
            states[name] = _source(each, states[name], name, strict=not known and not limited)
    for name, then in next_states.items():
        if isinstance(then, Labels) or isinstance(states[name], Labels):  # numbers can lead to "end"
            both, notes = merged([states[name], then], name, case)
            states[name], next_states[name] = (Labels(codes, both.names) for codes in np.split(both.codes, 2))
            table.notes += notes
    lists = states[columns.allowed] if columns.allowed else None
    if columns.allowed and lists:
        for coded in (states, next_states) if next_states else (states,):
            coded[columns.allowed] = as_sets(coded[columns.allowed], known[-1].labels if known else None)
    variables = tuple(known) or tuple(_variable(name, states.get(name)) for name in columns.state)
    for coded in (states, next_states):
        coded |= {v.name: coded[v.name].recoded(v.labels) for v in variables if v.labels and v.name in coded}
    if clock := calendar.clock_of(table, table.columns[time], columns) if time.name else None:
        calendar.check_placeholders(table, clock, columns)
    labels = [_key(table, want) for want in keys]
    key = joint_key(labels) if keys else np.arange(len(table), dtype=np.int32) * apart
    rows = Rows(
        table,
        variables,
        states,
        next_states,
        read_outcomes(table, outcome, wished) if outcome.name else table.columns.get(reward),
        read_flags(table, ending, value) if ending.name else None,
        read_flags(table, cut, None) if cut.name else None,
        clock,
        joined([table.columns[each] for each in actions]) if actions else None,
        table.columns.get(propensity),
        labels,
        table.columns[ending].names.to_pylist() if ending.name and value is not None else [],
        *sort_rows(key, clock.times if clock else None),
        columns,
        calendar.ends_of(table, table.columns[until], clock, columns) if until.name else None,
        moment / clock.ticks if clock and moment is not None else None,
        same_day,
        offsets_of(table, written, clock) if written.name and clock and clock.dated else None,
        clusters=table.columns.get(cluster),
        costs=table.columns.get(cost),
        lists=lists,
    )
    if wished and not known:
        check_values(wished, table.columns[outcome].names.to_pylist(), "--outcome")
    if columns.spells:
        lengths = calendar.lengths_of(table, table.columns[length], clock, columns) if length.name else None
        boundaries.spell_ends(rows, lengths, fitting=not known)
    table.columns.clear()
    return rows


def _source(derived: Derived, column: Labels | Floats, name: str, strict: bool) -> Labels | Array:
    """What a derived input is computed from: its column with a label for a gap, or which rows match."""
    if not isinstance(column, Labels):
        return column
    labels = column.names.to_pylist()
    if derived.copies:
        return column if labels[:1] == [""] else Labels(column.codes + np.int32(1), pa.array(["", *labels]))
    if derived.value is None:
        return column.codes
    matches = np.array([meaning(label) == meaning(derived.value) for label in labels], bool)
    if strict and not matches.any():
        raise unknown(f"value in {name}", derived.value, labels[:30])
    return matches[column.codes]


def _variable(name: str, column: Labels | Floats | None) -> Variable:
    return Variable(name, tuple(column.names.to_pylist()) if isinstance(column, Labels) else None)


def _key(table: Table, want: Wanted) -> Labels:
    key: Labels = table.columns[want]
    if table.source.spelling.unkeyed:
        own = np.where(are_missing(key), len(key.names) + np.arange(len(key.codes)), key.codes)
        _, firsts, codes = np.unique(own, return_index=True, return_inverse=True)
        key = Labels(codes.astype(np.int32), key.names.take(key.codes[firsts]))
    elif len(key.names) and not key.names[0].as_py():
        raise InputError(
            f"Column {want.name!r} is empty on {table.locate(int(np.argmin(key.codes)))}, and on "
            f"{np.count_nonzero(key.codes == 0):,} of {len(key.codes):,} rows in all. Every row needs its "
            "--episode: fill those cells, or pass --unkeyed drop to leave the rows out."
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
    contents = [x for x in (*rows.states.values(), rows.rewards, rows.ends, actions) if x is not None]
    log = Sorted(
        rows.table,
        rows.order,
        rows.starts,
        rows.clock.times if rows.clock and columns.time else None,
        contents,
    )
    copies, originals = find_copies(log, columns, boundaries.ending(rows))
    if len(copies):
        for flags, either in ((rows.terminal, np.logical_or), (rows.truncated, np.logical_and)):
            if flags is not None:  # a later export knows more about how an episode ended
                either.at(flags, originals, flags[copies])
        rows.table.notes.append(f"{len(copies):,} rows are repeated from another export, and count once.")
        rows.leave_out(copies, originals)
