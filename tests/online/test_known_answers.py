import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from toys import Cue, Drift, random_mdp

import valuefn as vf


@pytest.mark.parametrize("method", ["td", "td:lam=0.8", "mc", "lstd"])
def test_random_walks(method):
    short = vf.train("valuefn/RandomWalk5-v0", method).model.predict(range(1, 6))
    np.testing.assert_allclose(short, np.arange(1, 6) / 6, atol=0.02)
    long = vf.train("valuefn/RandomWalk19-v0", method).model.predict(range(1, 20))
    np.testing.assert_allclose(long, np.arange(1, 20) / 10 - 1, atol=0.05)


@pytest.mark.parametrize("method", ["td", "lambda-return", "lstd"])
def test_boyans_chain(method):
    np.testing.assert_allclose(
        vf.train("valuefn/BoyanChain-v0", method).model.weights, [-24, -16, -8, 0], atol=0.15
    )


@pytest.mark.parametrize("method", ["td", "mc", "lambda-return", "q"])
@pytest.mark.parametrize("limit", [5, -1])
def test_default_step_sizes_reach_a_long_horizon(method, limit):
    mdp = random_mdp(0, actions=1, features=0, gamma=0.99, ending=0)
    mdp = dataclasses.replace(mdp, reward=mdp.reward + 3)
    model = vf.train(mdp, method, env_args={"max_episode_steps": limit}, score=False).model
    np.testing.assert_allclose(model.predict(range(5)), vf.policy_values(mdp), rtol=0.02)


def test_one_hot_features_equal_a_table():
    options = {"steps": 5000, "alpha": 0.1, "lam": 0.7}
    table, matrix, function = (
        vf.train("valuefn/RandomWalk5-v0", "td", features, **options).model.weights
        for features in ("table", np.eye(5), lambda s: np.eye(5)[s - 1])
    )
    np.testing.assert_array_equal(table, matrix)
    np.testing.assert_array_equal(table, function)


def test_alpha_means_the_same_with_any_number_of_tilings():
    for tilings in (4, 32):
        learner = vf.Learner(
            gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(1), vf.TD(0, alpha=0.25), vf.Tiles(tilings)
        )
        learner.update([0.3, 0.6], None, 8.0, None, terminated=True)
        assert learner.predict([[0.3, 0.6]]) == pytest.approx([2])


@pytest.mark.parametrize(
    ("env", "gamma", "best"),
    [("FrozenLake-v1", 0.99, 0.542026), ("Taxi-v4", 0.99, 6.327464), ("CliffWalking-v1", 1, -13)],
)
def test_q_learning_finds_an_optimal_policy(env, gamma, best):
    run = vf.train(env, gamma=gamma, score=False)
    mdp = run.source.mdp
    chosen = [run.model.act(s) for s in range(mdp.states)]
    assert mdp.start @ vf.policy_values(mdp, chosen, min(gamma, 1 - 1e-9)) == pytest.approx(best, abs=0.015)


def test_on_the_cliff_q_takes_the_edge_and_sarsa_earns_more_meanwhile():
    q, sarsa = (
        vf.train("CliffWalking-v1", m, gamma=1, epsilon=0.1, alpha=0.25, steps=100_000)
        for m in ("q", "sarsa")
    )
    assert q.score.mean_return == -13
    assert q.model.predict([36]) == pytest.approx([-13])
    assert sarsa.curve["mean_return"][-50:].mean() > q.curve["mean_return"][-50:].mean() + 15


def test_double_q_does_not_overestimate_the_best_of_many_noisy_actions():
    outcomes = [(0, a, 1, 1, 0, False) for a in range(10)]
    outcomes += [(1, a, 0.5, 1, reward, True) for a in range(10) for reward in (-1, 1)]
    mdp = vf.FiniteMDP.from_outcomes(*np.array(outcomes).T, [1, 0], 1, features=np.eye(2))
    single, double = (
        np.mean(
            [
                vf.train(mdp, m, alpha=0.1, epsilon=1, steps=8000, seed=s, score=False).model.action_values(
                    [0]
                )
                for s in range(10)
            ]
        )
        for m in ("q", "double-q")
    )
    assert single > 0.25 and abs(double) < single / 3


