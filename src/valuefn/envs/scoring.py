"""A policy's score: the one definition by which runs keep their best weights, and studies rank runs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.seeds import derive
from valuefn.envs.registry import is_atari
from valuefn.envs.source import LONGEST_EPISODE, Source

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

    def play(self, rewards: Callable[[int, int], Iterable[Floats]], seed: int, rounds: int) -> float:
        """The score over so many rounds, in each of which some copies play an episode.

        `rewards(seed, limit)` plays a round. It yields them by time and copy, and 0 after an episode's end.
        """
        returns = []
        for number in range(rounds):
            earned = np.vstack([*rewards(derive(seed, number), self.limit)])
            returns.append(self.gamma ** np.arange(len(earned)) @ earned)
        return float(np.mean(returns))
