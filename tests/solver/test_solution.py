"""Exact solutions, against a linear program and plain value iteration."""

import known_optima
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import shops
from gymnasium import spaces
from shops import ALLOWED, STATES, shop

import valuefn as vf
from valuefn.solver.table import StateTable


def test_a_small_simulator_is_solved_stored_and_exported():
    run = vf.train(shop, out="run")
    assert run.plan.method.name == "exact" and run.to_json()["draws"] == "enumerated"
    assert run.optimum == pytest.approx(shops.best_rate(), rel=1e-6) and run.gap == 0
    model = vf.load("run")
    assert shops.rate_and_lost(model)[0] == pytest.approx(run.optimum, rel=1e-6)
    assert np.array_equal(np.isfinite(model.action_values(STATES)), ALLOWED)
    assert model.act([0, 0], mask=np.arange(9) == 2) == 2

    vf.export("run", "policy.csv")
    table = pd.read_csv("policy.csv")
    assert [*zip(table.state_0, table.state_1, strict=True)] == STATES
    assert np.array_equal(table.best_action, model.best_actions(STATES))
    vf.export("run", "policy.onnx")
    anywhere = np.random.default_rng(0).uniform(-2, 30, (500, 2)).astype(np.float32)
    values, actions = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": anywhere})
    assert np.array_equal(actions, model.best_actions(anywhere))
    assert values == pytest.approx(model.action_values(anywhere), rel=1e-5)
    assert vf.resume("run", steps=10**9, env=shop).gap == 0
    page = vf.write_report("run").read_text(encoding="utf-8")
    assert "best possible score" in page and "It was solved" in page and "Learning curve" not in page


def test_values_obey_the_average_reward_equation():
    found = vf.analyze(shop)
    values = found.model.predict(STATES)
    ahead = np.where(ALLOWED, shops.P @ values, -np.inf).max(axis=1)
    assert ahead - shops.HELD - 9 * shops.LOST - values == pytest.approx(found.optimal_reward_rate, rel=1e-6)
    own = vf.analyze(shop, policy=found.model)
    assert own.reward_rate == pytest.approx(found.optimal_reward_rate)
    assert own.values == pytest.approx(found.optimal_values, abs=1e-5)
    assert own.weighting @ own.values == pytest.approx(0, abs=1e-6)


def test_a_discounted_simulator_has_the_analysis_of_its_mdp():
    rewards = np.repeat(-shops.HELD - 9 * shops.LOST, shops.ORDERS).reshape(ALLOWED.shape)
    uniform = ALLOWED / ALLOWED.sum(axis=1, keepdims=True)
    moves = np.einsum("sa,sat->st", uniform, shops.P)
    found = vf.analyze(shop, gamma=0.9)
    assert found.optimal_start_value == pytest.approx(shops.best_values(0.9, 300)[0], rel=1e-6)
    assert found.start_value == pytest.approx(
        np.linalg.solve(np.eye(len(STATES)) - 0.9 * moves, rewards)[0, 0]
    )
    assert found.optimal_reward_rate == pytest.approx(shops.best_rate())
    with pytest.raises(vf.InputError, match="forbidden action"):
        vf.analyze(shop, policy=lambda state: 8)


def test_a_time_limit_that_the_state_hides_gives_the_optimum_and_an_honest_gap():
    run = vf.train(shop.replace(max_episode_steps=5), "exact")
    assert run.optimum == pytest.approx(shops.best_values(1.0, 5)[0])
    assert run.gap >= 0
    assert run.score.mean_return == pytest.approx(run.optimum * (1 + run.gap), rel=0.01)


def test_any_method_is_told_its_exact_gap():
    run = vf.train(shop, "sarsa", "tiles", steps=3000)
    best = shops.best_rate()
    assert run.gap == pytest.approx((best - shops.rate_and_lost(run.model)[0]) / -best, abs=1e-5)
    assert run.gap > 0.01 and "short of it" in str(run)


def test_steps_of_random_length_are_sampled():
    run = vf.train(known_optima.jobs)
    assert run.to_json()["draws"] == "sampled"
    assert run.optimum == pytest.approx(known_optima.BEST_PAY, rel=0.005)
    assert known_optima.pay_an_hour(run.model) == pytest.approx(known_optima.BEST_PAY)


def walk(place, action, rng):
    place = np.clip(place + 2 * action - 1, 0, 30)
    return place, 1.0 * (place[0] == 30), place[0] == 30


def test_a_loop_that_earns_nothing_does_not_pass_for_the_way_to_the_goal():
    corridor = vf.Simulator(lambda rng: np.array([0]), walk, spaces.Discrete(31), spaces.Discrete(2), 100)
    run = vf.train(corridor)
    assert (run.plan.method.name, run.optimum, run.score.mean_return) == ("exact", 1, 1)


@pytest.mark.parametrize("limit", [0.1, 0.3, 0.6, 5])
def test_a_limit_is_kept_at_nearly_the_cost_of_the_linear_program(limit):
    run = vf.train(shop.replace(penalty=0.5), require=f"lost <= {limit}", score=limit == 0.3)
    (rate, lost), best = shops.rate_and_lost(run.model, 0.5), shops.best_rate(0.5, limit)
    assert lost <= limit and rate >= 1.02 * best
    if run.score:
        assert run.optimum == pytest.approx(best, rel=1e-4)
        assert run.to_json()["requirements"]["lost<=0.3"]["verdict"] != "broken"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"require": "lost<0.3"}, "such as"),
        ({"require": "lots<=0.3"}, "lost"),
        ({"require": "lost<=0.3", "method": "pqn"}, "Only the methods"),
        ({"require": "lost<=0"}, "No policy can meet lost<=0"),
        ({"require": ["lost<=0.1", "held<=0.1"]}, "together with"),
        ({"method": "exact", "features": "tiles"}, "takes no --features"),
        ({"method": "rollout", "features": "tiles"}, "learns an mlp"),
        ({"method": "rollout", "memory": "stack=2"}, "no --memory"),
    ],
)
def test_what_cannot_be_done_is_refused(settings, message):
    with pytest.raises(vf.InputError, match=message):
        vf.train(shop, **settings)


def test_only_small_simulators_are_solved():
    with pytest.raises(vf.InputError, match="continuous"):
        vf.analyze(known_optima.put)
    with pytest.raises(vf.InputError, match="is not one"):
        vf.train("FrozenLake-v1", "exact")
    with pytest.raises(vf.InputError, match="has none"):
        vf.train("FrozenLake-v1", require="lost<=1")


def test_a_table_gives_an_unlisted_state_the_nearest_row_axis_by_axis():
    rng = np.random.default_rng(0)
    states = np.unique(rng.integers(8, size=(100, 3)) * [1, 0.1, -250], axis=0)
    table = StateTable.of(
        states, np.arange(len(states))[:, None] * 1.0, np.ones(len(states)), spaces.Box(-1e4, 10, (3,))
    )
    for query in [*states, *rng.uniform(-2, 10, (200, 3)) * [1, 0.1, -250]]:
        rows = np.arange(len(states))
        for axis in range(3):
            distances = np.abs(states[rows, axis] - query[axis])
            rows = rows[distances == distances.min()]
        assert table.values(query[None])[0] == rows
