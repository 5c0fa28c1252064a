"""State columns that are not what they seem: numbers that are codes, and copies of the outcome."""

import numpy as np
import pandas as pd
import pytest

import valuefn as vf


def stores(codes, effects, seed=0, episodes=1500):
    """Two steps in one store. The second earns the store's effect, a multiple of `x`, and noise."""
    rng = np.random.default_rng(seed)
    which, x = np.repeat(rng.integers(len(codes), size=episodes), 2), np.repeat(rng.random(episodes), 2)
    log = pd.DataFrame({"episode": np.arange(len(x)) // 2, "store": codes[which], "x": x})
    return log.assign(reward=(effects[which] + 20 * x + rng.normal(size=len(x))) * (log.index % 2))


@pytest.mark.parametrize("codes", [1000.0 + 7 * np.arange(80), 250 + np.arange(80) / 100])
def test_codes_get_the_values_that_they_would_as_labels(codes, tmp_path):
    effects = np.random.default_rng(1).normal(0, 2, len(codes))
    log, state = stores(codes, effects), "store,x,@step"
    fit = vf.fit(log, state=state, lam=1, out=tmp_path / "run")
    assert fit.numbers_as_labels == ["store"]
    assert "'store' has a level" in str(fit)
    model, starts = vf.load(tmp_path / "run"), [(code, 0.5, 0) for code in codes]
    low, high = model.intervals(starts).T
    assert np.mean((low < effects + 10) & (high > effects + 10)) > 0.85
    unseen = model.predict([(code + 0.001, 0.5, 0) for code in codes])
    assert unseen == pytest.approx(np.full(80, effects.mean() + 10), abs=0.5)


def test_a_smooth_effect_stays_a_spline():
    sizes = np.arange(80.0)
    assert vf.fit(stores(sizes, np.sin(sizes / 10)), state="store,x,@step", lam=1).numbers_as_labels == []


def test_a_trend_with_exceptions_keeps_both():
    sizes = np.arange(0.0, 160, 2)
    fit = vf.fit(stores(sizes, sizes / 4 + 5 * (sizes % 14 == 0)), state="store,x,@step", lam=1)
    values = fit.predict([(size, 0.5, 1) for size in (138, 140, 145)])
    assert values == pytest.approx([44.5, 50, 46.5], abs=1.2)


def orders(seed=0, count=120):
    """Orders that earn at random for a random number of steps, with what is only known afterwards."""
    rng = np.random.default_rng(seed)
    episode = np.repeat(np.arange(count), rng.integers(2, 8, count))
    log = pd.DataFrame({"episode": episode, "x": rng.normal(size=len(episode))})
    log["reward"] = rng.exponential(size=len(log))
    log["to_come"] = log[::-1].groupby("episode").reward.cumsum()
    log["total"] = log.groupby("episode").reward.transform("sum")
    log["blurred"] = np.log(log.to_come + 1) + 0.001 * rng.normal(size=len(log))
    log["hint"] = log.to_come + rng.normal(size=len(log))
    log["won"] = (log.total > 4) & ~log.episode.duplicated(keep="last")
    log["result"] = np.where(log.total > 4, "won", "lost")
    log["signed_on"] = log.groupby("episode").x.transform("first").where(log.total > 4)
    log["left"] = log.groupby("episode").cumcount(ascending=False)
    return log.assign(one=1.0, won=log.won.astype(float), action=rng.integers(2, size=len(log)))


@pytest.mark.parametrize(
    ("state", "reward", "leaks"),
    [
        ("x,to_come", "reward", ["to_come"]),
        ("to_come", "reward", ["to_come"]),
        ("x,total,blurred", "reward", ["total", "blurred"]),
        ("result,@step", "won", ["result"]),
        ("x,signed_on", "won", ["signed_on"]),
        ("x,left", "one", ["left"]),
        ("x,hint", "reward", []),
        ("left,@step", "one", []),
    ],
)
def test_a_column_that_gives_away_the_outcome_is_named(state, reward, leaks):
    fit = vf.fit(orders(), state=state, reward=reward, lam=1)
    assert fit.leaks == leaks
    assert [name for name in state.split(",") if f"{name!r} gives away" in str(fit)] == leaks


def test_a_leak_is_named_beside_unfinished_episodes_and_actions():
    log = orders()
    log["terminated"] = (log.left == 0) & (log.episode % 3 > 0)
    log["to_come"] = log.to_come.where(log.episode % 3 > 0)
    assert vf.fit(log, state="x,to_come", action="action").leaks == ["to_come"]


def test_deterministic_problems_raise_no_alarm():
    rng = np.random.default_rng(0)
    clock = pd.DataFrame({"episode": np.arange(500) // 10, "t": np.arange(500) % 10, "x": rng.random(500)})
    rows = [
        (episode, max(x - max(t - y, 0), 0), max(y - t, 0))
        for episode, (x, y) in enumerate(rng.integers(1, 6, (200, 2)))
        for t in range(x + y)
    ]
    grid = pd.DataFrame(rows, columns=["episode", "t", "x"])
    for log in (clock, grid):
        fit = vf.fit(log.assign(reward=-1.0), state="t,x", lam=1)
        assert fit.held_out["rmse"] < 0.01
        assert fit.leaks == []
