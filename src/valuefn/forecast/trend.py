"""How the pace of purchases has changed over a log, apart from customers coming and going.

A customer is certainly there between their first and last purchase. So the purchases between those fall in
each period in proportion to its speed, whatever the customer's rate: a self-controlled case series
(Farrington, 1995).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats, Ints

_PERIODS, _ROUNDS = 20, 60
_REGULAR = 0.1
"""Gaps whose squared coefficient of variation is less go by the calendar, as bills do."""
_CLEAR = 10.0
"""Neighbouring periods are pooled unless their chi-square exceeds this."""


@dataclass(frozen=True)
class Trend:
    """A stretching of time that keeps the log's length. Outside the log it runs at the mean speed."""

    calendar: Floats
    operational: Floats

    @classmethod
    def of(cls, times: Floats, customers: Ints, now: float) -> Self | None:
        """From each purchase's time, in order of customer and time. None if the speed is steady."""
        changes = np.diff(customers, prepend=-1, append=-1) != 0
        first, last = changes[:-1], changes[1:]
        gaps = np.flatnonzero(last) - np.flatnonzero(first)
        busy, edges = gaps > 0, np.linspace(times.min(), now, _PERIODS + 1)
        if (variation := _variation(times, customers)) < _REGULAR:
            return None
        ends = (1 - variation) / 2  # regular gaps keep the other purchases away from the first and the last
        counts = (
            np.histogram(times, edges, weights=np.where(first | last, ends * (first != last), 1.0))[0] + 1e-9
        )
        overlaps = np.diff(edges.clip(times[first][busy, None], times[last][busy, None]))
        speeds = np.ones(_PERIODS)
        for _ in range(_ROUNDS):
            rates = (gaps[busy] - 1 + 2 * ends) / (overlaps @ speeds).clip(min=1e-300)
            exposure = rates @ overlaps + 1e-9
            speeds = counts / exposure
        speeds = _pooled(counts, exposure)
        passed = np.append(0.0, np.cumsum(speeds)) / speeds.sum()
        return cls(edges, edges[0] + passed * np.ptp(edges)) if np.ptp(speeds) else None

    def forward(self, times: Floats) -> Floats:
        return times + np.interp(times, self.calendar, self.operational - self.calendar)

    def backward(self, times: Floats) -> Floats:
        return times + np.interp(times, self.operational, self.calendar - self.operational)

    def recent(self, half_life: float) -> float:
        """The mean speed, with weights that halve for every `half_life` ago."""
        weights = np.diff(0.5 ** ((self.calendar[-1] - self.calendar) / half_life))
        return float(np.average(np.diff(self.operational) / np.diff(self.calendar), weights=weights))


def _variation(times: Floats, customers: Ints) -> float:
    """The squared coefficient of variation of a customer's gaps, up to 1, from pairs of successive ones."""
    pairs = np.flatnonzero(customers[2:] == customers[:-2])
    if not len(pairs):
        return 0.0
    variance = np.mean(((times[pairs + 1] - times[pairs]) / (times[pairs + 2] - times[pairs]) - 0.5) ** 2)
    return min(1.0, float(8 * variance / (1 - 4 * variance)))  # under gamma gaps the share has a beta law


def _pooled(counts: Floats, exposure: Floats) -> Floats:
    """Each period's rate, pooled with its neighbours' by binary segmentation."""
    whole, share = counts.sum(), (np.cumsum(exposure) / exposure.sum())[:-1]
    squares = (np.cumsum(counts)[:-1] - whole * share) ** 2 / (whole * share * (1 - share) + 1)
    if squares.max(initial=0) < _CLEAR:
        return np.full(len(counts), (whole + 1) / (exposure.sum() + 1))
    cut = 1 + int(squares.argmax())
    return np.append(_pooled(counts[:cut], exposure[:cut]), _pooled(counts[cut:], exposure[cut:]))
