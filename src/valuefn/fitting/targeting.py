"""The policy that is greedy on learned uplifts, and what it gains for the money spent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.batch.pessimism import Pessimism, Policy
from valuefn.batch.sum import Sum
from valuefn.core.arrays import Bools, Ints
from valuefn.fitting.judge import Judge
from valuefn.methods.fitting import Choosing
from valuefn.uplift.learner import Outcomes
from valuefn.uplift.qini import Steps, qini

_LEAST_ROWS = 20
"""That an action needs in all, or half as many as the commonest has."""
_LEAST_SUPPORT = 5.0
"""That it needs in a state, where the logged chances vary."""


def greedy_policy(outcomes: Outcomes, judge: Judge, choosing: Choosing, masks: Bools | None) -> Policy:
    """It takes the action with the best value less its cost. So does each member, for its fold to judge."""
    goal, data = judge.goal, judge.data
    counts = np.bincount(data.action, minlength=data.actions)
    margins = caution_of(choosing, judge) * outcomes.errors()
    margins[counts < min(_LEAST_ROWS, counts.max() / 2)] = (
        2 * np.ptp(outcomes.targets) + judge.prices.max() + 1
    )
    least = choosing.fill(least_support=0.0 if outcomes.randomised else _LEAST_SUPPORT).least_support
    shared = Policy(
        q=outcomes.function,
        evidence=judge.lstdq.evidence(np.zeros(())),
        pessimism=Pessimism(0.0, least or 0.0),
        usual=counts / len(data),
        chosen_by=np.empty((2, 0), np.uint64),
        masks=masks,
    )

    def greedy(values: Sum) -> Policy:
        net = (values * goal.sign).shifted(margins.min() - margins)
        return replace(shared, q=net + goal.costs * -1.0 if isinstance(goal.costs, Sum) else net)

    return replace(greedy(outcomes.function), without=[*map(greedy, outcomes.members)])


def caution_of(choosing: Choosing, judge: Judge) -> float:
    """With a control, the advice is by default just what the uplifts and the costs say."""
    return float(judge.goal.control is None) if choosing.caution is None else choosing.caution


def gain_curve(
    policy: Policy, outcomes: Outcomes, judge: Judge, folds: Ints, names: Sequence[object]
) -> dict[str, Any] | None:
    """Without costs, what is spent is the number of rows treated."""
    data, goal, prices = judge.data, judge.goal, judge.prices
    assert goal.control is not None
    promised, folds = np.empty(prices.shape), folds[data.episode]
    for fold in np.unique(folds).tolist():
        own = folds == fold
        promised[own] = policy.of_fold(fold).gross_scores(data.states[data.state[own]], prices[own])
    if not goal.costs:
        prices = prices + (np.arange(data.actions) != goal.control)
    prices = prices.clip(min=0)
    means = prices.mean(axis=0)
    cheapest = goal.control if means[goal.control] <= means.min() else int(means.argmin())
    steps = Steps(promised, goal.sign * outcomes.scores(), prices, folds, data.units[data.episode])
    found = qini(steps, cheapest, goal.sign)
    return found and found | {"over": names[cheapest]}
