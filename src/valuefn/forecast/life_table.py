"""A life table for each stratum of states: the hazard of ending, by the time since the latest row.

It is Kaplan and Meier's curve on a grid, with late entry. A thin stratum is shrunk toward the pooled curve,
and that toward a smooth tail, which also says what happens beyond the longest time watched.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
_OUTLASTING = 0.1
_PRIOR_ENDINGS, _PRIOR_MARKS = 12.0, 48.0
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
    points, thin = np.unique(np.quantile(lags, levels, method="lower")), 1e-7 * longest
    lags = np.sort(lags)
    common = np.searchsorted(lags, points + thin) - np.searchsorted(lags, points - thin) > 1
    points = np.union1d(points + thin, points[common] - thin)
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


def _by_parent(counts: Array, parents: Ints) -> Floats:
    return (np.arange(parents.max() + 1)[:, None] == parents) @ counts.astype(float)


def _prior_endings(seen: Floats, expected: Floats) -> float:
    """The strength of the gamma prior that suits the spread of some strata's ratios, by their moments."""
    variance = np.sum(((seen - expected) ** 2 - seen) / (expected + 1)) / (np.sum(expected) or 1.0)
    return float(np.clip(1 / max(variance, 1e-9), 0.5, 10 * _PRIOR_ENDINGS))


def _corrected(
    hazards: Floats, endings: Floats, at_risk: Floats, widths: Sequence[float] = _WIDTHS
) -> Floats:
    """The posterior mean of each cell's hazard under a gamma prior about these, from coarse to fine.

    The cells beyond the last that was well watched take its correction.
    """
    exposures, cells = _exposures(endings, at_risk), np.arange(endings.shape[-1])
    last = np.where(at_risk >= AT_RISK, cells, 0).max(axis=-1, keepdims=True)
    for width in widths:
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
    def of(cls, lives: Lives, knots: Floats, parents: Ints, rows_an_episode: float, half_life: float) -> Self:
        """`parents` gives each stratum's class."""
        strata = len(parents)
        endings, at_risk = tally(lives, knots, strata)
        pooled = endings.sum(axis=0) / rows_an_episode, at_risk.sum(axis=0) / rows_an_episode
        tail = Tail.of(knots, *pooled)
        measured = (knots[:-1] < tail.start) | (pooled[0] >= _PRIOR_ENDINGS)
        counted = (pooled[0] + 0.5) / (_exposures(*pooled) + 0.5 / tail.hazards)
        hazards = _corrected(np.where(measured, counted, tail.hazards), *pooled)
        hazards = _corrected(hazards, _by_parent(endings, parents), _by_parent(at_risk, parents))
        hazards = _corrected(hazards[parents], endings, at_risk, _WIDTHS[:-1])
        if np.isfinite(half_life):
            endings, at_risk = tally(lives, knots, strata, half_life)
            expected = (hazards * _exposures(endings, at_risk)).sum(axis=0)
            change = np.ones(len(expected))
            for width in _WIDTHS[:2]:
                seen, due = _nearby(endings.sum(axis=0), width), _nearby(change * expected, width)
                change = change * (seen + _PRIOR_ENDINGS) / (due + _PRIOR_ENDINGS)
            hazards = _corrected(hazards * change, endings, at_risk)
        return cls(knots, hazards, tail.watched, tail.cures)

    def with_means(self, means: Floats) -> Self:
        """With the constant hazard beyond the watched lags that gives each stratum its mean.

        A stratum whose mean is NaN, or that has nearly ended by then, stays as it is.
        """
        watched, widths = self.knots[1:] <= self.watched, np.diff(self.knots)
        lasting = np.exp(-np.cumsum(self.hazards[:, watched], axis=1))
        seen = (lasting + np.exp(-self._cumulative[:, watched])) / 2 @ widths[watched]
        left = ((means - seen) / lasting[:, -1].clip(min=_OUTLASTING)).clip(
            self.watched / 10, 5 * self.watched
        )
        changed = ~np.isnan(means) & (lasting[:, -1] > _OUTLASTING)
        return replace(
            self, hazards=np.where(changed[:, None] & ~watched, widths / left[:, None], self.hazards)
        )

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


