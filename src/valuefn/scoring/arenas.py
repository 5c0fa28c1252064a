"""Where policies are played: several numbered episodes at once, each until it ends."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from valuefn.compiled import stepping_kernel
from valuefn.compiled.rng import scramble
from valuefn.core.arrays import NEVER, Array, Bools, Floats, Ints
from valuefn.core.seeds import derive
from valuefn.envs.compiled_vector import REWARD, TRUNCATED, write_result
from valuefn.envs.seeded import Buffers, SeededEnv
from valuefn.envs.snapshots import Snapshots, blank_snapshots
from valuefn.envs.source import Source
from valuefn.envs.vector import VectorEnv
from valuefn.envs.world import TimeLimit, Twin
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions

NAMED = TRUNCATED + 1
"""The row of a step's results at which its named numbers begin. The rows before are a `StepResult`."""
_MOST_COPIES = 1024
_MOST_NUMBERS = 2**21
"""In the states, observations and masks of all the copies of a twin."""
_NEXT_STREAM = np.uint64(0xD1B54A32D192ED03)


class Arena(Protocol):
    """Its `observations`, which are flat, and its `masks` have a row for each copy."""

    width: int
    """The most copies."""
    least: int
    """The copies that take a step whether they are wanted or not."""
    observations: Array
    masks: Bools

    def start(self, seed: int, first: int, count: int) -> None:
        """Begin the episodes numbered from `first`, one in each of `count` copies."""

    def step(self, rows: Ints, actions: Any) -> Floats:
        """Act in these copies. The results have a column for each, and no copy begins a new episode."""

    def close(self) -> None: ...


@stepping_kernel
def _advance(
    twin: Twin, copies: Snapshots, limit: TimeLimit, first: int, rows: Ints, actions: Ints, results: Floats
) -> None:
    """With no `actions`, begin episodes.

    Each step has a stream of draws of its own, so that policies which use different numbers of draws stay
    on common random numbers.
    """
    for j in range(len(rows)):
        k = rows[j]
        if len(actions):
            copies.restore(k, twin)
            copies.lengths[k] += 1
            write_result(results, j, limit.applied(twin.step(actions[j]), copies.lengths[k]))
            for n in range(len(twin.named)):
                results[NAMED + n, j] = twin.named[n]
            twin.rng.state[0] = scramble(copies.bits[k] ^ _NEXT_STREAM)
        else:
            twin.reset(first + k)
            copies.lengths[k] = 0
        copies.save(k, twin)


class TwinArena:
    """Copies of a compiled twin. An episode depends on its number, and not on how many are played at once."""

    least = 1

    def __init__(self, twin: Any, limit: int | None, most: int = _MOST_COPIES) -> None:
        self._twin, self._limit = twin, TimeLimit(limit or NEVER, False)
        numbers = len(twin.state) + len(twin.seen.observation) + len(twin.seen.mask)
        self.width = int(np.clip(_MOST_NUMBERS // numbers, 1, most))
        self.copies = blank_snapshots(twin, self.width)
        self.observations, self.masks = self.copies.observations, self.copies.masks

    def start(self, seed: int, first: int, count: int) -> None:
        twin, none = self._twin._replace(seed=seed), np.zeros(0, np.int64)
        _advance(twin, self.copies, self._limit, first, np.arange(count), none, np.zeros((0, 0)))

    def place(self, starts: Snapshots) -> None:
        """Move the first copies to these states. They keep their own draws."""
        for own, given in zip(self.copies, starts, strict=True):
            if own is not self.copies.bits:
                own[: len(given)] = given

    def step(self, rows: Ints, actions: Ints) -> Floats:
        results = np.empty((NAMED + len(self._twin.named), len(rows)))
        _advance(self._twin, self.copies, self._limit, 0, rows, actions, results)
        return results

    def close(self) -> None:
        """A twin holds nothing to release."""


class PythonArena:
    """Environments in Python, each made when it is first needed."""

    least = 1

    def __init__(self, source: Source, actions: Actions, width: int) -> None:
        self._source, self._actions, self._seed = source, actions, 0
        self.width = 1 if source.single else width
        self.observations = np.zeros((self.width, spaces.size_of(source.observation_space)))
        self.masks = np.ones((self.width, len(actions)), bool)
        self.envs: list[SeededEnv] = []
        self._low, self._high, _ = spaces.sound_range(source.observation_space)

    def start(self, seed: int, first: int, count: int) -> None:
        self._seed = seed
        for k in range(len(self.envs), count):
            row = self.observations[k]
            write = spaces.writer(self._source.observation_space, row)
            out = Buffers(write, [row], self.masks[k], np.ones(1))
            self.envs.append(SeededEnv(self._source.open(), self._actions, self._seed_of, out))
        for k in range(count):
            self.envs[k].reset(first + k)
        self._check(self.observations[:count])

    def step(self, rows: Ints, actions: Ints | list[Any]) -> Floats:
        """An array holds the positions of actions, and a list holds them as the environment takes them."""
        columns = []
        for k, action in zip(rows.tolist(), actions, strict=True):
            env = self.envs[k]
            reward, terminated, truncated = env.take(action) if type(actions) is list else env.step(action)
            columns.append((reward, env.duration, 1.0, terminated, truncated, *env.named.values()))
        results = np.ascontiguousarray(np.array(columns, float).T)
        if not np.isfinite(results).all():
            raise InputError(f"A reward must be a finite number, and {results[REWARD]} is not.")
        self._check(self.observations[: len(self.envs)])
        return results

    def close(self) -> None:
        while self.envs:
            self._source.release(self.envs.pop().env)

    def _seed_of(self, episode: int) -> int:
        return derive(derive(self._seed, episode), "reset")

    def _check(self, observations: Floats) -> None:
        if not (sound := (self._low <= observations) & (observations <= self._high)).all():
            value, space = observations[~sound][0], self._source.observation_space
            raise InputError(f"The observation value {value:g} does not belong to {space}.")


class VectorArena:
    """A vector environment, whose copies all step together: Atari's emulators, or the user's own."""

    observations: Array
    masks: Bools

    def __init__(self, envs: VectorEnv) -> None:
        self._envs = envs
        self.width = self.least = len(envs.current.allowed)

    def start(self, seed: int, first: int, count: int) -> None:
        self._envs.start(derive(seed, first))
        self._show(*self._envs.current)

    def step(self, rows: Ints, actions: Ints) -> Floats:
        every = self.masks.argmax(axis=1)
        every[rows] = actions
        result = self._envs.step(every).result
        self._show(*self._envs.current)
        return np.ascontiguousarray(np.array(result, float)[:, rows])

    def close(self) -> None:
        self._envs.close()

    def _show(self, leaves: Sequence[Array], masks: Bools) -> None:
        self.observations = np.hstack([leaf.reshape(self.width, -1) for leaf in leaves])
        self.masks = masks
