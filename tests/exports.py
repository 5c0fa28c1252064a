"""Made-up exports in calendar time, whose true values are known."""

import numpy as np
import pandas as pd
from scipy.special import gamma, gammainc

START = pd.Timestamp("2025-01-01")
CASES = {"episode": "id", "time": "at", "state": "stage", "time_to_go": "days", "terminal": "stage=closed"}
SHOP = {"episode": "id", "time": "at", "state": "kind", "reward": "paid"}


def day(days):
    return START + pd.to_timedelta(np.round(np.multiply(days, 86400)), "s")


def waits(cases, span, shape=1.0, mean=30.0, seed=0):
    """Cases that open during `span` days and close after a Weibull wait. The rows go on after the span."""
    rng = np.random.default_rng(seed)
    opened = rng.uniform(0, span, cases)
    closed = opened + mean / gamma(1 + 1 / shape) * rng.weibull(shape, cases)
    rows = {"id": np.tile(np.arange(cases), 2), "at": day(np.append(opened, closed))}
    return pd.DataFrame(rows | {"stage": np.repeat(["open", "closed"], cases)})


def mean_wait(shape, horizon, mean=30.0):
    """The mean of such a wait or the horizon, whichever is less."""
    return mean * (gammainc(1 / shape, (horizon * gamma(1 + 1 / shape) / mean) ** shape) if horizon else 1)


def until(log, days):
    return log[log["at"] <= day(days)]


def customers(count, span, joining, life=200.0, seed=0):
    """Purchases for `span` days, by customers who join in the first days and later leave without a word."""
    rng = np.random.default_rng(seed)
    joined, rate, usual = rng.uniform(0, joining, count), rng.gamma(2, 1 / 40, count), rng.gamma(4, 8, count)
    active = np.minimum(rng.exponential(life, count), span - joined)
    buyer = np.repeat(np.arange(count), rng.poisson(rate * active))
    times = np.append(joined, joined[buyer] + rng.random(len(buyer)) * active[buyer])
    buyer = np.append(np.arange(count), buyer)
    paid = (usual[buyer] * rng.gamma(4, 0.25, len(buyer))).round(2)
    return pd.DataFrame({"id": buyer, "at": day(times), "kind": "retail", "paid": paid})


def reviews(cases=1500):
    """Cases that spend 20 days in review if they came by post, and 2 otherwise."""
    rng = np.random.default_rng(0)
    post, opened = rng.random(cases) < 0.5, rng.uniform(0, 300, cases)
    reviewed = opened + rng.exponential(1, cases)
    times = np.concatenate([opened, reviewed, reviewed + rng.gamma(9, np.where(post, 20, 2) / 9)])
    stages = np.concatenate([np.where(post, "post", "web"), np.repeat(["review", "closed"], cases)])
    return until(pd.DataFrame({"id": np.tile(range(cases), 3), "at": day(times), "stage": stages}), 300)


def games(count, plays, seed=0):
    """A lead that moves by a standard normal step at each play. `won` stands on every row of its game."""
    leads = np.random.default_rng(seed).normal(size=(count, plays + 1)).cumsum(axis=1)
    game, play = np.indices((count, plays)).reshape(2, -1)
    rows = {"game": game, "left": plays - play, "lead": leads[game, play]}
    return pd.DataFrame(rows | {"won": leads[game, -1] > 0})
