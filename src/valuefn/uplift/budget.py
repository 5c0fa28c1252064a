"""Spending a budget: the multiple-choice knapsack, solved greedily on each row's upper hull (Dyer, 1984)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Array, Floats, Ints

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Ladder:
    """Each row starts at its cheapest action. An *upgrade* moves one row to a dearer action on its hull.

    Arrays but `cheapest` have an entry an upgrade, in falling order of gain for cost.
    """

    cheapest: Ints
    rows: Ints
    before: Ints
    after: Ints
    costs: Floats
    gains: Floats

    @classmethod
    def of(cls, values: Floats, costs: Floats) -> Self:
        """Both are by row and action. An action that may not be taken has the value -inf."""
        prices = np.where(np.isneginf(values), np.inf, costs)
        cheapest = np.where(prices == prices.min(axis=1, keepdims=True), values, -np.inf).argmax(axis=1)
        rows, now, ceiling = np.arange(len(values)), cheapest, np.full(len(values), np.inf)
        found: list[tuple[Array, ...]] = []
        while not found or len(rows):
            extra = costs[rows] - costs[rows, now, None]
            gains = values[rows] - values[rows, now, None]
            slopes = np.divide(gains, extra, out=np.full(extra.shape, -np.inf), where=extra > 0)
            better = slopes.argmax(axis=1)
            going = np.flatnonzero(slopes.max(axis=1) > -np.inf)
            rows, before, now = rows[going], now[going], better[going]
            ceiling = np.minimum(ceiling[going], slopes[going, now])  # which only rounding could pass
            found.append((ceiling, rows, before, now, extra[going, now], gains[going, now]))
        slopes, *upgrades = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(-slopes, kind="stable")
        return cls(cheapest, *(each[order] for each in upgrades))

    def bought(self, money: float) -> Ints:
        """Each row's action, after the best upgrades that gain anything and together cost at most `money`."""
        actions, money = self.cheapest.copy(), money * (1 + _ROUNDING)
        wanted = np.flatnonzero(self.gains > 0)
        while len(wanted):
            count = np.searchsorted(np.cumsum(self.costs[wanted]), money, side="right")
            taken, wanted = wanted[:count], wanted[count:]
            actions[self.rows[taken]] = self.after[taken]
            money -= self.costs[taken].sum()
            # What is left may still pay for cheaper upgrades, of rows that are ready for them.
            wanted = wanted[
                (self.costs[wanted] <= money) & (actions[self.rows[wanted]] == self.before[wanted])
            ]
        return actions
