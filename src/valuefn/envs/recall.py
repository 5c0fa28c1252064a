"""An agent's memory, presented as the observation of an ordinary environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from valuefn.envs.protocol import as_reward
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.memory import Memory


class Recall:
    """Turns a stream of observations from the space `observed` into agent states, which belong to `space`.

    An image becomes a stack of images, oldest first. Anything else becomes its numbers and its categories.
    `order` says where each of those numbers is in the flat state that `Memory` builds.
    """

    def __init__(self, memory: Memory, observed: gym.Space[Any], action_count: int) -> None:
        self.memory, self.observed, self._action_count = memory, observed, action_count
        self._frames: list[Any] = []
        self._stacking = any(spaces.is_image(leaf) for _, leaf in spaces.leaves(observed))
        if self._stacking:
            if not spaces.is_image(observed) or memory != Memory(stack=memory.stack):
                raise InputError("With images, memory can only be stack=N, of a single image.")
            self.space: gym.Space[Any] = gym.vector.utils.batch_space(observed, memory.stack)
            self.order = np.arange(spaces.size_of(self.space)).reshape(memory.stack, -1)[::-1].ravel()
            return
        self._flatten, seen = spaces.flattener(observed), spaces.axes_of(observed)
        self._recent, axes = memory.build(seen, action_count), memory.axes(seen, action_count)
        self._labels = np.array([axis.category for axis in axes])
        self.order = np.argsort(self._labels, kind="stable")
        low, high = np.array([(axis.low, axis.high) for axis in axes]).T
        numbers = gym.spaces.Box(low[~self._labels], high[~self._labels], dtype=np.float64)
        low, high = low[self._labels].astype(int), high[self._labels].astype(int)
        self.space = gym.spaces.Tuple((numbers, gym.spaces.MultiDiscrete(high - low + 1, start=low)))

    def see(self, observation: Any, action: int | None, reward: float) -> Any:
        """The state once `action` has earned `reward` and led to `observation`. None begins an episode."""
        if self._stacking:
            frame = np.array(observation)
            self._frames = [frame] * self.memory.stack if action is None else [*self._frames[1:], frame]
            return self._frames
        vector = self._flatten([observation])[0]
        if action is None:
            self._recent.restart(vector)
        else:
            self._recent.remember(vector, action, reward)
        return self._recent.state[~self._labels], self._recent.state[self._labels].astype(int)

    def fresh(self) -> "Recall":
        return Recall(self.memory, self.observed, self._action_count)


class Recalling(gym.Wrapper[Any, Any, Any, Any]):
    """An environment whose observations are the agent's states."""

    def __init__(self, env: gym.Env[Any, Any], recall: Recall, actions: Actions) -> None:
        super().__init__(env)
        self._recall, self._actions = recall, actions
        self.observation_space = self._recall.space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._recall.see(observation, None, 0.0), info

    def step(self, action: Any) -> Any:
        position = self._actions.index(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        state = None if terminated else self._recall.see(observation, position, as_reward(reward))
        return state, reward, terminated, truncated, info
