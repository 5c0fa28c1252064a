"""Pessimism: acting on a lower confidence bound of each action's value, where a log says little."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.batch.rules import Rules
from valuefn.core.arrays import Array, Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor, open_predictor
from valuefn.errors import InputError


@dataclass(frozen=True)
class Pessimism:
    errors: float = 0.0
    """How many standard errors count against each value."""
    least: float = 0.0
    """The support that an action needs, or half that of the commonest in its state."""

    def costs(self, variances: Floats | float, support: Floats) -> Floats:
        """What to take off each value. It is infinite for an action that too few rows support.

        The surest action in a state costs nothing. Otherwise it would pay to end an episode early.
        """
        enough = np.minimum(self.least, support.max(axis=1, keepdims=True) / 2)
        errors = self.errors * np.sqrt(variances / support.clip(min=1))
        costs = np.where(support >= enough * (1 - 1e-9), errors, np.inf)
        return costs - costs.min(axis=1, keepdims=True)


def best(scores: Floats, support: Floats) -> Ints:
    """Each row's best action. Among equals it is the one with the most support."""
    top = scores.max(axis=1, keepdims=True)
    return np.where(scores >= top - 1e-10 * np.abs(top), support, -1).argmax(axis=1)


@dataclass(frozen=True)
class Policy:
    """Greedy, but for what pessimism takes off each action's value."""

    q: Predictor
    evidence: Predictor
    """Each action's support, and the variance of one row's outcome."""
    pessimism: Pessimism
    usual: Floats
    """Each action's share of the log, which settles ties where nothing is known."""
    chosen_by: Array
    """The hashed key and the hashed contents of each episode that chose the policy, in two rows."""
    rules: Rules | None = None
    """If there are any, they give the action wherever it is allowed."""
    masks: Bools | None = None
    """If the state's last column lists the allowed actions, those that each of its labels allows."""
    without: Sequence["Policy"] = ()
    """Those that were chosen in the same way without each fold."""
    folds: Ints | None = None
    """The fold of each episode in `chosen_by`, unless that is its place, mod their number."""

    def __call__(self, states: Floats, allowed: Bools | None = None) -> tuple[Ints, Floats]:
        """Each state's action, and the support for all its actions."""
        found = [
            self._choose(states[part], None if allowed is None else allowed[part])
            for part in chunks(len(states) or 1)
        ]
        choices, support = zip(*found, strict=True)
        return np.concatenate(choices), np.concatenate(support)

    def of_fold(self, fold: int) -> "Policy":
        """The policy that a fold's episodes judge. Fold -1 had no part in choosing."""
        return self if fold < 0 else self.without[fold]

    def scores(self, states: Floats, allowed: Bools | None = None) -> tuple[Floats, Floats]:
        """Each action's pessimistic value, which is -inf if it is not to be taken, and its support."""
        q, (support, variances) = self.q.values(states), np.moveaxis(self.evidence(states), -1, 0)
        if (allowed := self._allowed(states, allowed)) is not None:
            q, support = np.where(allowed, q, -np.inf), support * allowed
        return q - self.pessimism.costs(variances, support), support

    def gross_scores(self, states: Floats, prices: Floats, allowed: Bools | None = None) -> Floats:
        """The scores before these costs. A budget can fall back on the cheapest action, however rare."""
        found = []
        for at in chunks(len(states) or 1):
            may = self._allowed(states[at], None if allowed is None else allowed[at])
            scores = self.scores(states[at], may)[0]
            offered = prices[at] if may is None else np.where(may, prices[at], np.inf)
            cheapest = offered == offered.min(axis=1, keepdims=True)
            barred = np.flatnonzero(~(cheapest & np.isfinite(scores)).any(axis=1))
            scores[barred] = np.where(cheapest[barred], self.q.values(states[at][barred]), scores[barred])
            found.append(scores + prices[at])
        return np.concatenate(found)

    def _allowed(self, states: Floats, given: Bools | None) -> Bools | None:
        if given is not None or self.masks is None:
            return given
        if (states[:, -1] < 0).any():
            raise InputError(
                "A row lists a set of --allowed actions that the fit never saw, so this log cannot judge it."
            )
        return self.masks[states[:, -1].astype(int)]

    def _choose(self, states: Floats, allowed: Bools | None) -> tuple[Ints, Floats]:
        scores, support = self.scores(states, allowed)
        choices = best(scores, support + 1e-6 * self.usual)
        if self.rules:
            ruled, allowed = self.rules(states), self._allowed(states, allowed)
            may = allowed is None or allowed[np.arange(len(ruled)), ruled]
            choices = np.where(may, ruled, choices)
        return choices, support

    def bundle(self) -> Bundle:
        data = {"errors": self.pessimism.errors, "least": self.pessimism.least, "folds": len(self.without)}
        arrays = {"usual": self.usual, "chosen_by": self.chosen_by, "masks": self.masks, "folds": self.folds}
        own = Bundle(
            data | {"rules": self.rules and self.rules.to_json()},
            {k: x for k, x in arrays.items() if x is not None},
        )
        folds = {f"without{k}": each.bundle() for k, each in enumerate(self.without)}
        return own.joined(q=self.q.stored(), evidence=self.evidence.stored(), **folds)

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        data, arrays = bundle.data, bundle.arrays
        q, evidence = (open_predictor(bundle.part(name), context) for name in ("q", "evidence"))
        rules = Rules.from_json(data["rules"]) if data["rules"] else None
        without = [cls.open(bundle.part(f"without{k}"), context) for k in range(data["folds"])]
        own = Pessimism(data["errors"], data["least"]), arrays["usual"], arrays["chosen_by"]
        return cls(q, evidence, *own, rules, arrays.get("masks"), without, arrays.get("folds"))
