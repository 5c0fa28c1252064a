"""The user's own vector environment as the source, in each autoreset mode."""

from collections import namedtuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import valuefn as vf

METHODS = [
    "dqn:n=2,warmup=64,batch=32,target=32,alpha=1e-2..1e-4@5000@geometric,epsilon=1",
    "pqn:every=32,batch=32,lam=0.5,alpha=1e-2..1e-4@5000@geometric,epsilon=1",
]


class Stairs(gym.Env):
    """From state 0, which pays 0, to state 1, which pays 1 for ever. Each third episode just ends."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = getattr(self, "count", 0) + 1
        self.state, self.time = 0 if self.count % 3 else 2, 0
        return self.state, {"action_mask": np.int8([0, 1])}

    def step(self, action):
        assert action == 1
        before, self.state, self.time = self.state, 1, self.time + 1
        return 1, float(before == 1), before == 2, self.time == 3, {"action_mask": np.int8([0, 1])}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("mode", AutoresetMode)
def test_no_value_crosses_an_episodes_end(mode, method):
    envs = SyncVectorEnv([Stairs] * 4, autoreset_mode=mode)
    run = vf.train(envs, method, "mlp:hidden=8", steps=5000, gamma=0.5)
    np.testing.assert_allclose(run.model.predict([0, 1, 2]), [1, 2, 0], atol=0.02)
    assert run.curve["mean_length"][-5:].mean() == pytest.approx(7 / 3, abs=0.1)
    assert set(run.score.returns) == {0, 2}


def test_a_maker_of_native_vector_environments_trains_and_resumes():
    def make():
        return gym.make_vec("CartPole-v1", 16)

    run = vf.train(make, steps=2048, out="run")
    assert (run.plan.method.name, run.plan.method.envs, run.source.limit) == ("pqn", 16, 500)
    assert vf.resume("run", steps=4096, env=make).steps == 4096
    assert vf.train(make, "sarsa", steps=100).steps == 100
    with pytest.raises(vf.InputError, match="has 16 copies"):
        vf.train(make, "pqn:envs=4")


class Pool(gym.vector.SyncVectorEnv):
    """As EnvPool's: it is made from a specification, whose seed is the only one that it follows."""

    def __init__(self, spec):
        super().__init__([lambda: gym.make("CartPole-v1")] * 2)
        super().reset(seed=spec.config.seed)
        self.spec = spec

    def reset(self, *, seed=None, options=None):
        return super().reset(options=options)


def test_a_pool_that_ignores_seeds_is_made_again_for_each():
    spec = namedtuple("Spec", "config")(namedtuple("Config", "seed env_seed")(42, []))
    first, again, other = (
        list(vf.evaluate(lambda x: int(x[2] > 0), 5, env=lambda: Pool(spec), seed=seed).returns)
        for seed in (0, 0, 1)
    )
    assert first == again != other
