"""Recognising the environments that a compiled twin copies exactly."""

from typing import Any

import gymnasium as gym
import numpy as np

from valuefn.envs.finite import FiniteEnv
from valuefn.envs.gymnasium_internals import CLASSIC, layers, toy_text_mdp
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.simulator import Simulator
from valuefn.envs.wrappers import Counted

HARMLESS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, Counted)


def _bare(env: gym.Env[Any, Any]) -> tuple[Any, str]:
    """The inner environment and the name of its exact class, or no name if anything may alter its steps."""
    *wrappers, inner = stack = layers(env)
    plain = all(type(wrapper) in HARMLESS for wrapper in wrappers) and inner.render_mode != "human"
    patched = any(callable(v) and hasattr(type(each), k) for each in stack for k, v in vars(each).items())
    name = f"{type(inner).__module__}.{type(inner).__name__}".removeprefix("gymnasium.envs.")
    return inner, name if plain and not patched else ""


def known_simulator(env: gym.Env[Any, Any]) -> Simulator | None:
    """The simulator that the environment is or follows exactly, apart from its time limit."""
    inner, name = _bare(env)
    if name and (type(inner).step, type(inner).reset) == (Simulator.step, Simulator.reset):
        return inner
    if name not in CLASSIC:
        return None
    functions, copied = CLASSIC[name]
    if not all(np.array_equal(getattr(inner, key, ()), value) for key, value in copied.items()):
        return None
    return Simulator(observation_space=inner.observation_space, action_space=inner.action_space, **functions)


def known_mdp(env: gym.Env[Any, Any]) -> FiniteMDP | None:
    """The MDP that the environment follows exactly, apart from its time limit."""
    inner, name = _bare(env)
    return inner.mdp if name and type(inner) is FiniteEnv else toy_text_mdp(inner, name)
