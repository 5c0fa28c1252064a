"""From a log with actions to a policy, which some episodes choose and the others evaluate."""

from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.batch.action_values import ActionValues
from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ
from valuefn.batch.pessimism import Pessimism, Policy
from valuefn.batch.policy_iteration import Improved, Rounds, fitted_q_rounds, improve, lspi_rounds
from valuefn.core.arrays import one_hot
from valuefn.core.returns import seen_range
from valuefn.core.transitions import Transitions
from valuefn.core.validation import Folds
from valuefn.errors import Diverged, InputError
from valuefn.fitting.solution import Solution
from valuefn.fitting.task import prepare_actions
from valuefn.logs.actions import beginnings
from valuefn.logs.log import Log
from valuefn.methods.fitting import Choosing, FitPlan, PolicyIteration
from valuefn.models.log_model import Decisions
from valuefn.ope import fqe
from valuefn.ope.evaluate import LEAST_EPISODES, evaluate

_HOLDOUT, _CAUTION, _LEAST_SUPPORT = 0.3, 1.0, 20.0
_NEARLY_ONE = 0.9999
"""Under a discount of 1, to go round in a loop would be as good as to get on."""
_NEAR, _FAR = 0.95, 0.99
_MANY = 1000
"""So many features are, like steps by gradient, too slow to settle under a discount above `_FAR`."""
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

    share, order = choosing.fill(holdout=_HOLDOUT).holdout, Folds.of(data, plan.seed).order
    enough = share and data.episodes >= 2 * LEAST_EPISODES
    held = max(round(share * data.episodes), LEAST_EPISODES) if share and enough else 0
    choosers = actor.within_memory(data.take(order[held:]))
    judges = critic.within_memory(data.take(np.sort(order[:held])) if held else choosers)
    sign = -1.0 if choosing.goal == "min" else 1.0
    search = _Search(actor, replace(choosers, reward=sign * choosers.reward), plan, method)
    found, lookahead, outlasts = search.run(gamma)
    if outlasts:
        gamma = lookahead if plan.gamma is None else gamma
        notes.append(
            "The policy's episodes would far outlast those of the log, so actions are "
            f"chosen{' and judged' if plan.gamma is None else ''} under a discount of {lookahead:g}."
        )
    assert choosers.keys is not None
    policy = Policy(
        found.regressor.predictor(found.fitted),
        search.lstdq.evidence(found.variances),
        search.pessimism,
        np.bincount(choosers.action, minlength=data.actions) / len(choosers),
        np.stack([choosers.keys, beginnings(choosers)[choosers.last]]),
    )

    data, lstdq = data.discounted(gamma), critic.regressor(judges.discounted(gamma))
    pi, bounds = (
        one_hot(policy(lstdq.data.states[:])[0], data.actions),
        seen_range(data.reward, data.discount),
    )
    if held:
        evaluation = evaluate(lstdq, pi, critic.numbered(data), sign)
        weights, worth, notes = evaluation.weights, evaluation.summary, notes + evaluation.notes
    else:
        weights, worth = fqe.evaluate(lstdq, pi, bounds).weights, _NO_ESTIMATE
        notes.append(
            f"{'There are too few episodes to hold any out' if share else 'No episodes are held out'}, "
            "so the policy has no estimate, and the values that predict gives are too hopeful."
        )
    if (used := choosers.episodes + judges.episodes * bool(held)) < data.episodes:
        notes.append(f"There is room for the features of {used:,} episodes, which were drawn at random.")
    settings: dict[str, Any] = {
        "lam": None,
        "ridge": None
        if actor.tabular or not linear
        else actor.ridge
        if method.ridge is None
        else method.ridge,
        "goal": choosing.goal or "max",
        "form": "action-out" if actor.features.coordinates is None else "action-in",
        "caution": policy.pessimism.errors,
        "least_support": policy.pessimism.least,
        "lookahead": lookahead,
        "holdout": share,
    }
    ending = {
        "method": method.evaluation,
        "converged": found.outcome == "settled",
        "outcome": found.outcome,
        "iterations": found.rounds,
    }
    decisions = Decisions(
        policy, lstdq.evidence(np.zeros(())), logged.actions, logged.amounts is not None, settings["goal"]
    )
    told = ending | worth, _unsettled(found) + notes
    return Solution(
        log,
        Folds(data, order),
        task.payoff.gamma if task.payoff.per else gamma,
        lstdq.predictor(weights),
        bounds,
        settings,
        *told,
        decisions,
        task.outlook,
    )


