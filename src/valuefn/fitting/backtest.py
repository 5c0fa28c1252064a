"""The rolling test's results, as a fit's summary and `backtest` give them."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from valuefn.batch.quantiles import QUANTILES, coverage
from valuefn.core.arrays import mid_ranks
from valuefn.core.validation import compare, in_threads
from valuefn.forecast.backtest import DECILES, Scored, dates_of, scored
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.learner import Learner
from valuefn.forecast.selection import SIMPLE, sampled, select
from valuefn.logs.log import Log
from valuefn.logs.watch import show_moment
from valuefn.survival.payoff import Payoff

_LONG = 0.7
"""The headline errors are from the dates that were watched for this share of the longest time."""
_RANKS = 3.0
"""Forecasts rank well if their rank correlation with the outcomes is this many standard errors."""


@dataclass(frozen=True)
class Score:
    """Of the forecasts for some open episodes."""

    episodes: int
    watched: float
    """The longest time that any was watched for. Only what came within that time counts."""
    predicted_total: float
    observed_total: float
    rmse: float
    mae: float
    baseline_rmse: float
    """That of the outcomes' own mean."""
    loss: float
    """For a time, the pinball loss of the deciles. For a reward, the mean squared error."""
    simple_loss: float
    """The same for the simple alternative."""
    held: float
    """The share of the outcomes from the 10% to the 90% quantile."""

    @classmethod
    def of(cls, own: Scored, simple: Scored, timed: bool) -> Self:
        errors, under = own.means - own.outcomes, _coverage(own)["coverage"]
        return cls(
            episodes=len(errors),
            watched=float(own.caps.max()),
            predicted_total=float(own.means.sum()),
            observed_total=float(own.outcomes.sum()),
            rmse=float(np.sqrt(np.mean(errors**2))),
            mae=float(np.abs(errors).mean()),
            baseline_rmse=float(own.outcomes.std()),
            loss=float(own.losses(timed).mean()),
            simple_loss=float(simple.losses(timed).mean()),
            held=under[-1] - under[0],
        )


@dataclass(frozen=True)
class RollingTest:
    """Forecasts that were fitted as of past dates, beside what was then seen to happen."""

    dates: dict[str, Score]
    overall: Score
    measure: str
    """What `loss` is."""
    alternative: str
    ranks: bool
    """Whether episodes with higher forecasts clearly came out higher."""

    @classmethod
    def of(cls, log: Log, payoff: Payoff, own: Scored, simple: Scored, purchases: bool) -> Self:
        timed = payoff.earned == "time"
        seconds = log.unit.seconds if log.dated else None
        dates = {}
        for date in np.unique(own.dates).tolist():
            shown, rows = show_moment(date, seconds), own.dates == date
            name = shown[:16].replace("T", " ") if isinstance(shown, str) else f"{shown:.6g}"
            dates[name] = Score.of(own.take(rows), simple.take(rows), timed)
        return cls(
            dates=dates,
            overall=Score.of(own, simple, timed),
            measure="pinball loss" if timed else "mean squared error",
            alternative="each episode's past average" if purchases else "each state's Kaplan–Meier curve",
            ranks=_ranks(own),
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"dates": [{"as_of": name} | asdict(each) for name, each in self.dates.items()]}


def refitted(log: Log, payoff: Payoff, count: int, seed: int) -> RollingTest | None:
    """The rolling test of the whole fit, with its choice among candidates. None if the log is too short."""
    episodes = sampled(Episodes.of(log, seed), seed)
    learner = Learner(episodes, payoff, seed)

    def test(date: float) -> tuple[Scored, Scored]:
        earlier = episodes.before(date)
        forecasts = select(earlier, payoff, seed).forecast, Learner(earlier, payoff, seed).forecast(SIMPLE)
        return scored(forecasts[0], episodes, date), scored(forecasts[1], episodes, date)

    if not (found := in_threads(test, dates_of(episodes, payoff, learner.endings.window, count))):
        return None
    own, simple = (Scored.joined(each) for each in zip(*found, strict=True))
    return RollingTest.of(log, payoff, own, simple, purchases=learner.design.till is not None)


def headline(own: Scored, chance: bool) -> dict[str, Any]:
    """The errors beside those of each date's typical forecast, and the coverage, under the summary's keys."""
    own = own.take(own.caps >= _LONG * own.caps.max())
    mean, median = np.empty((2, len(own.means)))
    for date in np.unique(own.dates):
        rows = own.dates == date
        mean[rows], median[rows] = own.means[rows].mean(), np.median(own.deciles[rows, len(DECILES) // 2])
    errors = compare(own.means, own.outcomes, mean, median, own.episodes, chance)
    found = {"open_backtest": errors | {"watched": float(own.caps.max())}}
    if not chance:
        found["quantiles"] = found["open_quantiles"] = _coverage(own)
    return found


def _coverage(own: Scored) -> dict[str, Any]:
    return coverage(own.deciles[:, np.searchsorted(DECILES, QUANTILES)], own.outcomes, np.array(QUANTILES))


def _ranks(own: Scored) -> bool:
    def centred_ranks(values: np.ndarray) -> np.ndarray:
        ranks = np.empty(len(values))
        for date in np.unique(own.dates):
            rows = own.dates == date
            ranks[rows] = mid_ranks(values[rows]) - 0.5
        return ranks

    products = np.bincount(own.episodes, centred_ranks(own.means) * centred_ranks(own.outcomes))
    return bool(products.sum() > _RANKS * np.linalg.norm(products))
