"""What each action adds to its own step's reward, by augmented inverse propensity weighting.

The estimator is that of Robins, Rotnitzky and Zhao (1994), with each episode as one observation.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ
from valuefn.core.arrays import Bools, Floats, Ints, largest
from valuefn.core.intervals import Estimate
from valuefn.core.transitions import Transitions
from valuefn.ope.allowances import unseen_outcome
from valuefn.ope.propensities import NEVER, estimate_propensities

_MOST_ACTIONS, _MODIFIED_ACTIONS, _MODIFIERS, _LABELS = 100, 6, 3, 6
"""The commonest actions that get an effect, and those that get so many columns which change it."""
_CLEAR = 3.5
"""So many standard errors show that a column changes an effect, among the dozens of splits that are tried."""


def effects(lstdq: LSTDQ, names: Sequence[object]) -> list[dict[str, Any]]:
    """Each action beside the commonest other, over the rows in whose states both are taken."""
    data, found = lstdq.data, list[dict[str, Any]]()
    usual = estimate_propensities(data, isinstance(lstdq, EmpiricalMDP))
    chances = usual[data.state, data.action] if data.propensity is None else data.propensity
    means, counts = lstdq.q(lstdq.fit(data.reward)), np.bincount(data.action, minlength=data.actions)
    surprises = (data.reward - means[data.state, data.action]) / chances
    ranked = largest(counts, min(_MOST_ACTIONS, np.count_nonzero(counts))).tolist()
    for action in sorted(ranked) if ranked[1:] else ():
        other = ranked[action == ranked[0]]
        shared = (usual[:, [action, other]].min(axis=1) >= NEVER)[data.state]
        own, theirs = (means[data.state, a] + (data.action == a) * surprises for a in (action, other))
        entry = {"action": names[action], "over": names[other], "rows": int(shared.sum())}
        if not (taken := int(np.sum(shared & (data.action == action)))):
            found.append(entry | dict.fromkeys(("estimate", "interval", "ratio")) | {"modifiers": []})
            continue
        effect = _mean(data, own - theirs, shared).widened(unseen_outcome(float(np.ptp(data.reward)), taken))
        base = float(theirs[shared].mean())
        entry |= {"estimate": effect.value, "interval": effect.interval()}
        entry["ratio"] = 1 + effect.value / base if base else None
        modified = action in ranked[:_MODIFIED_ACTIONS]
        found.append(entry | {"modifiers": _modifiers(data, own - theirs, shared) if modified else []})
    return found


def _mean(data: Transitions, amounts: Floats, among: Bools) -> Estimate:
    mean = float(amounts[among].mean())
    return Estimate(mean, data.totals(among * (amounts - mean)) / among.sum())


def _modifiers(data: Transitions, gains: Floats, shared: Bools) -> list[dict[str, Any]]:
    """The columns that most clearly change an effect, each with the rows that it sets apart."""
    found: list[tuple[float, dict[str, Any]]] = []
    for variable, column in zip(data.states.variables, data.states.columns, strict=True):
        seen, tried = column[data.state], []
        if variable.labels is not None:
            codes: Ints = largest(np.bincount(seen.astype(int).clip(min=0)), _LABELS)
            splits = {f"is {variable.show(code) or 'empty'}": seen == code for code in codes}
        else:
            cuts = np.quantile(np.nan_to_num(seen), [0.25, 0.5, 0.75], method="lower")
            splits = {f"≤ {cut:.4g}": seen <= cut for cut in cuts}
        for words, side in splits.items():
            if min(len(np.unique(data.episode[shared & each])) for each in (side, ~side)) >= 20:
                inside, outside = _mean(data, gains, shared & side), _mean(data, gains, shared & ~side)
                clear = abs(inside.value - outside.value) / (
                    np.sqrt((inside - outside).variance) + 1e-9 * gains.std() or 1.0
                )
                entry = {
                    "column": variable.name,
                    "where": words,
                    "estimate": inside.value,
                    "elsewhere": outside.value,
                }
                tried.append((float(clear), entry))
        found += sorted(tried, key=lambda pair: -pair[0])[:1]
    return [entry for clear, entry in sorted(found, key=lambda pair: -pair[0])[:_MODIFIERS] if clear > _CLEAR]
