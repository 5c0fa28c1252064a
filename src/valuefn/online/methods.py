"""The incremental methods, as users name and set them. Each builds its compiled rule."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from valuefn.compiled.simd import padded
from valuefn.core.schedules import Schedule, Scheduled, ScheduledShare, as_schedule
from valuefn.core.settings import Count, NonNegative, Positive, parse_pairs
from valuefn.errors import InputError
from valuefn.features.sparse import sparse
from valuefn.methods.base import S
from valuefn.methods.fitting import BatchEngine, LeastSquares, PolicyIteration
from valuefn.methods.networks import NetworkControl, NetworkMethod
from valuefn.methods.online import Alpha, Bootstrap, Control, Incremental, OnlineMethod
from valuefn.online import gradient, returns, traces
from valuefn.online.differential import BETA, centred
from valuefn.online.double import Double
from valuefn.online.policies import FixedPolicy
from valuefn.online.recursive import Recursive
from valuefn.online.rule import Rule, Task, step_size
from valuefn.online.swift import swift

MOST_RECURSIVE = 4096
_SWIFT_ALPHA, _SWIFT_THETA, _SWIFT_ANNEAL = 0.3, 1e-3, 0.3
"""Tuned on `benchmarks/step_sizes.py`, with seeds from 100. The first two are divided by ‖x‖²."""
_ONE = as_schedule(1).ramp()


def _at_least_one(n: Schedule) -> Schedule:
    if min(n.start, n.end) < 1 or n.start % 1 or n.end % 1:
        raise ValueError("it should be a whole number, at least 1")
    return n


def _varies(alpha: Alpha) -> bool:
    """Whether a step size is given, and changes with time or with visits."""
    return alpha is not None and (isinstance(alpha, str) or alpha.start != alpha.end)


def constant_step(alpha: Alpha) -> float | None:
    """The step size of Q-learning over a log."""
    if _varies(alpha):
        raise InputError("With --action, replay draws single transitions, and --alpha is one number.")
    return alpha and alpha.start


def _as_mixture(given: Any) -> Any:
    return parse_pairs(given.replace(":", "=").split("/")) if isinstance(given, str) else given


Length = Annotated[Scheduled, AfterValidator(_at_least_one)]
Mixture = Annotated[dict[Count, Positive], BeforeValidator(_as_mixture)]
TraceKind = Literal["true-online", "accumulating", "replacing"]


def _check_n_or_lam(method: "TD | TDControl") -> None:
    if method.n is not None and (method.lam is not None or method.trace is not None):
        raise ValueError("n-step returns have neither lam nor a trace. Give n or lam, not both")


def _td_rule(method: "TD | TDControl", task: Task) -> Rule:
    method.check_linear()
    alpha = step_size(method.alpha, task)
    if method.n:
        return returns.NStep(returns.n_step_buffer(alpha, task, int(method.n.largest)), method.n.ramp())
    assert method.lam
    if task.corrected and method.trace not in (None, "accumulating"):
        raise InputError(f"Off-policy or weighted updates need trace=accumulating, not {method.trace}.")
    if task.corrected or method.trace in ("accumulating", "replacing"):
        return traces.Trace(alpha, method.lam.ramp(), method.trace == "replacing")
    return traces.TrueOnline(alpha, method.lam.ramp(), np.zeros(1))


def _mc_rule(method: "MC | MCControl", task: Task) -> Rule:
    method.check_linear()
    alpha = step_size(method.alpha, task)
    if task.off_policy and not method.first_visit:
        return traces.Trace(alpha, _ONE, False)
    return returns.episodic(alpha, task, _ONE, {}, method.first_visit)


def _gradient_td_rule(alpha: Alpha, beta: Alpha, task: Task, corrected: bool, regularised: bool) -> Rule:
    alpha, beta = (step_size(size, task, by_visits=False) for size in (alpha, beta or alpha))
    return gradient.TwoTimescale(alpha, beta, corrected, regularised, np.zeros(len(task.initial)), np.ones(1))


class MC(NetworkMethod):
    """Monte Carlo: move toward the return, on every visit or only the first."""

    name: ClassVar[str] = "mc"
    episodic: ClassVar[bool] = True
    first_visit: bool = False

    def rule(self, task: Task) -> Rule:
        return _mc_rule(self, task)

    def solve_values(self, engine: BatchEngine[S]) -> S:
        """The mean returns are solved for, unless a setting or a network asks for updates."""
        features = engine.plan.features
        if self != MC(self.first_visit) or (features and features.neural):
            return engine.incremental(self)
        return engine.least_squares(self.name, LeastSquares([1.0], first_visit=self.first_visit))


class TD(NetworkMethod):
    """TD(λ), or n-step TD."""

    name: ClassVar[str] = "td"
    lam: ScheduledShare | None = None
    n: Length | None = None
    trace: TraceKind | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_n_or_lam(self)

    def fill(self, **defaults: Any) -> Self:
        return super().fill(**defaults | ({"lam": None, "trace": None} if self.n else {}))

    def rule(self, task: Task) -> Rule:
        return _td_rule(self, task)


class LambdaReturn(NetworkMethod):
    """The forward view, applied at each episode's end.

    `mixture` replaces the λ-return with shares of n-step returns: `{2: 0.5, 4: 0.5}`, or `2:0.5/4:0.5`.
    """

    name: ClassVar[str] = "lambda-return"
    episodic: ClassVar[bool] = True
    lam: ScheduledShare | None = None
    mixture: Mixture | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mixture is not None and (self.lam is not None or abs(sum(self.mixture.values()) - 1) > 1e-6):
            raise ValueError("A mixture takes the place of lam, and its shares must sum to 1")

    def fill(self, **defaults: Any) -> Self:
        return super().fill(**defaults | ({"lam": None} if self.mixture else {}))

    def rule(self, task: Task) -> Rule:
        self.check_linear()
        lam = self.lam.ramp() if self.lam else _ONE
        return returns.episodic(step_size(self.alpha, task), task, lam, self.mixture or {}, False)


class LSTD(OnlineMethod):
    """Least-squares TD(λ). Under `train` it is recursive, and `ridge` must be positive."""

    name: ClassVar[str] = "lstd"
    lam: ScheduledShare | None = None
    ridge: NonNegative | None = None

    def solve_values(self, engine: BatchEngine[S]) -> S:
        if engine.plan.features and engine.plan.features.neural:
            raise InputError("lstd needs linear features. With a network, use td, mc or residual-gradient.")
        if self.lam and self.lam.start != self.lam.end:
            raise InputError("lstd solves for the whole log at once, so it takes no schedule.")
        settings = LeastSquares([self.lam.end], self.ridge) if self.lam else LeastSquares(ridge=self.ridge)
        return engine.least_squares(self.name, settings)

    def rule(self, task: Task) -> Rule:
        assert self.lam
        if (n := len(task.initial)) > MOST_RECURSIVE:
            raise InputError(f"Recursive lstd takes at most {MOST_RECURSIVE:,} features, not {n:,}. Use td.")
        if not self.ridge:
            raise InputError("Recursive lstd needs a positive ridge, such as 0.001.")
        return Recursive(self.lam.ramp(), np.eye(n) / self.ridge, np.zeros(n), np.zeros(n))


class ResidualGradient(NetworkMethod):
    """Descends the mean squared TD error."""

    name: ClassVar[str] = "residual-gradient"
    residual: ClassVar[bool] = True

    def rule(self, task: Task) -> Rule:
        self.check_linear()
        return gradient.Residual(step_size(self.alpha, task, by_visits=False))


class BellmanError(Incremental):
    """Descends the Bellman error, with two independent transitions out of each state."""

    name: ClassVar[str] = "bellman-error"

    def rule(self, task: Task) -> Rule:
        context = task.context
        if not context or not task.spare or not isinstance(context.policy, FixedPolicy):
            raise InputError(
                "bellman-error samples each transition twice, so it needs a finite MDP or a compiled twin, a "
                "policy that is a table, and no memory. Use gtd2 or tdc, which need one sample."
            )
        alpha = step_size(self.alpha, task, by_visits=False)
        parts = context.function, context.policy, context.rng, task.spare
        return gradient.Resampled(alpha, task.gamma, *parts, sparse(task.most_active))


class GTD2(Incremental):
    """Descends the projected Bellman error. `beta`, the second step size, is `alpha` unless given."""

    name: ClassVar[str] = "gtd2"
    beta: Scheduled | None = None

    def rule(self, task: Task) -> Rule:
        return _gradient_td_rule(self.alpha, self.beta, task, corrected=False, regularised=False)


class TDC(Incremental):
    """TD with a gradient correction. `beta`, the second step size, is `alpha` unless given."""

    name: ClassVar[str] = "tdc"
    beta: Scheduled | None = None

    def rule(self, task: Task) -> Rule:
        return _gradient_td_rule(self.alpha, self.beta, task, corrected=True, regularised=False)


class TDRC(Incremental):
    """TDC with a regularised correction, and a single step size."""

    name: ClassVar[str] = "tdrc"

    def rule(self, task: Task) -> Rule:
        return _gradient_td_rule(self.alpha, self.alpha, task, corrected=True, regularised=True)


class Emphatic(Incremental):
    """Emphatic TD(λ): reweights the states so that the expected update is stable."""

    name: ClassVar[str] = "emphatic"
    lam: ScheduledShare | None = None

    def rule(self, task: Task) -> Rule:
        assert self.lam
        return traces.Emphasis(step_size(self.alpha, task), self.lam.ramp(), np.zeros(1))


class _Swift(Incremental, kw_only=True):
    """A method whose step sizes tune themselves. `alpha` is where they start, and is not divided by ‖x‖²."""

    tunes_itself: ClassVar[bool] = True
    lam: ScheduledShare | None = None
    theta: NonNegative | None = None
    """The meta step size. If it is not given, it is relative to the mean square of the TD error."""
    eta: Positive = 0.3
    """The most that Σαx² may be: the share of its error that one update corrects."""
    decay: Annotated[float, Field(gt=0, le=1)] = 0.999
    anneal: NonNegative | None = None
    """How fast step sizes fall with visits. With a `theta`, it is 0 unless given, as published."""

    def rule(self, task: Task) -> Rule:
        if task.corrected:
            raise InputError(
                f"{self.name} learns on-policy. For off-policy or weighted updates, use tdc or td."
            )
        if _varies(self.alpha):
            raise InputError(f"{self.name} tunes its own step sizes, so alpha is one number: their first.")
        assert self.lam
        alpha = self.alpha.start if self.alpha else _SWIFT_ALPHA / task.norm
        theta = _SWIFT_THETA / task.norm if self.theta is None else self.theta
        anneal = _SWIFT_ANNEAL * (self.theta is None) if self.anneal is None else self.anneal
        return swift(
            task, alpha, self.lam.ramp(), theta, self.theta is None, self.eta, self.decay, float(anneal)
        )


class SwiftTD(_Swift):
    """True online TD(λ), with a step size for each weight that tunes itself."""

    name: ClassVar[str] = "swift-td"


class SwiftSarsa(_Swift, Control, kw_only=True):
    """SwiftTD on action values."""

    name: ClassVar[str] = "swift-sarsa"


class MCControl(NetworkControl):
    """Monte Carlo control."""

    name: ClassVar[str] = "mc-control"
    episodic: ClassVar[bool] = True
    first_visit: bool = False

    def rule(self, task: Task) -> Rule:
        return _mc_rule(self, task)


class TDControl(NetworkControl):
    """TD(λ) or n-step TD on action values. Its subclasses differ only in their `bootstrap`."""

    lam: ScheduledShare | None = None
    n: Length | None = None
    trace: TraceKind | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_n_or_lam(self)

    def fill(self, **defaults: Any) -> Self:
        return super().fill(**defaults | ({"lam": None, "trace": None} if self.n else {}))

    def rule(self, task: Task) -> Rule:
        rule = _td_rule(self.replace(centring=None), task)
        if self.centring and task.gamma == 1:
            raise InputError("Reward centring needs a discount below 1. With none, use differential-q.")
        return centred(rule, task) if self.centring else rule


class Sarsa(TDControl):
    """Sarsa(λ), or n-step Sarsa: learns the value of the policy that it follows."""

    name: ClassVar[str] = "sarsa"


class ExpectedSarsa(TDControl):
    """Sarsa that averages over the next action."""

    name: ClassVar[str] = "expected-sarsa"
    bootstrap: ClassVar[Bootstrap] = "expected"


class Q(TDControl):
    """Q-learning. As in Watkins's Q(λ), an exploratory action cuts the trace, or the n-step return."""

    name: ClassVar[str] = "q"
    bootstrap: ClassVar[Bootstrap] = "greedy"

    def solve(self, engine: BatchEngine[S]) -> S:
        """Over a log, it is Q-learning with replay."""
        if not engine.plan.choosing or self != Q(alpha=self.alpha):
            return super().solve(engine)
        return engine.policy(PolicyIteration("replay", alpha=constant_step(self.alpha)))


