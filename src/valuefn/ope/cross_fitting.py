"""Judging a fitted policy on the episodes that chose it, each by the policy that the other folds chose."""

from dataclasses import replace

import numpy as np

from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ
from valuefn.batch.pessimism import Policy
from valuefn.core.arrays import Ints, one_hot
from valuefn.core.transitions import Transitions
from valuefn.ope import fqe
from valuefn.ope.allowances import shared_training
from valuefn.ope.evaluate import Evaluation, evaluate

_FAR_MORE = 2.0


def held_out_actions(policy: Policy, data: Transitions, folds: Ints) -> Ints:
    """For each step, the action of the policy without its episode's fold. Fold -1 is the whole policy."""
    actions = np.empty(len(data), np.int64)
    for fold in np.unique(folds).tolist():
        states, places = np.unique(data.state[own := folds[data.episode] == fold], return_inverse=True)
        actions[own] = policy.of_fold(fold)(data.states[states])[0][places]
    return actions


def evaluate_actions(lstdq: LSTDQ, actions: Ints, log: Transitions, folds: Ints) -> Evaluation:
    """The worth of taking these, one for each step. All that matters of a step is whether it took its own."""
    data = replace(lstdq.data, action=(lstdq.data.action == actions).astype(np.int64), actions=2)
    found = evaluate(lstdq.on(data), one_hot(np.ones(len(data.states), np.int64), 2), log)
    return cross_fitted(found, folds)


def cross_fitted(found: Evaluation, folds: Ints) -> Evaluation:
    """With intervals that allow for the episodes which shaped each other's policies."""
    hidden = shared_training(found.estimate - found.logged) * float(np.mean(folds >= 0))
    return replace(found, estimates={name: each.widened(hidden) for name, each in found.estimates.items()})


def upside(lstdq: LSTDQ, found: Evaluation, whole: Ints, actions: Ints, sign: float) -> float:
    """How much better the policy of all episodes may be, which takes `whole` in each state.

    It is the sum of its advantages over the policy's visits (Kakade and Langford, 2002). The episodes that
    chose it say so, and so this is an upper limit. In a table it may live on outcomes too rare for the folds
    to share. Its own estimate then varies far more than theirs, and is the limit.
    """
    data, q = lstdq.data, lstdq.q(lstdq.regress(found.critic.values))
    visits = (found.critic.visits / np.bincount(data.state, minlength=len(q)).clip(min=1))[data.state]
    gains = [visits @ (q[data.state, whole[data.state]] - q[data.state, actions])]
    if isinstance(lstdq, EmpiricalMDP):
        own = fqe.evaluate(lstdq, one_hot(whole, data.actions)).estimate()
        if own.variance > _FAR_MORE * found.estimate.variance:
            gains.append(own.value + sign * np.sqrt(own.variance) - found.estimate.value)
    return float(max(0.0, *(sign * each for each in gains)))