def test_watkins_traces_learn_the_greedy_values_from_random_actions():
    mdp = random_mdp(1, features=0)
    for method in ("q:lam=0.9", "q:n=4"):
        model = vf.train(mdp, method, epsilon=1, steps=1_000_000, alpha="1/N^0.8", score=False).model
        np.testing.assert_allclose(model.predict(range(5)), vf.policy_iteration(mdp).values, atol=0.05)


@pytest.mark.slow
def test_optimistic_values_start_where_they_are_told():
    for features in ("tiles", "fourier"):
        model = vf.train("MountainCar-v0", "sarsa", features, initial=7, alpha=0, steps=1, score=False).model
        np.testing.assert_allclose(model.action_values([[-0.5, 0], [0.3, 0.05]]), 7)


@pytest.mark.parametrize(
    ("features", "form"),
    [
        *((kind, "action-out") for kind in ("tiles", "coarse", "rbf", "fourier", "tiles+raw")),
        ("tiles", "action-in"),
    ],
)
@pytest.mark.slow
def test_mountain_car_is_learned_on_each_kind_of_features(features, form):
    assert vf.train("MountainCar-v0", "sarsa", features, form=form, steps=300_000).score.mean_return > -165


def test_awkward_spaces_and_scales_need_no_settings():
    run = vf.train(lambda: gym.wrappers.TimeLimit(Drift(), 60), steps=30_000)
    assert run.score.mean_return > -7
    assert np.isfinite(run.model.predict([{"place": [1e30], "side": (5, [0])}])).all()


def test_blackjack_is_a_table_of_704_states():
    model = vf.train("Blackjack-v1", steps=10_000, score=False).model
    assert model.weights.shape == (704, 2)
    assert model.act((21, 5, 0)) == 0


def test_a_continuous_action_is_chosen_among_candidates():
    class Aim(gym.Env):
        observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-2, 2, (1,))

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.at = self.np_random.uniform(-1, 1, 1).astype(np.float32)
            return self.at, {}

        def step(self, action):
            assert action in self.action_space
            return self.at, -abs(action - 2 * self.at).item(), True, False, {}

    run = vf.train(Aim, steps=10_000, candidates=17, score=False)
    assert run.plan.form == "action-in" and vf.evaluate(run).mean_return > -0.2
    uniform = vf.train(Aim, "mc", "aggregate:cells=1", steps=5000, alpha="1/N").model
    assert uniform.predict([[0]]) == pytest.approx([-4 / 3], abs=0.05)


def test_memory_recalls_a_cue():
    assert vf.train(Cue, "q", steps=6000).score.mean_return < 0.65
    for memory in ("stack=3", "averages=0.5"):
        vf.train(Cue, memory=memory, steps=6000, out=memory)
        assert vf.evaluate(memory, env=Cue).mean_return == 1
    model = vf.load("stack=3")
    assert model.predict([1, 2, 2])[-1] == pytest.approx(1)


def test_a_policy_can_be_a_table_a_function_or_a_saved_model():
    mdp = random_mdp(2, features=0)
    vf.train(mdp, "q", steps=20_000, out="greedy")
    chosen, mixed = [vf.load("greedy").act(s) for s in range(5)], np.tile([0.2, 0.8], (5, 1))
    cases = [(chosen, chosen), ("greedy", chosen), (lambda s: chosen[s], chosen), (lambda s: mixed[s], mixed)]
    for policy, table in [*cases, ("uniform", np.full((5, 2), 0.5))]:
        model = vf.train(mdp, "lstd", policy=policy, steps=20_000).model
        np.testing.assert_allclose(model.predict(range(5)), vf.policy_values(mdp, table), atol=0.12)
    model = vf.train(mdp, "lstd", policy=lambda s: mixed[s], behaviour="uniform", steps=20_000).model
    np.testing.assert_allclose(model.predict(range(5)), vf.policy_values(mdp, mixed), atol=0.15)


@pytest.mark.parametrize("seed", range(1, 6))
def test_optimism_finds_the_way_across_a_random_lake(seed):
    lake = {"map_name": None, "is_slippery": False}
    assert (
        vf.train("FrozenLake-v1", env_args=lake, initial=1, steps=100_000, seed=seed).score.mean_return == 1
    )
