"""A way to learn values, as users name and set it."""

from typing import ClassVar, TypeVar

from valuefn.core.settings import Choice
from valuefn.errors import InputError
from valuefn.methods.fitting import BatchEngine

S = TypeVar("S")


class Method(Choice):
    """A way to learn values. A field left as None is chosen to suit the problem."""

    family: ClassVar[str] = "method"
    control: ClassVar[bool] = False
    """Whether it improves a policy, as opposed to evaluating a given one."""
    neural: ClassVar[bool] = False
    """Whether it always uses a network."""

    def solve(self, engine: BatchEngine[S]) -> S:
        """What this method learns from a log, by whichever of the engine's ways is its own."""
        if engine.plan.choosing:
            raise InputError(f"With --action, the --method is lspi, fitted-q or replay, and not {self}.")
        if self.control:
            raise InputError(
                f"{self.name} learns to act, so it needs --action. For values, use lstd, mc or td."
            )
        return self.solve_values(engine)

    def solve_values(self, engine: BatchEngine[S]) -> S:
        raise InputError(f"{self.name} cannot learn from a log. Use lstd, mc, td or replay.")
