"""From a table to transitions, with an account of how it was understood."""

from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.seeds import generator
from valuefn.core.transitions import States, Transitions, Variable, no_actions
from valuefn.errors import InputError
from valuefn.logs import names
from valuefn.logs.actions import read_actions
from valuefn.logs.clock import DAY, NUMBER, TYPED
from valuefn.logs.ends import Ends, find_ends
from valuefn.logs.log import Log
from valuefn.logs.order import joint_key, sort_rows
from valuefn.logs.rows import Rows, counts_rows, read_rows
from valuefn.logs.schema import Range, Schema
from valuefn.logs.settings import STEP, Columns, Spelling
from valuefn.logs.sources import open_source
from valuefn.logs.times import TIME_OF_DAY, YEAR_FIRST

_OPENINGS = 50_000


def read_log(
    log: Any, columns: Columns, spelling: Spelling, fitted: Schema | None = None, whole: bool = True
) -> Log:
    """Read a log to learn from or, given a model's schema, to judge that model on.

    Unless it is `whole`, it may be a piece of a log in which no episode finishes.
    """
    with open_source(log, spelling, columns.mentioned(), fitted.reading if fitted else None) as source:
        inherited = fitted is not None and columns.propensity == fitted.columns.propensity
        if inherited and not names.has(columns.propensity or "", source.header):
            columns = columns.replace(propensity=None)
        resolved = names.resolve(columns, source.header)
        if fitted and len(resolved.state) != len(fitted.variables):
            raise InputError(
                f"The model's --state has {len(fitted.variables)} columns. Give as many, or none."
            )
        pairs = zip(resolved.state, fitted.variables if fitted else (), strict=False)
        rows = read_rows(source, resolved, [Variable(name, each.labels) for name, each in pairs])
        if not len(rows.order):
            raise InputError(f"{source.parts[0].name} has no rows.")
        if fitted:
            rows.states = dict(zip(rows.states, fitted.familiar([*rows.states.values()]), strict=True))
            rows.table.notes += fitted.unfamiliar([*rows.states.values()]).notes()
        _check_rows(rows, resolved)
        read = _assemble(
            rows, resolved, named_propensity=resolved.propensity is not None and bool(columns.propensity)
        )
    if whole and not (fitted and columns.terminal == fitted.columns.terminal):
        read.check_terminal()
    return read


def _check_rows(rows: Rows, columns: Columns) -> None:
    """Refuse a last row that only sums the others, and times of day that pass midnight."""
    if rows.rewards is not None and len(rows.rewards) > 2 and rows.rewards[-1]:
        pairs = zip(rows.variables, rows.states.values(), strict=True)
        shown = [each.show(float(column[-1])) for each, column in pairs if each.name in columns.logged_state]
        if set(shown) <= {"", None} and shown and np.isclose(rows.rewards[-1], np.nansum(rows.rewards[:-1])):
            raise InputError(
                f"The last row seems to be a total. Remove {rows.table.locate(len(rows.order) - 1)}."
            )
    if rows.clock and rows.clock.spelled == TIME_OF_DAY and columns.episode:
        order = sort_rows(joint_key(rows.keys), None)[0]
        gaps = np.diff(rows.clock.times[order], prepend=np.nan)
        gaps[rows.starts[:-1]] = np.nan
        if (gaps < 0).any() and (gaps > 0).any() and gaps[gaps < 0].max() < -DAY / 2 < -gaps[gaps > 0].max():
            raise InputError(
                f"The times of day in column {columns.time!r} pass midnight on "
                f"{rows.table.locate(order[np.argmax(gaps < 0)])}. Write the date with each."
            )


def _assemble(rows: Rows, columns: Columns, named_propensity: bool) -> Log:
    order, starts, last = rows.order, rows.starts, rows.starts[1:] - 1
    finished, states, keys = (
        _finished(rows, columns, order[last]),
        list(rows.states.values()),
        rows.episode_names(),
    )
    notes, stepless = (
        _notes(rows, columns, finished),
        last[(~finished | columns.ends_on_row) & (not rows.next_states)],
    )
    rows.keys.clear()
    rewards, left_out = _rewards(rows, columns, stepless)
    steps, boundary, ending = (
        np.ones(len(order), bool),
        np.zeros(len(order), bool),
        np.zeros(len(order), bool),
    )
    steps[stepless], final = False, last - np.isin(last, stepless)
    stepping, following = final >= starts[:-1], np.roll(order, -1)
    boundary[final[stepping]], ending[final[stepping & finished]] = True, True
    if rows.next_states:
        broken = np.append(rows.gaps(np.arange(len(order) - 1)), False) & ~boundary
        if broken.any():
            notes.append(
                f"In {broken.sum():,} rows the next state is not the following row's. The next state is used."
            )
        places = np.flatnonzero((boundary := boundary | broken) & ~ending)
        states, following[places] = (
            _with_next_states(rows, order[places]),
            len(order) + np.arange(len(places)),
        )
    if not steps.any():
        raise InputError(
            "No episode has a step to learn from: each is a single row. Check that --episode names "
            "the column that the rows of one episode share."
        )
    if left_out:
        notes.append(
            f"A reward of {left_out:,.6g} in all, on the last rows of unfinished episodes, is left out."
        )
    following[ending], kept = order[ending], steps if len(stepless) else slice(None)
    own = order[kept], following[kept], rewards[kept], 1.0 - ending[kept], boundary[kept]
    edges = np.append(0, np.cumsum((final + 1 - starts[:-1])[stepping]))
    data = Transitions(States(rows.variables, states), *own, edges, no_actions(edges[-1]))
    actions = read_actions(rows, columns, data.state, named_propensity) if columns.action else None
    if actions and actions.propensities is None:
        columns = columns.replace(propensity=None)
    ends = find_ends(states, order[last[finished]], rows.terminal) if columns.ends_on_row else Ends()
    ranges = {i: Range.of(states[i]) for i, each in enumerate(rows.variables) if each.labels is None}
    schema, firsts = (
        Schema(columns, rows.variables, ends, rows.reading, ranges),
        order[starts[:-1][stepping | ~finished]],
    )
    openings = data.states.take(np.sort(generator(0, "openings").permutation(firsts)[:_OPENINGS]))
    counts, dated = (len(order), len(last), int((~finished).sum())), bool(rows.clock and rows.clock.dated)
    log = Log(data, schema, *counts, left_out, notes, keys, openings, actions, rows.terminal_labels, dated)
    return replace(log, data=replace(data, keys=log.hashed_keys()[stepping])) if actions else log


