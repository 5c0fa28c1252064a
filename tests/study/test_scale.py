"""Every method's score is on the problem's own scale."""

import gymnasium as gym
import pytest

import valuefn as vf

METHODS = ["q", "lspi", "dqn:warmup=1000,envs=1"]
ANNUITY = vf.FiniteMDP.from_arrays([[[1], [1]]], [[1, 1]], [1], 0.5)


class Wage(gym.Env):
    """It pays 1 for ever, and states no discount."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


def final_scores(problem, vary):
    study = vf.sweep(problem, vary, runs=1, steps=20, measure="final", workers=1)
    return [setting.mean for setting in study.settings]


def test_a_study_scores_every_method_and_discount_alike():
    assert final_scores(ANNUITY, {"method": METHODS, "gamma": [0.2, 0.9]}) == pytest.approx([2] * 6, rel=1e-4)


def test_a_study_cuts_an_endless_episode_at_one_length():
    assert final_scores(Wage, {"method": METHODS}) == [10_000] * 3


@pytest.mark.parametrize("method", METHODS)
def test_a_run_scores_by_the_discount_that_replaces_the_problems(method):
    run = vf.train(ANNUITY, method, gamma=0.75, steps=400, score=False)
    assert run.curve["evaluation"][-1] == pytest.approx(4, rel=1e-4)
