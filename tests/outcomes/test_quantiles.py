"""The distribution of outcomes, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from exports import CASES, SHOP, customers, day, reviews, until, waits
from scipy import stats
from typer.testing import CliRunner

import valuefn as vf
from valuefn.batch.quantiles import KNOTS, calibration_of
from valuefn.cli.app import app

LEVELS = np.array([0.1, 0.5, 0.9])


def chain(rewards, rng, cut=0.5):
    """Episodes through the states 0, 1, 2 and so on, of which this share is cut at a random row."""
    count, length = rewards.shape
    seen = np.where(rng.random(count) < cut, rng.integers(2, length + 1, count), length + 1)
    episode, state = np.indices(rewards.shape).reshape(2, -1)
    log = pd.DataFrame({"episode": episode, "state": state, "reward": rewards.ravel()})
    return log.assign(terminated=(state == length - 1) & (seen[episode] > length))[state < seen[episode]]


@pytest.mark.parametrize("options", [{}, {"lam": 0}, {"lam": 0.7}, {"method": "mc"}])
def test_sums_of_exponential_rewards_are_gamma(options):
    rng = np.random.default_rng(0)
    model = vf.fit(chain(rng.exponential(2, (4000, 6)), rng), **options).model
    exact = stats.gamma.ppf(LEVELS, 6 - np.arange(6)[:, None], scale=2)
    assert model.quantiles(range(6)) == pytest.approx(exact, rel=0.07, abs=0.05)


def test_discounted_normal_rewards_stay_normal():
    rng = np.random.default_rng(1)
    model = vf.fit(chain(rng.normal(1, 1, (4000, 5)), rng), gamma=0.5).model
    weights = 0.5 ** np.arange(5)
    exact = stats.norm.ppf(LEVELS, weights.sum(), np.linalg.norm(weights))
    assert model.quantiles([0])[0] == pytest.approx(exact, abs=0.12)


@pytest.mark.parametrize("lam", [0, 1])
def test_steps_to_go_are_geometric_far_beyond_where_episodes_are_cut(lam):
    lengths = np.random.default_rng(2).geometric(0.05, 5000)
    rows = np.minimum(lengths, 14) + 1  # about half are longer
    log = pd.DataFrame({"episode": np.repeat(range(5000), rows), "state": "open"})
    log.loc[(np.cumsum(rows) - 1)[lengths <= 14], "state"] = "closed"
    model = vf.fit(log, time_to_go="steps", terminal="state=closed", lam=lam).model
    found = model.quantiles(["open", "closed"])
    assert found[0] == pytest.approx(stats.geom.ppf(LEVELS, 0.05), abs=1, rel=0.07) and not (found % 1).any()
    assert not found[1].any()
    assert model.within(["open", "closed"], 10) == pytest.approx([stats.geom.cdf(10, 0.05), 1], abs=0.03)


def test_lambda_decides_whether_an_episode_keeps_its_hidden_pace():
    pace = np.random.default_rng(3).choice([1.0, 3.0], (1000, 1))
    log = chain(np.tile(pace, 8), np.random.default_rng(0), cut=0)
    whole, chosen, markov = (
        vf.fit(log, lam=lam, reward_on="leaving").model.quantiles([0])[0] for lam in (1, None, 0)
    )
    assert whole[[0, 2]].tolist() == chosen[[0, 2]].tolist() == [8, 24]
    assert 8 <= markov[0] < markov[1] == 16  # a binomial sum, whose tails calibration widens


def test_states_of_one_mean_keep_their_own_spreads():
    rng = np.random.default_rng(4)
    state = rng.integers(3, size=6000)
    spreads = np.array([0.1, 1, 10])
    log = {"episode": range(6000), "state": state, "reward": rng.normal(5, spreads[state])}
    found = vf.fit(log).model.quantiles(range(3), [0.1, 0.9])
    assert np.diff(found).ravel() == pytest.approx(2 * 1.2816 * spreads, rel=0.08)


def test_quantiles_follow_a_steep_value_and_never_cross():
    rng = np.random.default_rng(5)
    x, fresh = rng.uniform(0, 10, (2, 3000))
    model = vf.fit({"episode": range(3000), "x": x, "reward": rng.normal(100 * x, 1 + x)}, state="x").model
    levels = np.linspace(0.01, 0.99, 50)
    found = model.quantiles(fresh[:, None], levels)
    assert (np.diff(found) >= 0).all()
    ranks = stats.norm.cdf(found, 100 * fresh[:, None], 1 + fresh[:, None])
    assert np.abs(ranks.mean(axis=0) - levels).max() < 0.04 and np.abs(ranks - levels).mean() < 0.05


@pytest.mark.parametrize("shape", [1.0, 2.0])
def test_open_cases_get_the_quantiles_of_what_is_left_of_their_waits(shape):
    log = waits(5000, 60, shape)
    fit = vf.fit(until(log, 60), **CASES, as_of=day(60), horizon=200)
    assert fit.unfinished > 0.4 * fit.episodes
    wait = stats.weibull_min(shape, scale=30 / stats.weibull_min(shape).mean())
    assert fit.model.quantiles(["open"], [0.1, 0.5, 0.8])[0] == pytest.approx(
        wait.ppf([0.1, 0.5, 0.8]), rel=0.12
    )
    vf.predict(fit, log, "open.csv", as_of=day(60), within="2weeks")
    found = pd.read_csv("open.csv").query("idle < 35")
    lasted = wait.sf(found.idle)
    for column, level in zip(("q10", "q50"), LEVELS, strict=False):
        assert np.mean(1 - wait.sf(found.idle + found[column]) / lasted) == pytest.approx(level, abs=0.03)
    assert np.abs(found.p_within - 1 + wait.sf(found.idle + 14) / lasted).mean() < 0.04


def test_history_sharpens_the_quantiles_and_their_coverage_is_reported():
    fit = vf.fit(log := reviews(), **CASES)
    found = fit.model.quantiles(log)[log.stage == "review"]
    post = log.id[log.stage == "review"].isin(log.id[log.stage == "post"])
    for own, mean in ((post, 20), (~post, 2)):
        assert np.median(found[own], axis=0) == pytest.approx(
            stats.gamma.ppf(LEVELS, 9, scale=mean / 9), rel=0.12
        )
    low, _, high = fit.model.quantiles(["review"])[0]
    assert low < 2 and high > 20
    for scores in (fit.quantiles, fit.open_quantiles, vf.evaluate_log(fit, log, as_of=day(200)).quantiles):
        assert scores["coverage"] == pytest.approx(LEVELS, abs=0.12)
    assert "under q90" in str(fit)


def test_what_customers_spend_within_a_horizon_is_covered():
    log = customers(2000, 500, 200)
    fit = vf.fit(log, **SHOP, as_of=day(300), horizon=180)
    assert vf.evaluate_log(fit, log, as_of=day(300)).quantiles["coverage"] == pytest.approx(LEVELS, abs=0.05)


def test_calibration_mends_forecasts_that_are_too_sure_and_leaves_true_ones():
    outcomes = np.random.default_rng(0).normal(size=5000)
    assert calibration_of(stats.norm.cdf(outcomes), 5000) == pytest.approx(KNOTS, abs=0.01)
    mended = calibration_of(stats.norm.cdf(outcomes, scale=0.5), 5000)
    assert mended == pytest.approx(stats.norm.cdf(2 * stats.norm.ppf(KNOTS)), abs=0.03)


def test_predict_writes_the_columns_that_are_asked_for():
    vf.fit(log := until(waits(300, 200), 200), **CASES, out="run")
    log.to_csv("log.csv", index=False)
    vf.predict("run", "log.csv", "usual.csv")
    assert [*pd.read_csv("usual.csv")][3:] == ["value", "value_low", "value_high", "q10", "q50", "q90"]
    flags = "--quantiles 0.975,0.25 --within 36hours --explain"
    assert not CliRunner().invoke(app, f"predict run log.csv --out asked.csv {flags}").exit_code
    asked = pd.read_csv("asked.csv")
    assert [*asked][6:] == ["q25", "q97.5", "p_within", "reason_1", "reason_2", "reason_3"]
    assert asked.p_within.to_numpy() == pytest.approx(vf.load("run").within(log, 1.5))


def test_what_a_model_cannot_answer_is_refused():
    timed = vf.fit(until(waits(300, 200), 200), **CASES, horizon=20).model
    for levels in ("10,50", "median", [], [0, 1]):
        with pytest.raises(vf.InputError, match="between 0 and 1"):
            timed.quantiles(["open"], levels)
    with pytest.raises(vf.InputError, match="looks 20 days ahead"):
        timed.within(["open"], "3weeks")
    tiny = vf.fit({"episode": range(5), "state": ["a"] * 5, "reward": range(5)}).model
    with pytest.raises(vf.InputError, match="--time-to-go"):
        tiny.within(["a"], 3)
    with pytest.raises(vf.InputError, match="10 episodes"):
        tiny.quantiles(["a"])
