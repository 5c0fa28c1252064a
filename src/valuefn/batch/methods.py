"""The settings of the methods that only make sense over a whole log."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from valuefn.core.schedules import ScheduledShare
from valuefn.core.settings import Count, NonNegative, Positive, Settings, Share
from valuefn.methods.base import Method
from valuefn.online.rule import Alpha

if TYPE_CHECKING:
    from valuefn.core.bundle import Bundle
    from valuefn.envs.source import Source
    from valuefn.methods.plan import Plan
    from valuefn.methods.training import Trainer


class BatchTD(Method):
    """Where TD(0) settles when the log is replayed for ever. It is solved for, and so equals LSTD(0)."""

    name: ClassVar[str] = "batch-td"


class CertaintyEquivalence(Method):
    """The values of the model made of counted transitions and mean rewards."""

    name: ClassVar[str] = "certainty-equivalence"


class Replay(Method):
    """Incremental updates on experience that is drawn from the log again and again.

    Single `transitions` get TD(0) updates. Whole `episodes` move toward their returns, or λ-returns.
    With actions, it is Q-learning on single transitions.
    """

    name: ClassVar[str] = "replay"
    draw: Literal["transitions", "episodes"] | None = None
    lam: Share | None = None
    alpha: Alpha | None = None

    def __post_init__(self) -> None:
        if self.lam and self.draw == "transitions":
            raise ValueError("Single transitions have no λ-return. Leave out lam, or draw episodes")


class LSPI(Method):
    """Least-squares policy iteration: LSTDQ and greedy improvement, in turn."""

    name: ClassVar[str] = "lspi"
    control: ClassVar[bool] = True
    ridge: NonNegative | None = None
    iterations: Count | None = None
    """The most rounds of improvement."""
    epsilon: ScheduledShare | None = None
    """Under `train`, how often experience is gathered with a random action."""

    def trainer(self, plan: "Plan", source: "Source", stored: "Bundle | None") -> "tuple[Plan, Trainer]":
        from valuefn.batch.control.trainer import LSPITrainer

        trainer = LSPITrainer(plan, source)
        return trainer.plan, trainer


class FittedQ(Method):
    """Repeated regression on r + γ max q'."""

    name: ClassVar[str] = "fitted-q"
    control: ClassVar[bool] = True
    ridge: NonNegative | None = None
    iterations: Count | None = None
    """The most rounds of improvement."""
    alpha: Positive | None = None
    """A network's step size."""


class Choosing(Settings):
    """How a policy is chosen from a log, whatever the method."""

    goal: Literal["max", "min"] | None = None
    """Whether more is better, or less."""
    form: Literal["action-out", "action-in"] | None = None
    caution: NonNegative | None = None
    """How many standard errors count against each action's value."""
    least_support: NonNegative | None = None
    """An action needs so many rows like the state at hand, or half as many as the commonest there."""
    lookahead: Share | None = None
    """The discount under which actions are chosen. The policy is still judged under γ."""
    holdout: Annotated[float, Field(ge=0, le=0.9)] | None = None
    """The share of the episodes that only judge the policy."""
