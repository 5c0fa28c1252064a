"""Boosted trees and forests, the default's choice among functions, and reasons."""

import numpy as np
import pandas as pd
import pytest
from exports import CASES, day, reviews
from sklearn.ensemble import HistGradientBoostingRegressor

import valuefn as vf
from valuefn.batch.boosting import _fit_leaves
from valuefn.batch.forest import grow
from valuefn.batch.levels import Groups
from valuefn.batch.sklearn_internals import cross_entropy, trees_of


def one_step(reward, **columns):
    return {
        "log": pd.DataFrame(columns | {"episode": range(len(reward)), "reward": reward}),
        "state": [*columns],
    }


def corner(x):
    return 4.0 * ((x[0] > 0.3) & (x[1] > 0.6) & (x[2] < 0.7))


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("logistic", [False, True])
def test_fitting_the_leaves_again_gives_what_scikit_learn_found(logistic):
    rng = np.random.default_rng(0)
    x = rng.random((800, 3))
    y = (corner(x.T) + rng.random(800)) / 5
    loss = cross_entropy() if logistic else "squared_error"
    model = HistGradientBoostingRegressor(loss=loss, max_iter=8, learning_rate=0.3, l2_regularization=2).fit(
        x, y
    )
    trees, sums = (
        trees_of(model, 8),
        np.full(800, np.log(y.mean() / (1 - y.mean())) if logistic else y.mean()),
    )
    _fit_leaves(trees.leaves(x.T), y, logistic, 0.3, sums, np.zeros(trees.size), np.full(trees.size, 2.0))
    assert (1 / (1 + np.exp(-sums)) if logistic else sums) == pytest.approx(model.predict(x), abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_random_tree_has_enough_episodes_in_each_leaf_and_is_read_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    x, episodes = rng.normal(size=(3, 5000)).round(seed), np.sort(rng.integers(300, size=5000))
    x[rng.random(x.shape) < 0.2] = np.nan
    tree = grow(x, np.nan_to_num(x[:2].T, nan=3), episodes, 12, 20, rng)
    nodes, (leaves,) = np.zeros(5000, int), tree.leaves(x)
    while (inner := np.flatnonzero(tree.links[nodes, 0] >= 0)).size:
        seen = x[tree.links[nodes[inner], 0], inner]
        nodes[inner] = tree.links[
            nodes[inner], np.where(np.isnan(seen), 3, 1 + (seen > tree.thresholds[nodes[inner]]))
        ]
    assert (np.flatnonzero(tree.links[:, 0] < 0)[leaves] == nodes).all() and tree.size > 10
    sizes = pd.Series(episodes).groupby(leaves).agg(["size", "nunique"])
    assert len(sizes) == tree.size and sizes["size"].min() >= 20 and sizes["nunique"].min() >= 12


def test_the_prior_of_labels_is_the_ratio_of_variances():
    rng = np.random.default_rng(0)
    codes = rng.integers(2000, size=20_000)
    assert Groups.of(
        codes, np.arange(20_000), rng.normal(rng.normal(size=2000)[codes], 2)
    ).prior() == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("options", [{"method": "mc"}, {"method": "td", "lam": 0}, {}])
@pytest.mark.slow
def test_trees_learn_a_late_reward_from_episodes_that_are_cut(options):
    rng = np.random.default_rng(0)
    x, step = np.repeat(rng.random((3, 1000)), 5, axis=1), np.tile(range(5), 1000)
    log = pd.DataFrame(
        dict(zip("xyz", x, strict=True)) | {"episode": np.repeat(range(1000), 5), "step": step}
    )
    log = log.assign(reward=1 + (step == 4) * corner(x), terminated=step == 4)
    cut = log[(log.episode % 2 == 0) | (step <= log.episode % 3 + 1)]
    fit = vf.fit(cut, features="trees:rounds=40,rate=0.3", state="x,y,z,step", out="run", **options)
    assert rmse(vf.load("run").predict(log) - (5 - step + corner(x))) < 0.45
    assert fit.features.startswith("boosted trees")


def test_fitted_q_with_trees_finds_a_corner_and_stays_in_range():
    rng = np.random.default_rng(0)
    x, move = rng.random((3, 6000)), rng.integers(2, size=6000)
    log = dict(zip("xyz", x, strict=True)) | {"episode": np.arange(6000) // 20, "move": move}
    log |= {"reward": move * (corner(x) - 1), "terminated": np.zeros(6000, bool)}
    fit = vf.fit(log, features="trees:rounds=30,rate=0.3", state="x,y,z", action="move", gamma=0.9, out="run")
    model, fresh = vf.load("run"), rng.random((3, 1000))
    assert np.mean(model.best_actions(fresh.T) == (corner(fresh) > 0)) > 0.95 and fit.verdict == "better"
    assert np.abs(model.decisions.policy.q.values(fresh.T)).max() < 3 / (1 - 0.9)


def test_trees_refuse_settings_that_mean_nothing_to_them():
    log = one_step(np.arange(40.0), x=np.arange(40.0))
    for options in ({"alpha": 0.1}, {"steps": 100}, {"method": "lstd", "ridge": 1}, {"method": "tdc"}):
        with pytest.raises(vf.InputError, match=r"[Tt]rees"):
            vf.fit(**log, features="trees", **options)
    with pytest.raises(vf.InputError, match="trees"):
        vf.train("CartPole-v1", features="trees")


def test_the_default_takes_trees_for_a_corner_and_splines_for_a_curve():
    rng = np.random.default_rng(0)
    x, fresh = rng.random((2, 3, 3000))
    for truth, trees, most in ((corner, True, 0.3), (lambda x: np.sin(6 * x[0]) + x[1], False, 0.06)):
        fit = vf.fit(**one_step(rng.normal(truth(x), 0.5), x=x[0], y=x[1], z=x[2]))
        assert ("trees" in fit.features) == trees and rmse(fit.predict(fresh.T) - truth(fresh)) < most
        assert fit.held_out["beats_constant"]


def test_a_hundred_episodes_of_noise_are_not_overfitted():
    spreads, told = [], 0
    for rng in map(np.random.default_rng, range(6)):
        columns = {f"x{i}": rng.normal(size=100) for i in range(8)} if len(spreads) % 2 else {}
        log = one_step(
            rng.normal(size=100), **columns, kind=np.char.add("k", rng.integers(30, size=100).astype(str))
        )
        fit = vf.fit(**log)
        spreads.append(fit.predict(log["log"]).std())
        told += "no better than a constant" in str(fit)
    assert np.mean(spreads) < 0.15 and told >= 5


def test_thousands_of_labels_are_used_and_meaningless_ones_are_not():
    rng = np.random.default_rng(0)
    effect, (product, buyer) = rng.normal(0, 5, 2500), rng.integers(2500, size=(2, 25_000))
    log = one_step(rng.normal(effect[product]), product=product, buyer=buyer)
    fit = vf.fit(**log, categorical="product,buyer")
    assert fit.held_out["rmse"] < 1.2 and rmse(fit.predict(log["log"]) - effect[product]) < 0.45
    low, high = fit.model.quantiles(log["log"], [0.1, 0.9]).T
    fresh = rng.normal(effect[product])
    assert np.mean((low < fresh) & (fresh < high)) == pytest.approx(0.8, abs=0.04)


def test_reasons_are_the_terms_of_an_additive_value():
    rng = np.random.default_rng(0)
    (x, y, noise), kind = rng.normal(size=(3, 4000)), rng.choice(["a", "b"], 4000)
    fit = vf.fit(
        **one_step(3 * x + y + 4 * (kind == "b"), noise=noise, y=y, kind=kind, x=x), method="lstd", out="run"
    )
    assert [row["column"] for row in fit.importance] == ["x", "kind", "y", "noise"]
    assert [row["effect"] for row in fit.importance] == pytest.approx([3, 2, 1, 0], abs=0.15)
    subjects, amounts = zip(
        *(each.split() for each in vf.load("run").explain([(1, -1.5, "a", 2)])[0]), strict=True
    )
    assert subjects == ("x=2", "kind=a", "y=-1.5")
    assert [float(each.strip("()")) for each in amounts] == pytest.approx([6, -2, -1.5], abs=0.2)


def test_silence_and_history_are_reasons_too():
    reasons = vf.fit(log := reviews(), **CASES).model.explain(log, as_of=day(300))
    assert {"history", "idle", "stage"} == {
        each.split()[0].partition("=")[0] for each in reasons.ravel() if each
    }
