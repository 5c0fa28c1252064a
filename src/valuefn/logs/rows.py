"""A log's rows with their meaning: their states, their order, and where episodes end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.arrays import Array, Bools, Floats, Ints
from valuefn.errors import InputError, unknown
from valuefn.logs import names, times
from valuefn.logs.episodes import Variable
from valuefn.logs.labels import Labels
from valuefn.logs.order import joint_key, sort_rows
from valuefn.logs.settings import ELAPSED, STEP, Columns
from valuefn.logs.sources import Source
from valuefn.logs.table import Table, Wanted, read_table

_YES = ("true", "t", "yes", "y", "1", "1.0", "1,0", "x")
_NO = ("false", "f", "no", "n", "0", "0.0", "0,0", "")
_COUNTED = ("step", "steps", "row", "rows")


@dataclass(frozen=True)
class Rows:
    """Arrays have one entry a row, in the file's order, unless they say otherwise."""

    table: Table
    variables: tuple[Variable, ...]
    states: list[Array]
    next_states: list[Array]
    rewards: Floats | None
    terminal: Bools | None
    truncated: Bools | None
    order: Ints
    starts: Ints
    """Where each episode begins in `order`, with the number of rows as a last entry."""
    times: Floats | None
    ticks: float
    """How many of `times` make one unit."""
    dates: str | None
    actions: Labels | Floats | None
    propensities: Floats | None
    keys: list[pa.Array]
    """The labels of each episode, in each column of its key."""

    def gaps(self, places: Ints) -> Bools:
        """Whether the next state of the row at each place in `order` differs from the row after it."""
        return _differs(self.next_states, self.states, self.order[places], self.order[places + 1])


def counts_rows(columns: Columns) -> bool:
    """Whether the time to go is a number of rows."""
    return not columns.time or (columns.time_to_go or "").lower() in _COUNTED


def read_rows(source: Source, columns: Columns, known: Sequence[Variable] = (), strict: bool = False) -> Rows:
    """Read the columns that have a part. States are coded as the `known` variables, if there are any.

    With `strict`, a terminal value that no row has is taken for a mistake.
    """
    texts = {variable.name: variable.labels is not None for variable in known}
    texts = texts or dict.fromkeys(columns.categorical, True)

    def want_state(name: str, like: str, flag: str) -> Wanted:
        return Wanted(name, flag, "either" if like not in texts else "text" if texts[like] else "number")

    logged = columns.logged_state
    state = {name: want_state(name, name, "--state") for name in logged}
    following = {
        a: want_state(b, a, "--next-state") for a, b in zip(logged, columns.next_state, strict=False)
    }
    keys = [Wanted(name, "--episode", "text") for name in columns.episode]
    flag, value = names.split_terminal(columns.terminal or "", source.header)
    time, reward = (
        Wanted(columns.time or "", "--time", "time"),
        Wanted(columns.reward or "", "--reward", "number"),
    )
    ending, cut = Wanted(flag, "--terminal", "text"), Wanted(columns.truncated or "", "--truncated", "text")
    action = Wanted(columns.action or "", "--action", "either")
    propensity = Wanted(columns.propensity or "", "--propensity", "number")
    parts = (*keys, time, *state.values(), *following.values(), reward, ending, cut, action, propensity)
    wanted = [want for want in parts if want.name]
    table = read_table(source, wanted or [Wanted("1", "--state", "text")])
    mixed = [a for a, b in following.items() if type(table.columns[state[a]]) is not type(table.columns[b])]
    if mixed:  # such as a column of numbers whose next state can be "end"
        return read_rows(source, columns.replace(categorical=[*columns.categorical, *mixed]), known, strict)

    terminal = _flags(table, ending, value, strict) if ending.name else None
    truncated = _flags(table, cut, None, strict) if cut.name else None
    variables = tuple(known) or tuple(
        _variable(name, [table.columns[wants[name]] for wants in (state, following) if name in wants])
        for name in columns.state
    )

    def coded(wants: dict[str, Wanted]) -> dict[str, Array]:
        found = [(each, table.columns[wants[each.name]]) for each in variables if each.name in wants]
        return {v.name: cells if v.labels is None else cells.recoded(v.labels) for v, cells in found}

    states, next_states = coded(state), coded(following)
    clock, ticks, dates = None, 1.0, None
    if time.name:
        unit = None if counts_rows(columns) else columns.time_to_go
        clock, ticks, dates = times.in_unit(
            table.columns[time], table.spelled[time], unit, source.spelling.dates
        )
    labels = [_key(table, want) for want in keys]
    key = joint_key(labels) if keys else np.zeros(len(table), np.int32)
    rewards, actions, propensities = map(table.columns.get, (reward, action, propensity))
    table.columns.clear()
    order, starts = sort_rows(key, clock)
    if not keys and len(order):
        last = np.zeros(len(order), bool)
        last[-1] = True
        for flags in (terminal, truncated):
            last |= False if flags is None else flags[order]
        if clock is None:
            last[np.cumsum(table.sizes) - 1] = True
        if next_states:
            last[:-1] |= _differs([*next_states.values()], [*states.values()], order[:-1], order[1:])
        starts = np.concatenate([[0], np.flatnonzero(last) + 1])
    ordered = [states[name] for name in logged]
    for place, name in enumerate(columns.state):
        if name in (STEP, ELAPSED):
            ordered.insert(place, _since_start(order, starts, clock if name == ELAPSED else None, ticks))
    after = [next_states.get(name, np.empty(0)) for name in columns.state] if next_states else []
    named = [each.names.take(each.codes[order[starts[:-1]]]) for each in labels]
    timing = (order, starts, clock, ticks, dates)
    return Rows(
        table, variables, ordered, after, rewards, terminal, truncated, *timing, actions, propensities, named
    )


