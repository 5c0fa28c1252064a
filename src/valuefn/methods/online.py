"""The base classes of the methods that learn as experience arrives."""

import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from valuefn.core.schedules import Schedule, ScheduledShare, as_schedule
from valuefn.methods.base import Method, S, Trainers
from valuefn.methods.fitting import BatchEngine

if TYPE_CHECKING:
    from valuefn.online.rule import Rule, Task

_BY_VISITS = re.compile(r"(\d+\.?\d*)/N(?:\^(1|1\.0*|0?\.\d+))?", re.IGNORECASE)


def _as_step_size(given: Any) -> Schedule | str:
    return given.upper() if isinstance(given, str) and _BY_VISITS.fullmatch(given) else as_schedule(given)


Alpha = Annotated[Any, BeforeValidator(_as_step_size)]
"""A schedule; or `1/N` or `5/N^0.7`, at most 1, where N counts the updates in which a feature was active."""
Bootstrap = Literal["sampled", "expected", "greedy"]
"""A next state's value in control: that of the action taken, the ε-greedy mean, or the largest."""


class OnlineMethod(Method):
    """A method that learns from each step as it arrives."""

    def rule(self, task: "Task") -> "Rule":
        """The compiled update for linear features, once every choice is made."""
        raise NotImplementedError

    def trainer(self, trainers: Trainers[S], network: bool) -> S:
        if network:
            self.check_network()
        return trainers.network() if network else trainers.linear()


class Incremental(OnlineMethod, kw_only=True):
    """A method that moves its weights by a step size. Subclass it to add one."""

    tunes_itself: ClassVar[bool] = False
    """Whether it finds its own step size, and so is given no default."""
    alpha: Alpha | None = None
    initial: float | None = None
    """The value that every state starts with."""

    def solve_values(self, engine: BatchEngine[S]) -> S:
        return engine.incremental(self)


class Control(Incremental, kw_only=True):
    """A linear method that acts ε-greedily on its own action values."""

    control: ClassVar[bool] = True
    bootstrap: ClassVar[Bootstrap] = "sampled"
    epsilon: ScheduledShare | None = None
