"""What real exports have, each with a truth that is known."""

import numpy as np
import pandas as pd
import pytest
from drawn_exports import export, judged
from exports import CASES, SHOP, customers, day, until, waits

import valuefn as vf

SPELLS = {"time": "open", "until": "closed", "state": "kind", "time_to_go": "days"}


def spells(count=900, span=300, mean=20):
    """One row a case, exported on day `span`."""
    table = waits(count, span, mean=mean).pivot(index="id", columns="stage", values="at").reset_index()
    table = table.assign(closed=table.closed.where(table.closed < day(span)), kind=np.resize([*"xy"], count))
    return table.assign(status=np.where(table.closed.isna(), "open", "done"))


@pytest.mark.parametrize("seed", [3, 6, 7, 28, 32, 36])
@pytest.mark.slow
def test_drawn_exports_are_forecast_well(seed):
    found = judged(export(seed, scale=0.5))
    assert 0.85 < found["total"] < 1.15 and 0.72 < found["held"] < 0.88 and 1 / 1.6 < found["claim"] < 1.6


def test_spells_with_wrong_ends_give_what_clean_ones_do():
    table = spells()
    clean, (done, waiting) = (
        vf.fit(table, **SPELLS),
        (table.index[table.status == s] for s in ("done", "open")),
    )
    table.loc[waiting[:4], "closed"] = day([420, 470, 600, 601])
    table.loc[done[:600:60], "closed"] = pd.NaT
    table.loc[done[1:600:100], "closed"] = table.open - pd.Timedelta(days=3)
    fit = vf.fit(table, **SPELLS, terminal="status=done")
    assert fit.start_value == pytest.approx(clean.start_value, rel=0.03) and fit.unfinished == len(waiting)
    assert all(
        told in " ".join(fit.notes)
        for told in ("4 spells end long", "10 spells have fin", "6 spells end bef")
    )
    assert set(vf.predict(fit, table, as_of=day(300)).id) == set(table.id[waiting])


def test_spells_that_mostly_end_before_they_begin_are_refused():
    with pytest.raises(vf.InputError, match="negative one"):
        vf.fit(spells().dropna(), **SPELLS | {"time": "closed", "until": "open"})


def test_a_file_that_is_newest_first_has_its_ties_backwards_too():
    log = vf.example_log(400).to_pandas()
    log["at"], columns = log["at"].dt.normalize(), CASES | {"episode": "ticket"}
    forwards, backwards = (vf.fit(each, "mc", **columns) for each in (log, log[::-1]))
    assert (backwards.unfinished, backwards.start_value) == (forwards.unfinished, forwards.start_value)


def test_whole_days_give_whole_days_and_leave_out_the_day_itself():
    log = waits(4000, 200, mean=3)
    log["at"], now = log["at"].dt.normalize(), day(200)
    found = vf.predict(vf.fit(log, **CASES, as_of=now), log, as_of=now, within="1day")
    stay = np.exp(-1 / 3)  # the days left are geometric, from 0
    assert (found["at"] < now).all() and not (found[["q10", "q50", "q90"]] % 1).any(axis=None)
    assert found.value.mean() == pytest.approx(stay / (1 - stay), rel=0.08)
    assert found.p_within.mean() == pytest.approx(1 - stay**2, abs=0.04)


@pytest.mark.parametrize("form", ["text", "frame", "parquet"])
def test_hours_and_weekdays_are_local(form):
    opened = pd.date_range("2025-02-20 23:00", periods=60, freq="D", tz="America/New_York")
    log = pd.DataFrame({"id": [*range(60)] * 2, "at": opened.append(opened + pd.Timedelta(hours=5))})
    log["stage"] = ["open"] * 60 + ["closed"] * 60
    log.to_csv("text.csv", index=False), log.to_parquet("log.parquet")
    given = {"text": "text.csv", "frame": log, "parquet": "log.parquet"}[form]
    states = pd.DataFrame(vf.fit(given, "mc", **CASES | {"state": "@hour,@weekday"}).model.states)
    assert set(states["@hour"]) == {23} and len(states) == 7


@pytest.mark.parametrize("method", [None, "lstd"])
def test_an_export_of_the_recent_and_the_open_cases(method):
    log = waits(15_000, 500, shape=0.7, mean=12)
    log = log[log.id.isin(log.id[log["at"] > day(440)])]
    fit = vf.fit(log, method, **CASES, as_of=day(500))
    assert fit.start_value == pytest.approx(12, rel=0.1) and fit.forecast["window"][:10] == str(
        day(440).date()
    )


