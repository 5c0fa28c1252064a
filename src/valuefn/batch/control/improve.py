"""Improving a policy until it settles, with caution where the log says little."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.arrays import Floats, Ints
from valuefn.batch.control.problem import Problem, certain
from valuefn.errors import Diverged

_SETTLED = 0.001
"""The share of the log's rows whose action may still change in a round."""
_WILD = 100.0
"""Values this many times larger than any that the rewards could add up to have diverged."""
_SWEEPS = 25

Round = Callable[[Problem, Ints, Floats, Floats, float], Any]
"""New weights, from the problem, each state's action and value, what caution takes off each pair, and γ."""


@dataclass(frozen=True)
class Caution:
    errors: float
    """How many standard errors are taken off each value."""
    least: float

    def costs(self, errors: Floats, support: Floats) -> Floats:
        """What to take off each value. It is infinite for an action that too few rows support."""
        enough = np.minimum(self.least, support.max(axis=1, keepdims=True) / 2)
        return np.where(support >= enough * (1 - 1e-9), self.errors * errors, np.inf)


def best(scores: Floats, support: Floats) -> Ints:
    """Each row's best action. Among equals it is the one with the most support."""
    top = scores.max(axis=1, keepdims=True)
    return np.where(scores >= top - 1e-10 * np.abs(top), support, -1).argmax(axis=1)


@dataclass(frozen=True)
class Improved:
    weights: Any
    choices: Ints
    values: Floats
    """Those that chose the actions, and so no fair measure of them."""
    errors: Floats
    outcome: str
    """`settled`, `cycles` or `unsettled`."""
    rounds: int
    changing: float
    """The share of rows whose action changed in the last round."""


def lspi_round(problem: Problem, choices: Ints, values: Floats, costs: Floats, gamma: float) -> Any:
    return problem.lstdq(certain(choices, costs.shape[1]), gamma, costs[np.arange(len(choices)), choices])


def fitted_round(problem: Problem, choices: Ints, values: Floats, costs: Floats, gamma: float) -> Any:
    for _ in range(_SWEEPS):
        weights = problem.regress(values, gamma)
        values = (problem.q(weights) - costs).max(axis=1)
    return weights


@np.errstate(over="ignore", invalid="ignore")
def improve(
    problem: Problem, learn: Round, gamma: float, caution: Caution, most: int, tolerance: float = 1e-3
) -> Improved:
    """Begin with the commonest actions. Stop when neither the policy nor, within `tolerance`, values move."""
    steps, every = problem.steps, np.arange(len(problem.support))
    costs = caution.costs(np.zeros(problem.support.shape), problem.support)
    choices, values, earlier = problem.support.argmax(axis=1), np.zeros(len(every)), dict[int, Floats]()
    limit = _WILD * np.abs(steps.rewards).max() * min(1 / max(1 - gamma, 1e-12), 1e6)
    outcome, rounds = "", 0
    while not outcome:
        weights, rounds = learn(problem, choices, values, costs, gamma), rounds + 1
        q = problem.q(weights)
        if not np.isfinite(q).all():
            break
        errors = problem.errors(q, (q - costs)[every, choices if learn is lspi_round else best(q - costs, problem.support)], gamma)
        costs = caution.costs(errors, problem.support)
        before, old, choices = choices, values, best(q - costs, problem.support)
        values = (q - costs)[every, choices]
        changing, near = float(np.mean((choices != before)[steps.here])), tolerance * np.abs(values).mean()
        moved, key = np.abs(values - old)[steps.here].mean(), hash(choices.tobytes())
        if (changing <= _SETTLED and moved <= near) or moved <= 1e-4 * near:
            outcome = "settled"
        elif changing and key in earlier and np.abs(values[:1000] - earlier[key]).mean() <= near / 10:
            outcome = "cycles"
        elif rounds == most:
            outcome = "unsettled"
        earlier[key] = values[:1000].copy()
    if not outcome or not np.abs(q[steps.here, steps.actions]).mean() <= limit:
        raise Diverged(
            f"The action values diverged in round {rounds}. Try a larger --ridge, a lower --gamma, fewer "
            "features, or a smaller --alpha where there is one."
        )
    return Improved(weights, choices, values, errors, outcome, rounds, changing)
