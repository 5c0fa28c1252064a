"""`--outcome`, and intervals that do not claim more than the log shows."""

import numpy as np
import pandas as pd
import pytest
from exports import day, games
from scipy import stats

import valuefn as vf

GAMES = {"episode": "game", "state": "lead,left"}
SMALL = {"episode": "game", "state": "ahead"}


def small_games():
    return games(200, 4).assign(ahead=lambda log: np.sign(log.lead))


def test_win_probabilities_match_the_random_walk():
    fit, fresh = vf.fit(games(1500, 30), **GAMES, outcome="won", out="run"), games(300, 30, seed=1)
    exact = stats.norm.cdf(fresh.lead / np.sqrt(fresh.left))
    found, intervals = vf.load("run").predict(fresh), fit.model.intervals(fresh)
    assert np.sqrt(np.mean((found - exact) ** 2)) < 0.035
    assert found[exact > 0.9999].mean() > 0.985
    assert np.nanmin(intervals) >= 0 and np.nanmax(intervals) <= 1
    scores = vf.evaluate_log(fit, fresh)
    assert scores.brier == pytest.approx(np.mean((found - fresh.won) ** 2))
    assert scores.log_loss == pytest.approx(-np.log(np.where(fresh.won, found, 1 - found)).mean(), rel=1e-3)
    assert fit.held_out["log_loss"] < 0.8 * fit.held_out["baseline_log_loss"]
    assert "the chance of won" in str(fit) and "Brier" in str(fit) and "Brier" in str(scores)
    with pytest.raises(vf.InputError, match="probability"):
        fit.model.quantiles(fresh)


def test_a_logistic_chance_is_never_certain():
    rng = np.random.default_rng(0)
    (x, fresh), slopes = rng.normal(size=(2, 1500, 4)), [1.5, 1, 1, 0.5]
    log = pd.DataFrame(x, columns=[*"abcd"]).assign(won=rng.logistic(x @ slopes) > 0)
    vf.fit(log, state="a,b,c,d", outcome="won", out="run")
    found = vf.load("run").predict(fresh.clip(-2.5, 2.5))
    assert (
        np.abs(found - stats.logistic.cdf(fresh @ slopes)).mean() < 0.06 and 0 < found.min() < found.max() < 1
    )


def test_an_outcome_is_a_reward_on_the_last_row_however_it_is_written():
    log = small_games()
    last, words = log.left == 1, np.where(log.won, "Won", "lost")
    expected = vf.fit(log.assign(reward=1.0 * (log.won & last)), "mc", **SMALL).predict(log)
    for cells, flag in (
        (log.won, "won"),
        (log.won.astype(int).where(last), "Won"),
        (np.where(log.won, "Yes", "no"), "won"),
        (np.where(last, words, "n/a"), "won=won"),
    ):
        log.assign(won=cells).to_csv("games.csv", index=False)
        fit = vf.fit("games.csv", "mc", **SMALL, outcome=flag)
        assert fit.probability and fit.predict(log.drop(columns="won")) == pytest.approx(expected)


def test_episodes_with_no_outcome_yet_are_censored_and_open():
    log = small_games().assign(at=lambda log: day(log.game / 10 - log.left))
    known = log.assign(won=log.won.astype(float).where(log.left == 1))
    columns = SMALL | {"time": "at", "outcome": "won", "as_of": day(10)}
    fit = vf.fit(known, **columns)
    marked = vf.fit(log.assign(over=log.left == 1), **columns, terminal="over")
    assert fit.unfinished == marked.unfinished == len(fit.predict(known, as_of=day(10))) == 30
    assert fit.predict(log) == pytest.approx(marked.predict(log))
    with pytest.raises(vf.InputError, match="--terminal"):
        vf.fit(log, **columns)


def test_a_rating_keeps_to_its_scale_and_has_quantiles():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    fit = vf.fit(
        {"x": x, "stars": np.round(3 + 2 * x + rng.normal(size=600)).clip(1, 5)}, state="x", outcome="stars"
    )
    assert fit.episodes == 600 and not fit.probability
    for found in (fit.predict(x), fit.model.intervals(x), fit.model.quantiles(x)):
        assert found.min() >= 1 and found.max() <= 5


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"reward": "won"}, "--outcome won"),
        ({"won": lambda log: 2 * log.won - 1}, {"reward": "won"}, "--outcome won"),
        ({"won": "Won"}, {"outcome": "won"}, "--outcome 'won=VALUE'"),
        ({"won": "Won"}, {"outcome": "won=wn"}, "Choose from: Won"),
        ({"won": np.nan}, {"outcome": "won"}, "No episode finishes"),
        ({"won": np.nan}, {"outcome": "won", "terminal": "left=1"}, "nothing in column 'won'"),
        ({}, {"outcome": "won", "reward": "lead"}, "takes the place"),
    ],
)
def test_misuse_is_named(change, options, message):
    with pytest.raises(vf.InputError, match=message):
        vf.fit(small_games().assign(**change), **SMALL, **options)


def test_a_fee_that_repeats_is_summed():
    log = small_games().assign(fee=lambda log: 5 + log.game % 7, paying=lambda log: log.game % 2)
    assert "--outcome fee" in str(fit := vf.fit(log, "mc", **SMALL, reward="fee"))
    assert fit.start_value == pytest.approx(20, abs=1)
    assert "--outcome" not in str(vf.fit(log, **SMALL, reward="paying", reward_on="leaving"))
    assert "--outcome" not in str(vf.fit(log, episode="game", state="paying", reward="paying"))


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("state", ["kind", "kind,x"])
def test_intervals_allow_for_a_rare_event_that_a_state_has_not_shown(state, noise):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"episode": range(6000), "kind": rng.integers(60, size=6000).astype(str)})
    log = log.assign(x=rng.random(6000), reward=rng.normal(0, noise, 6000) - 100 * (rng.random(6000) < 0.01))
    low, high = (
        vf.fit(log, "lstd", state=state, categorical="kind").model.intervals(log.drop_duplicates("kind")).T
    )
    assert np.mean((low < -1) & (high > -1)) > 0.93 and np.mean(high - low) < 10


def test_a_state_that_never_won_has_wilsons_interval():
    fit = vf.fit({"state": ["a"] * 50, "won": [0] * 50}, outcome="won")
    assert fit.start_interval == pytest.approx(
        [0, stats.binomtest(0, 50).proportion_ci(method="wilson").high], rel=1e-3
    )


@pytest.mark.filterwarnings("ignore::valuefn.UnfamiliarRows")
def test_intervals_widen_outside_the_log_and_then_end():
    rng = np.random.default_rng(0)
    x, kind = rng.uniform(0, 10, 3000), rng.integers(5, size=3000)
    log = {
        "episode": range(3000),
        "x": x,
        "kind": np.array([*"abcde"])[kind],
        "reward": rng.normal(3 * x + kind),
    }
    inside, near, unseen, far = vf.fit(log, state="x,kind").model.intervals(
        [(5, "c"), (10.8, "c"), (5, "z"), (30, "c")]
    )
    assert np.ptp(inside) < 1 and near[0] < 3 * 10.8 + 2 < near[1] and np.isnan(far).all()
    assert unseen[0] < 15 and unseen[1] > 19
