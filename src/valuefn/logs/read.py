"""From a table to transitions, with an account of how it was understood."""

from typing import Any

import numpy as np

from valuefn.core.arrays import Bools
from valuefn.core.transitions import Variable
from valuefn.errors import InputError
from valuefn.logs import names
from valuefn.logs.calendar import UNNAMED, unit_in
from valuefn.logs.clock import DAY, NUMBER, TYPED
from valuefn.logs.design import suited
from valuefn.logs.log import Log
from valuefn.logs.order import joint_key, sort_rows, time_gaps
from valuefn.logs.outcomes import repeated_outcome
from valuefn.logs.rows import Rows, read_rows
from valuefn.logs.schema import Schema
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.sources import open_source
from valuefn.logs.steps import Needs, assemble, finished_episodes
from valuefn.logs.times import TIME_OF_DAY, YEAR_FIRST
from valuefn.logs.watch import LAST_ROW

_PLAIN = Needs()


def read_log(
    log: Any,
    columns: Columns,
    spelling: Spelling,
    fitted: Schema | None = None,
    whole: bool = True,
    needs: Needs = _PLAIN,
) -> Log:
    """Read a log to learn from or, given a model's schema, to judge that model on.

    Unless it is `whole`, it may be a piece of a log in which no episode finishes.
    """
    if fitted and fitted.reading.given.as_of == LAST_ROW:
        spelling = spelling.fill(as_of=LAST_ROW)
    with open_source(log, spelling, columns.mentioned(), fitted.reading if fitted else None) as source:
        inherited = fitted is not None and columns.propensity == fitted.columns.propensity
        if inherited and not names.has(columns.propensity or "", source.header):
            columns = columns.replace(propensity=None)
        if fitted and columns.cluster == fitted.columns.cluster:
            columns = (
                columns if names.has(columns.cluster or "", source.header) else columns.replace(cluster=None)
            )
        resolved = names.resolve(columns, source.header)
        if resolved.spells and not (resolved.time_to_go or resolved.outcome or resolved.reward):
            resolved = resolved.replace(time_to_go=unit_in(resolved.duration or "") or UNNAMED)
        if fitted and len(resolved.state) != len(fitted.variables):
            raise InputError(
                f"The model's --state has {len(fitted.variables)} columns. Give as many, or none."
            )
        pairs = zip(resolved.state, fitted.variables if fitted else (), strict=False)
        rows = read_rows(
            source,
            resolved,
            [Variable(name, each.labels) for name, each in pairs],
            fitted.aged if fitted else None,
        )
        if not len(rows.order):
            raise InputError(f"{source.parts[0].name} has no rows.")
        if fitted:
            for coded in (rows.states, rows.next_states):
                snapped = fitted.familiar([*(rows.states | coded).values()])
                coded |= {name: x for name, x in zip(rows.states, snapped, strict=True) if name in coded}
            rows.table.notes += fitted.unfamiliar([*rows.states.values()]).notes()
        if rows.moment is not None and not (resolved.terminal or resolved.spells or needs.open_ended):
            raise InputError(
                "With --as-of, a time to go needs --terminal, to tell which episodes had ended by then."
            )
        _check_rows(rows, resolved)
        if resolved.time_to_go == UNNAMED and rows.seconds:
            resolved = resolved.replace(time_to_go="days")
        named = resolved.propensity is not None and bool(columns.propensity)
        notes = _notes(rows, resolved, finished_episodes(rows, needs.open_ended))
        if resolved.reward and rows.rewards is not None and not (fitted or needs.summed or resolved.spells):
            about = rows.rewards, [*rows.states.values()], rows.order, rows.starts
            notes += repeated_outcome(resolved.reward, *about)
        read = assemble(rows, resolved, needs, named, notes)
    if whole and not (fitted and columns.terminal == fitted.columns.terminal):
        read.check_terminal()
    if needs.choosing and (better := suited(read)) != read.columns:
        return read_log(
            log, columns.replace(state=better.state, categorical=better.categorical), spelling, needs=needs
        )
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
        gaps = time_gaps(rows.clock.times, order, rows.starts)
        if (gaps < 0).any() and (gaps > 0).any() and gaps[gaps < 0].max() < -DAY / 2 < -gaps[gaps > 0].max():
            raise InputError(
                f"The times of day in column {columns.time!r} pass midnight on "
                f"{rows.table.locate(order[np.argmax(gaps < 0)])}. Write the date with each."
            )


def _notes(rows: Rows, columns: Columns, finished: Bools) -> list[str]:
    notes = list(dict.fromkeys(rows.table.notes))
    for variable, column in zip(rows.variables, rows.states.values(), strict=True):
        if variable.labels == ("",) or (np.isnan(column[0]) and np.isnan(column).all()):
            notes.append(f"Column {variable.name!r} is empty in every row.")
    unmarked = not columns.terminal and rows.truncated is None
    several = len(finished) < len(rows.order) or columns.spells
    if unmarked and several and finished.all() and not columns.until and "=" in (columns.outcome or "="):
        notes.append(
            "No column says how episodes end, so every episode counts as finished. "
            "If some are not, pass --terminal."
            + " If none ever ends, as with customers, pass --horizon."
            * bool(columns.reward and columns.time)
        )
    if not columns.episode and len(finished) == 1 and not columns.spells:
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
    if columns.time_to_go and columns.counts_rows:
        notes.append("Each row counts as one unit of time.")
    if rows.clock and rows.clock.spelled not in (NUMBER, TYPED, YEAR_FIRST):
        notes.append(f"The times were read as {rows.clock.spelled}. To read them otherwise, pass --dates.")
    if columns.reward in columns.state and columns.reward_on == "leaving":
        notes.append(
            f"{columns.reward} is both the reward and part of the state. "
            "Make sure that it is known beforehand."
        )
    return notes
