"""The rolling test: fit as of past dates, and score the open episodes on what was then seen to happen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.batch.quantiles import pinball_losses
from valuefn.core.arrays import Floats, Ints
from valuefn.forecast.ahead import Ahead
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.model import Forecast
from valuefn.logs.clock import DAY
from valuefn.logs.timeline import Moments
from valuefn.survival.outcomes import observed
from valuefn.survival.payoff import Payoff

DECILES = np.arange(1, 10) / 10
_LEAST_OPEN, _MOST_SCORED = 5, 4000
_LEAST_SEEN = 20
"""A fit needs this many endings or, where nothing ends, this many episodes."""


@dataclass(frozen=True)
class Scored:
    """Forecasts beside outcomes. Each array has an entry for each date and episode that was open on it."""

    dates: Floats
    caps: Floats
    """The time after the date for which the episode was watched, and which alone counts."""
    episodes: Ints
    outcomes: Floats
    means: Floats
    deciles: Floats
    """One column each. They are NaN where they were not asked for."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            *(np.concatenate(each) for each in zip(*(vars(part).values() for part in parts), strict=True))
        )

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(each[rows] for each in vars(self).values()))

    def losses(self, timed: bool) -> Floats:
        """For a time, the pinball loss of the deciles. For a reward, the squared error of the mean."""
        if not timed:
            return (self.means - self.outcomes) ** 2
        return pinball_losses(self.deciles, self.outcomes, DECILES).mean(axis=1)


def dates_of(episodes: Episodes, payoff: Payoff, start: float, count: int) -> list[float]:
    """Up to `count` dates since `start`, the latest first. They go back in steps that suit the episodes.

    A step is as long as most open episodes have left, or as the horizon, if the log is long enough.
    """
    if episodes.watch.moment is None:
        return []
    line = episodes.line
    finished = episodes.watch.finished
    now = episodes.now
    known = np.sort(episodes.endings[finished] if finished.any() else line.began)
    if len(known) <= _LEAST_SEEN:
        return []
    earliest = max(known[_LEAST_SEEN], now - 0.6 * (now - max(start, line.times.min())))
    step = min(payoff.horizon or np.inf, (now - earliest) / count)
    if finished.any():
        lengths = np.sort((episodes.endings - line.began)[finished])
        step = min(step, lengths[np.searchsorted(np.cumsum(lengths), 0.6 * lengths.sum())])
    dates = now - step * np.arange(1, count + 1)
    day = DAY / line.seconds if line.seconds else np.inf
    dates = np.unique(np.floor(dates / day) * day if episodes.grain or step > day else dates)[::-1]
    return [
        date
        for date in dates.tolist()
        if date < now and len(_tested(episodes, date, payoff)[0]) >= _LEAST_OPEN
    ]


def scored(forecast: Forecast, episodes: Episodes, date: float, deciles: bool = True) -> Scored:
    """A forecast's account of the episodes that were open on a date, beside what followed."""
    now, cap = _tested(episodes, date, forecast.design.payoff)
    known = episodes.take(now.episodes).before(date)
    moments = known.line.between(known.line.last, now.times)
    at = forecast.design.at_moments(known, moments, at_rows=False)

    def read(ahead: Ahead, _: slice) -> Floats:
        levels = np.tile(DECILES, (len(ahead.at), 1))
        return np.column_stack(
            [ahead.means.mean(axis=1), ahead.quantiles(levels, None) if deciles else np.nan * levels]
        )

    found = forecast.within(cap).read(at, read)
    payoff = replace(forecast.design.payoff, horizon=cap)
    outcomes = observed(now, episodes.watch, payoff, episodes.grain)[0]
    return Scored(now.times, np.full(len(now), cap), now.episodes, outcomes, found[:, 0], found[:, 1:])


def _tested(episodes: Episodes, date: float, payoff: Payoff) -> tuple[Moments, float]:
    """The episodes open on a date whose outcome is known up to the end of the log or the horizon."""
    now, cap = episodes.open_at(date), min(payoff.horizon or np.inf, episodes.now - date)
    own = np.flatnonzero(episodes.limits[now.episodes] >= date + cap * (1 - 1e-9))
    own = own[:: 1 + len(own) // _MOST_SCORED]
    return episodes.line.between(now.places[own], now.times[own]), cap
