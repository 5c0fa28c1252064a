"""Environments that are another problem each time that they are made."""

import itertools
import tempfile
import threading
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import valuefn as vf
from valuefn.envs.source import Source

DRAWS = itertools.count()


class Doors(gym.Env):
    """One step, in which one door pays. No two copies in a row have the same one."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

    def __init__(self):
        self.prize = next(DRAWS) % 3

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action == self.prize), True, False, {}


class DrawnOnReset(Doors):
    def __init__(self):
        self.prize = None

    def reset(self, seed=None, options=None):
        self.prize = seed % 3 if self.prize is None else self.prize
        return 0, {}


class Untidy(Doors):
    """The same problem each time, in copies that differ in all else."""

    def __init__(self):
        self.prize, self.id, self.lock = 0, next(DRAWS), threading.Lock()
        self.began, self.log, self.rng = time.time(), tempfile.mktemp(), np.random.default_rng()
        self.reset()

    def reset(self, seed=None, options=None):
        self.weather = self.rng.integers(2)
        return 0, {}


@pytest.mark.parametrize(
    ("maker", "method"),
    [(Doors, "q"), (Doors, "lspi"), (Doors, "dqn:warmup=32,alpha=0.01"), (DrawnOnReset, "q")],
)
def test_a_run_learns_and_is_scored_in_one_draw(maker, method):
    run = vf.train(maker, method, steps=400)
    assert run.score.mean_return == run.curve["evaluation"][-1] == vf.evaluate(run).mean_return == 1


@pytest.mark.parametrize(
    "maker", [Untidy, lambda: gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))], ids=["own", "made"]
)
def test_bookkeeping_and_the_state_of_an_episode_are_no_draw(maker):
    assert not Source(maker).single


def test_the_seed_draws_a_random_lake_which_is_stored_with_the_run():
    options = {"env_args": {"map_name": None}, "steps": 1000}
    first = vf.train("FrozenLake-v1", seed=1, out="run", **options)
    again, other = (vf.train("FrozenLake-v1", seed=seed, **options) for seed in (1, 2))
    lakes = [run.source.open().unwrapped.desc.tolist() for run in (first, again, vf.resume("run"), other)]
    assert lakes[0] == lakes[1] == lakes[2] != lakes[3]


def test_a_draw_that_is_gone_is_not_silently_replaced(monkeypatch):
    monkeypatch.setitem(gym.registry, "Doors-v0", EnvSpec("Doors-v0", Doors))
    run = vf.train("Doors-v0", steps=200, out="run")
    for again in (vf.evaluate, vf.resume, lambda _: vf.sweep(Doors, {"alpha": [0.1]}, workers=1)):
        with pytest.raises(vf.InputError, match=r"draws itself anew.*prize"):
            again("run")
    assert vf.resume("run", steps=300, env=run.source.open()).score.mean_return == 1


@pytest.mark.parametrize("problem", ["Pond-v0", lambda: gym.make("Pond-v0")], ids=["id", "maker"])
def test_workers_know_an_id_that_the_script_registered(monkeypatch, problem):
    lake = "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv"
    spec = EnvSpec("Pond-v0", lake, kwargs={"desc": ["SG"], "is_slippery": False}, max_episode_steps=9)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    study = vf.sweep(problem, {"alpha": [0.1]}, runs=2, steps=500, measure="final", workers=2)
    assert study.settings[0].mean == 1