def test_cases_that_never_end():
    log = waits(3000, 400, mean=15)
    log = until(log[(log.stage == "open") | (log.id % 4 > 0)], 400)
    fit = vf.fit(log, **CASES)
    assert fit.start_value == pytest.approx(15, rel=0.1) and fit.horizon is None
    assert fit.forecast["p_never"] == pytest.approx(0.25, abs=0.03) and "never to end" in str(fit)
    found = vf.predict(fit, log, as_of=day(400), within=30)
    stale, fresh = found[found.idle > 150], found[found.idle < 3]
    assert (stale.p_never > 0.9).all() and np.isinf(stale.q50).all() and (stale.p_within < 0.05).all()
    assert stale.due.isna().all() and not stale.determined.any() and np.isfinite(fresh.q50).all()
    won = vf.fit(log, **CASES | {"time_to_go": None, "outcome": "stage=closed"})
    assert won.start_value == pytest.approx(0.75, abs=0.03)


def test_no_date_is_given_for_a_mean_that_is_extrapolated_or_cut():
    young, old = until(waits(600, 50, mean=150), 50), until(waits(2000, 600), 600)
    assert vf.predict(vf.fit(young, **CASES), young, as_of=day(50)).due.isna().all()
    assert vf.predict(vf.fit(old, **CASES, horizon=20), old, as_of=day(600)).due.isna().all()
    assert vf.predict(vf.fit(old, **CASES), old, as_of=day(600)).due.notna().mean() > 0.95


def test_drift_is_followed_and_named():
    log = pd.concat([waits(4000, 200, mean=4), waits(1200, 60, mean=9, seed=1).eval("id = id + 4000")])
    log.loc[log.id >= 4000, "at"] += pd.Timedelta(days=200)
    fit = vf.fit(log, **CASES, as_of=day(260))
    assert fit.predict(log, as_of=day(260)).mean() == pytest.approx(9, rel=0.12) and "drifts" in str(fit)
    assert "drifts" not in str(vf.fit(until(log, 200), **CASES))


def test_wins_that_come_sooner_than_losses():
    rng = np.random.default_rng(0)
    began, won = rng.uniform(0, 300, 3000), rng.random(3000) < 0.4
    end = began + np.where(won, rng.exponential(10, 3000), rng.gamma(5, 20, 3000))
    deals = pd.DataFrame({"id": range(3000), "open": day(began), "closed": day(end).where(end < 300)})
    deals["result"] = pd.Series(np.where(won, "won", "lost")).where(end < 300)
    fits = [vf.fit(deals, time="open", until="closed", outcome=f"result={end}") for end in ("won", "lost")]
    assert [each.start_value for each in fits] == pytest.approx([0.4, 0.6], abs=0.03)
    wins, losses = (each.predict(deals, as_of=day(300)) for each in fits)
    assert wins + losses == pytest.approx(1, abs=0.02)
    with pytest.raises(vf.InputError, match="--until"):
        vf.fit(deals, episode="id", time="open", outcome="result=won")


@pytest.mark.parametrize("paid", [{"reward": "total"}, {"reward": "fee", "reward_per": "10days"}])
def test_subscriptions_earn_as_they_go(paid):
    table = spells(2500, 400, mean=100).eval("fee = 10 + 20 * (kind == 'y')")
    table["total"] = table.fee * (table.closed.fillna(day(400)) - table.open) / pd.Timedelta(days=10)
    columns = SPELLS | {"time_to_go": None}
    fit = vf.fit(table, **columns, **paid, as_of=day(400))
    assert fit.predict([*"xy"]) == pytest.approx([100, 300], rel=0.08)
    found = vf.predict(fit, table, as_of=day(400))
    assert found.groupby("kind").value.mean().tolist() == pytest.approx([100, 300], rel=0.12)
    with pytest.raises(vf.InputError, match="--reward-per"):
        vf.fit(table, **columns, reward="fee")


def test_an_order_that_is_cancelled_changes_nothing():
    log = customers(400, 300, 200)
    wrong = pd.DataFrame({"id": 7, "at": day([250, 251]), "kind": "retail", "paid": [90_000, -90_000]})
    clean, spoiled = (
        vf.fit(each, **SHOP, horizon=60, as_of=day(300)).predict(each, as_of=day(300))
        for each in (log, pd.concat([log, wrong]))
    )
    assert spoiled.sum() == pytest.approx(clean.sum(), rel=0.05) and spoiled.max() < 1.2 * clean.max()


def test_refunds_that_match_no_order_are_taken_off():
    log = customers(1500, 400, 200, life=1e9)
    log.loc[log.index % 4 == 3, "paid"] *= -0.5
    scores = vf.evaluate_log(vf.fit(log, **SHOP, horizon=90, as_of=day(300)), log, as_of=day(300))
    assert scores.predicted_total == pytest.approx(scores.observed_total, rel=0.08)


