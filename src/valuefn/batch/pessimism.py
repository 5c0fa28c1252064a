"""Pessimism: acting on a lower confidence bound of each action's value, where a log says little."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor, open_predictor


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

    def __call__(self, states: Floats, allowed: Bools | None = None) -> tuple[Ints, Floats]:
        """Each state's action, and the support for all its actions."""
        found = [self._choose(states[part], allowed) for part in chunks(len(states) or 1)]
        choices, support = zip(*found, strict=True)
        return np.concatenate(choices), np.concatenate(support)

    def _choose(self, states: Floats, allowed: Bools | None) -> tuple[Ints, Floats]:
        q, (support, variances) = self.q.values(states), np.moveaxis(self.evidence(states), -1, 0)
        if allowed is not None:
            q, support = np.where(allowed, q, -np.inf), support * allowed
        return best(q - self.pessimism.costs(variances, support), support + 1e-6 * self.usual), support

    def bundle(self) -> Bundle:
        data = {"errors": self.pessimism.errors, "least": self.pessimism.least}
        own = Bundle(data, {"usual": self.usual, "chosen_by": self.chosen_by})
        return own.joined(q=self.q.stored(), evidence=self.evidence.stored())

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        q, evidence = (open_predictor(bundle.part(name), context) for name in ("q", "evidence"))
        pessimism = Pessimism(bundle.data["errors"], bundle.data["least"])
        return cls(q, evidence, pessimism, bundle.arrays["usual"], bundle.arrays["chosen_by"])
