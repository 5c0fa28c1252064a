"""`rollout`, against exact solutions."""

import known_optima
import loky
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import shops
from shops import ALLOWED, STATES, shop

import valuefn as vf
from valuefn.envs.source import Source
from valuefn.scoring.lookahead import Lookahead
from valuefn.training.build import make_plans


def weights(run):
    return run.model.bundle().arrays


def same(first, second):
    return all(np.array_equal(array, weights(second)[name]) for name, array in weights(first).items())


def test_it_comes_close_to_the_optimum_and_exports():
    run = vf.train(shop, "rollout", steps=3_000_000)
    best = shops.best_rate()
    assert 0 <= run.gap < 0.005
    assert shops.rate_and_lost(run.model)[0] == pytest.approx(best * (1 + run.gap), rel=1e-5)
    usual = run.model.visited[run.model.visits > 200]
    assert run.model.predict(usual) == pytest.approx(vf.analyze(shop).model.predict(usual), abs=0.7)

    vf.export(run, "policy.onnx", mask=True)
    given = {"observation": np.float32(STATES), "mask": ALLOWED}
    actions = onnxruntime.InferenceSession("policy.onnx").run(None, given)[1]
    assert np.array_equal(actions, run.model.best_actions(STATES, ALLOWED))
    vf.export(run, "policy.csv")
    table = pd.read_csv("policy.csv")
    assert np.array_equal(table.best_action, run.model.best_actions(table[["state_0", "state_1"]].to_numpy()))
    assert table.met.sum() == len(run.model.visited)


def test_the_result_depends_neither_on_the_cores_nor_on_a_pause(monkeypatch):
    settings = {"steps": 300_000, "score": False, "require": "lost<=0.1", "method": "rollout"}
    whole = vf.train(shop, **settings)
    monkeypatch.setattr(loky, "cpu_count", lambda: 3)
    vf.train(shop, **settings, out="run", callback=lambda now: now.stop() if now.steps > 100_000 else None)
    monkeypatch.setattr(loky, "cpu_count", lambda: 1)
    assert same(whole, vf.resume("run", env=shop, score=False))
    assert not same(whole, vf.train(shop, **settings, seed=1))


@pytest.mark.slow
def test_it_learns_a_total_a_discounted_return_and_a_rate_over_time():
    run = vf.train(known_optima.put, "rollout", steps=3_000_000)
    assert run.score.mean_return > 4.4
    assert run.model.predict([known_optima.put.reset(seed=0)[0]]) == pytest.approx(
        run.score.mean_return, rel=0.03
    )
    run = vf.train(shop, "rollout", gamma=0.7, steps=2_000_000)
    assert run.optimum == pytest.approx(shops.best_values(0.7, 100)[0]) and run.gap < 0.005
    assert run.model.predict([[4, 4]]) == pytest.approx(
        shops.best_values(0.7, 100)[STATES.index((4, 4))], rel=0.05
    )
    run = vf.train(known_optima.jobs, "rollout", steps=1_000_000, score=False)
    assert known_optima.pay_an_hour(run.model) == pytest.approx(known_optima.BEST_PAY)


@pytest.mark.slow
def test_a_price_keeps_it_to_a_limit():
    run = vf.train(shop.replace(penalty=0.0), "rollout", require="lost<=0.3", steps=10_000_000, score=False)
    rate, lost = shops.rate_and_lost(run.model, 0.0)
    assert lost <= 0.3 and rate >= 1.05 * shops.best_rate(0.0, 0.3)


def order_up_to(state):
    return int(min(max(12 - state.sum(), 0), 8))


def test_it_starts_from_a_rule_and_look_ahead_finds_what_the_rule_leaves():
    run = vf.train(shop, "rollout", baseline=order_up_to, steps=1, alpha=0.0)
    assert run.model.best_actions(run.model.visited).tolist() == [*map(order_up_to, run.model.visited)]

    exact = vf.analyze(shop, policy=run.model)
    order = [STATES.index(tuple(each)) for each in exact.observations]
    values, shares = np.zeros((2, len(STATES)))
    values[order], shares[order] = exact.values, exact.weighting
    ahead = np.where(ALLOWED, shops.P @ values, -np.inf)
    truth = shares @ (
        ahead.max(axis=1) - ahead[np.arange(len(STATES)), run.model.best_actions(STATES, ALLOWED)]
    )

    def found(model, rate):
        twin = Source(shop).twins(model.actions)(0)
        return Lookahead(model, twin, None, 256, 1.0, rate, 0).gain(500, 100, 1_000_000)

    gain = found(run.model, exact.reward_rate)
    assert gain.interval[0] > 0 and 0.6 * truth < gain.mean < 1.2 * truth
    assert found(exact.model, exact.optimal_reward_rate).interval[0] <= 0


def test_the_default_rewinds_a_large_simulator_unless_the_run_is_short_or_the_goal_is_far():
    import simulators

    def chosen(simulator, **settings):
        return make_plans(Source(simulator), settings)[0][0].method.name

    assert chosen(known_optima.put) == chosen(known_optima.queue) == chosen(shop, steps=10**7) == "rollout"
    assert chosen(known_optima.put, steps=100_000) == chosen(simulators.car) == "pqn"