class _Search:
    """Policy iteration on the episodes that choose, under discounts that may be lower than the problem's."""

    def __init__(
        self, values: ActionValues, data: Transitions, plan: FitPlan, method: PolicyIteration
    ) -> None:
        self._values, self._plan, self._method, choosing = values, plan, method, plan.choosing or Choosing()
        self.lstdq, self._given = values.regressor(data, method.ridge), choosing.lookahead
        errors = _CAUTION if choosing.caution is None else choosing.caution
        sure = not errors or (isinstance(self.lstdq, EmpiricalMDP) and self.lstdq.is_deterministic())
        least = choosing.fill(least_support=float(values.tabular) if sure else _LEAST_SUPPORT).least_support
        self.pessimism = Pessimism(errors, least or 0.0)
        if values.tabular and self.pessimism.least > 1:
            self.lstdq = EmpiricalMDP(self.lstdq.data, self.pessimism.least)

    def run(self, gamma: float) -> tuple[Improved, float, bool]:
        """The policy, the discount that chose it, and whether its episodes outlast the log's.

        Errors in features add up with each step looked ahead, so it first looks as far as episodes last.
        """
        if self._given is not None or self._values.tabular:
            return *self._improve(gamma if self._given is None else self._given), False
        usual = round(float(np.clip(1 - 1 / self.lstdq.data.lifetime, _NEAR, _FAR)), 2)
        near, lookahead = self._improve(min(gamma, usual))
        if lookahead == gamma:
            return near, lookahead, False
        whole = self._discounted(gamma)
        try:
            far = None if fqe.outlasts(whole, near.pi) else self._improve(gamma)
        except Diverged:
            far = None
        if not far or fqe.outlasts(whole, far[0].pi):
            return near, lookahead, True
        return *(far if far[0].changing <= near.changing + 0.01 else (near, lookahead)), False

    def _discounted(self, gamma: float) -> LSTDQ:
        return self.lstdq.on(self.lstdq.data.discounted(gamma))

    def _improve(self, lookahead: float) -> tuple[Improved, float]:
        features = self._plan.features
        noisy = self._method.evaluation == "replay" or (features and not features.linear)
        many = not self._values.tabular and self._values.features.basis.size > _MANY
        lookahead = min(lookahead, _FAR if (noisy or many) and self._given is None else _NEARLY_ONE)
        lstdq = self._discounted(lookahead)
        return improve(lstdq, self._rounds(lstdq), self.pessimism), lookahead

    def _rounds(self, lstdq: LSTDQ) -> Rounds:
        method, plan, tabular = self._method, self._plan, self._values.tabular
        if plan.features and not plan.features.linear:
            rounds, sweeps = method.rounds or 60, 5
            regressor = plan.features.regressor(
                lstdq.data, rounds * sweeps, plan.steps, method.alpha, plan.seed
            )
            return fitted_q_rounds(regressor, rounds, sweeps, noisy=True)
        if method.evaluation == "replay":
            from valuefn.batch.q_learning import replay_rounds

            return replay_rounds(lstdq, method.alpha, plan.steps, plan.seed)
        if method.evaluation == "lspi":
            return lspi_rounds(lstdq, method.rounds or (100 if tabular else 30))
        return fitted_q_rounds(lstdq, method.rounds or (400 if tabular else 40), sweeps=25)


def _unsettled(found: Improved) -> list[str]:
    if found.outcome == "settled":
        return []
    how = "cycles" if found.outcome == "cycles" else "did not converge"
    return [
        f"The policy {how}: after {found.rounds} rounds its values still move, and {found.changing:.1%} "
        "of the rows changed action in the last. That policy is the one kept and judged. Another --method, "
        "a larger --ridge or a lower --gamma may settle."
    ]
