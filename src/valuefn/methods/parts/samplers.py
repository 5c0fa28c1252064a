"""Which transitions are replayed."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.schedules import ScheduledShare, as_schedule
from valuefn.core.settings import NonNegative
from valuefn.core.sum_tree import SumTree
from valuefn.methods.parts.base import Part

_LEAST_ERROR = 1e-3
"""Added to each, in units of reward, so that no transition is lost for good."""


class Kept(NamedTuple):
    """The transitions in the replay buffer, which have the serial numbers from `first` up to `stop`."""

    first: int
    stop: int
    priorities: SumTree
    """By serial number. A new transition has the highest that there has been."""


class Sampler(Part):
    """Draws the batches of a round. One with `priorities` is told the errors of what it drew."""

    family: ClassVar[str] = "sampler"
    built_in: ClassVar[Mapping[str, str]] = {
        name: f"{__name__}:{name.title()}" for name in ("uniform", "prioritised")
    }

    def __call__(
        self, kept: Kept, shape: tuple[int, int], step: int, rng: np.random.Generator
    ) -> tuple[Ints, Floats | None]:
        """Serial numbers by update and row, and the weights of their losses if those differ."""
        raise NotImplementedError("A Sampler needs __call__(self, kept, shape, step, rng).")

    def priorities(self, errors: Floats) -> Floats:
        """New priorities, from the sizes of the errors. Unless this is overridden, none are kept."""
        return np.ones_like(errors)

    @property
    def prioritises(self) -> bool:
        return type(self).priorities is not Sampler.priorities


class Uniform(Sampler):
    name: ClassVar[str] = "uniform"

    def __call__(
        self, kept: Kept, shape: tuple[int, int], step: int, rng: np.random.Generator
    ) -> tuple[Ints, None]:
        return rng.integers(kept.first, kept.stop, shape), None


class Prioritised(Sampler):
    """Draws with P ∝ |δ|^α, and weighs by (N·P)^−β (Schaul et al., 2016). At β = 1 there is no bias.

    The weights are not divided by their largest, which would bias each batch and shrink its step.
    """

    name: ClassVar[str] = "prioritised"

    alpha: NonNegative = 0.6
    beta: ScheduledShare = as_schedule("0.4..1@100000")

    def __call__(
        self, kept: Kept, shape: tuple[int, int], step: int, rng: np.random.Generator
    ) -> tuple[Ints, Floats]:
        strata = (np.arange(shape[1]) + rng.random(shape)) / shape[1]
        numbers = kept.priorities.find(strata, kept.first)
        chances = kept.priorities[numbers] / kept.priorities.total
        return numbers, ((kept.stop - kept.first) * chances) ** -self.beta.at(step)

    def priorities(self, errors: Floats) -> Floats:
        return (errors + _LEAST_ERROR) ** self.alpha
