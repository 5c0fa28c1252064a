"""Operational time: a clock that runs fast when a log is busy, and stands still when nothing happens.

The forecast counts time on this clock, so that it needs no other notion of nights, weekends or seasons.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.forecast.trend import Trend
from valuefn.logs.clock import DAY

_MONTH_STARTS = np.array(
    [0, 31, 59.25, 90.25, 120.25, 151.25, 181.25, 212.25, 243.25, 273.25, 304.25, 334.25]
)
Exposure = Callable[[Floats], Floats]
"""Gives the events that were due before each of some times."""
_YEAR = 365.2425
_IDLE = 1e-3
"""The slowest that the clock runs, so that it can be read backwards."""
_CLEAR = 3.0
"""A profile is used if its variance is this many times what chance gives."""


@dataclass(frozen=True)
class Cycle:
    """A stretching of time that repeats, and keeps the length of each whole period."""

    calendar: Floats
    operational: Floats
    """Matching times on the two clocks, from 0 to the period."""

    @classmethod
    def of(cls, edges: Floats, speeds: Floats) -> Self:
        passed = np.append(0.0, np.cumsum(np.diff(edges) * speeds.clip(min=_IDLE)))
        return cls(edges, passed * edges[-1] / passed[-1])

    def forward(self, times: Floats) -> Floats:
        return _periodic(times, self.calendar, self.operational)

    def backward(self, times: Floats) -> Floats:
        return _periodic(times, self.operational, self.calendar)


@dataclass(frozen=True)
class Pace:
    cycles: tuple[Cycle, ...] = ()
    """Of the week and of the year, where the log shows them."""
    trend: Trend | None = None

    @classmethod
    def of(cls, events: Floats, exposure: Exposure, now: float, seconds: float | None, hourly: bool) -> Self:
        """From the times of a log's events, and how many a steady clock would have given, up to a factor."""
        if not seconds or len(events) < 2:
            return cls()
        day = DAY / seconds
        days = (events / day).round(9)
        week = _week(days, hourly)
        year = _year(days, lambda edges: exposure(edges * day), now / day)
        found = []
        if np.ptp(week):
            found.append(Cycle.of(np.linspace(0, 7 * day, len(week) + 1), week))
        if np.ptp(year):
            found.append(Cycle.of(np.append(_MONTH_STARTS, _YEAR) * day, year))
        return cls(tuple(found))

    @property
    def _stages(self) -> list[Cycle | Trend]:
        return [*self.cycles, *([self.trend] if self.trend else [])]

    def forward(self, times: Floats) -> Floats:
        for stage in self._stages:
            times = stage.forward(times)
        return times

    def backward(self, times: Floats) -> Floats:
        for stage in reversed(self._stages):
            times = stage.backward(times)
        return times

    def lags(self, starts: Floats, spans: Floats) -> Floats:
        """Spans of calendar time in operational time. One whose start is NaN stays as it is."""
        if not self._stages:
            return spans
        lags = self.forward(starts + spans) - self.forward(starts)
        return np.where(np.isnan(lags), spans, lags)  # so does an infinite one

    def spans(self, starts: Floats, lags: Floats) -> Floats:
        """The inverse of `lags`."""
        if not self._stages:
            return lags + np.zeros_like(starts)
        spans = (self.backward(self.forward(starts) + lags) - starts).clip(min=0)
        return np.where(np.isnan(spans), lags, spans)

    def bundle(self) -> Bundle:
        stages = {f"cycle{k}": each for k, each in enumerate(self.cycles)} | {"trend": self.trend}
        return Bundle({}, {name: np.array([*vars(each).values()]) for name, each in stages.items() if each})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        arrays = bundle.arrays
        cycles = tuple(Cycle(*arrays[name]) for name in sorted(arrays.keys() - {"trend"}))
        return cls(cycles, Trend(*arrays["trend"]) if "trend" in arrays else None)


def _periodic(times: Floats, these: Floats, those: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        passed = np.floor(times / these[-1]) * these[-1]
        return passed + np.interp(times - passed, these, those)


def _week(days: Floats, hourly: bool) -> Floats:
    """The speed in each hour of the week, as that of its day times that of its hour."""
    whole = np.floor(days).astype(np.int64)
    first, count = whole.min(), np.ptp(whole) + 1
    by_day = np.bincount(whole - first, minlength=count)
    dates = first + np.arange(count)
    weekdays = _speeds(dates // 7, dates % 7, by_day, np.ones(count), 7)
    if not hourly:
        return weekdays
    busy, ranks = np.unique(whole, return_inverse=True)
    cells = np.arange(24 * len(busy))
    by_hour = np.bincount(24 * ranks + (days % 1 * 24).astype(int), minlength=len(cells))
    hours = _speeds(cells // 24, cells % 24, by_hour, np.ones(len(cells)), 24)
    return np.outer(weekdays, hours).ravel()


def _year(days: Floats, exposure_by: Exposure, now: float) -> Floats:
    """The speed in each month of the year, against the trend. The log must show every month twice."""
    first, last = (np.datetime64(int(day), "D").astype("M8[M]") for day in (days.min(), now))
    months = np.arange(first, last + 2)
    if len(months) < 25:
        return np.ones(12)
    edges = months.astype("M8[D]").astype(float)
    counts = np.histogram(days, edges)[0]
    exposure = np.diff(exposure_by(edges)).clip(min=1e-9)
    places, numbers = np.arange(len(counts)), months[:-1].astype(int)
    middles = places.clip(6, len(places) - 7)[:, None]
    year_around = (6.5 - np.abs(places - middles)).clip(0, 1)
    trend = year_around @ counts / (year_around @ exposure)
    return _speeds(places // 12, numbers % 12, counts, exposure * trend, 12, level=False)


def _speeds(
    periods: Ints, phases: Ints, counts: Ints, exposure: Floats, size: int, level: bool = True
) -> Floats:
    """The relative rate of events in each phase, shrunk toward 1 by its disagreement between periods.

    With `level`, each period has a level of its own. This is the empirical Bayes rule of Efron and Morris.
    """
    periods = periods - periods.min()
    if level:
        exposure = exposure * (np.bincount(periods, counts) / np.bincount(periods, exposure))[periods]
    expected = np.bincount(phases, exposure, size)
    repeats = np.bincount(phases, exposure > 0, size)
    if repeats.min() < 2:
        return np.ones(size)
    raw = np.bincount(phases, counts, size) / expected
    residuals = counts - raw[phases] * exposure
    disagreement = np.bincount(phases, residuals**2, size) * repeats / (repeats - 1)
    noise = np.maximum(disagreement, raw * expected + 1) / expected**2
    spread = np.mean((raw - 1) ** 2)
    if spread < _CLEAR * np.median(np.maximum(noise, 1 / expected)):
        return np.ones(size)
    return 1 + (raw - 1) * spread / (spread + noise)