def _variable(name: str, columns: list[Labels | Floats]) -> Variable:
    labels = {label for column in columns if isinstance(column, Labels) for label in column.names.to_pylist()}
    return Variable(name, tuple(sorted(labels)) if labels else None)


def _differs(these: list[Array], those: list[Array], here: Ints, there: Ints) -> Bools:
    differs = np.zeros(len(here), bool)
    for one, other in zip(these, those, strict=True):
        if len(one):
            differs |= ~np.isclose(one[here], other[there], rtol=1e-12, atol=0, equal_nan=True)
    return differs


def _since_start(order: Ints, starts: Ints, clock: Floats | None, ticks: float) -> Floats:
    """For each row, the time or the number of rows since its episode began."""
    now = np.arange(len(order), dtype=float) if clock is None else clock[order]
    now -= np.repeat(now[starts[:-1]], np.diff(starts))
    since = np.empty(len(order))
    since[order] = now if clock is None else now / ticks
    return since


def _key(table: Table, want: Wanted) -> Labels:
    key: Labels = table.columns[want]
    if len(key.names) and not key.names[0].as_py():
        raise InputError(
            f"Column {want.name!r} is empty on {table.locate(int(np.argmin(key.codes)))}. "
            "Every row needs its --episode: fill the cell or remove the row."
        )
    return key


def _flags(table: Table, want: Wanted, value: str | None, strict: bool) -> Bools:
    column: Labels = table.columns[want]
    labels = column.names.to_pylist()
    if value is None:
        for code, label in enumerate(pc.utf8_lower(column.names).to_pylist()):
            if label not in _YES + _NO:
                place = table.locate(int(np.argmax(column.codes == code)))
                raise InputError(
                    f"Column {want.name!r} has {labels[code]!r} on {place}, which is neither true nor false. "
                    f"Say which value ends an episode: --terminal '{want.name}=VALUE'."
                )
        chosen = {label for label in labels if label.lower() in _YES}
    else:
        chosen = set()
        for each in [value] if value in labels else value.split(","):
            alike = [label for label in labels if _plain(label) == _plain(each)]
            if strict and not alike and labels:
                raise unknown("--terminal value", each, labels[:30])
            chosen.update(alike)
    return np.array([label in chosen for label in labels], bool)[column.codes]


def _plain(label: str) -> str:
    label = label.strip().casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(label, label)
