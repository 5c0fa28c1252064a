"""A simulator's exact solution, for a plan. A source keeps it, since a run asks for it more than once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from valuefn.compiled.rng import fingerprints
from valuefn.core.arrays import NEVER, Floats, Ints
from valuefn.envs.source import Source
from valuefn.envs.world import DURATION
from valuefn.errors import InputError, Mismatch
from valuefn.exact.process import Unsettled, Work
from valuefn.features.actions import Actions
from valuefn.features.memory import Memory
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel
from valuefn.solver import size
from valuefn.solver.limits import Limits, best_within
from valuefn.solver.problem import SAME, Problem, Worth
from valuefn.solver.table import StateTable
from valuefn.solver.tabulation import NotSmall, Tabulation, most_states

EFFORT = 200_000_000
"""The most steps of the simulator that a default run spends on listing it: up to a minute."""
MOST_EFFORT = 5 * EFFORT
"""Where the user asks for the exact solution."""
_WORK_A_STEP = 50
"""The entries that the sweeps may read, for each such step."""


@dataclass(frozen=True)
class Solution:
    problem: Problem
    optimum: float
    worth: Worth
    """Of the best policy that acts on the state alone."""
    q: Floats
    limited: bool
    """Whether there are limits on side measures."""

    @property
    def draws(self) -> str:
        return "sampled" if self.problem.table.samples else "enumerated"

    @property
    def is_attained(self) -> bool:
        """It is not if the best action depends on the time that is left, and the state does not show that."""
        return self.limited or self.gap(self.worth.score) == 0

    @cached_property
    def is_observed(self) -> bool:
        """Whether no two states look the same."""
        observations = self.problem.table.states.observations
        return len(np.unique(fingerprints(observations))) == len(observations)

    def gap(self, score: float) -> float:
        """A score's distance below the optimum, as a share of it."""
        shortfall = self.optimum - score
        return (
            0.0
            if abs(shortfall) <= SAME * (abs(self.optimum) or SAME)
            else shortfall / (abs(self.optimum) or 1)
        )

    def choices_of(self, model: EnvModel) -> Ints:
        """The position of a model's greedy action in each state."""
        states = self.problem.table.states
        return np.where(states.masks, model.acting.preferences(states.observations), -np.inf).argmax(axis=1)

    def worth_of(self, model: EnvModel) -> Worth:
        policy = self.choices_of(model)
        if np.array_equal(policy, self.worth.policy):
            return self.worth
        return self.problem.with_work(_WORK_A_STEP * EFFORT / 4).worth(policy)

    def model(self, source: Source, actions: Actions) -> EnvModel:
        """Its table puts the policy's own action first in every state, even among ties."""
        states = np.arange(len(self.q))
        values = self.q[states, self.worth.policy]
        q = np.minimum(self.q, (values - SAME**2 * (np.abs(values).max() or 1.0))[:, None])
        q[states, self.worth.policy] = values
        q -= self.problem.rate * self.worth.weights @ values
        table = StateTable.of(
            self.problem.table.states.observations, q, self.worth.weights, source.observation_space
        )
        return EnvModel(source.observation_space, actions, Memory(), control=True, last=table)


def solution_of(plan: Plan, source: Source, effort: int = MOST_EFFORT) -> Solution:
    """The plan's `gamma`, `endless` and `require` say what is best. Past `effort`, it raises `NotSmall`."""
    key = "solution", plan.candidates, plan.gamma, bool(plan.endless), plan.require
    tried, found = source.probes.get(key, (0, None))
    if not isinstance(found, Solution) and effort > tried:
        try:
            found = _solved(_problem(plan, source, effort), plan, source)
        except Unsettled:
            found = NotSmall("its values grow without bound, or settle too slowly")
        except NotSmall as reason:
            found = reason.with_traceback(None)
        source.probes[key] = effort, found
    if isinstance(found, NotSmall):
        raise found
    return found


def if_small(plan: Plan, source: Source, effort: int) -> Solution | None:
    """The solution, if it takes no more effort, and a policy sees the whole state."""
    try:
        solution = solution_of(plan, source, effort)
    except NotSmall:
        return None
    return solution if solution.is_observed else None


def _problem(plan: Plan, source: Source, effort: int) -> Problem:
    gamma, timed = 1.0 if plan.gamma is None else plan.gamma, DURATION in source.named
    key = "table", plan.candidates, gamma if timed else 1.0
    if key not in source.probes:
        source.probes[key] = _tabulated(plan, source, key[-1], effort)
    table = source.probes[key]
    steps = source.limit if source.limit and gamma == 1 else NEVER
    rate = gamma == 1 and bool(plan.endless)
    if gamma == 1 and (rate or not source.limit) and rate == table.ends:
        raise NotSmall(
            "it was taken never to end, and it can" if rate else "it never ends, and has no time limit"
        )
    return Problem(table, 1.0 if timed else gamma, rate, steps, Work(_WORK_A_STEP * effort))


def _tabulated(plan: Plan, source: Source, gamma: float, effort: int) -> Tabulation:
    twins = source.twins(Actions(source.action_space, plan.candidates), needed=True)
    assert twins
    twin: Any = twins(0)
    try:
        expected = size.expected_states(twin, source)
        if expected > most_states(twin):
            raise NotSmall(f"its states are continuous, or over {most_states(twin):,}")
        if effort < MOST_EFFORT and size.grows_without_bound(twin, source):
            raise NotSmall("its states have no bound")
        return Tabulation.of(twin, gamma, effort, expected)
    except (Mismatch, NotSmall):
        raise
    except InputError as error:  # in a state that a good policy may never reach
        raise NotSmall(f"it fails in a state that it can reach. {str(error).rstrip('.')}") from error


def _solved(problem: Problem, plan: Plan, source: Source) -> Solution:
    if plan.require:
        columns = [2 + source.named.index(each.name) for each in plan.requirements]
        optimum, worth = best_within(problem, Limits(plan.requirements, columns))
        return Solution(problem, optimum, worth, problem.action_values(worth), limited=True)
    best = problem.best(problem.table.means[..., 0])
    return Solution(problem, best.score, problem.worth(best.policy), best.q, limited=False)