def _finished(rows: Rows, columns: Columns, last: Ints) -> Bools:
    cut = np.zeros(len(last), bool) if rows.truncated is None else rows.truncated[last]
    if rows.terminal is not None:
        return rows.terminal[last] & ~(cut & names.is_done_flag(columns.terminal or ""))
    return ~cut & bool(columns.episode or not rows.next_states)


def _rewards(rows: Rows, columns: Columns, unused: Ints) -> tuple[Floats, float]:
    """What was earned on leaving each row, in order, and the sum of the rewards that cannot be used."""
    order = rows.order
    if rows.rewards is not None:
        logged = np.roll(order, -1) if columns.reward_on == "arrival" else order
        rewards = rows.rewards[logged]
    elif rows.clock is None or counts_rows(columns):
        logged, rewards = order, np.ones(len(order))
    else:
        logged, rewards = order, np.diff(rows.clock.times[order], append=0.0) / rows.clock.ticks
    left_out = 0.0 if columns.ends_on_row else float(np.nansum(rewards[unused]))
    rewards[unused] = 0.0
    if len(gaps := logged[np.isnan(rewards)]):
        raise InputError(
            f"Column {columns.reward!r} has no number on {rows.table.locate(int(gaps.min()))}. "
            "Every step needs its --reward: write 0 if nothing was earned. "
            "If a row holds what was earned on reaching it, pass --reward-on arrival."
        )
    if max(rewards.max(), -rewards.min()) > 1e100:
        raise InputError(
            f"Column {columns.reward or columns.time!r} has numbers beyond 1e100. Scale it down."
        )
    return rewards, left_out


def _with_next_states(rows: Rows, after: Ints) -> list[Array]:
    """The state columns, followed by the next states of these rows."""
    columns = []
    for name, now in rows.states.items():
        if name in rows.next_states:
            columns.append(np.concatenate([now, rows.next_states[name][after]]))
        else:
            gaps = np.diff(now[rows.order])
            typical = 1.0 if name == STEP or not (gaps > 0).any() else np.median(gaps[gaps > 0])
            columns.append(np.concatenate([now, now[after] + typical]))
    return columns


def _notes(rows: Rows, columns: Columns, finished: Bools) -> list[str]:
    notes = list(dict.fromkeys(rows.table.notes))
    for variable, column in zip(rows.variables, rows.states.values(), strict=True):
        if variable.labels == ("",) or (np.isnan(column[0]) and np.isnan(column).all()):
            notes.append(f"Column {variable.name!r} is empty in every row.")
    if rows.terminal is None and rows.truncated is None and finished.all():
        notes.append(
            "No column says how episodes end, so every episode counts as finished. "
            "If some are not, pass --terminal."
        )
    if not columns.episode and len(finished) == 1:
        notes.append("The whole log is one episode. If it holds several, pass --episode.")
    if rows.terminal is not None:
        matches = rows.terminal[rows.order]
        resumed = matches & ~np.roll(matches, -1)
        resumed[rows.starts[1:] - 1] = False
        if resumed.any():
            notes.append(
                f"Episodes go on after {resumed.sum():,} rows that match {columns.terminal}. "
                "Only a last row ends one. To end each at its first match, pass --end-at first."
            )
    if columns.time_to_go and counts_rows(columns):
        notes.append("Each row counts as one unit of time.")
    if rows.clock and rows.clock.spelled not in (NUMBER, TYPED, YEAR_FIRST):
        notes.append(f"The times were read as {rows.clock.spelled}. To read them otherwise, pass --dates.")
    if columns.reward in columns.state and columns.reward_on == "leaving":
        notes.append(
            f"{columns.reward} is both the reward and part of the state. "
            "Make sure that it is known beforehand."
        )
    return notes