class Differential(TDControl):
    """Learns the reward a step, and values relative to it, with no discount. `beta` moves that rate."""

    differential: ClassVar[bool] = True
    beta: ScheduledShare = BETA

    def check_network(self) -> None:
        raise InputError(
            f"{self.name} needs linear features. With a network, use pqn or dqn with centring=true."
        )

    def rule(self, task: Task) -> Rule:
        if task.gamma < 1 or self.centring is not None:
            raise InputError(
                f"{self.name} has no discount. Leave out gamma, or use sarsa or q with centring=true."
            )
        if not min(self.beta.start, self.beta.end):
            raise InputError("beta must be above 0.")
        return centred(_td_rule(self, task), task, self.beta)


class DifferentialSarsa(Differential):
    """Sarsa for a task that never ends."""

    name: ClassVar[str] = "differential-sarsa"


class DifferentialQ(Differential):
    """Q-learning for a task that never ends."""

    name: ClassVar[str] = "differential-q"
    bootstrap: ClassVar[Bootstrap] = "greedy"


class DoubleQ(Control):
    """Double Q-learning."""

    name: ClassVar[str] = "double-q"
    bootstrap: ClassVar[Bootstrap] = "greedy"

    def rule(self, task: Task) -> Rule:
        if task.context is None:
            raise InputError("double-q learns from an environment. Use it with train.")
        alphas = step_size(self.alpha, task), step_size(self.alpha, task)
        pair, q = np.stack([task.initial] * 2), padded(len(task.context.seen.mask))
        return Double(alphas, pair, task.context, q)
