"""What each action adds on average, by augmented inverse propensity weighting.

The estimator is that of Robins, Rotnitzky and Zhao (1994), with each episode or cluster as one observation.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ
from valuefn.batch.rules import Condition, split_values
from valuefn.core.arrays import Bools, Floats, Ints, largest
from valuefn.core.intervals import Estimate
from valuefn.core.transitions import Transitions, Variable
from valuefn.ope.allowances import unseen_outcome
from valuefn.ope.propensities import NEVER, estimate_propensities

_MOST_ACTIONS, _MODIFIED_ACTIONS, _MODIFIERS = 100, 6, 3
"""The commonest actions that get an effect, and those that get so many columns which change it."""
_FALSE_ALARMS = 0.01
"""The chance of naming a column where none changes the effect. Bonferroni's rule shares it among splits."""
_LEAST_EPISODES, _GROUPS = 20, 1000
"""Each side of a split needs so many episodes. They are summed in so many groups, which is faster."""


def own_step_scores(lstdq: LSTDQ) -> tuple[Floats, Floats]:
    """By step and action: the doubly robust scores of the step's own reward, and the logged chances."""
    data = lstdq.data
    usual = estimate_propensities(data, isinstance(lstdq, EmpiricalMDP))[data.state]
    steps = np.arange(len(data))
    chances = usual[steps, data.action] if data.propensity is None else data.propensity
    scores = lstdq.q(lstdq.fit(data.reward))[data.state]
    scores[steps, data.action] += (data.reward - scores[steps, data.action]) / chances
    return scores, usual


def effects(
    data: Transitions, scores: Floats, chances: Floats, names: Sequence[object], control: int | None
) -> list[dict[str, Any]]:
    """Each action beside the `control` or else the commonest other, over the steps that might take both."""
    span, found = float(np.ptp(data.reward)), list[dict[str, Any]]()
    counts = np.bincount(data.action, minlength=data.actions)
    ranked = largest(counts, min(_MOST_ACTIONS, int(np.count_nonzero(counts)))).tolist()
    for action in sorted(set(ranked) - {control}) if ranked[1:] else ():
        other = ranked[action == ranked[0]] if control is None else control
        shared = chances[:, [action, other]].min(axis=1) >= NEVER
        entry = {"action": names[action], "over": names[other], "rows": int(shared.sum())}
        if not (taken := int(np.sum(shared & (data.action == action)))):
            found.append(entry | dict.fromkeys(("estimate", "interval", "ratio")) | {"modifiers": []})
            continue
        gains = scores[:, action] - scores[:, other]
        effect = _mean(data, gains, shared).widened(unseen_outcome(span, taken))
        base = float(scores[shared, other].mean())
        entry |= {"estimate": effect.value, "interval": effect.interval()}
        entry["ratio"] = 1 + effect.value / base if base else None
        rarer = max(min(taken, np.sum(shared & (data.action == other))), 1) / shared.sum()
        modified = action in ranked[:_MODIFIED_ACTIONS]
        entry["modifiers"] = _modifiers(data, gains, shared, span / rarer) if modified else []
        found.append(entry)
    return found


def _mean(data: Transitions, amounts: Floats, among: Bools) -> Estimate:
    mean = float(amounts[among].mean())
    return Estimate(mean, data.totals(among * (amounts - mean)) / among.sum()).pooled(data.units)


def _modifiers(data: Transitions, gains: Floats, shared: Bools, span: float) -> list[dict[str, Any]]:
    """The columns that most clearly change an effect, each with the rows that it sets apart.

    `span` is how far one unseen reward could move the sum of the gains.
    """
    states, gains, groups = data.state[shared], gains[shared], data.units[data.episode[shared]] % _GROUPS
    variables, rounding, tried = data.states.variables, 1e-9 * gains.std(), 0
    found: list[tuple[float, dict[str, Any]]] = []
    for place, column in enumerate(data.states.columns):
        splits = []
        for condition, sides in _splits(place, variables[place], column[states].astype(float), gains, groups):
            inside, outside = (_grouped_mean(steps, sums, span) for steps, sums in sides)
            clear = abs(inside.value - outside.value) / (
                np.sqrt((inside - outside).variance) + rounding or 1.0
            )
            entry = {"column": variables[place].name, "where": condition.words(variables)}
            splits.append((float(clear), entry | {"estimate": inside.value, "elsewhere": outside.value}))
        found += sorted(splits, key=lambda pair: -pair[0])[:1]
        tried += len(splits)
    least = -ndtri(_FALSE_ALARMS / (2 * max(tried, 1)))
    return [entry for clear, entry in sorted(found, key=lambda pair: -pair[0])[:_MODIFIERS] if clear > least]


def _splits(
    place: int, variable: Variable, seen: Floats, gains: Floats, groups: Ints
) -> Iterator[tuple[Condition, tuple[Floats, Floats]]]:
    """Each split that a rule could make. Each side has two rows: every group's steps, and their gains."""
    values = np.sort(split_values(seen, labelled := variable.labels is not None))
    bins = values.searchsorted(seen)
    if labelled:
        bins[~np.isin(seen, values)] = len(values)
    cells, size = bins * _GROUPS + groups, (len(values) + 1) * _GROUPS
    sums = np.stack([np.bincount(cells, each, size).reshape(-1, _GROUPS) for each in (None, gains)], axis=1)
    whole = sums.sum(axis=0)
    for value, inside in zip(values.tolist(), sums if labelled else sums.cumsum(axis=0), strict=False):
        sides = inside, whole - inside
        if min(np.count_nonzero(steps) for steps, _ in sides) >= _LEAST_EPISODES:
            yield Condition(place, value, labelled, True), sides


def _grouped_mean(steps: Floats, sums: Floats, span: float) -> Estimate:
    mean = float(sums.sum() / (count := steps.sum()))
    return Estimate(mean, (sums - mean * steps) / count, unseen_outcome(span, count))
