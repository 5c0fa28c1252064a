"""A simulator that is written as plain functions, as a Gymnasium environment."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np

from valuefn.compiled import diagnosis
from valuefn.core.arrays import Array
from valuefn.core.settings import convert
from valuefn.envs.protocol import as_reward
from valuefn.envs.world import DURATION, NUMBERS
from valuefn.errors import InputError, unknown
from valuefn.features import spaces
from valuefn.features.masks import MASK_KEYS

Function = Callable[..., Any]


@dataclass(frozen=True)
class Snapshot:
    """A simulator in the middle of an episode."""

    state: Array | None
    length: int
    draws: Mapping[str, Any]


class Simulator(gym.Env[Any, Any]):
    """An environment that valuefn compiles, and that also runs in Python as any other does.

    `reset(rng)` returns a state, which is an array of numbers. `step(state, action, rng)` returns the next
    state, the reward, and whether the episode has terminated. It may add a dictionary of numbers: the step's
    `duration`, and any measures to report. `observe(state)` is what the agent sees, if not the state, and
    `mask(state)` has a flag for each action that says whether it is allowed. `params` is a named tuple, which
    each of them then gets as its last argument. `names` are those of the observation's numbers.
    """

    def __init__(
        self,
        reset: Function,
        step: Function,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        max_episode_steps: int | None = None,
        *,
        observe: Function | None = None,
        mask: Function | None = None,
        params: Any = None,
        names: Sequence[str] | None = None,
    ) -> None:
        given: dict[str, Any] = {"reset": reset, "step": step, "observe": observe, "mask": mask}
        self.functions = {name: each for name, each in given.items() if each or name in ("reset", "step")}
        for name, function in self.functions.items():
            if not callable(function):
                raise InputError(f"A simulator's {name} must be a function, not {function!r}.")
        for space in (observation_space, action_space):
            if not isinstance(space, gym.Space):
                raise InputError(f"{space!r} is not a Gymnasium space, such as gym.spaces.Discrete(3).")
        if params is not None and not hasattr(params, "_replace"):
            raise InputError("params must be a named tuple, such as an instance of a typing.NamedTuple.")
        self.observation_space, self.action_space, self.params = observation_space, action_space, params
        self.max_episode_steps = as_limit(max_episode_steps)
        self.names = None if names is None else _as_names(names, spaces.size_of(observation_space))
        self.state: Array | None = None
        self._returned: list[str] | None = None
        """The names of the numbers that the first step returned."""
        self._length, self._bounds = 0, spaces.sound_range(observation_space)

    def replace(self, **changes: Any) -> Self:
        """A fresh copy, with other values for some `params` or for `max_episode_steps`."""
        new, names = copy.copy(self), getattr(self.params, "_fields", ())
        new.state = new._np_random = new._returned = None
        if "max_episode_steps" not in names:
            new.max_episode_steps = as_limit(changes.pop("max_episode_steps", self.max_episode_steps))
        for name, value in changes.items():
            if name not in names:
                raise unknown("parameter", name, [*names, "max_episode_steps"])
            new.params = new.params._replace(**{name: _like(name, value, getattr(self.params, name))})
        return new

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self._length = None, 0
        return self._arrive("reset", self._call("reset", self.np_random), False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        if not isinstance(action, dict | tuple):
            space = self.action_space
            action = np.array(action, space.dtype).reshape(space.shape) if space.shape else int(action)
        result = self._call("step", self.state.copy()[()], action, self.np_random)
        if not (isinstance(result, tuple) and len(result) in (3, 4) and np.ndim(result[2]) == 0):
            raise self._fault("step", f"must return state, reward, terminated. It returned {result!r}")
        try:
            reward, terminated = as_reward(result[1]), bool(result[2])
        except InputError:
            raise self._fault("step", f"gave the reward {result[1]}, which is not a finite number") from None
        numbers = self._checked_numbers(*result[3:])
        observation, info = self._arrive("step", result[0], terminated)
        if numbers:
            info = numbers | info | {NUMBERS: numbers}
        self._length += 1
        return observation, reward, terminated, self._length == self.max_episode_steps, info

    def snapshot(self) -> Snapshot:
        """The episode as it stands, with its random draws."""
        return Snapshot(copy.copy(self.state), self._length, self.np_random.bit_generator.state)

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. The same actions then lead to the same steps as they did after it."""
        self.state = copy.copy(snapshot.state)
        self._length = snapshot.length
        self.np_random.bit_generator.state = snapshot.draws

    def _checked_numbers(self, given: Any = None) -> dict[str, float]:
        """The fourth item of a step's result, in the order of its names."""
        if given is None and self._returned == []:
            return {}
        try:
            numbers = {name: as_reward(value) for name, value in sorted((given or {}).items())}
            if not all(isinstance(name, str) for name in numbers):
                raise TypeError
        except (AttributeError, TypeError, ValueError):
            example = '{"duration": 2.5, "lost": 0}'
            what = f"must return finite numbers by name as its fourth item, such as {example}, not {given!r}"
            raise self._fault("step", what) from None
        if numbers.get(DURATION, math.inf) < 0:
            raise self._fault("step", f"gave the duration {numbers[DURATION]:g}, which is negative")
        if self._returned is None:
            self._returned = [*numbers]
        if self._returned != [*numbers]:
            what = (
                f"returned the numbers {[*numbers]}, and earlier {self._returned}. Return the same each time"
            )
            raise self._fault("step", what)
        return numbers

    def _arrive(self, name: str, given: Any, terminated: bool) -> tuple[Any, dict[str, Any]]:
        state = self._checked_state(name, given)
        observing = "observe" in self.functions
        seen = self._call("observe", state.copy()[()]) if observing else state
        observation = self._observation("observe" if observing else name, seen, terminated)
        masked = "mask" in self.functions and not terminated
        info = {MASK_KEYS[0]: np.array(self._call("mask", state.copy()[()]), np.int8)} if masked else {}
        self.state = state
        return observation, info

    def _checked_state(self, name: str, given: Any) -> Array:
        """A copy of a state. It holds floats, unless whole numbers begin it and nothing shows otherwise."""
        try:
            state = np.array(given, float)
        except (TypeError, ValueError):
            raise self._fault(name, f"must give a state that is an array of numbers, not {given!r}") from None
        if given is None or np.isnan(state).any():
            raise self._fault(name, f"gave the state {given}, which is not all numbers")
        if self.state is None:
            discrete = all(
                np.dtype(leaf.dtype).kind != "f" for _, leaf in spaces.leaves(self.observation_space)
            )
            whole = np.asarray(given).dtype.kind in "iu" and (discrete or "observe" in self.functions)
            return state.astype(np.int64) if whole else state
        if state.shape != self.state.shape:
            raise self._fault(name, f"gave a state of shape {state.shape}, and reset {self.state.shape}")
        if self.state.dtype != float and (state % 1).any():
            raise self._fault(name, f"gave the state {given}, and reset only integers. Let reset give floats")
        return state.astype(self.state.dtype)

    def _observation(self, name: str, seen: Any, terminated: bool) -> Any:
        space, (low, high, whole) = self.observation_space, self._bounds
        if isinstance(seen, dict):
            return seen
        with suppress(TypeError, ValueError):
            flat = np.array(seen, float).reshape(len(low))
            if terminated:  # nothing reads the observation that terminates an episode
                return spaces.unflatten(space, np.nan_to_num(flat))
            if ((low <= flat) & (flat <= high)).all() and not (flat[whole] % 1).any():
                return spaces.unflatten(space, flat)
        raise self._fault(name, f"gave the observation {seen}, which is not in {space}")

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            return self.functions[name](*arguments, *[self.params] * (self.params is not None))
        except Exception as error:
            action = f" with the action {arguments[1]}" if name == "step" else ""
            raise self._fault(name, f"raised {diagnosis.raised(error, __file__)}"[:-1], action) from error

    def _fault(self, name: str, what: str, action: str = "") -> InputError:
        where = "" if self.state is None else f" That was on leaving the state {self.state}{action}."
        return InputError(f"The simulator's {name} {what}.{where}")


def _as_names(given: Any, count: int) -> tuple[str, ...]:
    names = tuple(convert("names", [given] if isinstance(given, str) else given, list[str]))
    if not len(names) == len(set(names)) == count:
        raise InputError(f"names needs {count} different names, one for each number of the observation.")
    return names


def as_limit(given: Any) -> int | None:
    """Read `max_episode_steps`. None, or a number below 1, means no time limit."""
    steps = convert("max_episode_steps", -1 if given is None else given, int)
    return steps if steps > 0 else None


def _like(name: str, value: Any, default: Any) -> Any:
    """A parameter's new value, as the kind of thing that its default is."""
    if isinstance(default, np.ndarray | tuple | list):
        try:
            array = np.array(value.split("/") if isinstance(value, str) else value, float, ndmin=1)
        except (TypeError, ValueError):
            raise InputError(f"{name} should be several numbers, such as 1/2/3, not {value!r}.") from None
        array = (
            array.astype(int) if np.asarray(default).dtype.kind == "i" and not (array % 1).any() else array
        )
        return array if isinstance(default, np.ndarray) else type(default)(array.tolist())
    if type(default) is int and type(value) is float and not value.is_integer():
        return value
    return convert(name, value, type(default)) if type(default) in (bool, int, float) else value
