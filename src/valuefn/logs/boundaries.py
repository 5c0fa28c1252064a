"""Where the episodes and spells among a log's rows begin and end."""

from typing import TYPE_CHECKING

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.errors import InputError
from valuefn.logs.accrual import rates_of
from valuefn.logs.clock import DAY, NUMBER, Clock, are_whole_days

if TYPE_CHECKING:
    from valuefn.logs.rows import Rows

_FEW_FAULTS = 0.1
"""The share of spells that may have a wrong end."""
_RECENT, _LULL = 20, 12.0
"""A lull is this many times the mean gap between this many earlier starts and ends."""


def outcome_known(rows: "Rows") -> Bools:
    """Without `--terminal`, an episode has finished if its last row has an outcome."""
    assert rows.rewards is not None
    known, last = ~np.isnan(rows.rewards), np.zeros(len(rows.order), bool)
    last[rows.last_rows] = True
    if rows.columns.episode and rows.moment is not None and (known & ~last).any():
        raise InputError(
            "The --outcome stands on earlier rows too, so it cannot tell which episodes had ended by "
            "--as-of. Pass --terminal."
        )
    return known & (last | (not rows.columns.episode)) & (True if rows.truncated is None else ~rows.truncated)


def leave_out_aftermath(rows: "Rows", terminal: Bools) -> None:
    places = np.arange(len(rows.order))
    latest = np.maximum.accumulate(np.where(terminal[rows.order], places, -1))
    after = np.append(-1, latest[:-1]) >= np.repeat(rows.starts[:-1], np.diff(rows.starts))
    if after.any():
        rows.table.notes.append(f"{after.sum():,} rows that come after their episode's end are left out.")
        rows.leave_out(
            rows.order[after], rows.order[np.maximum.accumulate(np.where(after, 0, places))[after]]
        )


def ending(rows: "Rows") -> Bools:
    flags = [each for each in (rows.terminal, rows.truncated) if each is not None]
    return np.any(flags, axis=0) if flags else np.zeros(len(rows.order), bool)


def starts_by_flags(rows: "Rows") -> Ints:
    """Without a key, episodes end at flags, at gaps between states and, without times, with their files."""
    last, places = ending(rows)[rows.order], np.arange(len(rows.order))
    last[:-1] |= rows.gaps(places[:-1])
    if not rows.clock:
        last[:-1] |= np.diff(rows.table.parts_of(places)) != 0
    last[-1] = True
    return np.concatenate([[0], np.flatnonzero(last) + 1])


def spell_ends(rows: "Rows", lengths: Floats | None, fitting: bool) -> None:
    """Give each spell its end and, without times, its start. One that ends after `--as-of` is open.

    In `fitting`, and as of a date, the few whose length cannot be known are left out.
    """
    given = rows.ends if lengths is None else lengths
    assert given is not None
    if not rows.clock:
        ends, before = (
            np.nan_to_num(given)[rows.order],
            np.zeros(len(rows.order)),
        )
        before[1:] = ends[:-1] if lengths is None else np.cumsum(ends)[:-1]
        before -= np.repeat(before[rows.starts[:-1]], np.diff(rows.starts)) * (lengths is not None)
        before[rows.starts[:-1]] = 0.0
        rows.clock = Clock(before[np.argsort(rows.order)], 1.0, NUMBER)
    rows.ends = rows.ends if lengths is None else rows.clock.times + lengths
    assert rows.ends is not None
    starts, ends = rows.clock.times, rows.ends
    by_day = rows.clock.dated and are_whole_days(ends[~np.isnan(ends)])
    if by_day:
        ends[:] = np.where((ends < starts) & (ends > starts - DAY), starts, ends)
    faults = (ends < starts) | (np.isnan(ends) & (not rows.columns.time))
    name = rows.columns.duration or rows.columns.until
    if faults.any() and (faults.mean() > _FEW_FAULTS or not rows.columns.time):
        raise InputError(
            f"The spell on {rows.table.locate(int(faults.argmax()))} has no length, or a negative one, as "
            f"{faults.sum():,} of {len(faults):,} do. Check column {name!r}."
        )
    undated = np.isnan(ends) & (False if rows.terminal is None else rows.terminal)
    if rows.columns.accrues:
        rows.rewards = rates_of(rows, fitting)
    if rows.moment is not None:
        moment = rows.moment * rows.clock.ticks
        ends[ends >= moment if by_day else ends > moment] = np.nan
    elif np.isnan(ends[~undated]).any():
        _open_planned(rows, starts, ends)
    elif rows.columns.accrues and rows.clock.dated and len(rows.order) >= len(rows.starts):
        ends[ends > starts.max()] = np.nan  # periods that are paid ahead
    reasons = {"end before they begin": faults, f"have finished, with nothing in {name!r}": undated}
    if (fitting or rows.moment is not None) and (faults | undated).any():
        rows.table.notes += [
            f"{own.sum():,} spells {reason}, as on {rows.table.locate(int(own.argmax()))}. They are left out."
            for reason, own in reasons.items()
            if own.any()
        ]
        _leave_out_episodes(rows, faults | undated)


def _open_planned(rows: "Rows", starts: Floats, ends: Floats) -> None:
    """Take the ends that lie after a long lull in an export for plans, and their spells for open.

    That is safe even if they were no plans, since it only ends the watch at the lull.
    """
    times = np.unique(np.append(starts, ends[~np.isnan(ends)]))
    usual = (times[_RECENT:-1] - times[: -_RECENT - 1]) / _RECENT
    lulls = (np.diff(times)[_RECENT:] > _LULL * usual) & (times[_RECENT:-1] >= starts.max())
    if not lulls.any():
        return
    ahead = ends > times[_RECENT + lulls.argmax()]
    if ahead.mean() < _FEW_FAULTS:
        rows.table.notes.append(
            f"{ahead.sum():,} spells end long after all else in the log, and count as open. "
            "If they have ended, say with --as-of when the log was exported."
        )
        ends[ahead] = np.nan


def _leave_out_episodes(rows: "Rows", faulty: Bools) -> None:
    """Remove each episode that has one of these rows."""
    spoiled = np.logical_or.reduceat(faulty[rows.order], rows.starts[:-1])
    gone = np.repeat(spoiled, np.diff(rows.starts))
    if gone.all():
        raise InputError(f"No spell has both a start and an end. {rows.table.notes[-1]}")
    rows.leave_out(rows.order[gone], np.full(gone.sum(), rows.order[~gone][0]))


def are_ages(rows: "Rows") -> bool:
    """Whether spells are timed by age: their starts differ, and those that were cut share no last moment."""
    if (
        not (rows.clock and rows.columns.time)
        or rows.clock.dated
        or rows.ends is None
        or np.isnan(rows.ends).any()
    ):
        return False
    last = rows.last_rows
    cut = rows.ends[last] if rows.terminal is None else rows.ends[last][~rows.terminal[last]]
    calendar = rows.moment is not None or (len(cut) > 0 and np.mean(cut == rows.ends.max()) > 0.5)
    return bool(
        not calendar
        and rows.terminal is not None
        and rows.clock.times.min() >= 0
        and rows.times_of(rows.starts[:-1]).max() > 0
    )
