"""The textbook problems, registered with Gymnasium as `valuefn/NAME-v0`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

Outcomes = list[tuple[float, ...]]
"""Each is (state, action, probability, successor, reward, terminal)."""


def _env(outcomes: Any, start: Any, **extras: Any) -> gym.Env[Any, Any]:
    # Imported late, so that registering these problems does not load the compiler.
    from valuefn.envs.finite import FiniteEnv
    from valuefn.envs.mdp import FiniteMDP

    columns: list[Any] = [*np.array(outcomes, float).T, start]
    return FiniteEnv(FiniteMDP.from_outcomes(*columns, **extras))


def random_walk(states: int, left: float = -1.0, reach: int = 1) -> gym.Env[Any, Any]:
    """Jump up to `reach` either way from the middle. Leaving by the right pays 1, and by the left, `left`."""
    state, jump = (grid.ravel() for grid in np.meshgrid(np.arange(states), np.r_[-reach:0, 1 : reach + 1]))
    to = state + jump
    reward = np.select([to < 0, to >= states], [left, 1.0])
    chance, inside = np.full(len(to), 0.5 / reach), to.clip(0, states - 1)
    outcomes = np.column_stack([state, 0 * state, chance, inside, reward, inside != to])
    return _env(outcomes, np.arange(states) == (states - 1) // 2, gamma=1, first_state=1)


def boyan_chain() -> gym.Env[Any, Any]:
    """States 12 down to 1, with triangular features centred on 12, 8, 4 and 0."""
    outcomes: Outcomes = [(0, 0, 1, 0, -2, True)]
    outcomes += [(s, 0, 0.5, max(s - hop, 0), -3, s < hop) for s in range(1, 12) for hop in (1, 2)]
    features = np.maximum(1 - abs(np.arange(1, 13)[:, None] - np.array([12, 8, 4, 0])) / 4, 0)
    return _env(outcomes, np.eye(12)[-1], gamma=1, features=features, first_state=1)


def w_to_2w(both: bool = False) -> gym.Env[Any, Any]:
    """Two states worth w and 2w, and no rewards. Only the first is updated, unless `both`."""
    outcomes: Outcomes = [(0, 0, 1, 1, 0, False), (1, 0, 1, 1, 0, True)]
    weighting = None if both else [1, 0]
    return _env(outcomes, [1, 0], gamma=0.9, features=[[1], [2]], initial_weights=[1], weighting=weighting)


def baird_star() -> gym.Env[Any, Any]:
    """Action 0 leads to one of six outer states, and action 1, which the policy always takes, to the hub."""
    outcomes: Outcomes = [(s, 0, 1 / 6, to, 0, False) for s in range(7) for to in range(6)]
    outcomes += [(s, 1, 1, 6, 0, False) for s in range(7)]
    features = np.column_stack([np.diag([2, 2, 2, 2, 2, 2, 1]), [1, 1, 1, 1, 1, 1, 2]])
    weights = [1, 1, 1, 1, 1, 1, 10, 1]
    policies = {"policy": [[0, 1]] * 7, "behaviour": [[6 / 7, 1 / 7]] * 7}
    start = np.full(7, 1 / 7)
    return _env(outcomes, start, gamma=0.99, features=features, initial_weights=weights, **policies)


def split() -> gym.Env[Any, Any]:
    """A leads to B or C; B ends with reward 1, and C with 0."""
    outcomes: Outcomes = [(0, 0, 0.5, to, 0, False) for to in (1, 2)]
    return _env([*outcomes, (1, 0, 1, 1, 1, True), (2, 0, 1, 2, 0, True)], [1, 0, 0], gamma=1)


def chain(states: int = 20) -> gym.Env[Any, Any]:
    """Lagoudakis and Parr's chain: a move goes the other way one time in ten, and both ends pay 1."""
    outcomes: Outcomes = [
        (s, a, chance, min(max(s + way * (2 * a - 1), 0), states - 1), s in (0, states - 1), False)
        for s in range(states)
        for a in (0, 1)
        for way, chance in ((1, 0.9), (-1, 0.1))
    ]
    return _env(outcomes, np.full(states, 1 / states), gamma=0.9, first_state=1)


class Pendulum(gym.Env[Any, Any]):
    """Lagoudakis and Parr's pendulum on a cart: push with −50, 0 or 50 N, and lose 1 when it falls."""

    gamma = 0.95

    def __init__(self) -> None:
        bounds = np.array([np.pi, np.inf])
        self.observation_space = gym.spaces.Box(-bounds, bounds, dtype=np.float64)
        self.action_space = gym.spaces.Discrete(3)
        self.angle = self.speed = 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.angle, self.speed = self.np_random.uniform(-0.2, 0.2, 2).tolist()
        return np.array([self.angle, self.speed]), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        force = 50.0 * (int(action) - 1) + 20 * self.np_random.random() - 10
        turn, spin, turned, spun = 0.0, 0.0, 0.0, 0.0
        for ahead, weight in ((0.0, 1), (0.05, 2), (0.05, 2), (0.1, 1)):  # one Runge–Kutta step of 0.1 s
            angle, turn = self.angle + ahead * turn, self.speed + ahead * spin
            sin, cos = math.sin(angle), math.cos(angle)
            spin = (9.8 * sin - 0.1 * turn**2 * sin * cos - 0.1 * cos * force) / (2 / 3 - 0.1 * cos**2)
            turned, spun = turned + weight * turn, spun + weight * spin
        self.angle, self.speed = self.angle + 0.1 / 6 * turned, self.speed + 0.1 / 6 * spun
        fallen = abs(self.angle) > math.pi / 2
        return np.array([self.angle, self.speed]), -float(fallen), fallen, False, {}


_PROBLEMS: dict[str, tuple[Callable[..., Any], int | None]] = {
    "RandomWalk5": (partial(random_walk, 5, left=0.0), None),
    "RandomWalk19": (partial(random_walk, 19), None),
    "RandomWalk1000": (partial(random_walk, 1000, reach=100), None),
    "BoyanChain": (boyan_chain, None),
    "WTo2W": (w_to_2w, None),
    "BairdStar": (baird_star, None),
    "Split": (split, None),
    "Chain": (chain, 100),
    "Pendulum": (Pendulum, 3000),
}
for _name, (_make, _limit) in _PROBLEMS.items():
    gym.register(f"valuefn/{_name}-v0", _make, max_episode_steps=_limit)
