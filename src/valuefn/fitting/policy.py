"""From a log with actions to a policy, and its worth by episodes that did not choose it."""

from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.batch.action_values import ActionValues
from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ
from valuefn.batch.pessimism import Pessimism, Policy
from valuefn.batch.policy_iteration import Improved, Rounds, fitted_q_rounds, improve, lspi_rounds
from valuefn.batch.rules import Rules
from valuefn.core.arrays import Bools, Ints, one_hot
from valuefn.core.returns import seen_range
from valuefn.core.transitions import Transitions
from valuefn.core.validation import FOLDS, Folds, in_threads
from valuefn.errors import Diverged, InputError
from valuefn.fitting.solution import Solution
from valuefn.fitting.task import prepare_actions
from valuefn.logs.actions import beginnings
from valuefn.logs.log import Log
from valuefn.methods.fitting import Choosing, FitPlan, PolicyIteration
from valuefn.models.log_model import Decisions
from valuefn.ope import fqe
from valuefn.ope.cross_fitting import evaluate_actions, held_out_actions, upside
from valuefn.ope.effects import effects
from valuefn.ope.evaluate import LEAST_EPISODES, Evaluation

_HOLDOUT, _CAUTION, _LEAST_SUPPORT = 0.3, 1.0, 20.0
_RULES, _RULED_STEPS = (1, 6), 20_000
_BEARABLE, _UNKNOWN = 0.1, 0.02
"""Rules may lose this share of a clear gain, and take this share more of their steps beyond the log."""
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

    order, sign = Folds.of(data, plan.seed).order, -1.0 if choosing.goal == "min" else 1.0
    noisy = not linear or method.evaluation == "replay"
    share = choosing.fill(holdout=_HOLDOUT if noisy else None).holdout
    enough = share != 0 and data.episodes >= 2 * LEAST_EPISODES
    held = max(round(share * data.episodes), LEAST_EPISODES) if share and enough else 0
    choosers = actor.within_memory(data.take(order[held:]))
    search = _Search(actor, replace(choosers, reward=sign * choosers.reward), plan, method, logged.masks)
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
        policy, judged, actions = _simplest(policy, lstdq, folds, data, sign, plan.automatic and not outlasts)
        more = max(sign * upside(lstdq, judged, policy(states)[0], actions), 0.0)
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
    own = judged and (judged.critic.function or lstdq.predictor(judged.critic.values[:, None]))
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


def _simplest(
    policy: Policy, lstdq: LSTDQ, folds: Ints, log: Transitions, sign: float, simplify: bool
) -> tuple[Policy, Evaluation, Ints]:
    """One action, or a few rules, unless the whole policy is clearly better. Also gives what was judged.

    Clearly means by a standard error (Breiman and others, 1984), or by a good part of its gain.
    """
    data = lstdq.data
    actions = held_out_actions(policy, data, folds)
    whole = evaluate_actions(lstdq, actions, log)
    gain, tried = whole.estimate - whole.logged, 0
    for most in _RULES if simplify else ():
        others = [_ruled(each, data, folds[data.episode] != k, most) for k, each in enumerate(policy.without)]
        simple = replace(_ruled(policy, data, np.ones(len(data), bool), most), without=others)
        if simple.rules and len(simple.rules.rules) > tried:
            tried, own = len(simple.rules.rules), held_out_actions(simple, data, folds)
            found = whole if np.array_equal(own, actions) else evaluate_actions(lstdq, own, log)
            loss, error = whole.estimate - found.estimate, np.sqrt(gain.variance)
            bearable = min(
                np.linalg.norm(loss.influences),
                max(_BEARABLE * sign * gain.value, 3 * error - sign * gain.value),
            )
            known = found.facts["unsupported_share"] <= whole.facts["unsupported_share"] + _UNKNOWN
            if sign * loss.value <= bearable and known:
                return simple, found, own
    return policy, whole, actions


def _ruled(policy: Policy, data: Transitions, among: Bools, most: int) -> Policy:
    """With the rules that lose least by its own values, on these steps."""
    states = data.states[(own := data.state[among])[:: 1 + len(own) // _RULED_STEPS]]
    losses = (scores := policy.scores(states)[0]) - scores.max(axis=1, keepdims=True)
    barred = np.isinf(losses)
    losses[barred] = losses[~barred].min() or -1.0
    return replace(policy, rules=Rules.grown(data.states.variables, states, losses, most))


class _Search:
    """Policy iteration on the episodes that choose, under discounts that may be lower than the problem's."""

    def __init__(
        self,
        values: ActionValues,
        data: Transitions,
        plan: FitPlan,
        method: PolicyIteration,
        masks: Bools | None,
    ) -> None:
        self._values, self._plan, self._method, choosing = values, plan, method, plan.choosing or Choosing()
        self.lstdq, self._given = values.regressor(data, method.ridge), choosing.lookahead
        errors = _CAUTION if choosing.caution is None else choosing.caution
        sure = not errors or (isinstance(self.lstdq, EmpiricalMDP) and self.lstdq.is_deterministic())
        least = choosing.fill(least_support=float(values.tabular) if sure else _LEAST_SUPPORT).least_support
        self.pessimism = Pessimism(errors, least or 0.0)
        self._masks, self._barred = masks, np.zeros(())
        if masks is not None:
            self._barred = np.where(masks[self.lstdq.data.states.columns[-1].astype(int)], 0.0, np.inf)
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

    def policy(self, found: Improved, lstdq: LSTDQ | None = None) -> Policy:
        lstdq = lstdq or self.lstdq
        usual = np.bincount(lstdq.data.action, minlength=lstdq.data.actions) / len(lstdq.data)
        q, evidence = found.regressor.predictor(found.fitted), lstdq.evidence(found.variances)
        return Policy(q, evidence, self.pessimism, usual, np.empty((2, 0), np.uint64), masks=self._masks)

    def without(self, episodes: Bools, lookahead: float) -> Policy:
        """The policy that the other episodes choose."""
        lstdq = self.lstdq.on(self.lstdq.data.take(np.flatnonzero(~episodes)).discounted(lookahead))
        return self.policy(improve(lstdq, self._rounds(lstdq), self.pessimism, self._barred), lstdq)

    def _discounted(self, gamma: float) -> LSTDQ:
        return self.lstdq.on(self.lstdq.data.discounted(gamma))

    def _improve(self, lookahead: float) -> tuple[Improved, float]:
        features = self._plan.features
        noisy = self._method.evaluation == "replay" or (features and not features.linear)
        many = not self._values.tabular and self._values.features.basis.size > _MANY
        lookahead = min(lookahead, _FAR if (noisy or many) and self._given is None else _NEARLY_ONE)
        lstdq = self._discounted(lookahead)
        return improve(lstdq, self._rounds(lstdq), self.pessimism, self._barred), lookahead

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
