"""From a log with actions to a policy, and its worth by episodes that did not choose it."""

from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.batch.action_values import ActionValues
from valuefn.batch.policy_iteration import Improved
from valuefn.core.arrays import one_hot
from valuefn.core.returns import seen_range
from valuefn.core.validation import FOLDS, Folds, in_threads
from valuefn.errors import InputError
from valuefn.fitting.policy_search import Search
from valuefn.fitting.simplicity import simplest
from valuefn.fitting.solution import Solution
from valuefn.fitting.task import prepare_actions
from valuefn.logs.actions import beginnings
from valuefn.logs.log import Log
from valuefn.methods.fitting import Choosing, FitPlan, PolicyIteration
from valuefn.models.log_model import Decisions
from valuefn.ope import fqe
from valuefn.ope.cross_fitting import upside
from valuefn.ope.effects import effects
from valuefn.ope.evaluate import LEAST_EPISODES

_HOLDOUT = 0.3
"""Methods that learn by steps are too slow to run for each fold, so this share only judges."""
_NO_ESTIMATE = dict.fromkeys(("estimate", "interval")) | {"verdict": "cannot tell", "judged_episodes": 0}


def fit_policy(log: Log, plan: FitPlan, method: PolicyIteration) -> Solution:
    logged, choosing, features = log.actions, plan.choosing or Choosing(), plan.features
    assert logged
    if len(logged.actions) < 2:
        raise InputError(
            f"Column {log.columns.action!r} holds only the action {logged.actions[0]!r}, so the log cannot "
            "compare actions. Check --action, or leave it out to learn the values of that one."
        )
    data, notes = log.with_actions(logged)
    task = prepare_actions(log, data, plan)
    data, gamma, notes = task.data, task.payoff.row_discount, task.notes + notes
    linear = not features or features.linear
    joint = choosing.form == "action-in" or (not choosing.form and logged.amounts is not None and linear)
    critic = actor = ActionValues.default(data)
    if (features and linear) or (joint and not (actor.tabular and not choosing.form)):
        actor = ActionValues.named(features if linear else None, data, logged.actions if joint else None)
        critic = actor if actor.tabular else critic

    order, sign = Folds.of(data, plan.seed).order, -1.0 if choosing.goal == "min" else 1.0
    noisy = not linear or method.evaluation == "replay"
    share = choosing.fill(holdout=_HOLDOUT if noisy else None).holdout
    enough = share != 0 and data.episodes >= 2 * LEAST_EPISODES
    held = max(round(share * data.episodes), LEAST_EPISODES) if share and enough else 0
    choosers = actor.within_memory(data.take(order[held:]))
    search = Search(actor, replace(choosers, reward=sign * choosers.reward), plan, method, logged.masks)
    found, lookahead, outlasts = search.run(gamma)
    if outlasts:
        gamma = lookahead if plan.gamma is None else gamma
        notes.append(
            "The policy's episodes would far outlast those of the log, so actions are "
            f"chosen{' and judged' if plan.gamma is None else ''} under a discount of {lookahead:g}."
        )
    assert choosers.keys is not None
    policy = replace(
        search.policy(found), chosen_by=np.stack([choosers.keys, beginnings(choosers)[choosers.last]])
    )
    judges = critic.within_memory(data.take(np.sort(order[:held]))) if held else choosers
    folds = np.full(judges.episodes, -1)
    if enough and not held:
        folds = np.arange(judges.episodes) % FOLDS
        policy = replace(
            policy, without=in_threads(lambda k: search.without(folds == k, lookahead), range(FOLDS))
        )

    data, lstdq = data.discounted(gamma), critic.regressor(judges.discounted(gamma))
    bounds, states, judged = seen_range(data.reward, data.discount), lstdq.data.states[:], None
    if enough:
        policy, judged, actions = simplest(policy, lstdq, folds, data, sign, plan.automatic and not outlasts)
        more = upside(lstdq, judged, policy(states)[0], actions, sign)
        weights, worth = lstdq.regress(judged.critic.values), judged.summary(sign, more)
        notes += judged.notes
    else:
        weights, worth = (
            fqe.evaluate(lstdq, one_hot(policy(states)[0], data.actions), bounds).weights,
            _NO_ESTIMATE,
        )
        notes.append(
            f"{'No episodes are held out' if share == 0 else 'There are too few episodes to hold any out'}, "
            "so the policy has no estimate, and the values that predict gives are too hopeful."
        )
    if (used := choosers.episodes + judges.episodes * bool(held)) < data.episodes:
        notes.append(f"There is room for the features of {used:,} episodes, which were drawn at random.")
    ridge = actor.ridge if method.ridge is None else method.ridge
    settings: dict[str, Any] = {
        "lam": None,
        "ridge": None if actor.tabular or not linear else ridge,
        "goal": choosing.goal or "max",
        "form": "action-out" if actor.features.coordinates is None else "action-in",
        "caution": policy.pessimism.errors,
        "least_support": policy.pessimism.least,
        "lookahead": lookahead,
        "holdout": share,
    }
    findings = worth | {
        "method": method.evaluation,
        "converged": found.outcome == "settled",
        "outcome": found.outcome,
        "iterations": found.rounds,
        "folds": len(policy.without),
        "effects": effects(lstdq, logged.actions),
    }
    own = judged.critic.function or lstdq.predictor(judged.critic.values[:, None]) if judged else None
    about = logged.actions, logged.amounts is not None, settings["goal"], own
    return Solution(
        log,
        Folds(data, order),
        task.payoff.gamma if task.payoff.per else gamma,
        lstdq.predictor(weights),
        bounds,
        settings,
        findings,
        ([] if policy.rules else _unsettled(found)) + notes,
        Decisions(policy, lstdq.evidence(np.zeros(())), *about),
        task.outlook,
    )


def _unsettled(found: Improved) -> list[str]:
    if found.outcome == "settled":
        return []
    how = "cycles" if found.outcome == "cycles" else "did not converge"
    return [
        f"The policy {how}: after {found.rounds} rounds its values still move, and {found.changing:.1%} "
        "of the rows changed action in the last. That policy is the one kept and judged. Another --method, "
        "a larger --ridge or a lower --gamma may settle."
    ]
