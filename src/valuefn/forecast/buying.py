"""What a log shows of its customers' purchases: the data of the models of their times and amounts."""

import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.forecast.amounts import Amounts
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.pace import Pace
from valuefn.forecast.purchases import Purchases
from valuefn.forecast.till import Till
from valuefn.logs.timeline import Moments

_CUSTOMERS, _PURCHASES = 8000, 16_000
"""The most that the models are fitted to."""
_PRIOR_PURCHASES = 50.0
"""A recent change in amounts is shrunk toward none as if by this many purchases."""


class Buying:
    def __init__(
        self, episodes: Episodes, till: Till, pace: Pace, flows: Floats, rng: np.random.Generator
    ) -> None:
        """`flows` has each row's reward, unless that came with an ending."""
        line, cancelled = episodes.line, till.cancelled(episodes.line)
        sizes = {sign: (sign * flows * ~cancelled).clip(min=0) for sign in (1, -1)}
        self.sizes = {sign: each for sign, each in sizes.items() if each.any()}
        """By sign, the size of each row's reward, without those that cancel each other."""

        self._customers = rng.permutation(len(episodes))[:_CUSTOMERS]
        last = np.maximum(line.last - episodes.final[line.last], line.starts[:-1])[self._customers]
        until = np.minimum(episodes.endings, episodes.limits)[self._customers]
        self._pasts = till.spending(line.between(last, until), pace, episodes.grain).pasts

        begins = till.begins(line)
        purchase = np.cumsum(begins) - 1
        real = np.bincount(purchase, ~cancelled & ~episodes.final) > 0
        some = rng.permutation(np.flatnonzero(real | ~real.any()))[:_PURCHASES]
        rows = np.flatnonzero(begins)[some]
        self._buyers, self._ago = line.episode[rows], episodes.now - line.times[rows]
        self._before = till.spending(Moments(line, rows, line.times[rows], paid=False), pace, episodes.grain)
        self._amounts = {
            sign: np.bincount(purchase, each)[some].astype(float) for sign, each in self.sizes.items()
        }

    def purchases(self, used: Bools) -> Purchases:
        """The model of times, from the episodes that are `used`."""
        return Purchases.of(self._pasts.take(np.flatnonzero(used[self._customers])))

    def amounts(self, used: Bools) -> dict[int, Amounts]:
        """The model of amounts of each sign."""
        own = used[self._buyers] | ~used[self._buyers].any()
        before = self._before.take(own)
        return {
            sign: Amounts.of(before.total(sign), before.paid, each[own])
            for sign, each in self._amounts.items()
        }

    def own_averages(self) -> tuple[Purchases, dict[int, Amounts]]:
        """The models under which each customer goes on as they have."""
        amounts = {sign: Amounts.own_average(each) for sign, each in self._amounts.items()}
        return Purchases.own_average(self._pasts), amounts

    def recent(
        self, amounts: dict[int, Amounts], used: Bools, half_life: float, speed: float
    ) -> dict[int, Amounts]:
        """Models of amounts, moved to the level of the recent repeat purchases, and times their `speed`."""
        before, found = self._before, {}
        weights = 0.5 ** (self._ago / half_life) * (used[self._buyers] & (before.paid > 0))
        for sign, model in amounts.items():
            ratios = model.ratios(before.total(sign), before.paid, self._amounts[sign])
            level = (weights @ ratios + _PRIOR_PURCHASES) / (weights.sum() + _PRIOR_PURCHASES)
            found[sign] = model.scaled(speed * level)
        return found
