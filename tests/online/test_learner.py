import gymnasium as gym
import numpy as np
import pytest

import valuefn as vf
from valuefn.core.seeds import derive

SQUARE, ONE = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(1)


def test_a_loop_of_ones_own_equals_train():
    env, method = gym.make("MountainCar-v0"), vf.Sarsa(0.9, alpha=0.3, epsilon=0.1)
    learner = vf.Learner(env.observation_space, env.action_space, method, vf.Tiles(8, 8), seed=4)
    for episode in range(5):
        observation, _ = env.reset(seed=derive(derive(4, "episodes"), episode))
        over = False
        while not over:
            action = learner.act(observation)
            arrived, reward, terminated, truncated, _ = env.step(action)
            learner.update(observation, action, reward, arrived, terminated, truncated)
            learner.predict([arrived])
            observation, over = arrived, terminated or truncated
    run = vf.train("MountainCar-v0", method, vf.Tiles(8, 8), episodes=5, seed=4, twin=False, score=False)
    np.testing.assert_array_equal(learner.model.weights, run.model.weights)


def test_sarsa_learns_from_the_actions_it_is_told_of():
    learner = vf.Learner(
        SQUARE, gym.spaces.Discrete(2, start=3), vf.Sarsa(0, alpha=1), vf.Tiles(8, 8), gamma=1
    )
    here, there = [0.1, 0.1], [0.9, 0.9]
    learner.update(there, 4, -5.0, None, terminated=True)
    learner.update(here, 3, -1.0, there, next_action=4)
    np.testing.assert_allclose(learner.model.action_values([here, there]), [[-6, 0], [0, -5]])


def test_a_jump_begins_a_new_episode_and_inputs_are_not_kept():
    learner = vf.Learner(SQUARE, ONE, vf.TD(1, alpha=1), vf.Tiles(8, 8), gamma=1)
    buffer = np.array([0.1, 0.1])
    learner.update(buffer, None, 0.0, [0.5, 0.5])
    buffer[:] = 0.9
    learner.update(buffer, None, 3.0, None, terminated=True)
    np.testing.assert_allclose(learner.predict([[0.1, 0.1], [0.9, 0.9]]), [0, 3], atol=1e-12)


def test_bad_input_is_refused_and_changes_nothing():
    learner = vf.Learner(SQUARE, ONE, vf.TD(0, alpha=1), vf.Tiles(8, 8))
    for bad in (
        ([0.5], 0, 1, [0.5, 0.5]),
        ([0.5, 0.5], 0, np.nan, [0.5, 0.5]),
        ([0.5, 0.5], 0, 1, [0.5, np.inf]),
    ):
        with pytest.raises(vf.InputError):
            learner.update(*bad)
    assert not learner.model.weights.any()
    unbounded = gym.make("CartPole-v1")
    with pytest.raises(vf.InputError, match="sample"):
        vf.Learner(unbounded.observation_space, unbounded.action_space)


def test_divergence_is_raised():
    learner = vf.Learner(SQUARE, ONE, vf.TD(0, alpha=5), vf.Tiles(8, 8), gamma=0)
    with pytest.raises(vf.Diverged, match="smaller --alpha"):
        for _ in range(100):
            learner.update([0.5, 0.5], None, 1.0, [0.5, 0.5])


def test_an_observation_overwritten_since_act_is_learned_as_it_was():
    learner = vf.Learner(SQUARE, ONE, vf.TD(0, alpha=1), vf.Tiles(8, 8), gamma=1)
    buffer = np.array([0.1, 0.1])
    for reward, arrived in ((2.0, 0.9), (5.0, 0.5)):
        learner.act(buffer)
        buffer[:] = arrived
        learner.update(buffer, None, reward, buffer, terminated=reward == 5)
    np.testing.assert_allclose(learner.predict([[0.1, 0.1], [0.9, 0.9], [0.5, 0.5]]), [2, 5, 0], atol=1e-12)


def test_an_observation_overwritten_before_the_learner_saw_it_is_refused():
    learner, buffer = vf.Learner(SQUARE, ONE, "td"), np.array([0.5, 0.5])
    learner.update(buffer, None, 1.0, buffer)
    buffer[:] = 0.9
    with pytest.raises(vf.InputError, match="overwritten"):
        learner.update(buffer, None, 1.0, buffer)


def test_a_transition_has_one_reward_and_one_ending():
    learner, here = vf.Learner(SQUARE, ONE, vf.TD(0, alpha=1), vf.Tiles(8, 8)), [0.5, 0.5]
    for reward, terminated in ((np.array([1.0, 2.0]), True), ([1, 2], True), (None, True), (1, np.ones(2))):
        with pytest.raises(vf.InputError, match="one"):
            learner.update(here, None, reward, here, terminated)
    learner.update(here, None, np.array([3.0]), None, terminated=True)
    assert learner.predict([here]) == pytest.approx([3])
