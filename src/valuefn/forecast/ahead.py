"""The distribution of what follows some landmarks, from which every answer is read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.forecast.design import Design
from valuefn.forecast.landmarks import Landmarks
from valuefn.forecast.member import Member, Paths

_DRAWS, _THINNED = 400, 64


class Ahead:
    """A mixture of the members' distributions. Arrays have a row for each landmark."""

    def __init__(self, design: Design, members: Sequence[Member], at: Landmarks) -> None:
        self.design, self.members, self.at = design, members, at
        self.payoff = self.design.payoff
        self.paths = [member.paths(self.design, at) for member in self.members]
        self.alive = np.mean([each.alive for each in self.paths], axis=0)
        self.timed = self.payoff.earned == "time"
        self.shift = self.design.grain / 2
        """How much sooner than its true time an event is dated, on average."""
        self.horizon = (self.payoff.horizon or np.inf) + self.shift * self.timed
        self.spans = self.design.pace.spans(at.times[:, None], self.design.grid)
        """The grid's lags in calendar time."""
        self._lengths = np.diff(self.spans, axis=1).clip(min=1e-300)
        self._counted = (self.horizon - self.spans[:, :-1]).clip(0, self._lengths) / self._lengths
        """The share of each cell that lies within the horizon."""
        self._decay: Floats | float = 1.0
        """The mean discount over each cell."""
        if self.payoff.per:
            self._decay = (
                np.diff(replace(self.payoff, earned="time").accrued(self.spans), axis=1) / self._lengths
            )
        self._earnings = [self._earned(each) for each in self.paths]
        means = np.column_stack([np.einsum("mc,mc->m", each, self._counted) for each in self._earnings])
        means += np.column_stack([each.own for each in self.paths])
        self._rates = np.nan_to_num(at.rates, nan=1.0)[:, None]
        self.means = (means - self.shift).clip(min=0) * self._rates if self.timed else means
        """One column a member. A time with no limit is the mean among the episodes that end."""

    def accumulated(self) -> Floats:
        """The mean of what is earned by each of `spans`."""
        earned = np.mean(self._earnings, axis=0)
        return np.column_stack([np.zeros(len(earned)), np.cumsum(earned * self._rates, axis=1)])

    def outlasting(self) -> Floats:
        return interpolated(np.array([self.horizon]), self.spans, self.alive)[:, 0]

    def extrapolated(self) -> Floats:
        if not self.timed:
            return np.zeros(len(self.at))
        watched = np.median([each.table.watched if each.table else 0.0 for each in self.members])
        earned = np.mean(self._earnings, axis=0) * self._counted
        beyond = self.at.idle[:, None] + self.design.grid[:-1] >= watched
        return np.sum(earned * beyond, axis=1) / earned.sum(axis=1).clip(min=1e-300)

    def quantiles(self, levels: Floats, means: Floats | None) -> Floats:
        if not self.timed:
            return _weighted_quantiles(self._draws(), self._chosen(means), levels)
        lags = interpolated(levels, 1 - self.alive, self.design.grid)
        spans = self.design.pace.spans(self.at.times[:, None], lags) * self._stretch(means)[:, None]
        if grain := self.design.grain:
            into = np.nan_to_num(self.at.times % grain)[:, None]
            spans = (np.floor((spans + into) / grain) * grain - into).clip(min=0)
        spans[levels > 1 - self.alive[:, -1:]] = np.inf
        times = self.payoff.accrued(spans.clip(max=self.payoff.horizon or np.inf))
        if not self.design.accrues:
            return times
        rates = self._rates * (self._chosen(means) / (self._chosen(None) + 1e-300))[:, None]
        return np.multiply(times, rates, out=np.zeros(times.shape), where=rates != 0)

    def chances(self, span: float | Floats, means: Floats | None) -> Floats:
        grain = self.design.grain
        span = (span // grain + 1) * grain if grain else span
        lags = self.design.pace.lags(self.at.times, span / self._stretch(means))
        return 1 - interpolated(lags[:, None], self.design.grid, self.alive)[:, 0]

    def _chosen(self, means: Floats | None) -> Floats:
        own = self.means.mean(axis=1)
        return own if means is None else np.where(np.isnan(means), own, means)

    def _stretch(self, means: Floats | None) -> Floats:
        """The factor on the time left that gives it these means."""
        if means is None or self.design.accrues:
            return np.ones(len(self.at))
        own, chosen = (self._chosen(each) + self.shift + 1e-300 for each in (None, means))
        return (chosen / own).clip(1e-9, 1e9)

    def _earned(self, paths: Paths) -> Floats:
        """The mean of what is earned in each cell, discounted."""
        alive = paths.alive
        if self.timed and not (self.payoff.horizon or self.payoff.per):
            alive = (alive - alive[:, -1:]) / (1 - alive[:, -1:]).clip(min=1e-12)
        lasting = (alive[:, 1:] + alive[:, :-1]) / 2
        earned = lasting * (self._lengths if self.timed else sum(paths.flows.values()))
        if paths.marks is not None:
            earned -= np.diff(alive, axis=1) * paths.marks
        return earned * self._decay

    def _draws(self) -> Floats:
        """Rewards to come. Every landmark gets the same random numbers, so none depends on another."""
        count = _DRAWS // len(self.members)
        design = self.design
        found = []
        reach = design.pace.lags(self.at.times, np.sum(self._lengths * self._counted * self._decay, axis=1))
        for seed, (member, paths) in enumerate(zip(self.members, self.paths, strict=True)):
            rng = np.random.default_rng(seed)
            ends, marks = (rng.permuted(np.tile(np.arange(count), (2, 1)), axis=1) + rng.random()) / count
            cells = interpolated(-ends[None], -paths.alive, np.arange(len(design.grid), dtype=float))
            drawn = np.zeros((len(self.at), count)) + paths.own[:, None]
            if paths.marks is not None:
                atoms = design.marks[self.at.mark_strata][:, (marks * design.marks.shape[1]).astype(int)]
                worth = np.pad(self._counted.round() * self._decay, ((0, 0), (0, 1)))
                drawn += atoms * np.take_along_axis(worth, cells.astype(int), axis=1)
            if member.purchases:
                purchases = member.purchases.draws(self.at.spending.pasts, reach, count, seed)
                which = rng.random((count, _THINNED))
                for sign, flow in paths.flows.items():
                    amounts = member.amounts[sign]
                    paying = _thinned(purchases, (which if sign > 0 else 1 - which) < amounts.paying)
                    units = paying / paying.mean(axis=1, keepdims=True).clip(min=1e-300)
                    variances = amounts.log_variances(self.at.spending.paid[:, None], paying)
                    sizes = np.exp(np.sqrt(variances) * rng.normal(size=count) - variances / 2)
                    earned = np.cumsum(np.pad(flow * self._counted * self._decay, ((0, 0), (1, 0))), axis=1)
                    drawn += units * sizes * interpolated(cells, np.arange(len(design.grid)), earned)
            found.append(drawn)
        return np.hstack(found)


def _thinned(purchases: Floats, pays: Bools) -> Floats:
    """How many of each draw's purchases pay. `pays` says which of a draw's first ones do."""
    counts = np.cumsum(np.pad(pays, ((0, 0), (1, 0))), axis=1)
    known = purchases.clip(max=_THINNED).astype(int)
    return counts[np.arange(len(pays)), known] * (purchases / _THINNED).clip(min=1)


def _weighted_quantiles(draws: Floats, means: Floats, levels: Floats) -> Floats:
    """The quantiles of each row's draws, weighted to have the given mean (regression calibration)."""
    draws = np.sort(draws, axis=1)
    weights = np.ones(draws.shape) / draws.shape[1]
    for _ in range(3):  # weights below 0 are cut off, and the rest then make up for them
        mean = np.sum(weights * draws, axis=1, keepdims=True)
        variance = np.sum(weights * (draws - mean) ** 2, axis=1, keepdims=True)
        slope = np.divide(means[:, None] - mean, variance, out=0 * mean, where=variance > 1e-18 * mean**2)
        weights *= (1 + slope * (draws - mean)).clip(min=0)
        weights /= weights.sum(axis=1, keepdims=True)
    places = interpolated(levels, np.cumsum(weights, axis=1), np.arange(draws.shape[1], dtype=float))
    return np.take_along_axis(draws, np.ceil(places).astype(int), axis=1)


def interpolated(x: Floats, xp: Array, fp: Floats, rows: Ints | None = None) -> Floats:
    """`np.interp` for each row. One row stands for all, and `rows` picks those of `xp` and `fp`."""
    x, xp, fp = (np.ascontiguousarray(np.atleast_2d(each), float) for each in (x, xp, fp))
    rows = np.arange(*np.broadcast_shapes(len(x), len(xp), len(fp))) if rows is None else rows
    found = np.empty((len(rows), x.shape[1]))
    _interpolate(x, xp, fp, rows, found)
    return found


@threaded_kernel
def _interpolate(x: Floats, xp: Floats, fp: Floats, rows: Ints, found: Floats) -> None:
    for row, own in enumerate(rows):
        points, values = xp[min(own, len(xp) - 1)], fp[min(own, len(fp) - 1)]
        for place, point in enumerate(x[min(row, len(x) - 1)]):
            low, high = 0, len(points) - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if points[middle] < point else (low, middle)
            if point <= points[low] or point >= points[high]:
                found[row, place] = values[low if point <= points[low] else high]
            else:
                share = (point - points[low]) / (points[high] - points[low])
                found[row, place] = values[low] + share * (values[high] - values[low])
