"""Until when each episode of a log was watched, which decides whether its silence counts."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.errors import InputError
from valuefn.logs.clock import Clock, seconds_in
from valuefn.logs.order import sample_starts, time_gaps
from valuefn.logs.times import TIME_OF_DAY

LAST_ROW = "last-row"
_YEAR = 3e7


@dataclass(frozen=True)
class Unit:
    """A log's unit of time."""

    name: str
    seconds: float | None = None
    """None if it is not known how long one is."""

    def amount(self, text: str | float, flag: str) -> float:
        """So many of this unit make an amount such as `90days`, `week` or a bare number."""
        found = re.fullmatch(r"\s*([\d.]+(?:e[-+]?\d+)?)?\s*([^\W\d]*)\s*", str(text))
        number, word = found.groups() if found else (None, None)
        size = (
            1.0 if not word or word.lower().removesuffix("s") == self.name.lower().removesuffix("s") else None
        )
        if word and not size and (seconds := seconds_in(word)):
            if not self.seconds:
                raise InputError(
                    f"The times are plain numbers, so give {flag} as a number in their unit, not {text!r}."
                )
            size = seconds / self.seconds
        if (
            not size
            or not (number or word)
            or not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e.*)?", number or "1")
            or not float(number or 1)
        ):
            raise InputError(
                f"Bad value {text!r} for {flag}. Give a positive amount of time, such as 90days or 39weeks."
            )
        return float(number or 1) * size


@dataclass(frozen=True)
class Watch:
    moment: float | None
    """When the log was exported, in its unit. None if each episode was watched only to its last row."""
    until: Floats
    """For each episode, when it finished or was last known to be open."""
    finished: Bools

    @classmethod
    def of(cls, ends: Floats, finished: Bools, cut: Bools, moment: float | None) -> Self:
        """`ends` is each episode's latest time. One that was `cut` was watched no longer."""
        return cls(
            moment,
            ends if moment is None else np.where(finished | cut, ends, np.maximum(ends, moment)),
            finished,
        )


def shares_clock(clock: Clock, order: Ints, starts: Ints, finished: Bools) -> bool:
    """Whether the times are of one calendar, so that an unfinished episode was watched until the last.

    They are not if they are durations, or readings at regular steps, where a missing row means that no one
    looked. Plain numbers are not if most episodes begin at one time, or open ones stop nowhere near the end.
    """
    firsts, latest = clock.times[order[starts[:-1]]], clock.times.max()
    if clock.spelled == TIME_OF_DAY or (
        not clock.dated and np.unique(firsts, return_counts=True)[1].max() > len(firsts) / 2
    ):
        return False
    some = sample_starts(starts)
    gaps = time_gaps(clock.times, order[: some[-1]], some)
    gaps = gaps[gaps > 0]
    if len(gaps) > 1.5 * len(some) and np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15) > 0.9:
        return False
    if clock.dated:
        return bool(np.abs(firsts).max() > 0 and abs(latest) > _YEAR)
    idle = latest - clock.times[order[starts[1:] - 1][~finished]]
    return len(gaps) > 0 and (not len(idle) or bool(np.median(idle) <= 3 * np.quantile(gaps, 0.99)))


def show_moment(moment: float, seconds: float | None) -> str | float:
    """As ISO 8601 in UTC, if the times are dates."""
    if not seconds:
        return moment
    return (
        str(np.datetime64(round(moment * seconds * 1e6), "us"))
        .removesuffix(".000000")
        .removesuffix("T00:00:00")
    )
