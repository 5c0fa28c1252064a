"""Reading what an environment gives: its action mask, its reward, and observations that it may overwrite."""

import copy
import math
from typing import Any

import gymnasium as gym
import numpy as np

from valuefn.core.settings import NonNegative, convert
from valuefn.errors import InputError
from valuefn.features.masks import MASK_KEYS, mask_key


def mask_in(info: dict[str, Any]) -> Any:
    """The action mask in a step's `info`, or None."""
    return info.get(MASK_KEYS[0], info.get(MASK_KEYS[1]))


def with_masks(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """The environment, with its action mask in `info` if it keeps one elsewhere."""
    key = mask_key(env.observation_space, env.action_space)
    return _MaskInInfo(env, key) if key or env.has_wrapper_attr("action_masks") else env


class _MaskInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Takes the mask from the observation's `key` or, with none, from MaskablePPO's `action_masks()`."""

    def __init__(self, env: gym.Env[Any, Any], key: str | None) -> None:
        super().__init__(env)
        self._key = key

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, **({"options": options} if options else {}))
        return observation, self._masked(observation, info)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info if terminated else self._masked(observation, info)
        return observation, reward, terminated, truncated, info

    def _masked(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        if mask_in(info) is not None:
            return info
        mask = observation[self._key] if self._key else self.env.get_wrapper_attr("action_masks")
        return info | {MASK_KEYS[0]: mask() if callable(mask) else mask}


def as_reward(given: Any) -> float:
    """A reward, which must be one finite number."""
    try:
        reward = float(given.item() if isinstance(given, np.ndarray) else given)
    except (TypeError, ValueError):
        raise InputError(
            f"A reward must be one number, not {given!r}. Weigh several objectives into one."
        ) from None
    if not math.isfinite(reward):
        raise InputError(f"A reward must be a finite number, and {given!r} is not finite.")
    return reward


def as_duration(given: Any) -> float:
    """A step's length, which must be one finite number, and not negative."""
    return (
        given if type(given) is float and 0 <= given < math.inf else convert("duration", given, NonNegative)
    )


def kept(value: Any) -> Any:
    """A copy, since an environment may write into an array that it has given or was given."""
    if value is None or type(value) is int:
        return value
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)


def begin(env: gym.Env[Any, Any], seed: int) -> tuple[Any, dict[str, Any]]:
    """Reset an environment. One that seeds NumPy's old generator, as MinAtar does, takes only 32 bits."""
    try:
        return env.reset(seed=seed)
    except (ValueError, OverflowError):
        return env.reset(seed=seed % 2**32)
