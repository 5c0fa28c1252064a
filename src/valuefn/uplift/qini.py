"""The gain against the money spent, on held-out steps, beside spending it at random: the Qini curve.

Each fold's steps are ranked by the policy that did not see them, and valued by their doubly robust scores
(Radcliffe, 2007; Sverdrup, Wu, Athey and Wager, 2025).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.intervals import Estimate, student_margin
from valuefn.ope.allowances import shared_training
from valuefn.uplift.budget import Ladder

SHARES = np.arange(1, 21) / 20
"""Of the full budget, which gives every row the action that adds the most on average."""


@dataclass(frozen=True)
class Steps:
    """Matrices are by step and action. More is better."""

    promised: Floats
    """What the held-out policy expects before costs, or -inf for an action that it may not take."""
    scores: Floats
    costs: Floats
    folds: Ints
    units: Ints


def qini(steps: Steps, cheapest: int, sign: float) -> dict[str, Any] | None:
    """Amounts are for one step. `sign` is that of a good change. None if nothing can be bought."""
    ladders = [
        (rows, Ladder.of(steps.promised[rows], steps.costs[rows]))
        for rows in (np.flatnonzero(steps.folds == fold) for fold in np.unique(steps.folds))
    ]
    extra = steps.costs.mean(axis=0) - steps.costs[:, cheapest].mean()
    if extra.max() <= 0 or not all(len(ladder.rows) for _, ladder in ladders):
        return None
    full = extra[np.where(extra > 0, steps.scores.mean(axis=0), -np.inf).argmax()]
    points, advantages = [], []
    for share in SHARES:
        chosen, random, spent, treated = np.zeros((4, len(steps.units)))
        for rows, ladder in ladders:
            chosen[rows], random[rows], spent[rows], treated[rows] = _spend(steps, rows, ladder, share * full)
        advantages.append(chosen - random)
        hidden = shared_training(_mean(advantages[-1], steps.units))
        point = {"share": float(share), "spent": float(spent.mean()), "treated": float(treated.mean())}
        point |= _shown("gain", _mean(sign * chosen, steps.units).widened(hidden))
        points.append(point | _shown("random", _mean(sign * random, steps.units)))
    advantage = _mean(sign * np.mean(advantages, axis=0), steps.units)
    shown = _shown("advantage", advantage.widened(shared_training(advantage)))
    worst, utmost = sorted(sign * np.array(shown["advantage_interval"]))
    rounding = 1e-9 * np.abs(steps.scores).mean()
    verdict = "better" if worst > rounding else "worse" if utmost < -rounding else "cannot tell"
    return {"curve": points, **shown, "verdict": verdict}


def _spend(steps: Steps, rows: Ints, ladder: Ladder, budget: float) -> Floats:
    """For each of these steps: its gain, its gain at random, what is spent on it, and whether anything is.

    At random, the same actions are bought in the same mix and for the same money, with no regard to whom.
    """
    count = np.searchsorted(np.cumsum(ladder.costs), budget * len(rows) * (1 + 1e-9), side="right")
    actions, each = ladder.cheapest.copy(), np.arange(len(rows))
    actions[ladder.rows[:count]] = ladder.after[:count]
    gains = steps.scores[rows] - steps.scores[rows, ladder.cheapest, None]
    costs = steps.costs[rows] - steps.costs[rows, ladder.cheapest, None]
    treated, possible = actions != ladder.cheapest, steps.promised[rows] > -np.inf
    mix = (
        possible
        * np.bincount(actions[treated], minlength=possible.shape[1])
        / possible.sum(axis=0).clip(min=1)
    )
    mix *= costs[each, actions].sum() / (np.sum(mix * costs) or 1.0)
    mix /= mix.sum(axis=1, keepdims=True).clip(min=1)
    return np.array([gains[each, actions], np.sum(mix * gains, axis=1), costs[each, actions], treated])


def _mean(amounts: Floats, units: Ints) -> Estimate:
    return Estimate.of_mean(amounts).pooled(units)


def _shown(name: str, estimate: Estimate) -> dict[str, Any]:
    margin = student_margin(estimate)
    return {name: estimate.value, f"{name}_interval": [estimate.value - margin, estimate.value + margin]}
