"""Tiny environments with known answers, and a short way to a trainer."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from valuefn.envs.source import Source
from valuefn.methods.base import Method
from valuefn.methods.plan import Plan
from valuefn.neural.methods import DQN
from valuefn.neural.setup import prepare
from valuefn.store import files
from valuefn.training.evaluation import Evaluator

FOR_EVER = 10**15
QUICK_DQN = DQN(warmup=64, batch=32, target=32)


def trainer(env, settings=None, features="mlp:hidden=32", method=QUICK_DQN, **plan):
    method = Method.parse(method).replace(**settings or {})
    source = Source(env, plan.get("env_args"))
    resolved, learner = prepare(Plan(method=method, features=features, **plan), source)
    learner.evaluator = Evaluator(source, resolved)
    return learner


def score(learner):
    """Of the present weights, as a run's evaluation would find it."""
    return learner.evaluator.score(learner, learner.model(None), seed=0).headline


def trained(env, steps, method=None, **options):
    learner = trainer(env, method, **options)
    learner.advance(steps, FOR_EVER)
    return learner.model(None)


def through_a_file(bundle, folder):
    files.write_bundle(folder / "checkpoint", bundle)
    return files.read_bundle(folder / "checkpoint")


def assert_same(first, second):
    assert first.data == second.data
    np.testing.assert_equal(first.arrays, second.arrays)


class Cut(gym.Env):
    """Starts in state 0, and then stays in state 1, which pays 1 a step. It is cut every 5 steps."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 1, float(self.time > 1), False, self.time == 5, {}


class Masked(gym.Env):
    """Two steps, with the actions −1, 0 and 1. The second pays 1 + action, but forbids the best."""

    observation_space = spaces.Dict(
        at=spaces.Discrete(2, start=5), rest=spaces.Tuple([spaces.MultiBinary(2)])
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.at = 5
        return self.seen(5), {}

    def step(self, action):
        assert action in ((-1, 0, 1) if self.at == 5 else (-1, 0))
        if self.at == 6:
            return None, 1.0 + action, True, False, {}
        self.at = 6
        return self.seen(6), 0.0, False, False, {"action_mask": np.array([1, 1, 0], np.int8)}

    @staticmethod
    def seen(at):
        return {"at": at, "rest": (np.array([0, 1], np.int8),)}


class Signs(gym.Env):
    """One step: say whether a huge number is above its mean and a tiny one is too. Pays `prize` if right."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.drawn = self.np_random.normal(size=2)
        return np.array([1e12, 0]) + np.array([1e3, 1e-9]) * self.drawn, {}

    def step(self, action):
        return np.zeros(2), self.prize * (action == (self.drawn > 0).all()), True, False, {}


class Spot(gym.Env):
    """One step: say which half of a picture holds a spot, or the other half if a flag is up."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(40, 40, 1)):
        self.observation_space = spaces.Dict(
            flag=spaces.Discrete(2), view=spaces.Box(0, 255, shape, np.uint8)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        flag, side = self.np_random.integers(2, size=2)
        view = np.full(self.observation_space["view"].shape, 90, np.uint8)
        view[2:6, (2, -8)[side] :][:, :4] = 200
        self.answer = flag ^ side
        return {"flag": flag, "view": view}, {}

    def step(self, action):
        return None, float(action == self.answer), True, False, {}


class Cue(gym.Env):
    """Shows a cue, hides it for a step, and then pays for naming it."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return 2, float(self.time == 2 and action == self.cue), self.time == 2, False, {}


class Casino(gym.Env):
    """A free step to a table of 16 fair bets. Every value is 0."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(16)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inside = False
        return 0, {}

    def step(self, action):
        betting, self.inside = self.inside, True
        return 1, betting * self.np_random.normal(), betting, False, {}
