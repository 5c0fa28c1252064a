"""Preferring the simplest policy that the data support: one action, then a few rules, then anything."""

from dataclasses import replace

import numpy as np

from valuefn.batch.pessimism import Policy
from valuefn.batch.predictors import Tabular
from valuefn.batch.rules import Rules
from valuefn.core.arrays import Bools, Ints
from valuefn.core.transitions import Transitions
from valuefn.fitting.judge import Judge
from valuefn.ope.evaluate import Evaluation

_RULES, _RULED_STEPS = (1, 6), 20_000
_SLIGHT, _BEARABLE = 0.02, 0.2
"""The shares of a clear gain that rules may always lose, and that they may lose within a standard error."""
_UNKNOWN = 0.02
"""Rules may take this share more of their steps beyond the log."""


def simplest(policy: Policy, judge: Judge, folds: Ints, simplify: bool) -> tuple[Policy, Evaluation, Ints]:
    """One action, or a few rules, unless the whole policy is clearly better. Also gives what was judged.

    Clearly means by a standard error (Breiman and others, 1984), or by a good part of its gain. Rules that
    do worse than the log by a standard error are never kept.
    """
    data, sign = judge.data, judge.goal.sign
    actions = judge.held_out_actions(policy, folds)
    whole = judge.of_actions(actions, folds)
    gain, tried = whole.estimate - whole.logged, 0
    clear = min(sign * np.array(gain.interval())) > 0
    for most in _RULES if simplify else ():
        others = [_ruled(each, data, folds[data.episode] != k, most) for k, each in enumerate(policy.without)]
        simple = replace(_ruled(policy, data, np.ones(len(data), bool), most), without=others)
        if simple.rules and len(simple.rules.rules) > tried:
            tried, own = len(simple.rules.rules), judge.held_out_actions(simple, folds)
            found = whole if np.array_equal(own, actions) else judge.of_actions(own, folds)
            loss = whole.estimate - found.estimate
            bearable = float(np.linalg.norm(loss.influences))
            if clear:
                bearable = min(max(bearable, _SLIGHT * abs(gain.value)), _BEARABLE * abs(gain.value))
            known = found.facts["unsupported_share"] <= whole.facts["unsupported_share"] + _UNKNOWN
            own_gain = found.estimate - found.logged
            harmless = sign * own_gain.value >= -np.linalg.norm(own_gain.influences)
            if sign * loss.value <= bearable and known and harmless:
                return simple, found, own
    return policy, whole, actions


def _ruled(policy: Policy, data: Transitions, among: Bools, most: int) -> Policy:
    """With the rules that lose least by its own values, on these steps.

    A rule pools many cells of a table. So an action with few rows in one counts there at its own value, but
    never as the best.
    """
    states = data.states[(own := data.state[among])[:: 1 + len(own) // _RULED_STEPS]]
    best = (scores := policy.scores(states)[0]).max(axis=1, keepdims=True)
    losses = scores - best
    if isinstance(policy.q, Tabular):
        lenient = replace(policy, pessimism=replace(policy.pessimism, least=min(policy.pessimism.least, 1.0)))
        capped = np.minimum(lenient.scores(states)[0] - best, -1e-6 * (1 + np.abs(best)))
        losses = np.where(np.isinf(losses), capped, losses)
    barred = np.isinf(losses)
    losses[barred] = losses[~barred].min() or -1.0
    return replace(policy, rules=Rules.grown(data.states.variables, states, losses, most))
