"""From a log with actions to a policy, and its worth by episodes that did not choose it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from valuefn.batch.action_values import ActionValues
from valuefn.batch.pessimism import Policy
from valuefn.batch.policy_iteration import Improved
from valuefn.batch.sum import Sum
from valuefn.core.arrays import Ints, one_hot
from valuefn.core.predictor import Predictor
from valuefn.core.returns import Bounds, seen_range
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import FOLDS, Folds, in_threads
from valuefn.errors import InputError
from valuefn.fitting.judge import LEAST_UNITS, Goal, Judge
from valuefn.fitting.policy_search import Search
from valuefn.fitting.simplicity import simplest
from valuefn.fitting.solution import Solution
from valuefn.fitting.targeting import caution_of, gain_curve, greedy_policy
from valuefn.fitting.task import prepare_actions
from valuefn.logs.actions import LoggedActions, beginnings
from valuefn.logs.log import Log
from valuefn.methods.fitting import Choosing, FitPlan, PolicyIteration
from valuefn.models.decisions import Decisions
from valuefn.ope import fqe
from valuefn.ope.effects import effects, own_step_scores
from valuefn.ope.evaluate import LEAST_EPISODES, Evaluation
from valuefn.ope.propensities import weighted
from valuefn.uplift.costs import control_and_costs
from valuefn.uplift.learner import Outcomes

_HOLDOUT = 0.3
"""Methods that learn by steps are too slow to run for each fold, so this share only judges."""
_NO_ESTIMATE = dict.fromkeys(("estimate", "interval")) | {"verdict": "cannot tell", "judged_episodes": 0}
_GREEDY = {"method": "uplift", "converged": True, "outcome": "settled", "iterations": 1}


@dataclass(frozen=True)
class _Split:
    """Which episodes choose the policy, and which judge it."""

    order: Ints
    share: float | None
    """That was to be held out."""
    choosers: Transitions
    judges: Transitions
    folds: Ints
    """Of each judge, or -1 for one that had no part in choosing."""
    judged: bool
    """Whether there are enough episodes for an estimate."""

    @classmethod
    def of(
        cls, data: Transitions, share: float | None, actor: ActionValues, critic: ActionValues, seed: int
    ) -> "_Split":
        order = Folds.of(data, seed).order
        units = data.take(order).units
        count = int(units.max()) + 1
        judged = share != 0 and count >= LEAST_UNITS
        held = max(round(share * count), LEAST_EPISODES) if share and judged else 0
        ranks = units if data.cluster is None else generator(seed, "holdout").permutation(count)[units]
        choosers = actor.within_memory(data.take(order[ranks >= held]))
        judges = critic.within_memory(data.take(np.sort(order[ranks < held]))) if held else choosers
        folds = judges.units % FOLDS if judged and not held else np.full(judges.episodes, -1)
        return cls(order, share, choosers, judges, folds, judged)

    @property
    def cross_fitted(self) -> bool:
        return bool(self.folds[0] >= 0)

    @property
    def used(self) -> int:
        """How many episodes choose or judge."""
        return self.choosers.episodes + (0 if self.judges is self.choosers else self.judges.episodes)


@dataclass(frozen=True)
class _Choice:
    """A policy, and how it was come by."""

    policy: Policy
    gamma: float
    """The discount for each row, under which it is to be judged."""
    findings: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Notes that lapse if rules take its place."""
    may_simplify: bool = True


