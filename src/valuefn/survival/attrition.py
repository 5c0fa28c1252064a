"""The Pareto/NBD model that fits of format 2 hold for customers. It is only read, and no longer fitted.

Each episode has rows at a Poisson rate of its own, until it drops out at a hazard of its own (Schmittlein,
Morrison and Colombo, 1987), with a mixture on a grid in place of the gammas.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats, chunks
from valuefn.core.bundle import Bundle
from valuefn.logs.timeline import Moments
from valuefn.survival.payoff import Payoff


@dataclass(frozen=True)
class Attrition:
    rates: Floats
    hazards: Floats
    shares: Floats
    """Of each rate and hazard: for all the episodes, and then with each group of them left out."""
    amounts: Floats
    """The mean reward of a row that is not its episode's first, for each of `shares`."""
    credibility: float
    """This many rows of that mean count beside an episode's own (Bühlmann, 1967)."""

    def forecast(self, now: Moments, payoff: Payoff) -> Floats:
        """The reward within the horizon after each moment, with a column for each set of `shares`."""
        line = now.timeline
        repeats = now.count((np.diff(line.times, prepend=0) > 0) & (np.diff(line.episode, prepend=-1) == 0))
        fading = self.hazards - (np.log(payoff.gamma) / payoff.per if payoff.per else 0.0)
        rows_ahead = self.rates[:, None] * -np.expm1(-fading * (payoff.horizon or np.inf)) / fading
        found, age, idle = np.empty((len(now), len(self.shares))), now.elapsed(), now.idle()
        for part in chunks(len(now), 4096):
            alive, gone = self._likelihoods(repeats[part], age[part], idle[part])
            evidence = np.tensordot(alive + gone, self.shares, ((1, 2), (1, 2))) + 1e-300
            found[part] = np.tensordot(alive, self.shares * rows_ahead, ((1, 2), (1, 2))) / evidence
        amounts = now.total()[:, None] + self.credibility * self.amounts
        return found * amounts / (repeats[:, None] + 1 + self.credibility)

    def _likelihoods(self, repeats: Floats, age: Floats, idle: Floats) -> tuple[Floats, Floats]:
        """Of each history with its episode alive, and with it gone, by rate and hazard, up to a factor."""
        either = self.rates[:, None] + self.hazards
        logs = repeats[:, None, None] * np.log(self.rates)[:, None] - either * (age - idle)[:, None, None]
        until_last = np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
        lasting = np.exp(-either * idle[:, None, None])
        return until_last * lasting, until_last * self.hazards / either * (1 - lasting)

    def bundle(self) -> Bundle:
        arrays = {"rates": self.rates, "hazards": self.hazards, "shares": self.shares}
        return Bundle({"credibility": self.credibility}, arrays | {"amounts": self.amounts})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(**bundle.arrays, credibility=bundle.data["credibility"])
