"""A discount that varies by step gives the closed form under every batch learner; and the core parts."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from toys import transitions

import valuefn as vf
from valuefn.batch import incremental, lstd
from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.fitted import fitted_iteration
from valuefn.batch.predictors import Tabular
from valuefn.core.linalg import fixed_point
from valuefn.core.predictor import Regressor
from valuefn.core.validation import Folds
from valuefn.features.base import Features
from valuefn.features.columns.basis import Basis
from valuefn.features.columns.table import StateTable
from valuefn.methods.fitting import FitPlan, LeastSquares

REWARDS, DISCOUNTS = np.array([1.0, -2.0, 4.0, 3.0]), np.array([0.9, 0.3, 1.0, 0.6])
STATES = np.arange(4.0)[:, None]
VALUES = np.linalg.solve(np.eye(4) - DISCOUNTS[:, None] * np.roll(np.eye(4), 1, axis=1), REWARDS)


@pytest.fixture
def ring():
    """Episodes round a ring of four states, each with a discount of its own. All are censored."""
    state = (np.arange(40)[:, None] + np.arange(7)).ravel() % 4
    data = transitions(STATES, state, (state + 1) % 4, REWARDS[state], DISCOUNTS[state], np.arange(41) * 7)
    return Folds.of(data, seed=0)


@pytest.mark.parametrize("lam", [0, 0.7, 1])
def test_lstd(ring, lam):
    found = lstd.solve(ring, [StateTable(STATES)], LeastSquares([lam]), dated=False)
    assert found.weights == pytest.approx(VALUES)


class Ramp(Basis):
    """One feature, which cannot hold the true values. The answer then depends on how traces decay."""

    size = 1

    def encode(self, states):
        return np.zeros((len(states), 1), np.int32), 1 + states


def projected(data, lam):
    """b / A, from their definitions."""
    a = b = z = 0.0
    for t, (x, x_next) in enumerate(zip(1.0 + data.state, 1.0 + data.next_state, strict=True)):
        z += x
        a, b = a + z * (x - data.discount[t] * x_next), b + z * data.reward[t]
        z *= 0 if data.boundary[t] else lam * data.discount[t]
    return b / a


@pytest.mark.parametrize("method", [vf.TD(0.7), vf.TD(0.7, trace="accumulating"), vf.LambdaReturn(0.7)])
def test_incremental_rules(ring, method):
    exact = incremental.solve(ring, StateTable(STATES), method.replace(alpha=0.1), None, 20_000, seed=0)
    assert exact.weights == pytest.approx(VALUES)
    rough = incremental.solve(ring, Ramp(), method.replace(alpha=5e-4), None, 100_000, seed=0)
    assert rough.weights == pytest.approx(projected(ring.data, 0.7), rel=0.005)
    assert lstd.solve(ring, [Ramp()], LeastSquares([0.7], 0.0), False).weights == pytest.approx(
        projected(ring.data, 0.7)
    )


@pytest.mark.parametrize("lam", [0, 0.7])
def test_fitted_iteration(ring, lam):
    q = fitted_iteration(EmpiricalMDP(ring.data), lambda q: q[:, 0], np.zeros(4), 100, lam)
    assert q[:, 0] == pytest.approx(VALUES)


@pytest.mark.parametrize("trace", [None, "accumulating"])
def test_a_network(ring, trace):
    fitting = pytest.importorskip("valuefn.neural.fitting")
    plan = FitPlan(vf.MLP(hidden=16), steps=40_000)
    learner = fitting.LogLearner(
        vf.TD(0.7, trace=trace, alpha=0.01),
        plan,
        ring,
        Tabular(StateTable(STATES), np.append(VALUES, 0)[:, None, None]),
    )
    assert learner.learn(0).values(STATES)[:, 0] == pytest.approx(VALUES, abs=0.1)


def test_the_lambda_return_mixes_the_n_step_returns(ring):
    data, lam, values = ring.data.take(np.arange(1)), 0.6, np.array([5.0, -1.0, 2.0, 0.5])
    n_step = (
        np.cumsum(data.discounting * data.reward) + data.discounting * data.discount * values[data.next_state]
    )
    shares = np.append((1 - lam) * lam ** np.arange(6), lam**6)
    assert data.returns(values[data.next_state], lam)[0] == pytest.approx(shares @ n_step)


def test_a_cut_episode_bootstraps_where_the_next_piece_begins(ring):
    cut = ring.data.take(np.arange(1)).cut(3)
    assert cut.starts.tolist() == [0, 3, 6, 7]
    assert cut.path().rows.tolist() == [0, 1, 2, 3, 3, 0, 1, 2, 2, 3]


def test_acceleration_finds_a_fixed_point_that_plain_steps_approach_slowly():
    rates = np.array([0.999, 0.9, 0.5])
    plain, accelerated = (fixed_point(lambda x: 1 + rates * x, np.zeros(3), 20, memory) for memory in (0, 8))
    assert accelerated == pytest.approx(1 / (1 - rates), rel=1e-3)
    assert plain[0] < 21


def test_a_new_kind_of_function_needs_only_its_regressor():
    @dataclass
    class Means(Regressor):
        data: object

        def fit(self, targets):
            cells = StateTable.among(self.data.states[:])
            return EmpiricalMDP(cells.numbered(self.data)).predictor(
                EmpiricalMDP(cells.numbered(self.data)).fit(targets)
            )

        def predictor(self, fitted):
            return fitted

    class Own(Features):
        linear: ClassVar[bool] = False
        fit_methods: ClassVar[tuple[str, str]] = ("batch-td", "fitted-q")
        name: ClassVar[str] = "own-means"

        def regressor(self, data, fits, updates, alpha, seed):
            return Means(data)

    log = {"episode": np.arange(200) // 2, "state": [0, 1] * 100, "action": [0, 0, 1, 1] * 50}
    log["reward"] = [1, 2, 3, 2] * 50
    assert vf.fit(log, features=Own()).predict([0, 1]) == pytest.approx([4, 2], abs=0.1)
    assert vf.fit(log, features=Own(), action="action", iterations=2).model.act(0) == 1
    del Features.added["own-means"]
