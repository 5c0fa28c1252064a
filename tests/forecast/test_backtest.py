"""The rolling test, in `backtest` and in a fit's summary."""

import numpy as np
import pandas as pd
import pytest
from exports import CASES, SHOP, customers, day, until, waits

import valuefn as vf


def whole_days(log):
    return log.assign(at=log["at"].dt.normalize())


def test_a_backtest_scores_refits_by_what_the_log_shows_and_nothing_else():
    log = whole_days(waits(1500, 300, shape=2, mean=20))
    found, times = (
        vf.backtest(log, **CASES, as_of=day(300), folds=3),
        log.pivot(index="id", columns="stage")["at"],
    )
    assert len(found.dates) == 3 and found.overall.episodes == sum(
        each.episodes for each in found.dates.values()
    )
    for date, score in found.dates.items():
        date = pd.Timestamp(date)
        left = (times.closed.clip(upper=day(300)) - date).dt.days[
            (times.open < date) & (times.closed >= date)
        ]
        assert (score.episodes, score.observed_total) == (len(left), left.sum())
        assert score.watched == (day(300) - date).days
        own = vf.fit(log, **CASES, as_of=date, horizon=score.watched).predict(log, as_of=date)
        assert score.predicted_total == pytest.approx(own.sum(), rel=0.05)
    assert "Kaplan–Meier" in str(found) and 0.7 < found.overall.held < 0.9


def test_customers_are_set_beside_their_past_averages():
    log = customers(800, 500, 300, life=120)
    found = vf.backtest(log, **SHOP, horizon=40, folds=2)
    assert (
        found.overall.loss < 0.9 * found.overall.simple_loss and found.ranks and "past average" in str(found)
    )
    assert found.overall.predicted_total == pytest.approx(found.overall.observed_total, rel=0.2)


def test_a_fits_errors_are_those_of_its_rolling_test():
    fit = vf.fit(until(waits(3000, 400, mean=15), 400), **CASES)
    overall = fit.backtest["overall"]
    assert fit.held_out == fit.open_backtest and fit.open_backtest["rmse"] == pytest.approx(15, rel=0.15)
    assert overall["loss"] == pytest.approx(overall["simple_loss"], rel=0.02)  # the curve is the truth here
    assert fit.forecast["chosen"] in fit.forecast["candidates"]


def test_the_report_lists_the_cases_that_are_furthest_past_their_usual_time():
    fast, slow = (
        waits(700, 200, shape=3, mean=5),
        waits(700, 200, shape=3, mean=60, seed=1).eval("id = id + 700"),
    )
    stuck = pd.DataFrame({"id": [5000], "at": [day(185)], "stage": "open", "kind": "fast"})
    log = until(pd.concat([fast.assign(kind="fast"), slow.assign(kind="slow"), stuck]), 200)
    fit = vf.fit(log, **CASES | {"state": "stage,kind"})
    assert fit.open_cases["overdue"][0]["case"] == "5000"
    assert "furthest past what is usual" in fit.report("page.html").read_text()


def test_a_column_that_only_marks_the_outcome_is_not_said_to_matter():
    rng, log = np.random.default_rng(0), waits(2000, 300, mean=10)
    good = np.tile(rng.random(2000) < 0.5, 2)
    won = rng.random(4000) < np.where(good, 0.7, 0.3)
    log = log.assign(
        source=np.where(good, "fair", "ad"),
        stage=log.stage.where(log.stage == "open", np.where(won, "won", "lost")),
    )
    fit = vf.fit(
        until(log, 300),
        episode="id",
        time="at",
        state="stage,source",
        outcome="stage=won",
        terminal="stage=won,lost",
    )
    assert "most is source." in fit.answer()[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 0}, "folds"), ({"as_of": "last-row"}, "share a calendar"), ({"as_of": day(8)}, "too short")],
)
def test_what_cannot_be_backtested_is_refused(options, message):
    with pytest.raises(vf.InputError, match=message):
        vf.backtest(waits(300, 100, mean=5), **CASES | options)