@dataclass(frozen=True)
class Ageing:
    """A factor on the hazard by the episode's age: a second scale of time, as deadlines have."""

    knots: Floats
    levels: Floats
    """One for each cell between the knots."""

    @classmethod
    def of(cls, ages: Floats, lags: Floats, hazards: Floats, endings: Floats, episodes: Ints) -> Self:
        """From some landmarks' ages, and their hazards between the lags for as long as they were at risk.

        `endings` are lags, or infinite. An ending counts once, however many landmarks see it.
        """
        ended = np.isfinite(endings)
        reached = ages[ended] + endings[ended]
        knots = knots_of(reached, float(reached.max(initial=0)), quantiles=_QUANTILES // 2)
        rows, cells = np.nonzero(hazards)
        places = np.searchsorted(knots[1:-1], ages[rows] + (lags[cells] + lags[cells + 1]) / 2)
        where, shares = np.searchsorted(knots[1:-1], reached), 1 / np.bincount(episodes)[episodes[ended]]
        counts, distinct = (np.bincount(where, each, len(knots) - 1) for each in (None, shares))
        repeats = (_nearby(counts, _WIDTHS[2]) + 1e-300) / (_nearby(distinct, _WIDTHS[2]) + 1e-300)
        seen = counts / repeats
        levels, last = np.ones(len(seen)), np.flatnonzero(seen).max(initial=0)
        for width in _WIDTHS[1:]:
            due = np.bincount(places, -np.expm1(-hazards[rows, cells] * levels[places]), len(seen)) / repeats
            levels *= (_nearby(seen, width) + _PRIOR_ENDINGS) / (_nearby(due, width) + _PRIOR_ENDINGS)
        levels[last:] = levels[last]
        return cls(knots, levels)

    def factors(self, ages: Floats, lags: Floats) -> Floats:
        """The mean factor between successive lags after each age, or 1 if that is NaN."""
        table, known = (
            LifeTable(self.knots, (self.levels * np.diff(self.knots))[None], 0.0, False),
            ages == ages,
        )
        sums = table.ahead(np.zeros(len(ages), np.int64), np.nan_to_num(ages), lags)
        return np.where(known[:, None], sums / np.diff(lags), 1.0)


def mean_marks(lives: Lives, marks: Floats, knots: Floats, parents: Ints) -> Floats:
    """The mean of what endings bring, by stratum and cell. It is level after a stratum's last ending."""
    cells, strata = len(knots) - 1, len(parents)
    places = lives.strata * cells + (np.searchsorted(knots, lives.ending) - 1).clip(0, cells - 1)
    counts, sums = (
        np.bincount(places, each, strata * cells).reshape(strata, cells) for each in (None, marks)
    )

    def corrected(means: Floats, groups: Ints) -> Floats:
        """By the marks of each group of the strata."""
        own, totals = _by_parent(counts, groups), _by_parent(sums, groups)
        between = Groups(groups[lives.strata], np.arange(len(marks)), marks - marks.mean()).prior() + 1e-9
        for width, prior in zip(_WIDTHS, (between, _PRIOR_MARKS, _PRIOR_MARKS), strict=False):
            means = means + _nearby(totals - own * means, width) / (_nearby(own, width) + prior)
        last = cells - 1 - (own[:, ::-1] > 0).argmax(axis=1)
        return np.take_along_axis(means, np.minimum(np.arange(cells), last[:, None]), axis=1)

    pooled = corrected(np.full(cells, marks.mean()), 0 * parents)
    return corrected(corrected(pooled, parents)[parents], np.arange(strata))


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
