"""Made-up exports that cross, at random, what real logs have. Each comes with what happened afterwards."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import valuefn as vf

FOR_CASES = (
    "window",
    "office hours",
    "season",
    "drift",
    "never end",
    "long tail",
    "newest first",
    "bad ends",
)
FOR_CUSTOMERS = ("bills", "wholesalers", "cancelled", "weekends", "season", "drift", "newest first")
FOR_BOTH = ("whole days", "local time")
LEVELS = (np.arange(50) + 0.5) / 50
START = pd.Timestamp("2021-01-04")


@dataclass(frozen=True)
class Export:
    log: pd.DataFrame
    options: dict
    """The arguments of `fit`."""
    features: frozenset
    outcomes: pd.Series
    """What each open episode went on to earn, by its `id`."""


def export(seed: int, scale: float = 1.0) -> Export:
    """Even seeds give cases, and odd ones customers. `scale` multiplies their number."""
    rng = np.random.default_rng(seed)
    offered = (*(FOR_CUSTOMERS if seed % 2 else FOR_CASES), *FOR_BOTH)
    features = {name for name in offered if rng.random() < 0.3}
    if "bills" in features:  # they go by the calendar alone
        features -= {"weekends", "season", "drift"}
    if "window" in features:  # no model can know a season that its log has not shown
        features -= {"season"}
    span = int(rng.uniform(800, 1100) if "season" in features else rng.uniform(350, 700))
    return (_customers if seed % 2 else _cases)(rng, frozenset(features), span, scale)


class Clock:
    """Work time, which runs at each hour's speed."""

    def __init__(self, rng, features, span):
        hours = pd.date_range(START, periods=24 * 3 * span, freq="h")
        self.days = np.arange(len(hours) + 1) / 24
        speed = np.ones(len(hours))
        if "office hours" in features:
            speed *= ((hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour < 17)) * 168 / 40 + 1e-9
        if "weekends" in features:
            speed *= np.where(hours.day_of_week < 5, 0.6, 2.0)
        if "season" in features:
            speed *= np.exp(rng.normal(0, 0.3, 12))[hours.month - 1]
        if "drift" in features:
            began, length = span * rng.uniform(0.5, 0.75), span * rng.uniform(0.01, 0.1)
            speed *= rng.choice([0.6, 1.6]) ** ((self.days[1:] - began) / length).clip(0, 1)
        self.work = np.append(0, np.cumsum(speed) / 24)

    def after(self, days, work):
        """The day on which this much more work is done."""
        return np.interp(np.interp(days, self.days, self.work) + work, self.work, self.days)


def _cases(rng, features, span, scale):
    mean, clock = rng.uniform(8, 25), Clock(rng, features, span)
    count = int(scale * rng.uniform(600, 1200) * span / mean / (3 if "never end" in features else 1))
    kind, shape = rng.integers(3, size=count), rng.choice([1.0, 1.5, 3.0])
    pace = np.array([0.6, 1.0, 1.5])[kind] * mean / 3
    times = [rng.uniform(0, span, count)]
    for _ in range(3):
        long = rng.lognormal(-0.5, 1.0, count)
        times.append(
            clock.after(
                times[-1], pace * (long if "long tail" in features else rng.gamma(shape, 1 / shape, count))
            )
        )
    times = np.array(times)
    if "never end" in features:
        times[(np.arange(4)[:, None] >= rng.integers(1, 4, count)) & (rng.random(count) < 0.08)] = np.inf
    times = np.floor(times) if "whole days" in features else times
    kept = times[-1] >= (span - 6 * mean if "window" in features else 0)
    cases = pd.DataFrame({"id": np.arange(count), "kind": np.array(["a", "b", "c"])[kind]})[kept]
    times = times[:, kept]
    horizon = round(4 * mean) if "never end" in features or rng.random() < 0.25 else None
    left = pd.Series(times[-1] - span, cases.id)[times[-1] >= span].clip(upper=horizon)
    options = {"episode": "id", "time": "at", "time_to_go": "days", "horizon": horizon}
    if "bad ends" in features:  # one row a case
        ends = np.where(times[-1] < span, times[-1], np.nan)
        status, faults = np.where(np.isnan(ends), "open", "closed"), rng.random(len(ends))
        ends = np.where((faults < 0.01) & (status == "closed"), times[0] - 2, ends)
        ends = np.where((faults > 0.99) & (status == "closed"), np.nan, ends)
        ends = np.where((faults < 0.01) & (status == "open"), span + rng.integers(100, 400, len(ends)), ends)
        log = cases.assign(at=times[0], closed=_written(ends, features), status=status)
        options |= {"state": "kind", "until": "closed", "terminal": "status=closed"}
    else:
        stages = ("new", "working", "review", "closed")
        log = pd.concat(cases.assign(at=at, stage=stage) for at, stage in zip(times, stages, strict=True))
        options |= {"state": "stage,kind", "terminal": "stage=closed"}
    return _exported(log, options, features, span, left)


