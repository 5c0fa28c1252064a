"""The settings of the methods that only make sense over a whole log."""

from typing import ClassVar

from valuefn.core.schedules import ScheduledShare
from valuefn.core.settings import Count, NonNegative, Positive, Share
from valuefn.errors import InputError
from valuefn.methods.base import Method, S, Trainers
from valuefn.methods.fitting import BatchEngine, Draw, LeastSquares, PolicyIteration
from valuefn.methods.online import Alpha
from valuefn.online.methods import TD, LambdaReturn, constant_step


class BatchTD(Method):
    """Where TD(0) settles when the log is replayed for ever. It equals LSTD(0), or fitted value iteration."""

    name: ClassVar[str] = "batch-td"

    def solve_values(self, engine: BatchEngine[S]) -> S:
        return engine.least_squares(self.name, LeastSquares([0.0]))


class CertaintyEquivalence(Method):
    """The values of the model made of counted transitions and mean rewards."""

    name: ClassVar[str] = "certainty-equivalence"

    def solve_values(self, engine: BatchEngine[S]) -> S:
        return engine.least_squares(self.name, LeastSquares([0.0], counted=True))


class Replay(Method):
    """Incremental updates on experience that is drawn from the log again and again.

    Single `transitions` get TD(0) updates. Whole `episodes` move toward their returns, or λ-returns.
    With actions, it is Q-learning on single transitions.
    """

    name: ClassVar[str] = "replay"
    draw: Draw = None
    lam: Share | None = None
    alpha: Alpha | None = None

    def __post_init__(self) -> None:
        if self.lam and self.draw == "transitions":
            raise ValueError("Single transitions have no λ-return. Leave out lam, or draw episodes")

    def solve(self, engine: BatchEngine[S]) -> S:
        episodes = self.draw == "episodes" or bool(self.lam)
        if engine.plan.choosing:
            if episodes:
                raise InputError("With --action, replay draws single transitions, and --alpha is one number.")
            return engine.policy(PolicyIteration("replay", alpha=constant_step(self.alpha)))
        if episodes:
            lam = 1.0 if self.lam is None else self.lam
            return engine.incremental(LambdaReturn(lam, alpha=self.alpha), "episodes")
        return engine.incremental(TD(0.0, alpha=self.alpha), "transitions")


class LSPI(Method):
    """Least-squares policy iteration: LSTDQ and greedy improvement, in turn."""

    name: ClassVar[str] = "lspi"
    starts_warm: ClassVar[bool] = False
    control: ClassVar[bool] = True
    ridge: NonNegative | None = None
    iterations: Count | None = None
    """The most rounds of improvement."""
    epsilon: ScheduledShare | None = None
    """Under `train`, how often experience is gathered with a random action."""

    def solve(self, engine: BatchEngine[S]) -> S:
        if not engine.plan.choosing:
            return super().solve(engine)
        if self.epsilon:
            raise InputError("lspi solves for the whole log at once, so it takes no epsilon.")
        return engine.policy(PolicyIteration("lspi", self.ridge, self.iterations))

    def trainer(self, trainers: Trainers[S], network: bool) -> S:
        if network:
            self.check_network()
        return trainers.lspi()


class FittedQ(Method):
    """Repeated regression on r + γ max q'."""

    name: ClassVar[str] = "fitted-q"
    control: ClassVar[bool] = True
    ridge: NonNegative | None = None
    iterations: Count | None = None
    """The most rounds of improvement."""
    alpha: Positive | None = None
    """A network's step size."""

    def solve(self, engine: BatchEngine[S]) -> S:
        if not engine.plan.choosing:
            return super().solve(engine)
        return engine.policy(PolicyIteration("fitted-q", self.ridge, self.iterations, self.alpha))
