"""Everything that decides a fit, and what a method may ask of the batch engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal, Protocol, TypeVar

from pydantic import Field

from valuefn.core.settings import NonNegative, Settings, Share
from valuefn.features.base import Features

if TYPE_CHECKING:
    from valuefn.methods.online import Incremental

S_co = TypeVar("S_co", covariant=True)
Draw = Literal["transitions", "episodes"] | None


class Choosing(Settings):
    """How a policy is chosen from a log, whatever the method."""

    goal: Literal["max", "min"] | None = None
    """Whether more is better, or less."""
    form: Literal["action-out", "action-in"] | None = None
    caution: NonNegative | None = None
    """The pessimism: how many standard errors count against each action's value."""
    least_support: NonNegative | None = None
    """An action needs so many rows like the state at hand, or half as many as the commonest there."""
    lookahead: Share | None = None
    """The discount under which actions are chosen. The policy is still evaluated under γ."""
    holdout: Annotated[float, Field(ge=0, le=0.9)] | None = None
    """The share of the episodes that only evaluate the policy."""


@dataclass(frozen=True)
class FitPlan:
    """A field left as None is chosen to suit the log."""

    features: Features | None = None
    gamma: float | None = None
    steps: int | None = None
    """How many updates an incremental method or a network makes."""
    seed: int = 0
    choosing: Choosing | None = None
    """None unless the log has actions."""
    horizon: str | float | None = None
    gamma_per: str | float | None = None
    """This and `horizon` are amounts of time, such as `90days`."""
    automatic: bool = False
    """Whether nothing was named, so that trees and inputs from each episode's past are tried too."""
    bare: bool = False
    """Whether the values alone are wanted, with no distribution and no reasons."""
    watch: Callable[[int, int, str], None] | None = field(default=None, compare=False)
    """Is told how many stages are done, out of how many, and which begins."""


@dataclass(frozen=True)
class LeastSquares:
    """State values that are solved for."""

    lams: Sequence[float] = field(default=(0.0, 0.5, 0.8, 0.9, 0.97, 1.0))
    """Cross-validation chooses among several."""
    ridge: float | None = None
    first_visit: bool = False
    counted: bool = False
    """Whether to keep the empirical MDP, which takes a table."""


@dataclass(frozen=True)
class PolicyIteration:
    """A policy, whose action values are found again in each round."""

    evaluation: Literal["lspi", "fitted-q", "replay"]
    ridge: float | None = None
    rounds: int | None = None
    alpha: float | None = None


class BatchEngine(Protocol[S_co]):
    """The ways to learn from a log. A method's `solve` picks one."""

    @property
    def plan(self) -> FitPlan: ...

    def least_squares(self, name: str, settings: LeastSquares) -> S_co: ...

    def incremental(self, method: "Incremental", draw: Draw = None) -> S_co:
        """State values by updates: in the log's own order, or on experience drawn from it."""

    def policy(self, settings: PolicyIteration) -> S_co: ...
