"""Neural prediction, against the compiled linear methods and against known values."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from neural.problems import FOR_EVER, trainer

import valuefn as vf
from valuefn.neural import rollout_buffer
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.returns import returns

ONLINE = {"optimiser": "sgd", "clip_gradient": 0, "envs": 1, "every": 1, "reward_unit": 1}
STATES = np.arange(4)


def problem(**extras):
    """Four states and two actions. One step in ten terminates."""
    random = np.random.default_rng(0)
    moves, rewards = 0.9 * random.dirichlet(np.ones(4), (4, 2)), random.normal(size=(4, 2))
    return vf.FiniteMDP.from_arrays(P=moves, R=rewards, start=np.full(4, 0.25), gamma=0.9, **extras)


OFF_POLICY = {"policy": [[0.8, 0.2]] * 4, "behaviour": [[0.5, 0.5]] * 4}
WEIGHTED = OFF_POLICY | {"weighting": [0.1, 0.2, 0.3, 0.4]}


@pytest.mark.parametrize(
    ("method", "extras", "limit"),
    [
        ("mc", {}, 7),
        ("td:n=3", {}, 7),
        ("lambda-return:mixture=2:0.5/4:0.5", {}, 7),
        ("td:lam=0", WEIGHTED, -1),
        ("td:lam=0.7,trace=accumulating", WEIGHTED, -1),
        ("residual-gradient", OFF_POLICY, -1),
    ],
)
def test_a_linear_network_with_sgd_equals_the_compiled_rule_step_for_step(method, extras, limit):
    # The linear learner draws one more action where an episode is cut, so there the policy leaves no choice.
    extras, plan = extras or {"policy": [[0, 1]] * 4}, {"env_args": {"max_episode_steps": limit}, "seed": 3}
    network = trainer(problem(**extras), ONLINE | {"alpha": 0.05}, "mlp:hidden=[]", method, **plan)

    def weights():
        return np.append(network.weights()["head.weight"], network.weights()["head.bias"])

    twin = problem(**extras, features=np.column_stack([np.eye(4), np.ones(4)]), initial_weights=weights())
    for steps in [*range(1, 16), 300]:
        network.advance(steps, FOR_EVER)
        linear = vf.train(twin, method, alpha=0.05, steps=steps, **plan)
        np.testing.assert_allclose(weights(), linear.model.weights, atol=2e-5)
    assert np.abs(weights() - twin.initial_weights).max() > 0.1


@given(st.integers(0, 1000), st.sampled_from([1, 2, 5, 40]), st.floats(0, 1))
def test_returns_equal_their_definitions(seed, n, lam):
    random = np.random.default_rng(seed)
    reward, after = random.normal(size=(2, 30))
    discount, carry = random.choice([0, 0.9, 0.9], 30), random.choice([0, 0.5, 1, 2], 30)
    steps = Batch({}, None, reward, discount, carry=carry, next_value=after)

    def defined(t, left, lam):
        more = left > 1 and t < 29 and lam * carry[t + 1] * (defined(t + 1, left - 1, lam) - after[t])
        return reward[t] + discount[t] * (after[t] + more)

    for method, longest, decay in ((vf.TD(n=n), n, 1), (vf.TD(lam=lam), 30, lam), (vf.MC(), 30, 1)):
        expected = [defined(t, longest, decay) for t in range(30)]
        np.testing.assert_allclose(returns(Hyperparameters.of(method), 0, steps), expected, atol=1e-9)


@pytest.mark.parametrize(("method", "twin", "steps"), [("mc", True, 200_000), ("td", False, 20_000)])
def test_off_policy_values_are_the_target_policys(method, twin, steps):
    mdp, alpha = problem(**OFF_POLICY), f"1e-2..5e-5@{steps}@geometric"
    run = vf.train(mdp, method, "mlp:hidden=16", steps=steps, alpha=alpha, every=256, twin=twin)
    wanted, followed = (vf.analyze(replace(mdp, policy=p)).values for p in (mdp.policy, mdp.behaviour))
    assert np.abs(wanted - followed).min() > 0.5
    np.testing.assert_allclose(run.model.predict(STATES), wanted, atol=0.2)
    assert 0 < run.curve["true_error"][-1] < 0.2


def test_a_network_with_a_policy_predicts_and_its_values_are_drawn(tmp_path):
    def lean(observation):
        return int(observation[2] > 0)

    run = vf.train("CartPole-v1", features="mlp:hidden=8", policy=lean, steps=2000, envs=4, out=tmp_path)
    assert run.plan.method.name == "td" and run.steps / run.episodes > 33  # a random policy lasts about 22
    assert "Values" in vf.write_report(tmp_path).read_text()
    with pytest.raises(vf.InputError, match="cannot choose actions"):
        vf.load(tmp_path).act(np.zeros(4))


@pytest.mark.parametrize("room", [100, 100_000])
def test_monte_carlo_learns_from_an_episode_that_never_ends(room, monkeypatch):
    monkeypatch.setattr(rollout_buffer, "_MOST_STEPS", room)
    endless = vf.FiniteMDP.from_arrays(P=[[[1.0]]], R=[[1.0]], start=[1.0], gamma=0.9)
    run = vf.train(endless, "mc", "mlp:hidden=[]", steps=8000, envs=2, every=32, batch=8, alpha=0.003)
    assert run.model.predict([0]) == pytest.approx(10, abs=0.1)
