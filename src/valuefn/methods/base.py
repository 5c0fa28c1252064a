"""A way to learn values, as users name and set it."""

from collections.abc import Mapping
from typing import ClassVar, Protocol, Self, TypeVar

from valuefn.core.schedules import Schedule
from valuefn.core.settings import Choice
from valuefn.errors import InputError
from valuefn.methods.fitting import BatchEngine

S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)


class Trainers(Protocol[S_co]):
    """The ways to learn from an environment. A method's `trainer` picks one."""

    def linear(self) -> S_co: ...

    def network(self) -> S_co: ...

    def lspi(self) -> S_co: ...

    def rollout(self) -> S_co: ...

    def exact(self) -> S_co: ...


class Method(Choice):
    """A way to learn values. A field left as None is chosen to suit the problem."""

    family: ClassVar[str] = "method"
    built_in: ClassVar[Mapping[str, str]] = {
        "mc": "valuefn.online.methods:MC",
        "td": "valuefn.online.methods:TD",
        "lambda-return": "valuefn.online.methods:LambdaReturn",
        "lstd": "valuefn.online.methods:LSTD",
        "residual-gradient": "valuefn.online.methods:ResidualGradient",
        "bellman-error": "valuefn.online.methods:BellmanError",
        "gtd2": "valuefn.online.methods:GTD2",
        "tdc": "valuefn.online.methods:TDC",
        "tdrc": "valuefn.online.methods:TDRC",
        "emphatic": "valuefn.online.methods:Emphatic",
        "swift-td": "valuefn.online.methods:SwiftTD",
        "mc-control": "valuefn.online.methods:MCControl",
        "sarsa": "valuefn.online.methods:Sarsa",
        "expected-sarsa": "valuefn.online.methods:ExpectedSarsa",
        "q": "valuefn.online.methods:Q",
        "differential-sarsa": "valuefn.online.methods:DifferentialSarsa",
        "differential-q": "valuefn.online.methods:DifferentialQ",
        "double-q": "valuefn.online.methods:DoubleQ",
        "swift-sarsa": "valuefn.online.methods:SwiftSarsa",
        "batch-td": "valuefn.batch.methods:BatchTD",
        "certainty-equivalence": "valuefn.batch.methods:CertaintyEquivalence",
        "replay": "valuefn.batch.methods:Replay",
        "lspi": "valuefn.batch.methods:LSPI",
        "fitted-q": "valuefn.batch.methods:FittedQ",
        "dqn": "valuefn.neural.methods:DQN",
        "pqn": "valuefn.neural.methods:PQN",
        "stream-q": "valuefn.neural.methods:StreamQ",
        "rollout": "valuefn.rollout.method:Rollout",
        "exact": "valuefn.solver.method:Exact",
    }
    control: ClassVar[bool] = False
    """Whether it improves a policy, as opposed to evaluating a given one."""
    differential: ClassVar[bool] = False
    """Whether it has no discount, and learns the reward a step."""
    neural: ClassVar[bool] = False
    """Whether it always uses a network."""
    plans: ClassVar[bool] = False
    """Whether it rewinds a compiled simulator. Such a method needs no discount, and can keep to limits."""
    starts_warm: ClassVar[bool] = True
    """Whether it can start from given values."""

    def spanning(self, steps: int) -> Self:
        """The method, with its default schedules stretched over a run of this length."""
        values = self.values().items()
        return self.replace(
            **{name: each.spanning(steps) for name, each in values if isinstance(each, Schedule)}
        )

    def trainer(self, trainers: Trainers[S], network: bool) -> S:
        """What trains this method in an environment, with a `network` or else with linear features."""
        raise InputError(f"{self.name} learns from a log. Use it with fit, or choose another method.")

    def check_network(self) -> None:
        """Refuse to train a network, unless this method can."""
        others = "dqn, which has double=true, or q" if self.control else "td, mc or residual-gradient"
        raise InputError(f"{self.name} needs linear features. With a network, use {others}.")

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
