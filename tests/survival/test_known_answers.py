"""Values in calendar time, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from exports import CASES, SHOP, customers, day, mean_wait, until, waits
from scipy import stats

import valuefn as vf
from valuefn.survival.kaplan_meier import KaplanMeier


def lengths(log, days):
    """How long each case was watched, and whether it closed."""
    times = until(log, days).pivot(index="id", columns="stage", values="at")
    return (times.closed.fillna(day(days)) - times.open) / pd.Timedelta(days=1), times.closed.notna()


@pytest.mark.parametrize(
    "method", [None, "mc", "batch-td", "certainty-equivalence", "td", "lambda-return", "replay"]
)
def test_with_a_constant_hazard_the_mean_is_the_time_at_risk_over_the_endings(method):
    log = waits(3000, 120)
    watched, closed = lengths(log, 120)
    result = vf.fit(until(log, 120), method, **CASES)
    assert result.start_value == pytest.approx(watched.sum() / closed.sum(), rel=0.03)
    assert result.as_of == until(log, 120)["at"].max().isoformat()


def test_each_case_is_watched_only_to_its_last_row_if_the_user_says_so():
    watched, closed = lengths(log := waits(500, 90), 90)
    result = vf.fit(until(log, 90), "mc", **CASES, as_of="last-row")
    assert result.start_value == pytest.approx(watched[closed].mean())


def test_the_curve_is_kaplan_and_meiers():
    watched, closed = (each.to_numpy() for each in lengths(waits(400, 90, shape=1.5), 90))
    theirs = stats.ecdf(stats.CensoredData.right_censored(watched, ~closed)).sf
    times = np.linspace(0, 60, 50)
    assert KaplanMeier.of(watched, closed).survival(times) == pytest.approx(theirs.evaluate(times))


def test_with_no_state_the_value_up_to_a_horizon_is_the_area_under_that_curve():
    watched, closed = lengths(log := waits(400, 90, shape=0.7), 90)
    curve = stats.ecdf(stats.CensoredData.right_censored(watched, ~closed)).sf
    area = curve.evaluate(np.linspace(0, 40, 100_001)).mean() * 40
    assert vf.fit(log, "lstd", **CASES, as_of=day(90), horizon=40).start_value == pytest.approx(
        area, rel=0.01
    )


@pytest.mark.parametrize("shape", [0.6, 1, 2])
@pytest.mark.parametrize("span", [60, 360])
@pytest.mark.parametrize("method", [None, "lstd"])
@pytest.mark.slow
def test_falling_and_rising_hazards_are_right_or_said_to_be_extrapolated(shape, span, method):
    result = vf.fit(until(waits(8000, span, shape), span), method, **CASES)
    assert result.horizon is None and result.forecast["determined"] == ((shape, span) != (0.6, 60))
    if result.forecast["determined"]:
        assert result.start_value == pytest.approx(30, rel=0.05)
    else:
        assert result.start_interval[0] < 30 < result.start_interval[1] and "extrapolated" in str(result)


@pytest.mark.parametrize("shape", [0.6, 2])
def test_the_mean_up_to_a_horizon_is_right_in_a_short_log(shape):
    result = vf.fit(until(waits(8000, 60, shape), 60), **CASES, horizon=50)
    assert result.start_value == pytest.approx(mean_wait(shape, 50), rel=0.03)


def test_a_step_is_discounted_by_gamma_to_the_power_of_its_length():
    log = pd.DataFrame(
        {"id": 1, "at": day([0, 3, 17]), "s": [*"abc"], "paid": [1, 10, 100], "end": [0, 0, 1]}
    )
    columns = {"episode": "id", "time": "at", "state": "s", "reward": "paid", "terminal": "end"}
    result = vf.fit(log, "lstd", **columns, gamma=0.5, gamma_per="week")
    assert result.predict([*"abc"]) == pytest.approx(
        [1 + 10 * 0.5 ** (3 / 7) + 100 * 0.5 ** (17 / 7), 35, 100]
    )


def test_rewards_at_a_steady_rate_are_worth_the_rate_over_the_log_of_the_discount():
    rng = np.random.default_rng(0)
    rows = rng.poisson(0.2 * 300, 400)
    times = day(rng.uniform(0, 300, rows.sum()))
    log = pd.DataFrame({"id": np.repeat(range(400), rows), "at": times, "kind": "a", "paid": 5.0})
    result, worth = vf.fit(log, **SHOP, gamma=0.97, gamma_per="day"), 0.2 * 5 / np.log(1 / 0.97)
    assert result.predict(log, as_of=day(300)).mean() == pytest.approx(worth, rel=0.03)
    assert result.start_value == pytest.approx(5 + worth, rel=0.03)


def test_discounted_time_to_go():
    result = vf.fit(until(waits(6000, 120), 120), "lstd", **CASES, gamma=0.98, gamma_per="day")
    assert result.start_value == pytest.approx(1 / (1 / 30 - np.log(0.98)), rel=0.03)


@pytest.mark.parametrize(("shape", "left"), [(1, 30), (2, 12.2)])
def test_the_time_left_after_a_silence_of_forty_days(shape, left):
    result = vf.fit(until(waits(8000, 240, shape), 240), "lstd", **CASES)
    asked = pd.DataFrame({"id": [1], "at": [day(0)], "stage": ["open"]})
    assert result.predict(asked, as_of=day(40)) == pytest.approx([left], rel=0.12)


def test_customers_who_leave_without_a_word():
    log = customers(4000, 720, joining=540)
    result = vf.fit(log, **SHOP, as_of=day(540), horizon="180days")
    judged = vf.evaluate_log(result, log, as_of=day(540))
    assert judged.predicted_total == pytest.approx(judged.observed_total, rel=0.1)
    assert judged.rmse < 0.8 * judged.baseline_rmse
    assert result.predict(log, as_of=day(540)).min() >= 0


@pytest.mark.parametrize(
    ("options", "days"),
    [({"horizon": 60}, 200 * (1 - np.exp(-0.3))), ({"gamma": 0.7, "gamma_per": "year"}, 167.3)],
)
def test_a_new_customer_is_worth_a_first_purchase_and_those_of_the_days_they_stay(options, days):
    result = vf.fit(customers(3000, 700, joining=300), "lstd", **SHOP, **options)
    assert result.start_value == pytest.approx(32 * (1 + days / 20), rel=0.06)


def test_endless_episodes_get_a_stated_horizon():
    result = vf.fit(customers(300, 400, joining=100).assign(left=0), **SHOP, terminal="left")
    assert result.horizon == 365.25 and "within 365.25 days" in str(result)


def test_silence_counts_against_the_slower_team():
    slow, fast = waits(1500, 30, mean=60, seed=1), waits(1500, 120, mean=30, seed=2)
    slow = slow.assign(id=slow.id + 1500, at=slow["at"] + pd.Timedelta(days=90), team="slow")
    log = until(pd.concat([slow, fast.assign(team="fast")]), 120)
    assert vf.fit(log, **CASES, action="team", goal="min").model.act(["open"]) == "fast"


def spells(count=6000, seed=0):
    """Lives with a mean of 30 × Γ(1.5) days, watched for a while from some age on."""
    rng = np.random.default_rng(seed)
    life, entry = 30 * rng.weibull(2, count), rng.uniform(-10, 30, count).clip(min=0)
    exit = np.minimum(life, entry + rng.uniform(0, 80, count))
    return pd.DataFrame({"entry": entry, "exit": exit, "failed": life == exit, "kind": "pump"})[life > entry]


@pytest.mark.parametrize("ending", [{"until": "exit"}, {"duration": "length"}])
def test_spells_that_were_entered_late(ending):
    log = spells().eval("length = exit - entry")
    result = vf.fit(log, time="entry", state="kind", terminal="failed", **ending)
    assert result.start_value == pytest.approx(26.59, rel=0.03)


def test_spells_by_their_lengths_and_by_their_dates_agree_with_events():
    watched, closed = lengths(log := waits(2000, 120), 120)
    times = until(log, 120).pivot(index="id", columns="stage", values="at").assign(kind="a")
    events = vf.fit(log, "lstd", **CASES, as_of=day(120)).start_value
    dated = vf.fit(times, "lstd", time="open", until="closed", state="kind", as_of=day(120))
    table = pd.DataFrame({"days": watched, "closed": closed, "kind": "a"})
    measured = vf.fit(table, "lstd", duration="days", terminal="closed", state="kind")
    assert [dated.start_value, measured.start_value] == pytest.approx([events, events], rel=1e-4)
    assert len(dated.predict(times, as_of=day(120))) == (~closed).sum()
