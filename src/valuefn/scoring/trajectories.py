"""A policy's steps, kept one by one: for fitting values to, and for a report's pictures."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.envs.compiled_vector import DURATION, REWARD
from valuefn.envs.snapshots import Snapshots, rows_of
from valuefn.features.spaces import size_of
from valuefn.scoring.play import rounds
from valuefn.scoring.policies import Policy
from valuefn.scoring.scorer import Scorer

_MOST_NUMBERS = 2**24
"""In the observations that are kept."""


@dataclass(frozen=True)
class Trajectories:
    """Steps, episode after episode."""

    observations: Floats
    actions: Ints
    rewards: Floats
    durations: Floats
    last: Bools
    """Whether the step is the last of its episode."""

    @classmethod
    def of(
        cls,
        scorer: Scorer,
        policy: Policy,
        seed: int,
        steps: int,
        limit: int,
        starts: Snapshots | None = None,
    ) -> Self:
        """Episodes of at most `limit` steps, until there are `steps`. They begin at the `starts` in turn."""
        steps = max(min(steps, _MOST_NUMBERS // size_of(scorer.source.observation_space)), 1)
        arena, limit = scorer.arena(policy), min(limit, steps)
        columns, done, taken = [], 0, 0
        while taken < steps:
            wanted = -((taken - steps) * done // taken) if done else steps // limit
            wave = next(scorer.waves(policy, arena, range(done, done + wanted)))
            placed = starts and rows_of(starts, np.array(wave) % len(starts.lengths))
            for each in rounds(policy, arena, seed, wave, limit, watched=True, starts=placed):
                listed = isinstance(each.actions, list)
                actions = [*map(scorer.actions.index, each.actions)] if listed else each.actions
                columns.append(
                    (done + each.rows, each.observations, actions, *each.results[[REWARD, DURATION]])
                )
                taken += len(each.rows)
            done = wave.stop
        episodes, *rest = (np.concatenate(column) for column in zip(*columns, strict=True))
        order = np.argsort(episodes, kind="stable")
        observations, chosen, rewards, durations = (column[order] for column in rest)
        last = np.append(np.diff(episodes[order]) > 0, True)
        return cls(observations.astype(float, copy=False), chosen, rewards, durations, last)

    @property
    def first(self) -> Bools:
        return np.roll(self.last, 1)

    @property
    def going_on(self) -> Floats:
        """1 where the next row is the next step, and otherwise 0."""
        return np.where(self.last, 0.0, 1.0)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))
