"""A vector environment over a compiled twin, whose copies all step in one call."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from valuefn.compiled import inline, part, stepping_kernel
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import derive
from valuefn.envs.vector import Observations, Outcome
from valuefn.envs.world import Twin

_STORED = ("states", "rngs", "observations", "masks", "episodes", "lengths")
"""The stored name of each field of `_Copies`."""


@part
class _Copies(NamedTuple):
    """A row of state for each copy. One twin serves them all, in turn."""

    states: Array
    rngs: Array
    observations: Floats
    masks: Bools
    episodes: Ints
    lengths: Ints

    def load_copy(self, k: int, twin: Twin) -> None:
        _assign(twin.state, self.states[k])
        _assign(twin.seen.observation, self.observations[k])
        _assign(twin.seen.mask, self.masks[k])
        twin.rng.state[0] = self.rngs[k]

    def store_copy(self, k: int, twin: Twin) -> None:
        _assign(self.states[k], twin.state)
        _assign(self.observations[k], twin.seen.observation)
        _assign(self.masks[k], twin.seen.mask)
        self.rngs[k] = twin.rng.state[0]


@inline
def _assign(to: Array, values: Array) -> None:
    """`to[:] = values`, without the allocation that slicing may need."""
    for j in range(len(values)):
        to[j] = values[j]


@stepping_kernel
def _advance(
    twin: Twin, policy: Any, rng: Rng, copies: _Copies, limit: int, actions: Ints, out: tuple[Array, ...]
) -> None:
    """Step each copy whose action is not negative, and then begin an episode in each that has none."""
    observations, masks, results = out
    for k in range(len(actions)):
        copies.load_copy(k, twin)
        if actions[k] >= 0:
            action = actions[k]
            if policy is not None:
                action = policy.choose(twin.seen, twin.seen.ratio, 0, rng)
                backup = policy.backup(twin.seen, twin.seen.ratio, 0, action)
                results[3, k], results[4, k] = backup.ratio, backup.interest
            reward, terminated, truncated = twin.step(action)
            copies.lengths[k] += 1
            ended = terminated or truncated or copies.lengths[k] >= limit
            results[0, k], results[1, k], results[2, k] = reward, terminated, ended
            if ended:
                copies.lengths[k] = -1
        _assign(observations[k], twin.seen.observation)
        _assign(masks[k], twin.seen.mask)
        if copies.lengths[k] < 0:
            twin.reset(copies.episodes[k] * len(actions) + k)
            copies.episodes[k] += 1
            copies.lengths[k] = 0
        copies.store_copy(k, twin)


class CompiledVectorEnv:
    """A `VectorEnv`. A single copy plays the episodes that a linear learner with the same seed does.

    With a compiled `policy`, the copies follow it, and the agent has one action: carry on.
    """

    def __init__(self, twin: Any, space: Space[Any], count: int, limit: int | None, policy: Any) -> None:
        self._twin, self._space, self._limit, self._policy = twin, space, limit or 2**62, policy
        self._rng = make_rng(0)
        self._copies = copies = _Copies(
            np.zeros((count, len(twin.state)), twin.state.dtype),
            np.zeros(count, np.uint64),
            np.zeros((count, len(twin.seen.observation))),
            np.ones((count, len(twin.seen.mask)), bool),
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
        )
        self.current = self._observed(copies.observations, copies.masks)

    def start(self, seed: int) -> None:
        self._twin, self._rng = self._twin._replace(seed=derive(seed, "episodes")), make_rng(seed, "actions")
        self._copies.episodes[:], self._copies.lengths[:] = 0, -1
        self.step(self._copies.lengths.copy())

    def step(self, actions: Ints) -> Outcome:
        copies, results = self._copies, np.zeros((5, len(actions)))
        results[3:] = 1  # the importance ratio and the interest, unless a policy says otherwise
        reached = np.empty_like(copies.observations), np.empty_like(copies.masks)
        _advance(self._twin, self._policy, self._rng, copies, self._limit, actions, (*reached, results))
        self.current = self._observed(copies.observations, copies.masks)
        reward, _, _, ratio, interest = results
        terminated, ended = results[1:3] > 0
        lost_life = np.zeros_like(ended)
        return Outcome(self._observed(*reached), reward, terminated, ended, lost_life, ratio, interest)

    def save(self) -> Bundle:
        return Bundle({}, {name: array.copy() for name, array in self._state().items()})

    def restore(self, saved: Bundle, seed: int) -> Bools:
        self.start(seed)
        for name, array in self._state().items():
            array[...] = saved.arrays[name]
        self.current = self._observed(self._copies.observations, self._copies.masks)
        return np.zeros(len(self._copies.masks), dtype=bool)

    def close(self) -> None:
        """A twin holds nothing to release."""

    def _state(self) -> Arrays:
        return dict(zip(_STORED, self._copies, strict=True)) | {"policy_rng": self._rng.state}

    def _observed(self, flat: Floats, masks: Bools) -> Observations:
        shaped = flat.astype(self._space.dtype).reshape(len(flat), *self._space.shape or ())
        return Observations([shaped], masks.copy() if self._policy is None else np.ones((len(flat), 1), bool))
