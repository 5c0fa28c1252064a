"""Improving a policy until it settles, with caution where the log says little."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.batch.control.problem import Problem, certain, expected
from valuefn.core.arrays import Floats
from valuefn.errors import Diverged

_SETTLED = 0.002
"""The share of the log's rows whose action may still change in a round."""
_STILL, _ROUGHLY = 2e-4, 0.02
"""How far the values may still move, as a share of their size."""
_WILD = 100.0
"""Values this many times larger than any that the rewards could add up to have diverged."""
_SWEEPS = 25

Round = Callable[[Problem, Floats, Floats, Floats, float], tuple[Any, Floats]]
"""New weights and their action values, from the problem, the policy, its values, caution's costs and γ."""


@dataclass(frozen=True)
class Caution:
    errors: float = 0.0
    """How many standard errors count against each value."""
    least: float = 0.0

    def costs(self, variances: Floats | float, support: Floats) -> Floats:
        """What to take off each value. It is infinite for an action that too few rows support.

        The surest action in a state costs nothing. Otherwise it would pay to end an episode early.
        """
        enough = np.minimum(self.least, support.max(axis=1, keepdims=True) / 2)
        errors = self.errors * np.sqrt(variances / support.clip(min=1))
        costs = np.where(support >= enough * (1 - 1e-9), errors, np.inf)
        return costs - costs.min(axis=1, keepdims=True)


def best(scores: Floats, support: Floats) -> Any:
    """Each row's best action. Among equals it is the one with the most support."""
    top = scores.max(axis=1, keepdims=True)
    return np.where(scores >= top - 1e-10 * np.abs(top), support, -1).argmax(axis=1)


@dataclass(frozen=True)
class Improved:
    weights: Any
    q: Floats
    """The values that chose the actions, and so no fair measure of them."""
    variances: Floats
    chances: Floats
    gamma: float
    outcome: str
    """`settled`, `cycles` or `unsettled`."""
    rounds: int
    changing: float
    """The share of rows whose action changed in the last round."""


def lspi_round(problem: Problem, chances: Floats, values: Floats, costs: Floats, gamma: float) -> Any:
    weights = problem.lstdq(chances, gamma, expected(chances, np.where(chances > 0, costs, 0.0)))
    return weights, problem.q(weights)


def fitted_round(problem: Problem, chances: Floats, values: Floats, costs: Floats, gamma: float) -> Any:
    for _ in range(_SWEEPS):
        q = problem.q(weights := problem.regress(values, gamma))
        values = (q - costs).max(axis=1)
    return weights, q


@np.errstate(over="ignore", invalid="ignore")
def improve(
    problem: Problem,
    learn: Round,
    gamma: float,
    caution: Caution,
    most: int,
    barred: Floats | float = 0.0,
    noisy: bool = False,
) -> Improved:
    """Begin near the logged policy, and stop when neither the policy nor its values move.

    `barred` is infinite for actions that a state does not allow. A `noisy` method makes all its rounds,
    and need settle only roughly.
    """
    steps, support = problem.steps, problem.support
    costs, values = caution.costs(0.0, support) + barred, np.zeros(len(support))
    chances = np.where(np.isinf(costs), 0.0, support + 1e-12)
    chances /= chances.sum(axis=1, keepdims=True)
    outcome, rounds, earlier = "", 0, dict[int, Floats]()
    while not outcome:
        (weights, q), rounds = learn(problem, chances, values, costs, gamma), rounds + 1
        if not np.abs(q).max() < 1e150:
            break
        variances = problem.variances(q, (q - costs).max(axis=1), gamma)
        costs = caution.costs(variances, support) + barred
        choices, before, old = best(q - costs, support), chances, values
        chances, values = certain(choices, steps.choices), (q - costs).max(axis=1)
        changing = float(1 - expected(chances, before)[steps.here].mean())
        moved = np.abs(values - old)[steps.here].mean() / (scale := np.abs(values[steps.here]).mean() or 1.0)
        some, key = values[:: 1 + len(values) // 1000].copy(), hash(choices.tobytes())
        if noisy:
            outcome = "" if rounds < most else "settled" if max(changing, moved) <= _ROUGHLY else "unsettled"
        elif (changing <= _SETTLED and moved <= _STILL) or moved <= _STILL**2:
            outcome = "settled"
        elif changing and key in earlier and np.abs(some - earlier[key]).mean() <= _STILL * scale:
            outcome = "settled" if changing <= _SETTLED else "cycles"
        elif rounds == most:
            outcome = "unsettled"
        earlier[key] = some
    limit = _WILD * (np.abs(steps.rewards).max() or 1.0) * min(1 / max(1 - gamma, 1e-12), 1e4)
    if not outcome or not np.abs(q[steps.here, steps.actions]).mean() <= limit:
        raise Diverged(
            f"The action values diverged by round {rounds}. Try a larger --ridge, a lower --gamma, fewer "
            "features, or a smaller --alpha where there is one."
        )
    return Improved(weights, q, variances, chances, gamma, outcome, rounds, changing)
