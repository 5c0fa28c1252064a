"""The settings of the methods that only make sense over a whole log."""

from typing import TYPE_CHECKING, ClassVar, Literal

from valuefn.online.rule import Alpha
from valuefn.schedules import ScheduledShare
from valuefn.settings import Count, Method, NonNegative, Positive, Share

if TYPE_CHECKING:
    from valuefn.envs.source import Source
    from valuefn.plan import Plan
    from valuefn.store.files import Bundle
    from valuefn.training import Trainer


class BatchTD(Method):
    """Where TD(0) settles when the log is replayed for ever. It is solved for, and so equals LSTD(0)."""

    name: ClassVar[str] = "batch-td"


class CertaintyEquivalence(Method):
    """The values of the model made of counted transitions and mean rewards."""

    name: ClassVar[str] = "certainty-equivalence"


class Replay(Method):
    """Incremental updates on experience that is drawn from the log again and again.

    Single `transitions` get TD(0) updates. Whole `episodes` move toward their returns, or λ-returns.
    """

    name: ClassVar[str] = "replay"
    draw: Literal["transitions", "episodes"] | None = None
    lam: Share | None = None
    alpha: Alpha | None = None

    def __post_init__(self) -> None:
        if self.lam and self.draw == "transitions":
            raise ValueError("Single transitions have no λ-return. Leave out lam, or draw episodes")


class Deciding(Method, kw_only=True):
    """What the methods that choose actions from a log have in common."""

    control: ClassVar[bool] = True
    ridge: NonNegative | None = None
    caution: NonNegative | None = None
    """How many standard errors are taken off each action's value before the best is chosen."""
    least_support: NonNegative | None = None
    """An action needs so many rows like the state at hand, or half as many as the commonest there."""
    lookahead: Share | None = None
    """The discount under which actions are chosen. The policy is still judged under γ."""
    iterations: Count | None = None
    """The most rounds of improvement."""


class LSPI(Deciding):
    """Least-squares policy iteration: LSTDQ and greedy improvement, in turn."""

    name: ClassVar[str] = "lspi"
    epsilon: ScheduledShare | None = None
    """Under `train`, how often experience is gathered with a random action."""

    def trainer(self, plan: "Plan", source: "Source", stored: "Bundle | None") -> "tuple[Plan, Trainer]":
        from valuefn.batch.control.trainer import LSPITrainer

        trainer = LSPITrainer(plan, source)
        return trainer.plan, trainer


class FittedQ(Deciding):
    """Repeated regression on r + γ max q'."""

    name: ClassVar[str] = "fitted-q"
    alpha: Positive | None = None
    """A network's step size."""


class ReplayQ(Deciding):
    """Q-learning on transitions that are drawn from the log again and again."""

    name: ClassVar[str] = "replay-q"
    alpha: Positive | None = None
    """The first step size. It falls to a hundredth."""
