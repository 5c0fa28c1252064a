"""Vector environments as compiled code steps them: copies of a twin, or any other through a callback."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space

from valuefn.compiled import call_host, copy_into, host, inline, part, stepping_kernel
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import derive
from valuefn.envs.vector import Observations, Outcome, VectorEnv
from valuefn.envs.world import Twin
from valuefn.features import spaces

REWARD, TERMINATED, ENDED, RATIO, INTEREST, VOID, RESULTS = range(7)
"""The rows of `Flat.results`, and their number."""


class Flat(NamedTuple):
    """What each copy must act on, its action, and the `Outcome`. Observations are flat vectors."""

    observations: Floats
    masks: Bools
    actions: Ints
    reached: Floats
    reached_masks: Bools
    results: Floats


def _flat(count: int, inputs: int, actions: int) -> Flat:
    seen, masks, results = (
        np.zeros((2, count, inputs)),
        np.ones((2, count, actions), bool),
        np.zeros((RESULTS, count)),
    )
    results[[RATIO, INTEREST]] = 1
    return Flat(seen[0], masks[0], np.zeros(count, np.int64), seen[1], masks[1], results)


class Copies(Protocol):
    @property
    def now(self) -> Flat: ...

    def advance(self) -> None:
        """Take `now.actions`."""


@part
class _Twins(NamedTuple):
    """A row of state for each copy. One twin serves them all, in turn. With a `policy`, they follow it."""

    now: Flat
    twin: Twin
    policy: Any
    rng: Rng
    limits: Ints
    states: Array
    rngs: Array
    masks: Bools
    """The twin's own, which with a policy are not the agent's."""
    episodes: Ints
    lengths: Ints

    def advance(self) -> None:
        """Step each copy whose action is not negative, and then begin an episode in each that has none."""
        now, twin, seen = self.now, self.twin, self.twin.seen
        for k in range(len(now.actions)):
            copy_into(twin.state, self.states[k])
            copy_into(seen.observation, now.observations[k])
            copy_into(seen.mask, self.masks[k])
            twin.rng.state[0] = self.rngs[k]
            now.results[REWARD, k] = now.results[TERMINATED, k] = now.results[ENDED, k] = 0
            if now.actions[k] >= 0:
                reward, terminated, truncated = twin.step(_follow(self.policy, self, k))
                ended = terminated or truncated or self.lengths[k] + 1 >= self.limits[k]
                now.results[REWARD, k], now.results[TERMINATED, k], now.results[ENDED, k] = (
                    reward,
                    terminated,
                    ended,
                )
                self.lengths[k] = -1 if ended else self.lengths[k] + 1
            copy_into(now.reached[k], seen.observation)
            _show_mask(self.policy, now.reached_masks[k], seen.mask)
            if self.lengths[k] < 0:
                twin.reset(self.episodes[k] * len(now.actions) + k)
                self.episodes[k], self.lengths[k] = self.episodes[k] + 1, 0
            copy_into(self.states[k], twin.state)
            copy_into(now.observations[k], seen.observation)
            copy_into(self.masks[k], seen.mask)
            self.rngs[k] = twin.rng.state[0]


@inline
def _follow(policy: Any, copies: _Twins, k: int) -> int:
    """A copy's action: the agent's, or else the policy's, whose importance ratio and interest are noted."""
    if policy is None:
        return copies.now.actions[k]
    seen, results = copies.twin.seen, copies.now.results
    action: int = policy.choose(seen, seen.ratio, 0, copies.rng)
    backup = policy.backup(seen, seen.ratio, 0, action)
    results[RATIO, k], results[INTEREST, k] = backup.ratio, backup.interest
    return action


@inline
def _show_mask(policy: Any, shown: Bools, mask: Bools) -> None:
    if policy is None:
        copy_into(shown, mask)


@stepping_kernel
def _advance(copies: _Twins) -> None:
    copies.advance()


