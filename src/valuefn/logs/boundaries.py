"""Where the episodes and spells among a log's rows begin and end."""

from typing import TYPE_CHECKING

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.errors import InputError
from valuefn.logs.clock import NUMBER, Clock

if TYPE_CHECKING:
    from valuefn.logs.rows import Rows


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


def spell_ends(rows: "Rows", lengths: Floats | None) -> None:
    """Give each spell its end and, without times, its start. One that ends after `--as-of` is open."""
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
    faults = (rows.ends < rows.clock.times) | (np.isnan(rows.ends) & (not rows.columns.time))
    if faults.any():
        name = rows.columns.duration or rows.columns.until
        raise InputError(
            f"The spell on {rows.table.locate(int(faults.argmax()))} has no length, or a negative one. "
            f"Check column {name!r}."
        )
    if rows.moment is not None:
        rows.ends[rows.ends > rows.moment * rows.clock.ticks] = np.nan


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
    return (
        not calendar
        and rows.terminal is not None
        and rows.clock.times.min() >= 0
        and rows.times_of(rows.starts[:-1]).max() > 0
    )
