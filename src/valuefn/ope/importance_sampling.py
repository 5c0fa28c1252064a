"""Weighted per-decision importance sampling (Precup, Sutton and Singh, 2000)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.intervals import Estimate
from valuefn.core.transitions import Transitions

_FADED = 0.05
"""The sample's size is measured where episodes end, or where the discount has fallen to this."""


@dataclass(frozen=True)
class ImportanceWeights:
    """A step weighs the product of its episode's ratios so far. An episode that has ended keeps its last."""

    data: Transitions
    products: Floats
    totals: Floats
    """Of all episodes' weights, at each time."""
    effective: float
    """The effective sample size: how many episodes of the policy itself would say as much."""
    mean: float
    """The mean weight of an episode. It is near 1 if the propensities are right and the episodes enough."""

    @classmethod
    def of(cls, data: Transitions, ratios: Floats) -> Self:
        products = data.products(ratios)
        ended = np.cumsum(np.bincount(data.lengths, products[data.last]))[:-1]
        totals = np.bincount(data.times, products) + ended
        last = products[data.starts[:-1] + data.totals(1.0 * (data.discounting >= _FADED)).astype(int) - 1]
        return cls(
            data, products, np.where(totals > 0, totals, np.inf), effective_size(last), float(last.mean())
        )

    def estimate(self, amounts: Floats, span: float) -> Estimate:
        """The sum, over times, of the weighted mean of the discounted amounts at that time.

        A few heavy episodes cannot show their own spread, so the `span` of the amounts stands in for it.
        """
        data, amounts = self.data, self.data.discounting * amounts
        shares = self.products / self.totals[data.times]
        means = np.bincount(data.times, shares * amounts)
        later = np.append(np.cumsum((means / self.totals)[::-1])[::-1], 0.0)
        while_running = data.totals(shares * (amounts - means[data.times]))
        influences = while_running - self.products[data.last] * later[data.lengths]
        span = max(span, float(np.ptp(data.totals(amounts))))
        hidden = (span / self.effective) ** 2 if self.effective else np.inf
        return Estimate(float(means.sum()), influences, hidden)

    def stops(self) -> Floats:
        """How much each state's value counts, as that of the censored episodes which stop there."""
        data, last = self.data, self.data.last
        discounting = (data.discounting * data.discount)[last]
        shares = self.products[last] / self.totals[data.lengths - 1] * discounting
        return np.bincount(data.next_state[last], shares, len(data.states)).astype(float)


def effective_size(weights: Floats) -> float:
    """The effective sample size, (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / (weights @ weights or np.inf))


def completed(data: Transitions, values: Floats) -> Floats:
    """The rewards, with the value of the state where a censored episode stops added to its last."""
    return np.where(data.boundary, data.targets(values), data.reward)