def fit_policy(log: Log, plan: FitPlan, method: PolicyIteration) -> Solution:
    logged, choosing = log.actions, plan.choosing or Choosing()
    assert logged
    if len(logged.actions) < 2:
        raise InputError(
            f"Column {log.columns.action!r} holds only the action {logged.actions[0]!r}, so the log cannot "
            "compare actions. Check --action, or leave it out to learn the values of that one."
        )
    data, notes = log.with_actions(logged)
    goal = Goal(-1.0 if choosing.goal == "min" else 1.0, *control_and_costs(log, data, plan.seed))
    task = prepare_actions(log, data, plan)
    data, notes, gamma = goal.net(task.data), task.notes + notes, task.payoff.row_discount
    actor, critic = _functions(data, plan, logged)
    noisy = (plan.features and not plan.features.linear) or method.evaluation == "replay"
    split = _Split.of(
        data, choosing.fill(holdout=_HOLDOUT if noisy else None).holdout, actor, critic, plan.seed
    )

    targeted = goal.control is not None
    tabulated = critic.tabular and not (plan.automatic or targeted or data.cluster is not None)

    def judge_under(gamma: float, episodes: Transitions = split.judges) -> Judge:
        return Judge(critic, episodes.discounted(gamma), data.discounted(gamma), goal, plan.seed, tabulated)

    judge, learned = judge_under(gamma), None
    teacher = judge if split.choosers is split.judges else judge_under(gamma, split.choosers)
    by_uplift = plan.automatic and teacher.is_large and logged.amounts is None
    if by_uplift and teacher.is_trial:
        learned = teacher.trial
    else:
        choice = _searched(actor, split, plan, method, logged, goal, gamma)
        gamma = choice.gamma
        judge = teacher = judge_under(gamma)
        notes += choice.notes
        if by_uplift and targeted and split.cross_fitted:  # one more step of improvement, on shrunk values
            learned = judge.outcomes(*simplest(choice.policy, judge, split.folds, simplify=False)[1:])
    if learned:
        greedy = greedy_policy(learned, teacher, choosing, logged.masks)
        greedy = greedy if split.cross_fitted else replace(greedy, without=())
        choice = _Choice(greedy, gamma, _GREEDY, {"caution": caution_of(choosing, judge)})

    outcomes = learned if teacher is judge else None
    policy, judged, findings = choice.policy, None, dict[str, Any](_NO_ESTIMATE)
    if split.judged:
        simplify = plan.automatic and choice.may_simplify and not targeted
        policy, judged, actions = simplest(policy, judge, split.folds, simplify)
        findings = judged.summary(goal.sign, judge.upside(judged, policy, actions), task.outlook.doubt)
        notes += judged.notes
        if not outcomes and judge.is_large and (targeted or judge.is_trial or not critic.tabular):
            outcomes = judge.outcomes(judged, actions)
    else:
        notes.append(_unjudged(split))
    if split.used < data.episodes:
        notes.append(
            f"There is room for the features of {split.used:,} episodes, which were drawn at random."
        )

    findings |= choice.findings | {"folds": len(policy.without)}
    findings["effects"] = _effects(judge, outcomes, logged)
    if goal.control is not None:
        findings["control"] = logged.actions[goal.control]
        findings["targeting"] = None
        if outcomes and judged:
            findings["targeting"] = gain_curve(policy, outcomes, judge, split.folds, logged.actions)
    settings: dict[str, Any] = {
        "lam": None,
        "ridge": None,
        "goal": choosing.goal or "max",
        "form": "action-out",
    }
    settings |= {"least_support": policy.pessimism.least, "lookahead": gamma, "holdout": split.share}
    function, seen, worth = _values(policy, judge, judged, learned or outcomes)
    decisions = Decisions(
        policy=_with_choosers(policy, split),
        seen=seen,
        actions=logged.actions,
        continuous=logged.amounts is not None,
        goal=choosing.goal or "max",
        worth=worth,
        control=goal.control,
        costs=goal.costs,
    )
    return Solution(
        log=log,
        folds=Folds(judge.log, split.order),
        gamma=task.payoff.gamma if task.payoff.per else gamma,
        function=function,
        bounds=task.bounds if task.selection else _bounds(task.data.discounted(gamma), judge.log),
        settings=settings | choice.settings,
        findings=findings,
        notes=([] if policy.rules else choice.doubts) + notes,
        decisions=decisions,
        outlook=task.outlook,
    )


def _functions(data: Transitions, plan: FitPlan, logged: LoggedActions) -> tuple[ActionValues, ActionValues]:
    """The features that choose the actions, and those that judge them."""
    features, form = plan.features, (plan.choosing or Choosing()).form
    linear = not features or features.linear
    joint = form == "action-in" or (not form and logged.amounts is not None and linear)
    default = ActionValues.default(data)
    if not (features and linear) and (not joint or (default.tabular and not form)):
        return default, default
    actor = ActionValues.named(features if linear else None, data, logged.actions if joint else None)
    return actor, actor if actor.tabular else default