def test_a_missed_bill_means_that_a_subscriber_has_gone():
    rng = np.random.default_rng(0)
    bills = rng.geometric(0.08, 700)
    ids = np.repeat(np.arange(700), bills)
    times = rng.integers(0, 500, 700)[ids] + 28 * (
        np.arange(len(ids)) - np.repeat(bills.cumsum() - bills, bills)
    )
    log = pd.DataFrame({"id": ids, "at": day(times), "paid": 10.0})
    fit = vf.fit(log, episode="id", time="at", reward="paid", horizon="12weeks", as_of=day(500))
    found = vf.predict(fit, log, as_of=day(500))
    assert found.value[found.idle < 24].mean() == pytest.approx(10 * sum(0.92 ** np.arange(1, 4)), rel=0.08)
    assert found.value[found.idle > 38].max() < 1


def test_customers_who_are_still_buying_need_a_horizon():
    log = customers(200, 300, 250)
    with pytest.raises(vf.InputError, match="--horizon"):
        vf.fit(log, **SHOP)
    assert vf.fit(log, **SHOP, as_of="last-row").start_value == pytest.approx(log.paid.sum() / 200, rel=0.1)


def test_as_of_needs_the_column_that_says_which_episodes_ended():
    log = waits(200, 100).assign(team="a")
    fit = vf.fit(log, **CASES | {"state": "team"})
    with pytest.raises(vf.InputError, match="'stage'"):
        fit.predict(log.drop(columns="stage"), as_of=day(50))


def test_units_that_were_entered_late_get_the_same_values_together_and_alone():
    rng = np.random.default_rng(0)
    life, age = 50 * rng.weibull(3, 1500), rng.uniform(0, 45, 1500)
    log = pd.DataFrame(
        {"make": "a", "age": age, "end": np.minimum(life, age + 40), "failed": life < age + 40}
    )
    fit = vf.fit(
        log[life > age], state="make", time="age", until="end", terminal="failed", horizon=200, out="run"
    )
    fleet = pd.DataFrame({"make": "a", "age": [0, 30, 50]})
    assert vf.load("run").predict(fleet) == pytest.approx([44.6, 20.2, 11.6], rel=0.1)
    assert fit.predict(fleet).tolist() == [fit.predict(row)[0] for row in fleet.to_dict("records")]


@pytest.mark.parametrize("spread", [0.01, 30])
def test_a_cohort_that_takes_long_to_end_has_no_window(spread):
    rng = np.random.default_rng(0)
    began = rng.uniform(0, spread, 600)
    times = day(np.append(began, began + rng.normal(100, 15, 600)))
    fit = vf.fit(
        pd.DataFrame({"id": [*range(600)] * 2, "at": times, "stage": np.repeat(["open", "closed"], 600)}),
        **CASES,
    )
    assert fit.forecast["window"] is None and fit.start_value == pytest.approx(100, rel=0.03)


def test_stages_are_chained_in_a_log_that_is_shorter_than_its_cases():
    rng = np.random.default_rng(0)
    times = np.vstack([rng.uniform(0, 200, 3000), rng.exponential(40, (8, 3000))]).cumsum(axis=0)
    stages = np.repeat([*"abcdefgh", "closed"], 3000)
    log = until(pd.DataFrame({"id": [*range(3000)] * 9, "at": day(times.ravel()), "stage": stages}), 200)
    fit = vf.fit(log, **CASES)
    found = vf.predict(fit, log, as_of=day(200)).groupby("stage").value.mean()
    assert [fit.start_value, found.a, found.d] == pytest.approx([320, 320, 200], rel=0.3)


def test_rows_that_seldom_pay_have_quantiles_of_nothing():
    log = customers(800, 400, 200, life=1e9)
    log["paid"] = 100.0 * (np.random.default_rng(0).random(len(log)) < 0.01)
    found = vf.predict(vf.fit(log, **SHOP, horizon=30), log, as_of=day(400))
    assert (found.q50 == 0).all() and (found.q90 == 0).mean() > 0.95 and 1 < found.value.mean() < 2.2


def test_purchases_that_are_dated_by_their_month():
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(500), rng.poisson(0.02 * 730, 500))
    log = pd.DataFrame(
        {"id": ids, "at": day(rng.uniform(0, 730, len(ids))).to_period("M").start_time, "paid": 10}
    )
    fit = vf.fit(log, episode="id", time="at", reward="paid", horizon="1year", as_of=day(730))
    assert fit.predict(log, as_of=day(730)).mean() == pytest.approx(73, rel=0.08)
