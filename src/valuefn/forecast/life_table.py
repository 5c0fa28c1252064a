"""A life table for each stratum of states: the hazard of ending, by the time since the latest row.

It is Kaplan and Meier's curve on a grid, with late entry. A thin stratum is shrunk toward the pooled curve,
and that toward a smooth tail, which also says what happens beyond the longest time watched.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from valuefn.batch.levels import Groups
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.forecast.tail import AT_RISK, Tail

_QUANTILES, _GROWTH, _FAR = 48, 1.15, 30.0
"""Cells end at this many quantiles, and grow by about this factor, to this many times the longest lag."""
_WIDTHS = (np.inf, 6.0, 1.5, 0.0)
"""A curve is corrected by the counts within each of these numbers of cells in turn."""
_PRIOR_ENDINGS = 12.0
"""Each correction is shrunk toward none as if by this many endings."""


class Lives(NamedTuple):
    """For each of some rows, times counted from it."""

    entry: Floats
    """From when an ending would have been seen."""
    ending: Floats
    """Infinite if none was seen."""
    limit: Floats
    """Until when an ending would have been seen."""
    age: Floats
    """Until the end of the log."""
    strata: Ints

    def take(self, rows: Ints) -> "Lives":
        return Lives(*(each[rows] for each in self))  # type: ignore[arg-type]


def knots_of(lags: Floats, longest: float, quantiles: int = _QUANTILES) -> Floats:
    """The edges of cells that each hold a similar share of the lags. A common lag gets a thin cell."""
    longest = longest or 1.0
    lags = lags.clip(min=1e-6 * longest) if len(lags) else np.array([longest])
    levels = np.linspace(0, 1, 2 + min(quantiles, len(lags) // 4))
    points, repeats = np.unique(np.quantile(lags, levels, method="lower"), return_counts=True)
    points = np.union1d(points * (1 + 1e-6), points[repeats > 1] * (1 - 1e-3))
    start = max(float(np.quantile(lags, 0.25)), 1e-3 * longest)
    filling = start * _GROWTH ** np.arange(1, np.log(_FAR * longest / start) / np.log(_GROWTH))
    nearest = np.abs(np.log(filling[:, None] / points)).min(axis=1)
    return np.union1d(np.append(0.0, points), filling[nearest > np.log(_GROWTH) / 2])


def tally(lives: Lives, knots: Floats, strata: int, half_life: float = np.inf) -> tuple[Floats, Floats]:
    """The endings and the number at risk, by stratum and cell. Each counts half for every `half_life` ago."""
    cells, rate = len(knots) - 1, np.log(2) / half_life
    weights = np.exp(-np.minimum(rate * lives.age, 200.0)) if rate else np.ones(len(lives.age))
    ended = np.isfinite(lives.ending)
    last = (np.searchsorted(knots, lives.ending) - 1).clip(0, cells - 1)

    def summed(cell: Ints, amounts: Floats) -> Array:
        return np.bincount(lives.strata * cells + cell, amounts, strata * cells).reshape(strata, cells)

    def covered(lags: Floats) -> Floats:
        """How many of the spans from 0 to these lags cover each cell."""
        places = np.interp(lags, knots, np.arange(cells + 1))
        cell = places.astype(np.int64).clip(max=cells - 1)
        reaching = np.cumsum(summed(cell, weights)[:, ::-1], axis=1)[:, ::-1]
        return reaching - summed(cell, weights * (1 + cell - places))

    stop = np.minimum(np.where(ended, knots[last + 1], np.inf), lives.limit)
    at_risk = (covered(stop) - covered(lives.entry)).clip(min=0)
    later = np.exp(np.minimum(rate * knots[:-1], 200.0))
    return later * summed(last, weights * ended), later * at_risk


def _exposures(endings: Floats, at_risk: Floats) -> Floats:
    """The exposure under which Poisson's estimate of a cell's hazard is the product-limit one."""
    at_risk = np.maximum(at_risk, endings)
    share = (endings / at_risk.clip(min=1e-300)).clip(1e-9, 1 - 0.5 / (1 + at_risk.clip(min=1)))
    return at_risk * share / -np.log1p(-share)


def _nearby(counts: Array, width: float) -> Floats:
    if not width:
        return counts
    places = np.arange(counts.shape[-1])
    return counts @ np.exp(-np.abs(places - places[:, None]) / width)


def _prior_endings(seen: Floats, expected: Floats) -> float:
    """The strength of the gamma prior that suits the spread of some strata's ratios, by their moments."""
    variance = np.sum(((seen - expected) ** 2 - seen) / (expected + 1)) / (np.sum(expected) or 1.0)
    return float(np.clip(1 / max(variance, 1e-9), 0.5, 10 * _PRIOR_ENDINGS))


