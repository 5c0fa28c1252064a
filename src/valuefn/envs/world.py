"""An environment as compiled code sees it."""

from typing import NamedTuple, Protocol

import numpy as np

from valuefn.compiled.rng import Rng
from valuefn.core.arrays import Array, Bools, Floats

RATIO = "valuefn.ratio"
"""The `info` key under which an environment that chooses its own actions gives their importance ratio."""


class Observation(NamedTuple):
    """Where an environment writes what the agent sees."""

    observation: Floats
    mask: Bools
    ratio: Floats


def blank_observation(inputs: int, actions: int) -> Observation:
    return Observation(np.zeros(inputs), np.ones(actions, bool), np.ones(1))


class World(Protocol):
    """A compiled part that plays episodes, each decided by the world's seed and the episode's number."""

    @property
    def seen(self) -> Observation: ...

    def reset(self, episode: int) -> None: ...

    def step(self, action: int) -> tuple[float, bool, bool]:
        """The reward, and whether the episode terminated or was cut. Time limits are left to the caller."""


class Twin(World, Protocol):
    """A world that is compiled throughout. Copying `state`, `rng` and `seen` copies an episode under way."""

    @property
    def state(self) -> Array: ...

    @property
    def rng(self) -> Rng: ...

    @property
    def seed(self) -> int: ...
