"""The user's own vector environment, such as Gymnasium's or EnvPool's, in any autoreset mode."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from valuefn.core.arrays import Array, Bools, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import derive
from valuefn.envs.envpool_internals import following_seeds
from valuefn.envs.protocol import mask_in
from valuefn.envs.simulator import as_limit
from valuefn.envs.vector import Observations, Outcome, first_of, plain_steps
from valuefn.envs.world import NUMBERS
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.masks import MASK_KEYS, mask_key


def as_single(env: Any) -> Any:
    """A vector environment as its `FirstCopy`, and anything else as it is."""
    batched = not isinstance(env, type) and hasattr(env, "num_envs") and hasattr(env, "single_action_space")
    return FirstCopy(env) if batched else env


class FirstCopy(gym.Env[Any, Any]):
    """A vector environment, for whatever plays a single one. The other copies go along unseen."""

    def __init__(self, vector: Any) -> None:
        self.vector, self.count = following_seeds(vector), int(vector.num_envs)
        self.observation_space, self.action_space = (
            vector.single_observation_space,
            vector.single_action_space,
        )
        self.spec = vector.spec if isinstance(vector.spec, gym.envs.registration.EnvSpec) else None
        self.max_episode_steps = None
        if self.spec:  # `make_vec` keeps a limit of the caller's among the options
            stated = self.spec.kwargs.get("max_episode_steps") or self.spec.max_episode_steps
            self.max_episode_steps = as_limit(stated)
        self._copies: _Copies | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._copies = self._copies or _Copies(self, Actions(self.action_space))
        self._copies.start(seed or 0)
        return self._first(self._copies.current)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        copies = self._copies
        assert copies
        flat = copies.actions.coordinates[copies.current.allowed.argmax(axis=1)]
        flat[0] = spaces.flatten(self.action_space, [action])[0]
        outcome = copies.take(flat)
        observation, info = self._first(outcome.reached)
        return observation, *first_of(outcome.result), info

    def close(self) -> None:
        self.vector.close()

    def _first(self, seen: Observations) -> tuple[Any, dict[str, Any]]:
        observation = spaces.assemble(self.observation_space, iter([leaf[0] for leaf in seen.leaves]))
        return observation, {} if seen.allowed[0].all() else {MASK_KEYS[0]: seen.allowed[0]}


class _Copies:
    """Steps all the copies, and tells each one's last observation from its next episode's first."""

    def __init__(self, first: FirstCopy, actions: Actions) -> None:
        self.actions, self._vector, self._count, self._space = (
            actions,
            first.vector,
            first.count,
            first.observation_space,
        )
        # Wrappers share their class's metadata, which the latest vector environment to be made overwrites.
        inner = getattr(first.vector, "unwrapped", first.vector)
        stated = getattr(inner, "autoreset_mode", None) or inner.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(stated or AutoresetMode.NEXT_STEP)
        self._mask_key, self._resetting = mask_key(self._space, actions.space), np.zeros(first.count, bool)
        self.current = Observations.blank(self._space, first.count, len(actions))

    def start(self, seed: int) -> None:
        # Copy i is seeded with this plus i, and C++ simulators take 31 bits.
        self.current = self._observed(*self._vector.reset(seed=derive(seed, "copies") % 2**30))
        self._resetting = np.zeros(self._count, bool)

    def take(self, flat: Array) -> Outcome:
        """Step with these actions, one flat row a copy."""
        space = self.actions.space
        batch = spaces.assemble(space, iter(spaces.split_typed(space, flat)))
        observation, reward, terminated, truncated, info = self._vector.step(batch)
        info = _by_key(info)
        if NUMBERS in info:
            raise InputError("This step returns numbers by name. Give the Simulator, and no vector of it.")
        reward, terminated, void = np.array(reward, float), np.array(terminated, bool), self._resetting
        if reward.shape != (self._count,) or not np.isfinite(reward).all():
            raise InputError(f"A reward must be one finite number for each copy, not {reward!r}.")
        before, ended = self.current, terminated | np.array(truncated, bool)
        self.current = self._observed(observation, info)
        reached = self.current.copy()
        for k in (
            np.flatnonzero(ended & ~terminated).tolist() if self._mode == AutoresetMode.SAME_STEP else ()
        ):
            for (key, _), leaf in zip(spaces.leaves(self._space), reached.leaves, strict=True):
                leaf[k] = spaces.pick(info["final_obs"][k], key)
            own = (
                info["final_obs"][k][self._mask_key]
                if self._mask_key
                else self._mask_of(_by_key(info.get("final_info", {})), k)
            )
            reached.allowed[k] = self.actions.allowed(own)
        for leaf, now, earlier in zip(reached.leaves, self.current.leaves, before.leaves, strict=True):
            leaf[terminated] = earlier[terminated]  # a terminal observation need not be sound
            if self._mode == AutoresetMode.NEXT_STEP:
                now[terminated], self._resetting = earlier[terminated], ended
        if self._mode == AutoresetMode.DISABLED and ended.any():
            begun = self._observed(*self._vector.reset(options={"reset_mask": ended.copy()}))
            for now, new in zip(
                (*self.current.leaves, self.current.allowed), (*begun.leaves, begun.allowed), strict=True
            ):
                now[ended] = new[ended]
        return Outcome(reached, plain_steps(reward * ~void, terminated, ended | void), void=void)

    def _observed(self, observation: Any, info: Any) -> Observations:
        info = _by_key(info)
        try:
            pieces = ((spaces.pick(observation, key), leaf) for key, leaf in spaces.leaves(self._space))
            leaves = [np.array(x, leaf.dtype).reshape(self._count, *leaf.shape or ()) for x, leaf in pieces]
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(f"The vector environment's observations are not in {self._space}.") from error
        if not self._mask_key and mask_in(info) is None:
            return Observations(leaves, np.ones((self._count, len(self.actions)), bool))
        masks = (
            observation[self._mask_key]
            if self._mask_key
            else (self._mask_of(info, k) for k in range(self._count))
        )
        return Observations(leaves, np.array([*map(self.actions.allowed, masks)]))

    def _mask_of(self, info: dict[str, Any], k: int) -> Any:
        masks = mask_in(info)
        return None if masks is None else masks[k]


def _by_key(info: Any) -> dict[str, Any]:
    """A vector environment's `info`, with a sequence under each key. It may come as a list."""
    if isinstance(info, dict):
        return info
    infos = [each or {} for each in info]
    return {key: [each.get(key) for each in infos] for key in set().union(*infos)}


class BatchedEnv(_Copies):
    """A `VectorEnv`. It cannot be stored, so its episodes are cut when a run resumes."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        actions: Actions,
        release: Callable[[Any], None],
        note: Callable[[int], None],
    ) -> None:
        """`note` is told how many steps are taken."""
        assert isinstance(env.unwrapped, FirstCopy)
        super().__init__(env.unwrapped, actions)
        self._env, self._release, self._note, self._steps = env, release, note, 0

    def step(self, actions: Ints) -> Outcome:
        self._steps += 1
        self._note(self._count)
        return self.take(self.actions.coordinates[actions])

    def save(self) -> Bundle:
        return Bundle({"steps": self._steps})

    def restore(self, saved: Bundle, seed: int, most: int) -> Bools:
        self._steps = saved.data["steps"]
        self.start(derive(seed, "again", self._steps))
        return np.ones(self._count, bool)

    def close(self) -> None:
        self._release(self._env)
