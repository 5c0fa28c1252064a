"""Every use of Gymnasium's internals: its classes' own attributes. See `tests/test_internals.py`."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from valuefn.envs import classic
from valuefn.envs.batched import FirstCopy
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.simulator import Simulator

# fmt: off
CLASSIC: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "classic_control.mountain_car.MountainCarEnv": (classic.MOUNTAIN_CAR, {
        "min_position": -1.2, "max_position": 0.6, "max_speed": 0.07, "goal_position": 0.5,
        "goal_velocity": 0, "force": 0.001, "gravity": 0.0025,
    }),
    "classic_control.cartpole.CartPoleEnv": (classic.CART_POLE, {
        "gravity": 9.8, "masspole": 0.1, "total_mass": 1.1, "length": 0.5, "polemass_length": 0.05,
        "force_mag": 10.0, "tau": 0.02, "kinematics_integrator": "euler", "x_threshold": 2.4,
        "theta_threshold_radians": 12 * 2 * math.pi / 360, "_sutton_barto_reward": False,
    }),
    "classic_control.acrobot.AcrobotEnv": (classic.ACROBOT, {
        "dt": 0.2, "LINK_LENGTH_1": 1, "LINK_MASS_1": 1, "LINK_MASS_2": 1, "LINK_COM_POS_1": 0.5,
        "LINK_COM_POS_2": 0.5, "LINK_MOI": 1, "MAX_VEL_1": 4 * math.pi, "MAX_VEL_2": 9 * math.pi,
        "AVAIL_TORQUE": [-1, 0, 1], "torque_noise_max": 0, "book_or_nips": "book",
    }),
}
"""For each class: its twin's functions, and the attributes that they take for granted."""
_TOY_TEXT = (
    "toy_text.frozen_lake.FrozenLakeEnv", "toy_text.cliffwalking.CliffWalkingEnv", "toy_text.taxi.TaxiEnv",
)
# fmt: on


def layers(env: gym.Env[Any, Any]) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    """The tightest time limit among the wrappers. A `spec` shows only the outermost, and may be missing."""
    timers = [layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    own = env.unwrapped.max_episode_steps if isinstance(env.unwrapped, Simulator | FirstCopy) else None
    return min(filter(None, [own, *(timer._max_episode_steps for timer in timers)]), default=None)


def toy_text_mdp(inner: Any, name: str) -> FiniteMDP | None:
    """The MDP in a toy-text environment's table, if that decides all its steps. `name` is its class's."""
    if name not in _TOY_TEXT or getattr(inner, "fickle_passenger", False):
        return None
    outcomes = [(s, a, *outcome) for s, row in inner.P.items() for a, each in row.items() for outcome in each]
    mask = [inner.action_mask(s) for s in range(len(inner.P))] if hasattr(inner, "action_mask") else None
    columns: list[Any] = [*np.array(outcomes, float).T, inner.initial_state_distrib]
    return FiniteMDP.from_outcomes(*columns, mask=mask)
