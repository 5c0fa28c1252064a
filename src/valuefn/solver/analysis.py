"""What `analyze` finds for a simulator."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from valuefn.core.arrays import Array, Floats, one_hot
from valuefn.envs.acting import Actor
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.exact.process import Unsettled
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel
from valuefn.solver.problem import Problem
from valuefn.solver.solution import Solution, solution_of

_RANDOM_WORK, _POLICY_WORK = 1e9, 5e10


@dataclass(frozen=True, kw_only=True)
class SimulatorAnalysis:
    """Arrays have a row for each state that can be reached."""

    gamma: float
    states: int
    draws: str
    """`enumerated`, or `sampled` if some are continuous."""
    optimal_start_value: float | None
    """None if the task never ends, and has no discount."""
    optimal_reward_rate: float | None
    """None if it ends."""
    start_value: float | None = None
    reward_rate: float | None = None
    values: Floats | None = field(default=None, repr=False)
    weighting: Floats | None = field(default=None, repr=False)
    """These four are of the `policy`. With none, they are of random play, unless that takes long."""
    observations: Floats = field(repr=False)
    optimal_values: Floats = field(repr=False)
    optimal_actions: Array = field(repr=False)
    model: EnvModel = field(repr=False)
    """The best policy."""

    def to_json(self) -> dict[str, Any]:
        return {"verdict": str(self)} | {name: value for name, value in vars(self).items() if name != "model"}

    def __str__(self) -> str:
        how = "every draw enumerated" if self.draws == "enumerated" else "their continuous draws sampled"
        lines = [f"Solved over all {self.states:,} states that can be reached, with {how}."]
        if self.optimal_start_value is not None:
            own = "" if self.start_value is None else f"{self.start_value:.6g} under the policy, and "
            lines.append(
                f"With γ = {self.gamma:g}, the start is worth {own}{self.optimal_start_value:.6g} at best."
            )
        if self.optimal_reward_rate is not None:
            own = "" if self.reward_rate is None else f", and the policy's is {self.reward_rate:.6g}"
            lines.append(
                f"It never ends. The best steady rate of reward is {self.optimal_reward_rate:.6g}{own}."
            )
        return "\n".join(lines)


def analyse(plan: Plan, source: Source, policy: Any) -> SimulatorAnalysis:
    """The `policy` is None for random play."""
    solution, actions = solution_of(plan, source), Actions(source.action_space, plan.candidates)
    problem, rate = solution.problem, None
    if plan.endless:
        rate = solution_of(plan.replace(gamma=1.0), source).optimum
    values = solution.q[np.arange(len(solution.q)), solution.worth.policy]
    found = SimulatorAnalysis(
        gamma=1.0 if plan.gamma is None else plan.gamma,
        states=len(values),
        draws=solution.draws,
        optimal_start_value=None if problem.rate else solution.optimum,
        optimal_reward_rate=rate,
        observations=problem.table.states.observations,
        optimal_values=values - problem.rate * solution.worth.weights @ values,
        optimal_actions=np.array(actions.choices)[solution.worth.policy],
        model=solution.model(source, actions),
    )
    with suppress(Unsettled):
        work = _RANDOM_WORK if policy is None else _POLICY_WORK
        chain = _following(problem.with_work(work), _chances(solution, policy, source, actions))
        worth = chain.worth(np.zeros(len(values), np.int64))
        own = chain.action_values(worth)[:, 0]
        return replace(
            found,
            start_value=None if problem.rate else worth.score,
            reward_rate=worth.score if problem.rate else None,
            values=own - problem.rate * worth.weights @ own,
            weighting=worth.weights / worth.weights.sum(),
        )
    return found


def _chances(solution: Solution, policy: Any, source: Source, actions: Actions) -> Floats:
    """Of each action in each state."""
    states, space = solution.problem.table.states, source.observation_space
    if policy is None:
        return states.masks / states.masks.sum(axis=1, keepdims=True)
    if isinstance(policy, EnvModel):
        return one_hot(solution.choices_of(policy), len(actions))
    actor, rows = Actor(policy, space, actions), zip(states.observations, states.masks, strict=True)
    chances = np.array([actor.probabilities(spaces.unflatten(space, row), mask, 0.0) for row, mask in rows])
    if (forbidden := (chances * ~states.masks).any(axis=1)).any():
        raise InputError(f"The policy takes a forbidden action at {states.observations[forbidden.argmax()]}.")
    return chances


def _following(problem: Problem, chances: Floats) -> Problem:
    """The problem with one action in each state, which is to act with these chances."""
    table, (count, actions) = problem.table, chances.shape
    pairs = np.flatnonzero(chances)
    mixing = csr_array((chances.ravel()[pairs], (pairs // actions, pairs)), shape=(count, chances.size))
    means = np.einsum("sa,sak->sk", chances, table.means)[:, None]
    states = table.states._replace(masks=np.ones((count, 1), bool))
    return replace(problem, table=replace(table, states=states, moves=mixing @ table.moves, means=means))
