"""Choosing among the candidates for a forecast by the rolling test."""

from dataclasses import dataclass

import numpy as np

from valuefn.core.seeds import generator
from valuefn.core.validation import in_threads, is_clear_gain
from valuefn.forecast.backtest import Scored, dates_of, scored
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.learner import Candidate, Learner
from valuefn.forecast.model import Forecast, Summary
from valuefn.survival.payoff import Payoff

USUAL, SIMPLE = Candidate(), Candidate(simple=True)
_DATES, _OPENINGS = 4, 2000
_LEAST_SCORED = 100
"""With fewer scored episodes, no gain is clear."""
_HALF_LIVES = (1 / 6, 1 / 30)
"""As shares of the time that the log covers."""
_MOST_ROWS = 150_000
"""A larger log is sampled, by whole episodes."""


@dataclass(frozen=True)
class Selection:
    episodes: Episodes
    forecast: Forecast
    chosen: Candidate
    openings: Summary
    """The forecast for a sample of the episodes, as they begin."""
    tests: dict[Candidate, Scored]
    """Empty if the log has no calendar, or too short a one."""
    window: float
    """The time before which the log lacks the episodes that ended, or minus infinity."""


def select(episodes: Episodes, payoff: Payoff, seed: int) -> Selection:
    """Trees on all the log, or else the best of the other candidates that are clearly better than that."""
    some, timed = sampled(episodes, seed), payoff.earned == "time"
    learner = Learner(some, payoff, seed)
    window = learner.endings.window
    span = episodes.now - max(window, some.line.times.min())
    recent = [Candidate(half_life=float(f"{share * span:.2g}")) for share in _HALF_LIVES]
    dates = dates_of(some, payoff, window, _DATES)

    def fitted(date: float) -> dict[Candidate, Forecast]:
        steady = Learner(some.before(date), payoff, seed)
        if not (trend := steady.trend()):
            return steady.trials([USUAL, *recent, SIMPLE])
        return steady.trials([USUAL, SIMPLE]) | Learner(steady.episodes, payoff, seed, trend).trials(recent)

    forecasts = dict(zip(dates, in_threads(fitted, dates), strict=True))

    def tested(candidate: Candidate, deciles: bool) -> Scored:
        return Scored.joined(
            in_threads(lambda date: scored(forecasts[date][candidate], some, date, deciles), dates)
        )

    tests = {candidate: tested(candidate, deciles=timed) for candidate in (USUAL, *recent, SIMPLE) if dates}
    gains = {candidate: _clear_gain(own, tests[USUAL], timed) for candidate, own in tests.items()}
    chosen = max(gains, key=gains.__getitem__, default=USUAL)
    if tests and not timed:
        tests[chosen] = tested(chosen, deciles=True)
    if chosen.half_life and (trend := learner.trend()):
        learner = Learner(some, payoff, seed, trend)
    forecast = learner.forecast(chosen)
    openings = forecast.summary(forecast.design.at_openings(some.spaced(_OPENINGS)))
    return Selection(episodes, forecast, chosen, openings, tests, window)


def _clear_gain(these: Scored, those: Scored, timed: bool) -> float:
    """How much better some forecasts are, or 0 unless that is clear and holds on half the dates.

    Each date counts alike, however long it was watched.
    """
    before, after = those.losses(timed), these.losses(timed)
    dates = np.unique(these.dates, return_inverse=True)[1]
    weights = 1 / np.bincount(dates, before + after).clip(min=1e-300)[dates]
    mostly = np.mean(np.bincount(dates, before - after) > 0) >= 0.5
    clear = (
        mostly
        and len(before) >= _LEAST_SCORED
        and is_clear_gain(weights * before, weights * after, these.episodes)
    )
    return float(weights @ (before - after)) if clear else 0.0


def sampled(episodes: Episodes, seed: int) -> Episodes:
    if len(episodes.line.rows) <= _MOST_ROWS:
        return episodes
    order = generator(seed, "forecast sample").permutation(len(episodes))
    count = np.searchsorted(np.cumsum(np.diff(episodes.line.starts)[order]), _MOST_ROWS)
    return episodes.take(np.sort(order[: max(count, 200)]))
