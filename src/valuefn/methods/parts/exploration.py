"""How an action is chosen while learning, whenever ε does not call for a random one."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.schedules import Scheduled, as_schedule
from valuefn.methods.parts.base import Part


class Exploration(Part):
    """An action for each row of values, in which forbidden actions have −∞."""

    family: ClassVar[str] = "exploration"
    built_in: ClassVar[Mapping[str, str]] = {
        name: f"{__name__}:{name.title()}" for name in ("greedy", "softmax")
    }

    def __call__(self, values: Floats, step: int, rng: np.random.Generator) -> Ints:
        raise NotImplementedError("An Exploration needs __call__(self, values, step, rng).")


class Greedy(Exploration):
    """With ε, this is ε-greedy."""

    name: ClassVar[str] = "greedy"

    def __call__(self, values: Floats, step: int, rng: np.random.Generator) -> Ints:
        return values.argmax(axis=1)


class Softmax(Exploration):
    """Each action with a chance in proportion to exp(value / temperature)."""

    name: ClassVar[str] = "softmax"

    temperature: Scheduled = as_schedule("1..0.03@20000@geometric")

    def __call__(self, values: Floats, step: int, rng: np.random.Generator) -> Ints:
        return (values + self.temperature.at(step) * rng.gumbel(size=values.shape)).argmax(axis=1)
