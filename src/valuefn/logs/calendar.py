"""The columns and the flag that place a log's rows in time: `--time`, the ends of spells, and `--as-of`."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from valuefn.core.arrays import Floats
from valuefn.errors import InputError
from valuefn.logs import numbers, times
from valuefn.logs.clock import DAY, NUMBER, Clock, read_clock, seconds_in
from valuefn.logs.names import fold
from valuefn.logs.settings import Columns
from valuefn.logs.table import Table
from valuefn.logs.watch import LAST_ROW, Unit

Pieces = list[tuple[Floats, str]]
"""Each part's times, and their spelling."""
UNNAMED = "time"
"""The unit of spells whose columns name none."""


def _unit_name(columns: Columns) -> str | None:
    return None if columns.counts_rows or columns.time_to_go == UNNAMED else columns.time_to_go


def unit_of(columns: Columns, clock: Clock | None) -> Unit:
    name = _unit_name(columns)
    if clock and clock.dated:
        return Unit(name or "days", clock.ticks)
    if columns.time_to_go and columns.counts_rows:
        return Unit(columns.time_to_go)
    return Unit(
        name or f"units of {columns.time or columns.duration or columns.until}", seconds_in(name or "")
    )


def clock_of(table: Table, pieces: Pieces, columns: Columns) -> Clock:
    source, unit = table.source, _unit_name(columns)
    clock, usual = read_clock(pieces, unit, source.spelling.dates, source.fitted), source.fitted
    mismatch = usual and usual.clock and clock.dated != (usual.clock != NUMBER) and len(clock.times)
    timed = source.spelling.as_of or any(each.needs_time for each in columns.derived.values())
    if mismatch and timed and not unit and not source.spelling.dates:
        now, then = ("dates", "plain numbers") if clock.dated else ("plain numbers", "dates")
        raise InputError(
            f"Column {columns.time!r} holds {now}, and the fit's held {then}, so its times may have another "
            "unit. Write the times as they were, or pass --dates to say how these are spelled."
        )
    return clock


def check_placeholders(table: Table, clock: Clock, columns: Columns) -> None:
    if (row := clock.placeholder()) is not None:
        raise InputError(
            f"Column {columns.time!r} has {np.datetime64(int(clock.times[row]), 's').astype('M8[D]')} on "
            f"{table.locate(row)}, which stands for no date at all. If that event has not happened, remove "
            "its row, and its episode will count as unfinished."
        )


def moment_of(table: Table, clock: Clock, columns: Columns) -> float | None:
    """`--as-of`, on the same scale as the clock's times. It may be spelled as they are, or as ISO 8601."""
    source, text = table.source, (table.source.spelling.as_of or LAST_ROW).strip()
    if text == LAST_ROW:
        return None
    if numbers.is_number(text):
        number = np.array([float(text.replace(",", "."))])
        found = (
            read_clock([(number, NUMBER)], None, None, replace(table.reading, clock=clock.spelled))
            if clock.dated
            else None
        )
        readings = [number] if not found else [found.times] * found.dated
    else:
        usual = table.spellings.get(fold(columns.time or ""))
        order = (
            usual
            if usual in times.ORDERS
            else source.spelling.dates
            if source.spelling.dates in times.ORDERS
            else None
        )
        parsed = times.readings(source.connection, pa.array([text]), "--as-of", order, usual).values()
        readings = [each for each in parsed if clock.dated]
    if len(moments := {float(each[0]) for each in readings if np.isfinite(each[0])}) != 1:
        example = (
            "a date, such as 2025-03-31 or '2025-03-31 18:00'"
            if clock.dated
            else f"a number like those in {columns.time}"
        )
        raise InputError(f"Bad value {text!r} for --as-of. Give {example}, or {LAST_ROW}.")
    return moments.pop()


def lengths_of(table: Table, pieces: Pieces, clock: Clock | None, columns: Columns) -> Floats:
    """Each spell's `--duration`, on the scale of the clock's times. NaN for one that has not ended."""
    unit, ticks = seconds_in(_unit_name(columns) or ""), clock.ticks if clock else 1.0
    if clock and clock.dated and not unit and any(spelled == NUMBER for _, spelled in pieces):
        raise InputError(f"Say which unit column {columns.duration!r} is in, as in --time-to-go hours.")
    return np.concatenate([x * ticks / (1.0 if spelled == NUMBER else unit or DAY) for x, spelled in pieces])


def ends_of(table: Table, pieces: Pieces, clock: Clock | None, columns: Columns) -> Floats:
    """Each spell's `--until`, on the scale of the clock's times. NaN if it is empty or means "never"."""
    ends, source = np.concatenate([x for x, _ in pieces]), table.source
    known, dated = ~np.isnan(ends), bool(clock and clock.dated)
    if known.any():
        fitted = replace(table.reading, clock=clock.spelled if clock else NUMBER)
        found = read_clock(
            [(x[~np.isnan(x)], spelled) for x, spelled in pieces],
            None,
            source.spelling.dates if dated else NUMBER,
            fitted,
        )
        if found.dated != dated:
            raise InputError(
                f"--until needs a --time at which each spell began, written as column {columns.until!r} is."
            )
        ends[known] = found.times
        if (row := found.placeholder()) is not None:
            ends[ends == found.times[row]] = np.nan
    return ends


def unit_in(title: str) -> str | None:
    """The unit of time that a column's title names, as `duration (hours)` does."""
    words = (word.lower() for word in re.findall(r"[^\W\d_]{3,}", title))
    return next((word.removesuffix("s") + "s" for word in words if seconds_in(word)), None)
