"""From a log with actions to a policy, and a fair account of its worth."""

from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.batch.control.basis import Basis, Rater
from valuefn.batch.control.choose import Chooser
from valuefn.batch.control.improve import Improved
from valuefn.batch.control.judge import evaluate, judge
from valuefn.batch.control.model import PolicyModel
from valuefn.batch.control.problem import certain
from valuefn.batch.control.steps import Steps
from valuefn.batch.leaks import find_leaks, leak_notes
from valuefn.batch.learn import CONTINUING_GAMMA, discount
from valuefn.batch.methods import Choosing
from valuefn.batch.summary import understood
from valuefn.core.seeds import generator
from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.logs.read import Log
from valuefn.methods.base import Method

LEAST_JUDGES = 4
_HOLDOUT = 0.3
_FEW_ENDS = 20
_LISTED_STATES = 1000
_NO_ESTIMATE = dict.fromkeys(("estimate", "interval")) | {"verdict": "cannot tell", "judged_episodes": 0}


def decide(
    log: Log,
    method: Method,
    features: Features | None,
    settings: Choosing,
    gamma: float | None,
    seed: int,
    updates: int | None,
) -> tuple[PolicyModel, dict[str, Any]]:
    assert log.taken
    taken, episodes, given, gamma = log.taken, log.episodes, gamma, policy_discount(log, gamma)
    if len(taken.actions) < 2:
        raise InputError(
            f"Column {log.columns.action!r} holds only the action {taken.actions[0]!r}, so the log cannot "
            "compare actions. Check --action, or leave it out to learn the values of that one."
        )
    steps, notes = prepared(log, Steps.of(log, taken))
    network = features if features and features.neural else None
    joint = settings.form == "action-in" or (not settings.form and taken.amounts is not None and not network)
    judging = basis = Basis.default(episodes, steps)
    if (features and not network) or (joint and not (basis.tabular and not settings.form)):
        basis = Basis.chosen(features, joint, episodes, taken)
        judging = basis if basis.tabular else judging

    share = _HOLDOUT if settings.holdout is None else settings.holdout
    held = (
        max(round(share * steps.episodes), LEAST_JUDGES)
        if share and steps.episodes >= 2 * LEAST_JUDGES
        else 0
    )
    order = generator(seed, "folds").permutation(steps.episodes)
    choosers = basis.within_memory(steps.take(order[held:]))
    judges = (
        judging.within_memory(steps.take(np.sort(order[:held]))) if held else judging.within_memory(choosers)
    )
    sign = -1.0 if settings.goal == "min" else 1.0
    chooser = Chooser(basis, method, network, episodes.variables, updates, seed)
    policy, found, long = chooser.choose(replace(choosers, rewards=sign * choosers.rewards), settings, gamma)
    if long:
        gamma = found.gamma if given is None else gamma
        notes.append(
            "The policy's episodes would far outlast those of the log, so actions are "
            f"chosen{' and judged' if given is None else ''} under a discount of {found.gamma:g}."
        )

    problem = judging.problem(judges)
    chances = certain(policy(problem.steps.states)[0], steps.choices)
    if held:
        judgement = judge(problem, chances, gamma, judging.numbered(steps), sign)
        weights, worth, notes = judgement.weights, judgement.summary, notes + judgement.notes
    else:
        weights, worth = evaluate(problem, chances, gamma, steps.bounds(gamma))[0], _NO_ESTIMATE
        notes.append(
            f"{'There are too few episodes to hold any out' if share else 'No episodes are held out'}, "
            "so the policy has no estimate, and the values that predict gives are too hopeful."
        )
    if (used := choosers.episodes + judges.episodes * bool(held)) < steps.episodes:
        notes.append(f"There is room for the features of {used:,} episodes, which were drawn at random.")
    model = PolicyModel(
        log.schema,
        taken.actions,
        taken.amounts is not None,
        gamma,
        settings.goal or "max",
        policy,
        Rater.of(judging, problem, weights, np.zeros(()), gamma),
        np.array(steps.bounds(gamma)),
        np.stack([choosers.keys, choosers.contents()]),
    )
    used_settings = {
        "method": method.name,
        "gamma": gamma,
        "lam": None,
        "ridge": None if basis.tabular or network else method.fill(ridge=basis.ridge).values().get("ridge"),
        "features": str(network or basis.encoder),
        "size": found.weights.size if network else basis.encoder.size,
        "goal": model.goal,
        "form": "action-out" if isinstance(basis.actions, int) else "action-in",
        "caution": policy.caution.errors,
        "least_support": policy.caution.least,
        "lookahead": found.gamma,
        "holdout": share,
    }
    ending = {"converged": found.outcome == "settled", "outcome": found.outcome, "iterations": found.rounds}
    leaks = find_leaks(episodes, gamma)
    told = {"leaks": leaks, "notes": log.notes + leak_notes(leaks) + _unsettled(found) + notes}
    return model, understood(log) | used_settings | ending | worth | _habits(model, judges, steps) | told


