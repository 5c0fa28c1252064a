"""An environment as compiled code sees it, and what a step in any environment comes to."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import overload

from valuefn.compiled import inline, part
from valuefn.compiled.rng import Rng
from valuefn.core.arrays import Array, Bools, Floats

RATIO = "valuefn.ratio"
"""The `info` key under which an environment that chooses its own actions gives their importance ratio."""
NUMBERS = "valuefn.numbers"
"""The `info` key under which a simulator gives the numbers that its step returned by name."""
DURATION = "duration"
"""The name, among those numbers, of the step's length."""


class StepResult(NamedTuple):
    """What one step came to. For many steps at once, each field is an array."""

    reward: Any
    duration: Any
    """In the problem's own unit of time. It is 1 unless the problem says otherwise."""
    sign: Any
    """−1 if the next state's value is the other player's, and otherwise 1."""
    terminated: Any
    truncated: Any

    @property
    def ended(self) -> Any:
        return self.terminated | self.truncated


@inline
def plain_step(reward: float, terminated: bool, truncated: bool) -> StepResult:
    """A step of one player that takes one unit of time."""
    return StepResult(reward, 1.0, 1.0, terminated, truncated)


@inline
def discount_of(step: StepResult, gamma: float) -> Any:
    """What the next state's value is multiplied by, where `gamma` is the discount for a unit of time."""
    return (1 - step.terminated) * step.sign * _power(gamma, step.duration)


def _power(base: Any, exponent: Any) -> Any:
    return base**exponent


@overload(_power, strict=False, jit_options={"forceinline": True})
def _(base: Any, exponent: Any) -> Any:
    """A power takes a fifth as long as a whole linear update, and most steps need none."""
    return lambda base, exponent: base if exponent == 1 else base**exponent


@part
class TimeLimit(NamedTuple):
    """The most steps in an episode. If the limit is `final`, no reward comes after it."""

    steps: int
    final: bool

    def applied(self, step: StepResult, length: int) -> StepResult:
        """The result of a step that makes its episode `length` steps long."""
        reached = length >= self.steps
        terminated = step.terminated or (reached and self.final)
        return StepResult(step.reward, step.duration, step.sign, terminated, step.truncated or reached)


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

    def step(self, action: int) -> StepResult:
        """Time limits are left to the caller."""


class Twin(World, Protocol):
    """A world that is compiled throughout, so that `Snapshots` can save and restore it."""

    @property
    def state(self) -> Array: ...

    @property
    def rng(self) -> Rng: ...

    @property
    def seed(self) -> int: ...

    @property
    def named(self) -> Floats:
        """The numbers that the latest step returned by name, in the order of their names."""
