"""A policy's worth where each step's outcome is whole, as in a trial: a mean of doubly robust scores."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.intervals import Estimate
from valuefn.core.transitions import Transitions
from valuefn.ope import allowances
from valuefn.ope.evaluate import Critic, Evaluation, evaluation
from valuefn.ope.importance_sampling import effective_size
from valuefn.uplift.learner import Outcomes


def evaluate_choices(outcomes: Outcomes, pi: Floats, charges: Floats, log: Transitions) -> Evaluation:
    """`pi` and what is taken off each outcome, the `charges`, are by step and action.

    An episode is worth the outcome of its first step.
    """
    data, firsts = outcomes.data, outcomes.data.starts[:-1]
    taken, pi, charges = (np.arange(data.episodes), data.action[firsts]), pi[firsts], charges[firsts]
    earned = outcomes.targets[firsts] - charges[taken]
    values = np.sum(pi * (outcomes.held_out[firsts] - charges), axis=1)
    ratios = pi[taken] / outcomes.propensities[firsts]
    unknown = np.sum(pi * outcomes.unknown[firsts], axis=1)
    effective = effective_size(ratios)
    variance = allowances.unseen_outcome(float(np.ptp(np.append(log.reward, 0))), max(effective, 1.0))
    bias = allowances.beyond_the_log(float(unknown.mean()), earned)

    robust = Estimate.of_mean(values + ratios * outcomes.residuals()[firsts])
    weighted = float(ratios @ earned / (ratios.sum() or 1.0))
    estimates = {
        "fitted-q": Estimate(float(values.mean()), robust.influences),
        "importance-sampling": Estimate(weighted, ratios * (earned - weighted) / (ratios.sum() or 1.0)),
        "doubly-robust": robust,
    }
    estimates = {name: each.widened(variance, bias).pooled(data.units) for name, each in estimates.items()}
    by_state = [np.bincount(data.first, each, len(data.states)) for each in (None, values, unknown)]
    visits = by_state[0].clip(min=1)
    critic = Critic(estimates, by_state[1] / visits, data.start_shares, by_state[2] / visits)
    logged = Estimate.of_mean(earned).pooled(data.units)
    return evaluation(critic, estimates, "doubly-robust", logged, effective, data, log, [])
