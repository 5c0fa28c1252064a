"""A log's transitions, with the forecast in place of whatever was not watched."""

from dataclasses import replace

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.transitions import Transitions
from valuefn.forecast.ahead import Ahead, interpolated
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.landmarks import Landmarks
from valuefn.forecast.model import Forecast
from valuefn.forecast.selection import Selection
from valuefn.logs.log import Log
from valuefn.logs.timeline import Moments
from valuefn.survival.outcomes import observed
from valuefn.survival.outlook import Situations


def completed(log: Log, selection: Selection, by_steps: bool = False) -> tuple[Transitions, float]:
    """The discounted steps, and the share of a value by which the forecast's doubt widens its interval.

    A silence ends in the forecast's value. Under a horizon and for purchases, a step's reward is its whole
    return, but purchases stay steps if a policy is to be found `by_steps`. A row that is in the log only
    because its episode lasted gets the forecast for its state.
    """
    data = log.data
    forecast = selection.forecast
    payoff = forecast.design.payoff
    episodes = selection.episodes
    now = episodes.line.at_states(data.state)
    trust = np.where(now.times < selection.window, 0.0, 1.0)
    if log.entered is not None:
        trust[log.entered[data.state] > 0] = 0.0
    if payoff.horizon or (forecast.design.till and not by_steps):
        earned, discount = observed(now, episodes.watch, payoff, episodes.grain)
        added = discount * _rest(forecast, episodes, now, np.flatnonzero(discount))
        steps = replace(data, reward=earned + added, discount=0 * added, boundary=np.ones(len(data), bool))
        share = np.abs(added).sum() / (np.abs(steps.reward).sum() or 1.0)
    else:
        steps, silent = payoff.discounted(data), np.flatnonzero(data.silent)
        own = now.episodes[silent]
        summary = forecast.summary(_last_seen(forecast, episodes, own))
        days = episodes.limits[own] - episodes.watch.until[own]  # a last whole day was watched to its end
        rest = payoff.accrued(days) * now.rates[silent] + payoff.decay(days) * summary.means.mean(axis=1)
        reward, discount = steps.reward * now.rates, steps.discount.copy()
        reward[silent] += discount[silent] * rest
        discount[silent] = 0.0
        steps, share = replace(steps, reward=reward, discount=discount), len(own) / len(episodes)
        if payoff.earned == "time" and not payoff.per:  # the value is that of the episodes which end
            trust *= 1 - np.bincount(own, summary.never, len(episodes))[now.episodes]
    if len(doubted := np.flatnonzero(trust < 1 - 1e-6)):
        values = _of_states(forecast, data.states[data.state[doubted]]) * now.rates[doubted]
        reward = steps.reward * trust
        reward[doubted] += (1 - trust[doubted]) * values
        discount = steps.discount * trust
        steps = replace(steps, reward=reward, discount=discount, boundary=steps.boundary | (discount == 0))
    share = 1 - (1 - min(share, 1.0)) * trust.mean()
    return replace(steps, duration=None), _doubt(selection) * float(np.sqrt(share * (2 - share)))


def first_visits(steps: Transitions) -> Transitions:
    """Of steps that each hold a whole return, the first of each episode in each state.

    A state's value is then that of a customer who enters it, however many rows the busy ones have.
    """
    keys = steps.episode.astype(np.uint64)
    for column in steps.states.columns:
        keys = (keys ^ (keys >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        keys += column[steps.state].astype(float).view(np.uint64)
    kept = np.sort(np.unique(keys, return_index=True)[1])
    return replace(steps.select(kept), starts=np.searchsorted(kept, steps.starts))


def _last_seen(forecast: Forecast, episodes: Episodes, which: Ints) -> Landmarks:
    own = episodes.take(which)
    now = own.last_seen(np.arange(len(which)))
    return forecast.design.at_moments(own, now, at_rows=False)


def _rest(forecast: Forecast, episodes: Episodes, now: Moments, rows: Ints) -> Floats:
    """For these of the moments, what is expected after the watch ended and within their horizon."""
    found, payoff = np.zeros(len(now)), forecast.design.payoff
    own, which = np.unique(now.episodes[rows], return_inverse=True)
    unwatched = now.times[rows] + (payoff.horizon or np.inf) - episodes.watch.until[own][which]

    def read(ahead: Ahead, part: slice) -> Floats:
        some = slice(*np.searchsorted(which, [part.start, part.stop]))
        places = which[some] - part.start
        return interpolated(unwatched[some, None], ahead.spans, ahead.accumulated(), places)[:, 0]

    if len(rows):
        found[rows] = forecast.read(_last_seen(forecast, episodes, own), read)
    return found


def _of_states(forecast: Forecast, states: Floats) -> Floats:
    distinct, back = np.unique(states, axis=0, return_inverse=True)
    return forecast.means(forecast.design.landmarks(Situations(distinct, distinct[:, 0])))[back]


def _doubt(selection: Selection) -> float:
    """The margin of the forecast's mean for a new episode, as a share of that mean."""
    new = selection.openings.pooled()
    return float(np.nan_to_num(new.margins()[0]) / (abs(new.means.mean()) or 1.0))
