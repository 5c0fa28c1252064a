"""What every incremental method must do. What its model must do is in `tests/test_contract.py`."""

import numpy as np
import pytest
from toys import Masked, Steady, random_mdp, stop_at

import valuefn as vf
from valuefn.features.base import Features
from valuefn.methods.base import Method

RULES = [name for name, place in Method.built_in.items() if place.startswith("valuefn.online")]
VARIANTS = ["td:n=3", "td:lam=0.5,trace=replacing", "sarsa:n=3", "q:lam=0.5", "mc:first_visit=true"]
METHODS = [*RULES, *VARIANTS, "dqn"]
CONTROL = [name for name in METHODS if Method.parse(name).control]
STATES = range(5)


def run(method, **options):
    return vf.train(random_mdp(0), method, score=False, **{"steps": 2000} | options)


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_equals_a_whole_one(method):
    whole = run(method)
    run(method, out="run", checkpoint_every=500, callback=stop_at(1200))
    extended = vf.resume("run", steps=2000, env=random_mdp(0))
    values = whole.model.predict(STATES)
    assert whole.status == "finished" and whole.steps == 2000 and np.isfinite(values).all()
    np.testing.assert_equal(extended.curve, whole.curve)
    np.testing.assert_array_equal(extended.model.predict(STATES), values)
    if whole.model.control:
        assert [extended.model.act(s) for s in STATES] == [whole.model.act(s) for s in STATES]


@pytest.mark.parametrize("method", [name for name in (*RULES, *VARIANTS) if "differential" not in name])
def test_a_time_limit_is_not_the_end(method):
    forever = vf.FiniteMDP.from_arrays([[[1], [1]]], [[1, 1]], [1], 0.9, features=[[1]])
    options = {} if method == "lstd" else {"alpha": 0.1}
    model = vf.train(
        forever, method, env_args={"max_episode_steps": 5}, steps=100_000, score=False, **options
    ).model
    assert model.predict([0]) == pytest.approx([10], abs=1e-3)


@pytest.mark.parametrize("method", ["td", "mc", "q"])
def test_a_cut_episode_bootstraps_from_its_own_last_observation(method):
    model = vf.train(Steady(), method, gamma=0.9, alpha=0.2, steps=5000, score=False).model
    assert model.predict([0, 1]) == pytest.approx([9, 10], abs=1e-3)


@pytest.mark.parametrize("method", ["q", "expected-sarsa", "double-q"])
def test_a_mask_limits_the_action_the_target_and_the_prediction(method):
    vf.train(Masked, method, gamma=1, alpha=0.2, epsilon=0.2, steps=2000, out="run")
    model, after = vf.load("run"), -2.1 if method == "expected-sarsa" else -2
    assert model.predict([0, 1]) == pytest.approx([-1 + after, -2], abs=1e-6)
    assert [model.act(0), model.act(1), model.act(1, mask=[0, 0, 1])] == [1, 1, 2]


@pytest.mark.parametrize("method", [name for name in CONTROL if name != "dqn" and "differential" not in name])
def test_control_finds_the_best_policy(method):
    mdp = random_mdp(3, features=0).with_(features=np.eye(5))
    alpha = None if "swift" in method else "0.1..0.002@3e5@harmonic"
    model = vf.train(mdp, method, steps=400_000, alpha=alpha, score=False).model
    assert [model.act(s) for s in STATES] == list(vf.policy_iteration(mdp).policy.argmax(axis=1))


def test_double_q_resumes_with_its_visit_counts():
    whole = run("double-q", alpha="1/N")
    run("double-q", alpha="1/N", out="run", callback=stop_at(1000))
    resumed = vf.resume("run", steps=2000, env=random_mdp(0))
    np.testing.assert_array_equal(resumed.model.weights, whole.model.weights)


@pytest.mark.parametrize("family", [Method, Features])
def test_the_table_of_names_agrees_with_the_classes(family):
    assert [family.named(name).name for name in family.built_in] == list(family.built_in)
    assert not [kind for kind in family.added.values() if kind.__module__.startswith("valuefn.")]


def test_a_python_environment_resumes_from_the_end_of_an_episode():
    options = {"twin": False, "score": False, "eval_every": 10**6}
    whole = vf.train("FrozenLake-v1", "q:initial=1", episodes=20, **options)
    vf.train("FrozenLake-v1", "q:initial=1", episodes=10, out="run", **options)
    np.testing.assert_array_equal(vf.resume("run", episodes=20).model.weights, whole.model.weights)


def test_many_observations_are_valued_in_chunks(monkeypatch):
    whole, masks = run("q", out="run").model, [[0, 1], None, [1, 0], [0, 1], [1, 0]]
    monkeypatch.setattr("valuefn.models.env_model._MOST_NUMBERS", 2)
    np.testing.assert_array_equal(vf.load("run").predict(STATES, masks), whole.predict(STATES, masks))
    np.testing.assert_array_equal(vf.load("run").action_values(STATES), whole.action_values(STATES))