def policy_discount(log: Log, gamma: float | None) -> float:
    """A handful of ends cannot be shared between choosing and judging, so such a log counts as endless."""
    scarce = log.count - log.unfinished < min(_FEW_ENDS, log.unfinished)
    return CONTINUING_GAMMA if gamma is None and scarce else discount(log, gamma)


def prepared(log: Log, steps: Steps) -> tuple[Steps, list[str]]:
    """The steps in enough episodes to resample, and what to tell of how they were made."""
    notes, cut = [], steps.divisible()
    if cut.episodes > steps.episodes:
        notes.append(
            f"With so few episodes, {cut.episodes:,} stretches of them stand for episodes. "
            "Returns are counted from the start of each stretch."
        )
    if log.taken and log.taken.amounts is not None:
        notes.append(
            f"{log.columns.action} is continuous, and is rounded to {len(log.taken.actions)} levels."
        )
    return cut, notes


def _unsettled(found: Improved) -> list[str]:
    if found.outcome == "settled":
        return []
    how = "cycles" if found.outcome == "cycles" else "did not converge"
    return [
        f"The policy {how}: after {found.rounds} rounds its values still move, and {found.changing:.1%} "
        "of the rows changed action in the last. That policy is the one kept and judged. Another --method, "
        "a larger --ridge or a lower --gamma may settle."
    ]


def _habits(model: PolicyModel, judges: Steps, steps: Steps) -> dict[str, Any]:
    """How often each action is logged and recommended and, in a table, what is recommended where."""
    rows = slice(None, None, 1 + len(judges) // 20_000)
    choices, logged = model.policy(judges.states[judges.here[rows]])[0], judges.actions[rows]
    shares = (np.bincount(each, minlength=steps.choices) / len(each) for each in (steps.actions, choices))
    summary: dict[str, Any] = {
        "actions": [
            {"action": action, "logged": float(before), "recommended": float(after)}
            for action, before, after in zip(model.actions, *shares, strict=True)
        ],
        "agreement": float(np.mean(choices == logged)),
    }
    if model.critic.basis.tabular:
        table = model.critic.basis.encoder
        visits = np.bincount(table.cells(steps.states)[steps.here], minlength=table.size)
        cells = np.sort(np.argsort(-visits, kind="stable")[: min(_LISTED_STATES, np.count_nonzero(visits))])
        choices, support = model.policy(states := table.states[cells])
        rows_ = zip(states.tolist(), choices, model.critic(states)[0], support, strict=True)
        summary["policy"] = [
            {
                "state": {each.name: each.show(x) for each, x in zip(model.variables, state, strict=True)},
                "action": model.actions[choice],
                "value": float(q[choice]),
                "support": round(float(counts[choice])),
            }
            for state, choice, q, counts in rows_
        ]
    return summary
