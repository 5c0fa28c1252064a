"""Weighted per-decision importance sampling."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.batch.control.problem import Estimate
from valuefn.batch.control.steps import Steps
from valuefn.core.arrays import Floats

_FADED = 0.05
"""The sample's size is measured where episodes end, or where the discount has fallen to this."""


@dataclass(frozen=True)
class Weights:
    """A step weighs the product of its episode's ratios so far. An episode that has ended keeps its last."""

    steps: Steps
    gamma: float
    products: Floats
    totals: Floats
    """Of all episodes' weights, at each time."""
    effective: float
    """How many episodes of the policy itself would say as much."""
    mean: float
    """The mean weight of an episode. It is near 1 if the propensities are right and the episodes enough."""

    @classmethod
    def of(cls, steps: Steps, ratios: Floats, gamma: float) -> Self:
        def running(values: Floats) -> Floats:
            sums = np.cumsum(values)
            return sums - np.repeat((sums - values)[steps.starts[:-1]], steps.lengths)

        logs = running(np.log(np.where(ratios > 0, ratios, 1.0)))
        products = np.where(running(ratios == 0) > 0, 0.0, np.exp(logs.clip(max=300)))
        ended = np.cumsum(np.bincount(steps.lengths, products[steps.starts[1:] - 1]))[:-1]
        totals = np.bincount(steps.times, products) + ended
        horizon = np.count_nonzero(gamma ** np.arange(len(totals)) >= _FADED)
        last = products[steps.starts[:-1] + np.minimum(steps.lengths, horizon) - 1]
        effective = last.sum() ** 2 / (last @ last) if last @ last else 0.0
        return cls(
            steps, gamma, products, np.where(totals > 0, totals, np.inf), float(effective), float(last.mean())
        )

    def estimate(self, amounts: Floats, span: float) -> Estimate:
        """Σₜ γᵗ (the weighted mean of the amounts at time t).

        A few heavy episodes cannot show their own spread, so the `span` of the amounts stands in for it.
        """
        steps = self.steps
        shares, discounts = (
            self.products / self.totals[steps.times],
            self.gamma ** np.arange(len(self.totals)),
        )
        means = np.bincount(steps.times, shares * amounts)
        influences = steps.totals(discounts[steps.times] * shares * (amounts - means[steps.times]))
        later = np.append(np.cumsum((discounts * means / self.totals)[::-1])[::-1], 0.0)
        influences -= self.products[steps.starts[1:] - 1] * later[steps.lengths]
        span = max(span, float(np.ptp(steps.totals(discounts[steps.times] * amounts))))
        hidden = (span / self.effective) ** 2 if self.effective else np.inf
        return Estimate(float(discounts @ means), influences, hidden)

    def stops(self) -> Floats:
        """How much each state's value counts, as that of the unfinished episodes which stop there."""
        steps, last = self.steps, self.steps.starts[1:] - 1
        shares = self.products[last] / self.totals[steps.lengths - 1] * self.gamma**steps.lengths
        return np.bincount(steps.there[last], shares * steps.goes_on[last], len(steps.states)).astype(float)

    def reach(self, least: float) -> int:
        """For how many steps the running episodes' effective sample size stays above `least`."""
        sums, squares = (np.bincount(self.steps.times, self.products**power) for power in (1, 2))
        return int(np.append(sums**2 > least * squares, False).argmin())