class CompiledVectorEnv:
    """A `VectorEnv`. A single copy plays the episodes that a linear learner with the same seed does.

    With a compiled `policy`, the copies follow it, and the agent has one action: carry on.
    """

    def __init__(self, twin: Any, space: Space[Any], limits: Ints, policy: Any) -> None:
        """There is a copy for each of the time `limits`."""
        self._space, actions, count = space, len(twin.seen.mask), len(limits)
        now = _flat(count, len(twin.seen.observation), actions if policy is None else 1)
        states, rngs = np.zeros((count, len(twin.state)), twin.state.dtype), np.zeros(count, np.uint64)
        masks, counts = (
            now.masks if policy is None else np.ones((count, actions), bool),
            np.zeros((2, count), np.int64),
        )
        self.copies = _Twins(now, twin, policy, make_rng(0), limits, states, rngs, masks, *counts)

    @property
    def current(self) -> Observations:
        return self._observed(self.copies.now.observations, self.copies.now.masks)

    def start(self, seed: int) -> None:
        twin = self.copies.twin._replace(seed=derive(seed, "episodes"))  # type: ignore[attr-defined]
        self.copies = copies = self.copies._replace(twin=twin, rng=make_rng(seed, "actions"))
        copies.episodes[:], copies.lengths[:], copies.now.actions[:] = 0, -1, -1
        _advance(copies)

    def step(self, actions: Ints) -> Outcome:
        now = self.copies.now
        now.actions[:] = actions
        _advance(self.copies)
        reward, terminated, ended, ratio, interest, _ = now.results.copy()
        endings = terminated > 0, ended > 0, np.zeros(len(ended), bool)
        return Outcome(self._observed(now.reached, now.reached_masks), reward, *endings, ratio, interest)

    def refresh(self) -> None:
        """`copies` is always up to date."""

    def save(self) -> Bundle:
        return Bundle({}, {name: array.copy() for name, array in self._state().items()})

    def restore(self, saved: Bundle, seed: int, most: int) -> Bools:
        self.start(seed)
        for name, array in self._state().items():
            array[...] = saved.arrays[name]
        return np.zeros(len(self.copies.masks), dtype=bool)

    def close(self) -> None:
        """A twin holds nothing to release."""

    def _state(self) -> Arrays:
        own = {
            name: getattr(self.copies, name) for name in ("states", "rngs", "masks", "episodes", "lengths")
        }
        return own | {"observations": self.copies.now.observations, "policy_rng": self.copies.rng.state}

    def _observed(self, flat: Floats, masks: Bools) -> Observations:
        return Observations(spaces.split_typed(self._space, flat), masks.copy())


@part
class _Hosted(NamedTuple):
    now: Flat
    handle: int

    def advance(self) -> None:
        call_host(self.handle, 0)


class HostedCopies:
    """Serves a vector environment in Python to compiled code, which has its `copies`."""

    def __init__(self, envs: VectorEnv) -> None:
        leaves, (count, actions) = envs.current.leaves, envs.current.allowed.shape
        ends = np.cumsum([0, *(leaf[0].size for leaf in leaves)])
        self._envs, self.copies = envs, _Hosted(now := _flat(count, ends[-1], actions), host(self))
        self._current, self._reached = (
            [
                flat[:, start:stop].reshape(leaf.shape)
                for leaf, start, stop in zip(leaves, ends, ends[1:], strict=False)
            ]
            for flat in (now.observations, now.reached)
        )
        self._results = [*now.results]

    def refresh(self) -> None:
        """Show what the copies must act on, after they have been started or restored."""
        _show(self._envs.current, self._current, self.copies.now.masks)

    def __call__(self, _: int) -> float:
        now = self.copies.now
        reached, *results = self._envs.step(now.actions)
        del results[3]  # only games lose lives
        for row, result in zip(self._results, results, strict=True):
            row[...] = result
        _show(reached, self._reached, now.reached_masks)
        self.refresh()
        return 0.0


def _show(observations: Observations, views: list[Floats], masks: Bools) -> None:
    masks[...] = observations.allowed
    for view, leaf in zip(views, observations.leaves, strict=True):
        view[...] = leaf


def copies_of(envs: VectorEnv) -> CompiledVectorEnv | HostedCopies:
    """What holds the compiled `copies` of a vector environment."""
    return envs if isinstance(envs, CompiledVectorEnv) else HostedCopies(envs)