def _customers(rng, features, span, scale):
    count, horizon, clock = (
        int(scale * rng.uniform(3000, 6000)),
        int(rng.choice([60, 90, 180])),
        Clock(rng, features, span),
    )
    tier, joined = rng.integers(2, size=count), rng.uniform(0, span, count)
    life = rng.exponential(1 / rng.gamma(2, 1 / (2 * rng.uniform(200, 600)), count))
    basket = rng.lognormal(3.3 + 0.4 * tier, 0.4)
    gap = 1 / rng.gamma(2.5, (1 + tier) / (2.5 * rng.uniform(40, 90)), count)
    if "wholesalers" in features:
        large = rng.random(count) < 0.02
        basket, gap = basket * np.where(large, 12, 1), np.where(large, gap.clip(max=15), gap)
    shape, rows = rng.choice([1.0, 1.0, 3.0]), []
    buyers, days = np.arange(count), joined
    while len(buyers):
        paid = basket[buyers] * (1 if "bills" in features else rng.gamma(4, 1 / 4, len(buyers)))
        rows.append(pd.DataFrame({"id": buyers, "at": days, "paid": paid.round(2)}))
        waits = gap[buyers] * rng.gamma(shape, 1 / shape, len(buyers))
        days = days + 30.44 if "bills" in features else clock.after(days, waits)
        going = (days < joined[buyers] + life[buyers]) & (days < span + horizon)
        buyers, days = buyers[going], days[going]
    log = pd.concat(rows, ignore_index=True)
    if "cancelled" in features:
        wrong = log[log["at"] < span - 1].sample(frac=0.005, random_state=rng)
        wrong = wrong.assign(
            at=wrong["at"] + 0.01, paid=(wrong.paid * rng.choice([1, 10, 1000], len(wrong))).round(2)
        )
        log = pd.concat([log, wrong, wrong.assign(at=wrong["at"] + 0.02, paid=-wrong.paid)])
    log = log.assign(tier=np.array(["basic", "plus"])[tier[log.id]])
    log["at"] = np.floor(log["at"]) if "whole days" in features else log["at"]
    spent = log[log["at"] >= span].groupby("id").paid.sum().reindex(range(count), fill_value=0.0)
    options = {
        "episode": "id",
        "time": "at",
        "state": "tier",
        "reward": "paid",
        "horizon": horizon,
        "repeats": "keep",
    }
    return _exported(log, options, features, span, spent)


def _exported(log, options, features, span, outcomes):
    log = log[log["at"] < span].sort_values("at", kind="stable")
    log = log.assign(at=_written(log["at"].to_numpy(), features))
    log = log.iloc[::-1] if "newest first" in features else log
    options = options | {"as_of": str(_written(np.array([float(span)]), features)[0])}
    return Export(log.reset_index(drop=True), options, features, outcomes)


def _written(days, features):
    dates = START + pd.to_timedelta(np.round(days * 86400), "s")
    return dates.tz_localize("+10:00") if "local time" in features and "whole days" not in features else dates


def judged(drawn: Export) -> dict:
    """The total, the coverage of the 80% ranges, and the later error over the one that the fit claimed."""
    fit = vf.fit(drawn.log, **drawn.options)
    found = vf.predict(fit, drawn.log, as_of=drawn.options["as_of"], quantiles=list(LEVELS))
    outcomes = drawn.outcomes[found.id].to_numpy()
    assert len(found) == len(drawn.outcomes)
    errors = found.value.to_numpy() - outcomes
    return {
        "features": drawn.features,
        "total": found.value.sum() / outcomes.sum(),
        "held": held(found.filter(regex=r"^q\d").to_numpy(), outcomes),
        "claim": np.sqrt(np.mean(errors**2)) / fit.open_backtest["rmse"],
        "chosen": fit.forecast["chosen"],
    }


def held(quantiles: np.ndarray, outcomes: np.ndarray) -> float:
    """The share of outcomes between the 10% and 90% quantiles. One that ties is spread over its tie."""
    ties = np.isclose(quantiles, outcomes[:, None])
    low = np.mean((quantiles < outcomes[:, None]) & ~ties, axis=1) - 0.5 / len(LEVELS)
    high = low + ties.mean(axis=1) + 1 / len(LEVELS)
    return float(np.mean((high.clip(0.1, 0.9) - low.clip(0.1, 0.9)) / (high - low)))
