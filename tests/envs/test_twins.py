import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import random_mdp, twin_of

import valuefn as vf
from valuefn.compiled import stepping_kernel
from valuefn.envs.source import Source


@stepping_kernel
def step(world, action):
    return world.step(action)


@stepping_kernel
def reset(world, episode):
    world.reset(episode)


@pytest.mark.parametrize("name", ["MountainCar-v0", "CartPole-v1", "Acrobot-v1"])
def test_a_classic_twin_matches_step_for_step(name):
    env, twin, rng = gym.make(name, max_episode_steps=1500), twin_of(Source(name)), np.random.default_rng(0)
    env.reset(seed=0)
    endings = action = 0
    for _ in range(10_000):
        # Holding an action for a while reaches the walls, the speed limits and the goal.
        action = int(rng.integers(env.action_space.n)) if rng.random() < 0.1 else action
        twin.state[:] = env.unwrapped.state
        observation, reward, terminated, truncated, _ = env.step(action)
        assert step(twin, action) == (reward, 1, 1, terminated, False)
        np.testing.assert_allclose(twin.state, env.unwrapped.state, rtol=1e-11, atol=1e-12)
        np.testing.assert_allclose(twin.seen.observation, observation, rtol=2e-7, atol=1e-12)
        endings += terminated
        if terminated or truncated:
            env.reset()
    assert endings


@pytest.mark.parametrize("name", ["MountainCar-v0", "CartPole-v1", "Acrobot-v1", "Taxi-v4"])
def test_episodes_start_alike(name):
    env, twin = gym.make(name), twin_of(Source(name))
    theirs = np.array([env.reset(seed=k)[0] for k in range(3000)], float).reshape(3000, -1)
    ours = np.array([reset(twin, k) or twin.seen.observation.copy() for k in range(3000)])
    shares = [0, 0.25, 0.5, 0.75, 1]
    gaps = np.abs(np.quantile(ours, shares, axis=0) - np.quantile(theirs, shares, axis=0))
    assert (gaps <= 0.06 * np.ptp(theirs, axis=0)).all()


class Replayed:
    """A generator that hands Gymnasium the number that the twin is about to draw."""

    def __init__(self, twin):
        self.twin = twin

    def random(self):
        with np.errstate(over="ignore"):
            return self.twin.rng._replace(state=self.twin.rng.state.copy()).uniform()


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake8x8-v1", {"success_rate": 0.6, "reward_schedule": (5, -2, -0.1)}),
        ("CliffWalkingSlippery-v1", {}),
        ("Taxi-v4", {"is_rainy": True}),
        ("valuefn/RandomWalk1000-v0", {}),
        (random_mdp(0), {}),
    ],
)
def test_a_finite_twin_matches_step_for_step(name, args):
    source, rng = Source(name, args), np.random.default_rng(0)
    env, twin, terminated = source.open().unwrapped, twin_of(source), True
    for t in range(10_000):
        if terminated:
            twin.state[0] = env.reset(seed=t)[0] - env.observation_space.start
            env.np_random = Replayed(twin)
        action = int(rng.integers(env.action_space.n))
        observation, reward, terminated, _, info = env.step(action)
        assert step(twin, action) == (reward, 1, 1, terminated, False)
        assert twin.seen.observation[0] == observation
        assert (twin.seen.mask == info.get("action_mask", 1)).all()


def altered(name, **attributes):
    env = gym.make(name)
    vars(env.unwrapped).update(attributes)
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("MountainCar-v0", goal_velocity=0.02),
        lambda: gym.make("CartPole-v1", sutton_barto_reward=True),
        lambda: gym.make("Taxi-v4", fickle_passenger=True),
        lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs),
        lambda: altered("CartPole-v1", gravity=1.6),
        lambda: altered("Acrobot-v1", book_or_nips="nips"),
        lambda: altered("MountainCar-v0", step=lambda action: None),
        lambda: type("MountainCarEnv", (type(gym.make("MountainCar-v0").unwrapped),), {})(),
    ],
)
def test_no_twin_stands_in_for_an_altered_environment(make):
    assert twin_of(Source(make)) is None


def test_a_twin_keeps_the_time_limit():
    run = vf.train("MountainCar-v0", env_args={"max_episode_steps": 20}, steps=1000, score=False)
    assert run.plan.twin and run.episodes == 50


def test_the_textbook_problems_are_sound_gymnasium_environments():
    names = [name for name in gym.registry if name.startswith("valuefn/")]
    assert len(names) == 9
    for name in names:
        env = gym.make(f"valuefn:{name}")
        observation, _ = env.reset(seed=0)
        assert observation in env.observation_space and env.step(0)[0] in env.observation_space


def test_the_pendulum_follows_its_equation():
    from scipy.integrate import solve_ivp

    env = gym.make("valuefn/Pendulum-v0")
    start, _ = env.reset(seed=1)
    force = 50 + np.random.default_rng(1).uniform(-10, 10, 3)[2]

    def change(_, s):
        a, m, length = 1 / (2 + 8), 2, 0.5
        top = (
            9.8 * np.sin(s[0]) - a * m * length * s[1] ** 2 * np.sin(2 * s[0]) / 2 - a * np.cos(s[0]) * force
        )
        return s[1], top / (4 * length / 3 - a * m * length * np.cos(s[0]) ** 2)

    np.testing.assert_allclose(
        env.step(2)[0], solve_ivp(change, (0, 0.1), start, rtol=1e-9).y[:, -1], atol=2e-3
    )


def spaced(observations, actions, step=None):
    members = {"observation_space": observations, "action_space": actions, "step": lambda self, _: step}
    return type("Odd", (gym.Env,), members | {"reset": lambda self, seed=None, options=None: (0, {})})


TWO = spaces.Discrete(2)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (spaced(spaces.Text(5), TWO), "Text spaces are not supported"),
        (spaced(TWO, spaces.Box(-np.inf, np.inf, (1,))), "unbounded"),
        (spaced(TWO, spaces.Box(-1, 1, (6,))), "6 continuous dimensions"),
        (spaced(TWO, TWO, (7, 0.0, False, False, {})), "not in its space"),
        (spaced(TWO, TWO, (0, np.nan, False, False, {})), "not finite"),
        (spaced(TWO, TWO, (0, np.ones(2), False, False, {})), "must be one number"),
        (spaced(TWO, TWO, (0, 0.0, False, False, {"action_mask": [1]})), "one entry for each"),
        ("MountainCar-v9", "Cannot make"),
        ("nowhere:Thing-v0", "nowhere"),
        (3, "not a Gymnasium id"),
    ],
)
def test_what_cannot_be_learned_from_is_refused_by_name(env, message):
    with pytest.raises(vf.InputError, match=message):
        vf.train(env, steps=10)
