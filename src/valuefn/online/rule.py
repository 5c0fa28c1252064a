"""What an update rule is given, and what it must do."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from valuefn.compiled import part
from valuefn.compiled.rng import Rng
from valuefn.compiled.simd import LANES, blocks, load, padded, store
from valuefn.core.arrays import Floats
from valuefn.core.schedules import Ramp, Schedule, as_schedule
from valuefn.envs.world import Observation, Twin
from valuefn.errors import InputError
from valuefn.features.sparse import Sparse
from valuefn.methods.online import Alpha
from valuefn.online.function import QFunction
from valuefn.online.policies import EpsilonGreedy, FixedPolicy
from valuefn.online.weights import Weights


class Step(NamedTuple):
    """One transition. For control, the features are those of a state and an action together."""

    x: Sparse
    reward: float
    discount: float
    """γ', which may differ from step to step, and is 0 at termination."""
    x_next: Sparse
    """Empty at termination."""
    bootstrap: float
    """The value of the next state under the policy being learned, or 0 at termination."""
    ratio: float
    """ρ: how much likelier the action was under that policy than under the one followed."""
    interest: float
    carry: float
    """0 if the action cuts the trace, as an exploratory one does in Watkins's Q(λ), and otherwise 1."""
    time: int
    """How many steps came before it, for schedules."""
    previous_discount: float
    """The discount of the step before, by which traces decay. Any number will do at an episode's start."""
    duration: float = 1.0


class Rule(Protocol):
    def update(self, w: Weights, step: Step) -> None: ...

    def conclude(self, w: Weights) -> None:
        """The episode has ended or was cut. Apply what is pending, and forget it."""


class AgentContext(NamedTuple):
    """The parts of an agent that a rule may use too."""

    seen: Observation
    function: QFunction
    policy: EpsilonGreedy | FixedPolicy
    rng: Rng


@dataclass(frozen=True)
class Task:
    """What a method needs to know in order to build its rule."""

    initial: Floats
    """The starting weights."""
    most_active: int
    gamma: float
    """The discount for a unit of time. Updates use each step's own."""
    norm: float = 1.0
    """The typical ‖x‖², by which step sizes are divided."""
    longest: int | None = None
    """The most steps that an episode can have."""
    off_policy: bool = False
    """Whether any step has a ratio other than 1."""
    weighted: bool = False
    """Whether any step has an interest other than 1."""
    context: AgentContext | None = None
    """None on a log."""
    spare: Twin | None = None
    """A second simulator, in the state that the last step left from."""
    largest_ratio: float | None = None
    """The largest importance ratio, if the policies are tables."""
    duration: float = 1.0
    """Of a typical step."""
    rate: bool = False
    """Whether the aim is the steady rate, so that rewards are centred and values are relative."""

    @property
    def discount(self) -> float:
        """Of a typical step."""
        return float(self.gamma**self.duration)

    @property
    def corrected(self) -> bool:
        """Whether updates are reweighted, by a ratio or an interest."""
        return self.off_policy or self.weighted


@part
class StepSize(NamedTuple):
    """α on a schedule, divided by `norm`. With `visits`, each feature's is also times boost / N^power."""

    schedule: Ramp
    norm: float
    boost: float
    power: float
    visits: Floats
    scaled: Floats

    def at(self, time: int) -> float:
        return self.schedule.at(time) / self.norm

    def times(self, x: Sparse, time: int) -> Sparse:
        """αx, counted as a visit. It is valid until x changes, or the next call."""
        alpha = self.at(time)
        for block in range(blocks(x.used[0])):
            store(self.scaled, block * LANES, alpha * load(x.value, block * LANES, LANES))
        if len(self.visits):
            for k in range(x.used[0]):
                self.visits[x.where[k]] += 1
                self.scaled[k] *= min(self.boost / self.visits[x.where[k]] ** self.power, 1.0)
        return Sparse(x.where, self.scaled, x.used)


def step_size(alpha: Alpha, task: Task, *, by_visits: bool = True) -> StepSize:
    if isinstance(alpha, Schedule):
        return StepSize(alpha.ramp(), task.norm, 1.0, 0.0, np.zeros(0), padded(task.most_active))
    if not by_visits:
        raise InputError(
            f"This method has no step size {alpha}. Use a schedule, as in 0.1..0.001@1e6@harmonic."
        )
    boost = float(alpha.partition("/")[0])
    power, visits = float(alpha.partition("^")[2] or 1), np.zeros(len(task.initial))
    return StepSize(as_schedule(1).ramp(), task.norm, boost, power, visits, padded(task.most_active))
