"""Playing a policy in an arena, and adding up what it earns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from valuefn.compiled import stepping_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.envs.compiled_vector import DURATION, REWARD, TERMINATED, TRUNCATED, read_result
from valuefn.envs.snapshots import Snapshots
from valuefn.envs.world import discount_of
from valuefn.scoring.arenas import NAMED, Arena, TwinArena
from valuefn.scoring.policies import Policy


class Round(NamedTuple):
    """One step of each copy that is still playing."""

    rows: Ints
    observations: Array | None
    actions: Any
    results: Floats


def rounds(
    policy: Policy,
    arena: Arena,
    seed: int,
    episodes: range,
    limit: int,
    watched: bool = False,
    starts: Snapshots | None = None,
) -> Iterator[Round]:
    """Play these episodes side by side, for at most `limit` steps. `watched` rounds have observations."""
    arena.start(seed, episodes.start, len(episodes))
    if starts:
        assert isinstance(arena, TwinArena)
        arena.place(starts)
    policy.begin(seed, episodes.start, len(episodes))
    rows, rewards = np.arange(len(episodes)), np.zeros(len(episodes))
    for _ in range(limit):
        observations = arena.observations[rows] if watched else None
        actions = policy.choose(arena, rows, rewards)
        results = arena.step(rows, actions)
        yield Round(rows, observations, actions, results)
        rewards = results[REWARD]
        if results[TERMINATED:NAMED].any():
            going = results[TERMINATED] + results[TRUNCATED] == 0
            rows, rewards = rows[going], rewards[going]
            if not len(rows):
                return


@dataclass(frozen=True)
class Ledger:
    """What each of some episodes came to."""

    sums: Floats
    """By episode and by block of steps: the rewards, the durations, and then each named number."""
    lengths: Ints
    ended: Bools
    """Whether the environment ended it."""

    @classmethod
    def of(
        cls, played: Iterator[Round], offsets: Ints, named: int, blocks: int, size: int, gamma: float
    ) -> Self:
        """Each episode's blocks of `size` steps begin after its offset. Rewards are discounted by `gamma`."""
        count = len(offsets)
        ledger = cls(np.zeros((count, blocks, 2 + named)), np.zeros(count, np.int64), np.zeros(count, bool))
        own, weights = (ledger.sums, ledger.lengths, ledger.ended), np.ones(count)
        for each in played:
            _add(*own, weights, offsets, size, float(gamma), each.rows, each.results)
        return ledger

    @classmethod
    def joined(cls, ledgers: list[Self]) -> Self:
        return cls(
            np.concatenate([each.sums for each in ledgers]),
            np.concatenate([each.lengths for each in ledgers]),
            np.concatenate([each.ended for each in ledgers]),
        )


@stepping_kernel
def _add(
    sums: Floats,
    lengths: Ints,
    ended: Bools,
    weights: Floats,
    offsets: Ints,
    size: int,
    gamma: float,
    rows: Ints,
    results: Floats,
) -> None:
    for j in range(len(rows)):
        k, step = rows[j], read_result(results, j)
        block = (lengths[k] - offsets[k]) // size
        if 0 <= block < sums.shape[1]:
            sums[k, block, REWARD] += weights[k] * step.reward
            sums[k, block, DURATION] += step.duration
            for n in range(len(results) - NAMED):
                sums[k, block, 2 + n] += results[NAMED + n, j]
        weights[k] *= discount_of(step, gamma)
        lengths[k] += 1
        ended[k] = step.terminated or step.truncated
