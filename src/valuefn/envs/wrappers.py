"""What valuefn puts around an environment: the user's wrappers, a count of steps, and a plainer space."""

import pkgutil
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from valuefn.errors import InputError, search_working_folder
from valuefn.features.spaces import LEAVES, children

WRAPPER = "@wrapper"
"""The key, among an environment's options, of its wrappers: `module:Name` or a callable, or several."""
Progress = Callable[[int], None]


class Calls:
    """The steps that all copies of an environment have taken. Compiled twins add to `count` themselves."""

    def __init__(self) -> None:
        self.count, self._shown = np.zeros(1, np.int64), time.monotonic()
        self._in_python = 0
        self.progress: Progress | None = None
        """Told the total a few times a second."""

    def add(self, steps: int) -> None:
        self._in_python += steps
        if self.progress and time.monotonic() > self._shown + 0.25:
            self._shown = time.monotonic()
            self.progress(self.total)

    @property
    def total(self) -> int:
        return int(self.count[0]) + self._in_python


class Counted(gym.Wrapper[Any, Any, Any, Any]):
    """Counts steps, and leaves out of the observation space what cannot be learned from."""

    def __init__(self, env: gym.Env[Any, Any], calls: Calls) -> None:
        super().__init__(env)
        self.calls, self.left_out = calls, list[str]()
        usable = _usable(env.observation_space, "", self.left_out)
        if usable is None:
            self.left_out.clear()  # the whole space is refused
        elif self.left_out:
            self.observation_space = usable

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed, **({"options": options} if options else {}))

    def step(self, action: Any) -> Any:
        self.calls.add(1)
        return self.env.step(action)


def _usable(space: Any, name: str, left_out: list[str]) -> Any:
    """The space without parts such as text, or None. Observations need no change, as they are read by key."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        left_out += [] if isinstance(space, LEAVES) else [name]
        return space if isinstance(space, LEAVES) else None
    kept: list[Any] = [
        (key, _usable(child, f"{name}.{key}".lstrip("."), left_out)) for key, child in children(space).items()
    ]
    if all(child is None for _, child in kept):
        return None
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, child) for key, child in kept if child is not None])
    return spaces.Tuple([spaces.Tuple([]) if child is None else child for _, child in kept])


def listed(wrappers: Any) -> list[Any]:
    return [*wrappers] if isinstance(wrappers, list | tuple) else [wrappers] * (wrappers is not None)


def wrapped(env: gym.Env[Any, Any], wrappers: Any) -> gym.Env[Any, Any]:
    """The environment inside each wrapper in turn. A name with no module is one of Gymnasium's."""
    for given in listed(wrappers):
        try:
            search_working_folder()
            if not (callable(given) or ":" in given or given.isidentifier()):
                raise ValueError("it has no colon")
            name = f"gymnasium.wrappers:{given}" if str(given).isidentifier() else given
            env = (given if callable(given) else pkgutil.resolve_name(name))(env)
        except (ImportError, AttributeError, TypeError, ValueError, AssertionError) as error:
            raise InputError(f"Cannot apply the wrapper {given}: {error}. Give it as module:Name.") from error
    return env


class FinalLimit(gym.Wrapper[Any, Any, Any, Any]):
    """An environment whose time limit terminates an episode, since no reward counts after it."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, truncated, info
