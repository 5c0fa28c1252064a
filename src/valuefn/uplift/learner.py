"""Action values as a baseline and the effects of actions on it, by the R-learner (Nie and Wager, 2021).

What the state says of the outcome is taken off first. The rest is regressed on how far each action was from
its chance. So an effect is learned by itself, and can be shrunk to a constant while the baseline is not.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.batch.sum import Sum
from valuefn.core.arrays import Bools, Floats, Ints, largest, one_hot
from valuefn.core.transitions import Transitions
from valuefn.core.validation import FOLDS
from valuefn.ope.propensities import NEVER, estimate_propensities, is_randomised
from valuefn.uplift.problem import CrossFit, Inputs, Problem
from valuefn.uplift.stacking import regress

_MOST_MODELLED = 12
"""Only the commonest actions get effects and chances that vary with the state."""
_LEAST_CHANCE = 0.01
_STEADY = 0.02
"""Chances that vary less than this between states are those of a plain trial."""
_OUTLYING = 3.0
"""How an effect varies is learned from residuals held to this many times their root mean square."""


@dataclass(frozen=True)
class Outcomes:
    """What each action would have brought at each step of `data`. Matrices are by step and action."""

    data: Transitions
    targets: Floats
    """What each step did bring."""
    members: list[Sum]
    """The action values that were fitted without each fold."""
    held_out: Floats
    """By the member that did not see the step."""
    fitted: Floats
    """By the mean of the members."""
    chances: Floats
    """The logged policy's, as far as the state tells them."""
    propensities: Floats
    """Of the action taken: as logged, or else its chance."""

    @classmethod
    def learned(cls, data: Transitions, targets: Floats, control: int | None, seed: int) -> Self:
        """Effects are over the `control`, or else over the commonest action."""
        inputs, taken = Inputs.of(data), data.action
        counts = np.bincount(taken, minlength=data.actions)
        modelled = largest(counts, min(_MOST_MODELLED, int(np.count_nonzero(counts)))).tolist()
        reference = modelled[0] if control is None else control
        chances = _chances(inputs, data, modelled, seed)
        own = chances[np.arange(len(data)), taken]
        own = np.maximum(own, np.minimum(_LEAST_CHANCE, counts[taken] / len(data)))
        propensities = own if data.propensity is None else data.propensity
        weights = own / propensities  # under which the state alone decides the chances
        baseline, means, residuals = _partialled_out(inputs, taken, targets, chances, weights, seed)

        effects = {}
        for action in (each for each in modelled if each != reference):
            pair = weights * np.isin(taken, (action, reference))
            odds = chances[:, action] / chances[:, [action, reference]].sum(axis=1).clip(min=1e-9)
            offered = _proportional(baseline, targets, means[action] - means[reference])
            effects[action] = _effect(inputs, residuals, (taken == action) - odds, pair, offered, seed)
        level = baseline
        if _varies(chances):
            rest = targets - means[taken]
            for action, effect in effects.items():
                rest -= (taken == action) * effect.held_out(inputs.folds)
            level = regress(Problem.of(inputs, rest, 1.0, weights), seed)
        else:
            for action, effect in effects.items():
                level = level.plus(effect.times(np.full(FOLDS, -chances[:, action].mean())))

        members, held_out, fitted = [], np.empty(chances.shape), np.zeros(chances.shape)
        for fold, member in enumerate(level.members):
            member, values = member * np.ones(data.actions), level.values[fold, :, None] + means
            for action, effect in effects.items():
                member += effect.members[fold] * np.eye(1, data.actions, action)[0]
                values[:, action] += effect.values[fold]
            errors, held = targets - values[np.arange(len(data)), taken], inputs.folds == fold
            shifts = _shifts(values.mean(axis=0), errors[~held], taken[~held], 1 / propensities[~held])
            members.append(member.shifted(means + shifts))
            held_out[held] = values[held] + shifts
            fitted += (values + shifts) / FOLDS
        return cls(data, targets, members, held_out, fitted, chances, propensities)

    @property
    def function(self) -> Sum:
        return sum(self.members[1:], self.members[0]) * (1 / FOLDS)

    @property
    def randomised(self) -> bool:
        """Whether every state had the same chances."""
        return not _varies(self.chances)

    @cached_property
    def unknown(self) -> Bools:
        """Where an action is taken too seldom for the log to show what it brings."""
        if self.randomised:
            return self.chances == 0
        return estimate_propensities(self.data, tabular=False)[self.data.state] < NEVER

    def errors(self) -> Floats:
        """The standard error of each action's mean value."""
        data, inverses = self.data, 1 / self.propensities
        cells = np.unique(data.units[data.episode] * data.actions + data.action, return_inverse=True)
        squares = np.bincount(cells[1], inverses * self.residuals()) ** 2
        totals = np.bincount(data.action, inverses, data.actions)
        return np.sqrt(np.bincount(cells[0] % data.actions, squares, data.actions)) / totals.clip(min=1e-9)

    def residuals(self) -> Floats:
        return self.targets - self.held_out[np.arange(len(self.data)), self.data.action]

    def scores(self) -> Floats:
        """Doubly robust scores, whose mean over any steps is unbiased for each action's value there."""
        corrections = self.residuals() / self.propensities
        return self.held_out + one_hot(self.data.action, self.data.actions) * corrections[:, None]