def _corrected(hazards: Floats, endings: Floats, at_risk: Floats) -> Floats:
    """The posterior mean of each cell's hazard under a gamma prior about these, from coarse to fine.

    The cells beyond the last that was well watched take its correction.
    """
    exposures, cells = _exposures(endings, at_risk), np.arange(endings.shape[-1])
    last = np.where(at_risk >= AT_RISK, cells, 0).max(axis=-1, keepdims=True)
    for width in _WIDTHS:
        expected = _nearby(hazards * exposures, width)
        seen = _nearby(endings, width)
        prior = _prior_endings(seen[..., 0], expected[..., 0]) if np.isinf(width) else _PRIOR_ENDINGS
        ratios = (seen + prior) / (expected + prior)
        hazards = hazards * (np.take_along_axis(ratios, np.minimum(cells, last), -1) if width else ratios)
    return hazards


@dataclass(frozen=True)
class LifeTable:
    knots: Floats
    hazards: Floats
    """The hazard over each cell, by stratum. It goes on as in the last cell."""
    watched: float
    """The longest lag that enough episodes were seen to reach."""
    cures: bool
    """Whether some episodes never end."""

    @classmethod
    def of(cls, lives: Lives, knots: Floats, strata: int, rows_an_episode: float, half_life: float) -> Self:
        endings, at_risk = tally(lives, knots, strata)
        pooled = endings.sum(axis=0) / rows_an_episode, at_risk.sum(axis=0) / rows_an_episode
        tail = Tail.of(knots, *pooled)
        counted = (pooled[0] + 0.5) / (_exposures(*pooled) + 0.5 / tail.hazards)
        hazards = _corrected(np.where(knots[:-1] < tail.start, counted, tail.hazards), *pooled)
        hazards = _corrected(hazards, endings, at_risk)
        if np.isfinite(half_life):
            endings, at_risk = tally(lives, knots, strata, half_life)
            expected = (hazards * _exposures(endings, at_risk)).sum(axis=0)
            change = np.ones(len(expected))
            for width in _WIDTHS[:2]:
                seen, due = _nearby(endings.sum(axis=0), width), _nearby(change * expected, width)
                change = change * (seen + _PRIOR_ENDINGS) / (due + _PRIOR_ENDINGS)
            hazards = _corrected(hazards * change, endings, at_risk)
        return cls(knots, hazards, tail.watched, tail.cures)

    def ahead(self, strata: Ints, idle: Floats, lags: Floats) -> Floats:
        """The hazard between successive lags after each idle time. `lags` has one row, or one a landmark."""
        lags = np.ascontiguousarray(np.atleast_2d(lags))
        found = np.empty((len(idle), lags.shape[1] - 1))
        _increments(self.knots, self._cumulative, self._rates, strata, idle, lags, found)
        return found

    @cached_property
    def _cumulative(self) -> Floats:
        return np.cumsum(self.hazards, axis=1) - self.hazards

    @cached_property
    def _rates(self) -> Floats:
        return self.hazards / np.diff(self.knots)

    def bundle(self) -> Bundle:
        data = {"watched": self.watched, "cures": self.cures}
        return Bundle(data, {"knots": self.knots, "hazards": self.hazards})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(watched=bundle.data["watched"], cures=bundle.data["cures"], **bundle.arrays)


def mean_marks(lives: Lives, marks: Floats, knots: Floats, strata: int) -> Floats:
    """The mean of what endings bring, by stratum and cell. It is level after a stratum's last ending."""
    cells = len(knots) - 1
    places = lives.strata * cells + (np.searchsorted(knots, lives.ending) - 1).clip(0, cells - 1)
    counts, sums = (
        np.bincount(places, each, strata * cells).reshape(strata, cells) for each in (None, marks)
    )
    means = np.full(cells, marks.mean())
    between = Groups(lives.strata, np.arange(len(marks)), marks - marks.mean()).prior() + 1e-9
    for own, total in ((counts.sum(axis=0), sums.sum(axis=0)), (counts, sums)):
        for width, prior in zip(_WIDTHS, (between, 4 * _PRIOR_ENDINGS, 4 * _PRIOR_ENDINGS), strict=False):
            means = means + _nearby(total - own * means, width) / (_nearby(own, width) + prior)
    last = cells - 1 - (counts[:, ::-1] > 0).argmax(axis=1)
    return np.take_along_axis(means, np.minimum(np.arange(cells), last[:, None]), axis=1)


@threaded_kernel
def _increments(
    knots: Floats, cumulative: Floats, rates: Floats, strata: Ints, idle: Floats, lags: Floats, found: Floats
) -> None:
    for row, stratum in enumerate(strata):
        cell, before = 0, 0.0
        for place, lag in enumerate(lags[min(row, len(lags) - 1)]):
            time = idle[row] + lag
            while cell < len(knots) - 2 and knots[cell + 1] < time:
                cell += 1
            total = cumulative[stratum, cell] + rates[stratum, cell] * (time - knots[cell])
            if place:
                found[row, place - 1] = max(total - before, 0.0)
            before = total
