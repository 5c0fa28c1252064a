"""A policy's score: the one definition by which runs keep their best weights, and studies rank runs."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.core.arrays import NEVER, Floats
from valuefn.envs.registry import is_atari
from valuefn.envs.source import LONGEST_EPISODE, Source

_LONGEST_GAME = 27_000
"""The customary 108,000 frames, at 4 a step."""
ENDLESS_STEPS = 2_000
_HORIZONS = 10
"""The most horizons, 1/(1 − γ), that are played. A later reward counts for less than e⁻¹⁰ of itself."""


def affordable(steps: int | None) -> int:
    """The steps in Python that a probe may take, in a run of so many. A run makes at most three."""
    return 150 + steps // 20 if steps else NEVER


def allowance(period: int) -> int:
    """The steps in Python that one evaluation may take, when they come so many steps apart."""
    return period // 6 + 1


def spaced(period: int, source: Source) -> int:
    """The steps between evaluations in Python: so many, or enough for each to hold two whole episodes."""
    return max(period, 12 * (source.limit or 0))


@dataclass(frozen=True)
class Scoring:
    """A score is the mean over episodes of Σ γᵗrₜ, for the first `limit` steps. Trainers only play them."""

    gamma: float
    limit: int
    rate: bool = False
    """Whether the sum is divided by `limit`, for a task that never ends."""

    @classmethod
    def of(cls, source: Source, gamma: float | None = None, longest: int = LONGEST_EPISODE) -> Self:
        """Discounted only if the problem states a discount, which `gamma` may replace.

        `longest` is where an episode with no time limit is cut.
        """
        if source.endless:
            return cls(1.0, ENDLESS_STEPS, rate=True)
        discount = 1.0 if source.gamma is None else source.gamma if gamma is None else gamma
        limit = source.limit or (_LONGEST_GAME if is_atari(source.id) else longest)
        return cls(discount, limit if discount == 1 else min(limit, math.ceil(_HORIZONS / (1 - discount))))

    def within(self, steps: int) -> Self:
        """With episodes that take no more than so many steps."""
        return replace(self, limit=max(min(self.limit, steps), 1))

    def of_return(self, mean: float) -> float:
        return mean / self.limit if self.rate else mean

    def of_rewards(self, rewards: Floats) -> Floats:
        """The scores of episodes, from their rewards by time, with a column for each."""
        return self.gamma ** np.arange(len(rewards)) @ rewards / (self.limit if self.rate else 1)
