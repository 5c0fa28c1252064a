"""Known answers, and each solver against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Discrete

from valuefn import Learner
from valuefn.api.fit import fit
from valuefn.batch import equations
from valuefn.batch.sums import Target, sums_of
from valuefn.features.columns.splines import Splines
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling

A_AND_B = {"episode": [0, 0, *range(1, 8)], "state": ["A", *"B" * 8], "reward": [0, 0, *[1] * 6, 0]}
STATES = [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("method", "a"),
    [("mc", 0), ("lstd:lam=1", 0), ("batch-td", 0.75), ("certainty-equivalence", 0.75), ("lstd:lam=0", 0.75)],
)
def test_a_and_b(method, a):
    assert fit(A_AND_B, method).predict(["A", "B"]) == pytest.approx([a, 0.75])


def test_batch_td_is_where_replayed_td_settles(walks):
    log = walks(30, cut=0.1)
    state, goes_on = log.state.to_numpy() - 1, log.episode.duplicated(keep="last").to_numpy()
    values = np.zeros(5)
    for _ in range(3000):
        errors = log.reward.to_numpy() + goes_on * np.roll(values[state], -1) - values[state]
        values += 0.01 * np.bincount(state, errors * (goes_on | log.terminated.to_numpy()))
    for method in ("batch-td", "certainty-equivalence", "lstd:lam=0"):
        assert fit(log, method).predict(STATES) == pytest.approx(values)


def test_certainty_equivalence_returns_its_model(walks):
    model = fit(walks(50, cut=0.1), "certainty-equivalence", gamma=0.9).model
    p, r = model.counts.transitions.toarray(), model.counts.rewards
    assert model.predict(STATES) == pytest.approx(np.linalg.solve(np.eye(5) - 0.9 * p, r))
    mdp = model.mdp()
    assert np.bincount(mdp.pair, mdp.probability * mdp.reward) == pytest.approx(r)
    assert model.states[0] == {"state": 1}


@pytest.mark.parametrize("first_visit", [False, True])
def test_monte_carlo_averages_returns(walks, first_visit):
    log = walks(40)
    log["return"] = log.groupby("episode").reward.transform("sum")
    visits = log.drop_duplicates(["episode", "state"]) if first_visit else log
    values = fit(log, "mc", first_visit=first_visit).predict(STATES)
    assert values == pytest.approx(visits.groupby("state")["return"].mean().to_numpy())


@pytest.mark.parametrize("method", ["mc", "lstd:lam=1"])
def test_monte_carlo_is_regression_on_returns(engines, method):
    log = engines(30)
    steps = log[~log.failed]
    x = np.column_stack([np.ones(len(steps)), steps.s0, steps.s1])
    values = fit(log, method, "raw", state="s0,s1", time_to_go="steps").predict(steps)
    assert values == pytest.approx((x @ np.linalg.lstsq(x, steps.left)[0]).clip(min=0))


@pytest.mark.parametrize(("gamma", "lam"), [(1, 0), (0.9, 0.7), (1, 1)])
def test_sums_equal_their_definition(engines, gamma, lam, monkeypatch):
    monkeypatch.setattr(Splines, "chunk", 300)
    columns = Columns(state="s0,s1,s2", reward="s0", terminal="failed")
    data = read_log(engines(12).query("cycle < 70"), columns, Spelling()).data
    data = data.discounted(np.random.default_rng(0).uniform(gamma, 1, len(data)))
    splines = Splines.of(data.states.variables, data.states[:], knots=12)
    x = splines.matrix(data.states[:]).toarray()
    a, b, z = 0, 0, 0
    for t in range(len(data)):
        z = z + x[data.state[t]]
        a += np.outer(z, x[data.state[t]] - data.discount[t] * x[data.next_state[t]])
        b += z * data.reward[t]
        z = 0 if data.boundary[t] else data.discount[t] * lam * z
    sums = sums_of(data, splines, Target(lam))
    np.testing.assert_allclose(sums.a, a, atol=1e-8)
    np.testing.assert_allclose(sums.b, b, atol=1e-8)


@pytest.mark.parametrize("lam", [0, 0.6, 1])
@pytest.mark.parametrize("features", ["table", "tiles:tilings=3,tiles=4"])
def test_iterative_equals_dense(walks, lam, features, monkeypatch):
    log = pd.concat(
        [
            walks(30, 12, cut=0.03),
            pd.DataFrame({"episode": 99, "state": [6, 13], "reward": 0, "terminated": False}),
        ]
    )
    options = {"lam": lam, "ridge": 0 if features == "table" else 0.5, "features": features}
    dense = fit(log, **options)
    monkeypatch.setattr(equations, "_DENSE_CELLS", 0)
    monkeypatch.setattr(equations, "DENSE_FEATURES", 0)
    assert fit(log, **options).predict(log) == pytest.approx(dense.predict(log), abs=1e-5)


@pytest.mark.slow
def test_a_long_chain_is_solved_sparsely():
    size = 5000
    log = {"episode": np.zeros(size, int), "state": np.arange(size), "reward": np.ones(size)}
    assert fit(log, "certainty-equivalence").predict([0, size - 1]) == pytest.approx([size, 1])


@pytest.mark.parametrize("method", ["lstd", "mc", "batch-td", "certainty-equivalence"])
def test_a_time_limit_is_not_the_end(method):
    log = {"state": [0] * 50, "reward": [1] * 50, "truncated": [False] * 4 + [True]}
    log["truncated"] *= 10
    assert fit(log, method, gamma=0.9).predict([0]) == pytest.approx([10], abs=0.01)


def test_boyans_chain():
    rng, rows = np.random.default_rng(0), []
    for episode in range(1500):
        state = 12
        while state:
            rows.append({"episode": episode, "state": state, "reward": -3 if state > 1 else -2})
            state -= int(rng.integers(1, 3)) if state > 1 else 1

    def triangles(state):
        return np.maximum(0, 1 - abs(state[0] - np.array([12, 8, 4, 0])) / 4)

    assert fit(rows, features=triangles, lam=0.5).model.weights == pytest.approx([-24, -16, -8, 0], abs=0.3)


@pytest.mark.parametrize("lam", [0, 0.7])
def test_recursive_lstd_equals_batch(walks, lam):
    log, options = walks(20), {"lam": lam, "ridge": 0.5, "gamma": 0.9}
    learner = Learner(Discrete(5, start=1), Discrete(1), "lstd", "table", **options)
    for row, after in zip(log.itertuples(), np.roll(log.state, -1), strict=True):
        learner.update(row.state, None, row.reward, after, row.terminated)
    assert fit(log, **options).predict(STATES) == pytest.approx(learner.predict(STATES))
