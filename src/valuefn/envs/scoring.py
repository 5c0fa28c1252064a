"""A policy's score: the one definition by which runs keep their best weights, and studies rank runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Ints
from valuefn.core.seeds import derive
from valuefn.envs.registry import is_atari
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.envs.vector import IDLE, Observations, VectorEnv

_LONGEST_GAME = 27_000
"""The customary 108,000 frames, at 4 a step."""
_HORIZONS = 10
"""The most horizons, 1/(1 − γ), that are played. A later reward counts for less than e⁻¹⁰ of itself."""


@dataclass(frozen=True)
class Scoring:
    """A score is the mean over episodes of Σ γᵗrₜ, for the first `limit` steps. Trainers only play them."""

    gamma: float
    limit: int

    @classmethod
    def of(cls, source: Source, gamma: float | None = None, longest: int = LONGEST_EPISODE) -> Self:
        """Discounted only if the problem states a discount, which `gamma` may replace.

        `longest` is where an episode with no time limit is cut.
        """
        discount = 1.0 if source.gamma is None else source.gamma if gamma is None else gamma
        limit = source.limit or (_LONGEST_GAME if is_atari(source.id) else longest)
        return cls(discount, limit if discount == 1 else min(limit, math.ceil(_HORIZONS / (1 - discount))))

    def play(
        self, envs: VectorEnv, policy: Callable[[Observations, bool], Ints], seed: int, episodes: int
    ) -> float:
        """A policy's score over at least this many episodes, an equal number in each copy.

        The policy's second argument says whether the episodes have just begun.
        """
        count = len(envs.current.allowed)
        returns = np.zeros((-(-episodes // count), count))
        for number, total in enumerate(returns):
            envs.start(derive(seed, number))
            playing = np.ones(count, dtype=bool)
            for time in range(self.limit):
                outcome = envs.step(np.where(playing, policy(envs.current, time == 0), IDLE))
                total += self.gamma**time * playing * outcome.reward
                playing &= ~outcome.ended
                if not playing.any():
                    break
        return float(returns.mean())