def _searched(
    actor: ActionValues,
    split: _Split,
    plan: FitPlan,
    method: PolicyIteration,
    logged: LoggedActions,
    goal: Goal,
    gamma: float,
) -> _Choice:
    """By policy iteration."""
    choosers = weighted(replace(split.choosers, reward=goal.sign * split.choosers.reward), actor.tabular)
    search = Search(actor, choosers, plan, method, logged.masks)
    found, lookahead, outlasts = search.run(gamma)
    policy, notes = search.policy(found), []
    if split.cross_fitted:
        without = in_threads(lambda k: search.without(split.folds == k, lookahead), range(FOLDS))
        policy = replace(policy, without=without)
    if outlasts:
        gamma = lookahead if plan.gamma is None else gamma
        notes.append(
            "The policy's episodes would far outlast those of the log, so actions are "
            f"chosen{' and judged' if plan.gamma is None else ''} under a discount of {lookahead:g}."
        )
    penalised = not actor.tabular and (not plan.features or plan.features.linear)
    settings = {
        "ridge": (actor.ridge if method.ridge is None else method.ridge) if penalised else None,
        "form": "action-out" if actor.features.coordinates is None else "action-in",
        "caution": policy.pessimism.errors,
        "lookahead": lookahead,
    }
    findings = {
        "method": method.evaluation,
        "converged": found.outcome == "settled",
        "outcome": found.outcome,
        "iterations": found.rounds,
    }
    return _Choice(policy, gamma, findings, settings, notes, _unsettled(found), may_simplify=not outlasts)


def _effects(judge: Judge, outcomes: Outcomes | None, logged: LoggedActions) -> list[dict[str, Any]]:
    """What each action adds, before its cost. A few clusters cannot tell it from their own differences."""
    data, goal = judge.lstdq.data, judge.goal
    if data.cluster is not None and data.units.max() + 1 < LEAST_UNITS:
        return []
    if outcomes and (goal.control is not None or judge.is_trial):
        scores, chances = outcomes.scores(), np.where(outcomes.unknown, 0.0, 1.0)
    else:
        scores, chances = own_step_scores(judge.lstdq)
        scores += goal.sign * judge.prices
    return effects(data, scores, chances, logged.actions, goal.control)


def _values(
    policy: Policy, judge: Judge, judged: Evaluation | None, outcomes: Outcomes | None
) -> tuple[Predictor, Predictor, Predictor | None]:
    """The action values that `predict` gives, the support for them, and any value of the policy itself."""
    lstdq, data = judge.lstdq, judge.data
    seen = lstdq.evidence(np.zeros(()))
    if outcomes:
        everywhere = Sum(np.bincount(data.action, minlength=data.actions).astype(float))
        return outcomes.function, everywhere if outcomes.randomised else seen, None
    if judged:
        worth = judged.critic.function or lstdq.predictor(judged.critic.values[:, None])
        function, net = lstdq.predictor(lstdq.regress(judged.critic.values)), worth
    else:
        pi = one_hot(policy(lstdq.data.states[:])[0], data.actions)
        bounds = seen_range(judge.log.reward, judge.log.discount)
        function, net = lstdq.predictor(fqe.evaluate(lstdq, pi, bounds).weights), None
    if isinstance(costs := judge.goal.costs, Sum):  # values leave out the step's own cost
        return Sum.of(function) + costs * judge.goal.sign, seen, None
    return function, seen, net


def _with_choosers(policy: Policy, split: _Split) -> Policy:
    """With what `evaluate_log` needs to know the episodes that chose it."""
    choosers = split.choosers
    assert choosers.keys is not None
    return replace(
        policy,
        chosen_by=np.stack([choosers.keys, beginnings(choosers)[choosers.last]]),
        folds=split.folds if split.cross_fitted and choosers.cluster is not None else None,
    )


def _bounds(gross: Transitions, net: Transitions) -> Bounds:
    """Of a value, which counts the costs of later steps and not its own."""
    ends = [
        *seen_range(gross.reward, gross.discount),
        *(seen_range(net.reward, net.discount) if net.gamma else ()),
    ]
    return min(ends), max(ends)


def _unjudged(split: _Split) -> str:
    units = "episodes" if split.judges.cluster is None else "clusters"
    cause = "No episodes are held out" if split.share == 0 else f"There are too few {units} to hold any out"
    return f"{cause}, so the policy has no estimate, and the values that predict gives are too hopeful."


def _unsettled(found: Improved) -> list[str]:
    if found.outcome == "settled":
        return []
    how = "cycles" if found.outcome == "cycles" else "did not converge"
    return [
        f"The policy {how}: after {found.rounds} rounds its values still move, and {found.changing:.1%} "
        "of the rows changed action in the last. That policy is the one kept and judged. Another --method, "
        "a larger --ridge or a lower --gamma may settle."
    ]
