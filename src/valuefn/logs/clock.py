"""A log's clock: whether its times are dates or mere numbers, and how many of them make a unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.errors import InputError, unknown
from valuefn.logs.settings import Reading
from valuefn.logs.times import ORDERS

NUMBER, TYPED = "number", "dates"
"""The spellings of plain numbers, and of a column whose type is one of time."""
DAY = 86400.0
_SERIAL = "excel"
_SERIAL_1970, _SERIALS = 25569, (36526, 51136)
"""Spreadsheets count days from 1900. These are 1970, and the years from 2000 to 2040."""
_EPOCHS = {"epoch-seconds": 1.0, "epoch-milliseconds": 1e3}
_EPOCHS |= {"epoch-microseconds": 1e6, "epoch-nanoseconds": 1e9}
_COMPACT = ("YYYYMM", "YYYYMMDD", "YYYYMMDDhhmm", "YYYYMMDDhhmmss")
_NUMERIC = (NUMBER, _SERIAL, *_EPOCHS)
_SECONDS = {"millisecond": 1e-3, "second": 1.0, "minute": 60.0, "hour": 3600.0}
_SECONDS |= {"day": DAY, "week": 7 * DAY, "month": 365.25 / 12 * DAY, "year": 365.25 * DAY}
_SHORT = {"ms": "millisecond", "s": "second", "sec": "second", "min": "minute", "h": "hour", "d": "day"}
_PLACEHOLDERS = np.array(["1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01", "2099-12-31"], "M8[D]")


@dataclass(frozen=True)
class Clock:
    times: Floats
    """Seconds, unless they are spelled as plain numbers."""
    ticks: float
    """How many of `times` make one unit."""
    spelled: str

    @property
    def dated(self) -> bool:
        return self.spelled != NUMBER

    def placeholder(self) -> int | None:
        """A row whose date stands for "none", as 9999-12-31 does: a known or absurd one, far from all."""
        for row in (self.times.argmax(), self.times.argmin()) if self.dated and len(self.times) else ():
            day, year = self.times[row] / DAY, 1970 + self.times[row] / _SECONDS["year"]
            if np.floor(day) in _PLACEHOLDERS.astype(int) or not 1800 < year < 2200:
                apart = np.abs(self.times - self.times[row])
                if apart.max() > 0 and apart[apart > 0].min() > 20 * _SECONDS["year"]:
                    return int(row)
        return None


def are_whole_days(times: Floats, day: float = DAY) -> bool:
    """Whether these are dates with no time of day. The first few settle most cases."""
    return all(
        np.allclose(each / day, (each / day).round(), rtol=0, atol=1e-7) for each in (times[:100], times)
    )


def check_dates(dates: str | None) -> None:
    if dates and "%" not in dates and dates not in (known := (*ORDERS, *_NUMERIC)):
        raise unknown("--dates", dates, known)


def seconds_in(unit: str) -> float | None:
    unit = unit.strip().lower()
    return _SECONDS.get(_SHORT.get(unit) or _SHORT.get(unit.removesuffix("s")) or unit.removesuffix("s"))


def read_clock(
    pieces: Sequence[tuple[Floats, str]], unit: str | None, dates: str | None, fitted: Reading | None
) -> Clock:
    """From the times in each part of a log, and their spellings. Without a `unit`, dates count in days.

    Plain numbers are in the unit already, unless they are plainly dates.
    """
    seconds = seconds_in(unit) if unit else DAY
    if fitted and not dates and (fitted.given.dates == NUMBER or not (fitted.clock or unit)):
        dates = NUMBER
    usual = fitted.clock if fitted else None
    pieces = [piece for piece in pieces if len(piece[0])] or pieces[:1]
    dated = any(spelled != NUMBER for _, spelled in pieces) or usual not in (None, NUMBER)
    spellings = [
        _spelling(times, seconds, dates, usual, dated) if spelled == NUMBER else spelled
        for times, spelled in pieces
    ]
    if NUMBER in spellings:
        if any(spelled != NUMBER for _, spelled in pieces):
            raise InputError("The --time is a date in some files and a number in others. Write it one way.")
        return Clock(_joined([times for times, _ in pieces]), 1.0, NUMBER)
    if not seconds:
        raise InputError(
            f"The times are dates, so --time-to-go needs a unit of time, not {unit!r}. "
            f"Choose from: {', '.join(f'{name}s' for name in _SECONDS)}, or steps to count rows."
        )
    converted = [_in_seconds(times, spelled) for (times, _), spelled in zip(pieces, spellings, strict=True)]
    return Clock(_joined(converted), seconds, spellings[0])


def _joined(pieces: list[Floats]) -> Floats:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _spelling(times: Floats, seconds: float | None, dates: str | None, usual: str | None, dated: bool) -> str:
    """What these numbers are. `dated` says that the rest of the log, or the model's, has dates."""
    if dates in _NUMERIC:
        return dates
    if not seconds or not len(times):
        return usual if usual in _NUMERIC else NUMBER
    low, high = times.min(), times.max()
    for name, scale in _EPOCHS.items():
        if 3e8 * scale < low and high < 4e9 * scale:
            return name
    for name in _COMPACT:
        scale = 10 ** (len(name) - 4)
        if low >= 1900 * scale and high < 2200 * scale and _from_digits(times, len(name)) is not None:
            return name
    if _SERIALS[0] <= low and high < _SERIALS[1] and usual != NUMBER:
        if seconds == DAY or dated:
            return _SERIAL
        raise InputError(
            f"Times such as {low:g} could be a spreadsheet's dates, which count days. "
            f"Pass --dates {_SERIAL} if they are, or --dates {NUMBER} if they are plain numbers."
        )
    return usual if usual in _NUMERIC else NUMBER


def _in_seconds(times: Floats, spelled: str) -> Floats:
    if spelled == _SERIAL:
        return ((times - _SERIAL_1970) * DAY).round(3)
    if spelled in _EPOCHS:
        return times / _EPOCHS[spelled]
    converted = _from_digits(times, len(spelled)) if spelled in _COMPACT else None
    return times if converted is None else converted


def _from_digits(times: Floats, digits: int) -> Floats | None:
    """Seconds since 1970, if every number is a date such as 20240131."""
    whole = times.astype(np.int64) * 10 ** (14 - digits) + (10**6 if digits == 6 else 0)
    month, day, hour, minute, second = (whole // 10**k % 100 for k in (8, 6, 4, 2, 0))
    ranges = ((month, 1, 12), (day, 1, 31), (hour, 0, 24), (minute, 0, 59), (second, 0, 60))
    if (times % 1).any() or any(field.min() < low or field.max() > high for field, low, high in ranges):
        return None
    first = ((whole // 10**10 - 1970) * 12 + month - 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return (first + day - 1) * DAY + hour * 3600 + minute * 60 + second
