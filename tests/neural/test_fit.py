"""Networks on logs."""

import numpy as np
import pandas as pd
import pytest

import valuefn as vf
from valuefn.core.transitions import Variable
from valuefn.features.columns.scalers import Quantile

COLUMNS = {"episode": "id", "time": "t", "state": "seen", "reward": "paid", "terminal": "over"}


def cued(episodes, seed=0):
    """A cue, three blank steps, and then 10 more than the cue. A third of the episodes stop before that."""
    random, rows = np.random.default_rng(seed), []
    for number in range(episodes):
        cue, length = random.integers(2), random.choice([3, 4, 4])
        rows += [
            (number, t, "ab"[cue] if t == 0 else f"blank{t}", (10 + cue) * (t == 3), t == 3)
            for t in range(length)
        ]
    return pd.DataFrame(rows, columns=["id", "t", "seen", "paid", "over"]).sample(frac=1, random_state=0)


@pytest.mark.parametrize("method", ["td", "mc", "td:trace=accumulating,lam=0.5", "residual-gradient"])
def test_unfinished_episodes_count_for_what_is_still_to_come(method):
    log = cued(90).replace({"paid": {11: 10}})
    fit = vf.fit(log, method, "mlp:hidden=8", gamma=0.5, steps=6000, alpha=0.01, **COLUMNS)
    np.testing.assert_allclose(fit.predict(["a", "blank1", "blank2", "blank3"]), [1.25, 2.5, 5, 10], atol=0.2)
    assert fit.held_out["rmse"] < 0.1 * fit.held_out["baseline_rmse"]


def test_a_stored_gru_reads_each_episode_in_its_own_order(tmp_path):
    log, later = cued(200), cued(30, seed=1)
    fit = vf.fit(log, "td", "gru:hidden=8,width=8,span=4", steps=20_000, alpha=0.01, out="run", **COLUMNS)
    vf.predict("run", later, "valued.csv")
    valued = pd.read_csv("valued.csv")
    truth = 10 + (later.seen == "b").groupby(later.id).transform("max")
    np.testing.assert_allclose(valued.value, truth, atol=0.25)
    np.testing.assert_allclose(valued.value, fit.predict(later))
    assert (valued.value_low < valued.value).all() and (valued.value <= valued.value_high).all()
    np.testing.assert_allclose(vf.load("run").predict(["b", "blank1", "blank2"]), 11, atol=0.25)
    assert vf.evaluate_log("run", later[later.groupby("id").over.transform("any")]).rmse < 0.2
    assert "Held-out" in vf.write_report("run").read_text()


def test_early_stopping_keeps_a_network_from_learning_noise():
    random = np.random.default_rng(0)
    train, test = (
        pd.DataFrame(random.normal(size=(150, 11))).add_prefix("x").reset_index() for _ in range(2)
    )
    columns = {"episode": "index", "state": [f"x{k}" for k in range(10)], "reward": "x10"}
    fit = vf.fit(train, "mc", "mlp:hidden=32", steps=20_000, **columns)
    assert fit.steps < 5000
    assert fit.predict(test).std() < 0.35
    assert fit.held_out["rmse"] > 0.85 * fit.held_out["baseline_rmse"]


def test_values_that_blow_up_are_reported():
    assert vf.fit(cued(20), "td", "mlp:hidden=8", alpha=1e6, **COLUMNS).status == "diverged"


def test_gaps_extremes_and_unseen_labels_get_moderate_inputs():
    states = np.column_stack([[*range(98), 1e300, np.nan], np.arange(100) % 2, np.ones(100)])
    coding = Quantile.of([Variable("x"), Variable("kind", ("a", "b")), Variable("same")], states)
    gap, far, edge = coding(np.array([[np.nan, 0, 1], [-1e9, -1, 5], [0, 1, 1]]))
    assert gap.tolist() == [0, 0, 1, 1, 0] and far.tolist() == [*edge[:2], 0, 0, 0]
    assert np.abs(coding(states)).max() < 5


def test_batch_td_with_a_network_is_fitted_value_iteration():
    fit = vf.fit(
        cued(90).replace({"paid": {11: 10}}), "batch-td", "mlp:hidden=8", gamma=0.5, steps=1200, **COLUMNS
    )
    np.testing.assert_allclose(fit.predict(["a", "blank1", "blank2", "blank3"]), [1.25, 2.5, 5, 10], atol=0.7)


@pytest.mark.parametrize(
    ("method", "features", "message"),
    [
        ("lstd", "mlp", "linear features"),
        ("td", "cnn", "no images"),
        ("td:envs=4", "mlp", "setting of train"),
    ],
)
def test_refusals(method, features, message):
    with pytest.raises(vf.InputError, match=message):
        vf.fit(cued(20), method, features, **COLUMNS)
