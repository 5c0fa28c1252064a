"""The settings of `rollout`."""

from typing import ClassVar, TypeVar

from valuefn.core.schedules import Scheduled
from valuefn.core.settings import Count
from valuefn.methods.base import Method, Trainers

S = TypeVar("S")


class Rollout(Method):
    """Policy improvement from pairs of rollouts on common random numbers, in a compiled simulator."""

    name: ClassVar[str] = "rollout"
    control: ClassVar[bool] = True
    neural: ClassVar[bool] = True
    plans: ClassVar[bool] = True

    alpha: Scheduled | None = None
    """Adam's step size."""
    n: Count | None = None
    """The steps in the shortest rollouts. By default it follows how long the branches take to rejoin."""
    batch: Count | None = None
    """About how many pairs make an update."""
    blocks: Count | None = None
    """The groups of 132 simulations, each of which can have a core. The result depends on their number."""

    def trainer(self, trainers: Trainers[S], network: bool) -> S:
        return trainers.rollout()