def _chances(inputs: Inputs, data: Transitions, modelled: list[int], seed: int) -> Floats:
    """Each action's chance at each step, by regressions that did not see the step."""
    chances = np.tile(np.bincount(data.action, minlength=data.actions) / len(data), (len(data), 1))
    if is_randomised(data):
        return chances
    for action in modelled[:1] if data.actions == 2 else modelled:
        problem = Problem.of(inputs, 1.0 * (data.action == action), 1.0, np.ones(len(data)))
        chances[:, action] = regress(problem, seed).held_out(inputs.folds).clip(1e-9, 1 - 1e-9)
    if data.actions == 2:
        chances[:, 1 - modelled[0]] = 1 - chances[:, modelled[0]]
    return chances / chances.sum(axis=1, keepdims=True)


def _varies(chances: Floats) -> bool:
    return bool(chances.std(axis=0).max() > _STEADY)


def _by_action(amounts: Floats, taken: Ints, weights: Floats, actions: int) -> Floats:
    """Weighted means, or 0 for an action with no weight."""
    totals = np.bincount(taken, weights, actions)
    return np.bincount(taken, weights * amounts, actions) / np.where(totals > 0, totals, 1.0)


def _shifts(means: Floats, errors: Floats, taken: Ints, weights: Floats) -> Floats:
    """What to add to each action's values, whose `means` these are, so that its errors average 0.

    Of more than three actions, the best is partly lucky. So they are then drawn together as far as their
    spread is noise (Morris, 1983).
    """
    actions = len(means)
    levels = means + _by_action(errors, taken, weights, actions)
    totals = np.bincount(taken, weights, actions)
    seen = np.flatnonzero(totals)
    noise = np.sum((errors - (levels - means)[taken]) ** 2) / max(len(errors) - len(seen), 1)
    if len(seen) > 3 and noise:
        precisions = totals[seen] ** 2 / (noise * np.bincount(taken, weights**2)[seen])
        gaps = levels[seen] - np.average(levels[seen], weights=precisions)
        excess = max(precisions @ gaps**2 - (len(seen) - 1), 0.0)
        between = excess / (precisions.sum() - precisions @ precisions / precisions.sum())
        gaps = levels[seen] - np.average(levels[seen], weights=1 / (1 / precisions + between))
        levels[seen] -= (len(seen) - 3) / (len(seen) - 1) * gaps / (1 + between * precisions)
    return levels - means


def _partialled_out(
    inputs: Inputs, taken: Ints, targets: Floats, chances: Floats, weights: Floats, seed: int
) -> tuple[CrossFit, Floats, Floats]:
    """A baseline, each action's constant effect, and what those two leave (Robinson, 1988)."""
    means = _by_action(targets, taken, weights, chances.shape[1])
    baseline = regress(Problem.of(inputs, targets - means[taken], 1.0, weights), seed)
    residuals = targets - means[taken] - baseline.held_out(inputs.folds)
    if not _varies(chances):
        return baseline, means, residuals
    surprises = one_hot(taken, chances.shape[1]) - chances
    gram = surprises.T @ (surprises * weights[:, None])
    changes = np.linalg.solve(gram + np.eye(len(gram)), surprises.T @ (weights * residuals))
    return baseline, means + changes, residuals - surprises @ changes


def _proportional(baseline: CrossFit, targets: Floats, effect: float) -> list[CrossFit]:
    """Where outcomes are amounts, the guess that an action multiplies them."""
    amounts = targets.any() and (targets.min() >= 0 or targets.max() <= 0)
    return [baseline.times(np.full(FOLDS, effect / targets.mean()))] if amounts else []


def _effect(
    inputs: Inputs, residuals: Floats, surprises: Floats, weights: Floats, offered: list[CrossFit], seed: int
) -> CrossFit:
    """How an effect varies about its mean. Outliers are held in, and the rest is scaled up to match."""
    limit = _OUTLYING * np.sqrt(weights @ residuals**2 / weights.sum())
    held_in = residuals.clip(-limit, limit)
    scale = (weights * held_in) @ residuals / (weights @ held_in**2 or 1.0)
    problem = Problem.of(inputs, scale * held_in, surprises, weights)
    return regress(problem.less(problem.mean()), seed, offered)
