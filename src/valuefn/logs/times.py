"""The spellings of time, each as SQL that gives seconds, or NULL where a cell is spelled otherwise."""

import numpy as np

from valuefn.arrays import Floats
from valuefn.errors import InputError, unknown
from valuefn.logs.sources import literal

NUMBER = "number"
_EPOCHS = {
    "epoch-seconds": 1.0,
    "epoch-milliseconds": 1e3,
    "epoch-microseconds": 1e6,
    "epoch-nanoseconds": 1e9,
}
_SECONDS = {
    "millisecond": 1e-3,
    "second": 1.0,
    "minute": 60.0,
    "hour": 3600.0,
    "day": 86400.0,
    "week": 7 * 86400.0,
    "month": 365.25 / 12 * 86400,
    "year": 365.25 * 86400,
}
_SHORT = {"ms": "millisecond", "s": "second", "sec": "second", "min": "minute", "h": "hour", "d": "day"}
_CLOCKS = (
    *(f" %H:%M{rest}" for rest in (":%S", "", ":%S.%n", ":%S%z", ":%S %z", ":%S.%n%z")),
    *(" %I:%M:%S %p", " %I:%M %p", ""),
)
_DAYS = {
    "day-first": ("%d %m %y", "%d %m %Y"),
    "month-first": ("%m %d %y", "%m %d %Y"),
    "month names": ("%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y"),
}


def spellings(cell: str, dates: str | None) -> dict[str, str]:
    """The ways to read a text cell as a date that `--dates` leaves open."""
    if dates and "%" in dates:
        return {dates: f"epoch(try_strptime(trim({cell}), {literal(dates)}))"}
    if dates and dates not in (known := ("day-first", "month-first", NUMBER, *_EPOCHS)):
        raise unknown("--dates", dates, known)
    year_first = rf"regexp_replace({cell}, '^\s*(\d{{4}})[./-](\d\d?)[./-]', '\1-\2-')"
    spaced = rf"regexp_replace(trim({cell}), '^(\w+)[ ./,-]+(\w+)[ ./,-]+(\d+)(?:[ ,T]+|$)', '\1 \2 \3 ')"
    sql = {
        "year-first": rf"CASE WHEN regexp_matches({cell}, '^\s*\d{{4}}[./-]') THEN epoch(coalesce("
        f"try_cast({cell} AS TIMESTAMPTZ), try_cast({year_first} AS TIMESTAMPTZ), "
        f"{_parse(spaced, ('%Y %m %d',))})) END",
        "time of day": rf"CASE WHEN regexp_matches({cell}, '^\s*\d+:\d') "
        f"THEN epoch(try_cast({cell} AS INTERVAL)) END",
        "year and month": f"epoch(try_strptime({cell}, ['%Y-%m', '%b %Y', '%B %Y']))",
    }
    for name, days in _DAYS.items():
        if dates not in _DAYS or name in (dates, "month names"):
            sql[name] = f"epoch({_parse(spaced, days)})"
    return sql


def _parse(cell: str, days: tuple[str, ...]) -> str:
    formats = ", ".join(literal(day + clock) for clock in _CLOCKS for day in days)
    return f"try_strptime(trim({cell}), [{formats}])"


def _seconds_in(unit: str) -> float | None:
    unit = unit.strip().lower()
    return _SECONDS.get(_SHORT.get(unit) or _SHORT.get(unit.removesuffix("s")) or unit.removesuffix("s"))


def in_unit(times: Floats, spelled: str, unit: str | None, dates: str | None) -> tuple[Floats, float, str]:
    """The times, how many of them make a unit, and how they were spelled.

    Plain numbers are in the unit already, unless they are plainly dates.
    """
    seconds = _seconds_in(unit) if unit else _SECONDS["day"]
    if spelled == NUMBER:
        if dates == NUMBER or not seconds or not len(times) or not (unit or dates in _EPOCHS):
            return times, 1.0, NUMBER
        low, high = times.min(), times.max()
        for name, scale in _EPOCHS.items():
            if dates == name or (dates not in _EPOCHS and 3e8 * scale < low and high < 4e9 * scale):
                return times, seconds * scale, name
        if (days := _compact_days(times)) is None:
            return times, 1.0, NUMBER
        return days, seconds / _SECONDS["day"], "YYYYMMDD"
    if not seconds:
        raise InputError(
            f"The times are dates, so --time-to-go needs a unit of time, not {unit!r}. "
            f"Choose from: {', '.join(f'{name}s' for name in _SECONDS)}, or steps to count rows."
        )
    return times, seconds, spelled


def _compact_days(times: Floats) -> Floats | None:
    """Days since 1970, if every number is a date such as 20240131."""
    if times.min() < 1900_00_00 or times.max() > 2200_00_00 or (times % 1).any():
        return None
    year, month, day = (times // 10_000).astype(int), (times // 100 % 100).astype(int), times % 100
    if month.min() < 1 or month.max() > 12 or day.min() < 1 or day.max() > 31:
        return None
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]").astype("datetime64[D]")
    return first.astype(np.int64) + day - 1
