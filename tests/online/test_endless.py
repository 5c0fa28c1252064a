"""Tasks that never end: their known answers, and how they are scored."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import binom

import valuefn as vf


def access_control(extra=0.0):
    """A state is the number of busy servers, and the payment on offer. Action 1 accepts."""
    busy, P, R = np.arange(11), np.zeros((11, 4, 2, 11, 4)), np.zeros((11, 4, 2))
    freed = binom.pmf(busy[:, None] - busy, busy[:, None], 0.06)
    for n, offer, accept in np.ndindex(11, 4, 2):
        taken = int(accept and n < 10)
        P[n, offer, accept], R[n, offer, accept] = freed[n + taken][:, None] / 4, taken * 2**offer + extra
    return vf.FiniteMDP.from_arrays(P.reshape(44, 2, 44), R.reshape(44, 2), np.eye(44)[0])


def rate_of(model, mdp):
    policy = [model.act(state) for state in range(44)]
    return 1e-7 * vf.policy_values(mdp, np.array(policy), gamma=1 - 1e-7)[0]


def test_the_best_rate_of_access_control():
    assert vf.analyze(access_control()).optimal_reward_rate == pytest.approx(2.7476, abs=5e-5)
    assert vf.analyze("valuefn/Split-v0").optimal_reward_rate is None


def test_the_best_rate_of_a_periodic_problem_with_two_traps():
    P, R = np.zeros((4, 2, 4)), np.array([[0, 5], [0, 0], [3, 3], [1, 1]])
    P[0, 0, 1] = P[0, 1, 3] = P[1, :, 2] = P[2, :, 1] = P[3, :, 3] = 1
    assert vf.best_rate(vf.FiniteMDP.from_arrays(P, R, [1, 0, 0, 0])).start_value == pytest.approx(1.5)


@pytest.mark.parametrize("seed", range(3))
def test_differential_q_learning_is_the_default_and_comes_within_a_hundredth(seed):
    run = vf.train(mdp := access_control(), seed=seed)
    assert run.plan.method.name == "differential-q" and rate_of(run.model, mdp) > 0.99 * 2.7476
    assert run.curve["estimated_rate"][-1] == pytest.approx(2.7476, abs=0.1)
    result = run.to_json()
    low, high = result["reward_rate_interval"]
    assert (
        low - 0.05 < rate_of(run.model, mdp) < high + 0.05
        and result["random_reward_rate"] < 2
        and run.learned
    )
    assert 2.4 < run.curve["reward_rate"][-1] < 2.8 and "Reward a step 2." in str(run)


@pytest.mark.parametrize(("method", "shift"), [("differential-sarsa", 0), ("q:centring=true", 64 / 0.01)])
def test_a_constant_added_to_every_reward_changes_no_choice(method, shift):
    settings = {"steps": 5000, "alpha": 0.1, "epsilon": 1, "score": False}
    plain, paid = (vf.train(access_control(extra=extra), method, **settings).model for extra in (0, 64))
    np.testing.assert_allclose(
        paid.action_values(range(44)) - shift, plain.action_values(range(44)), atol=1e-6
    )


def test_centring_leaves_the_values_of_episodes_as_they_are():
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    run = vf.train(lake, "q:centring=true,alpha=0.5", gamma=0.9, steps=400_000, epsilon=1, score=False)
    assert run.model.predict([0, 14]) == pytest.approx([0.9**5, 1], abs=0.01)


def test_a_differential_method_refuses_a_discount():
    with pytest.raises(vf.InputError, match="has no discount"):
        vf.train(access_control(), "differential-q", gamma=0.9)


def test_the_best_rate_if_servers_are_freed_before_the_decision_takes_effect():
    P, R = np.zeros((11, 4, 2, 11, 4)), np.zeros((11, 4, 2))
    for n, offer, accept, left in np.ndindex(11, 4, 2, 11):
        chance, taken = binom.pmf(n - left, n, 0.06), int(accept and left < 10)
        P[n, offer, accept, left + taken] += chance / 4
        R[n, offer, accept] += chance * taken * 2**offer
    mdp = vf.FiniteMDP.from_arrays(P.reshape(44, 2, 44), R.reshape(44, 2), np.eye(44)[0])
    assert vf.best_rate(mdp).start_value == pytest.approx(2.7432, abs=5e-5)
