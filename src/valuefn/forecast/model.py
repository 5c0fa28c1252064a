"""A forecast: the distribution of what is to come after a landmark, as a mixture of its members'."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.validation import in_threads
from valuefn.forecast.design import Design
from valuefn.forecast.landmarks import Landmarks
from valuefn.forecast.member import Member, Paths
from valuefn.survival.payoff import Payoff

_DRAWS = 400
_CHUNK = 1024
_DETERMINED = 0.25
"""A mean is determined if at most this share of it is extrapolated, and half this share never ends."""


class Summary(NamedTuple):
    """Some numbers for each landmark."""

    means: Floats
    """One column a member. Each left out a fold of the episodes, so the jackknife gives an interval."""
    never: Floats
    """The chance that the episode never ends."""
    outlasting: Floats
    """The chance that it lasts beyond the horizon or, if there is none, for ever."""
    extrapolated: Floats
    """The share of the time left that lies beyond any that the log watched."""

    def determined(self, payoff: Payoff) -> Bools:
        """Whether the log determines each mean time left."""
        limited = bool(payoff.horizon or payoff.per)
        return (self.extrapolated <= _DETERMINED) & (limited | (self.never <= _DETERMINED / 2))

    def whole(self, payoff: Payoff) -> Bools:
        """Whether each mean is determined, and neither discounted nor cut short by the horizon."""
        cut = self.outlasting > _DETERMINED / 10 if payoff.horizon else bool(payoff.per)
        return self.determined(payoff) & np.logical_not(cut)


@dataclass(frozen=True)
class Forecast:
    design: Design
    members: Sequence[Member]

    @property
    def cures(self) -> bool:
        """Whether some episodes never end, although others do."""
        return any(each.table and each.table.cures for each in self.members)

    def within(self, horizon: float) -> Self:
        """The same forecast, for what comes within another time."""
        return replace(self, design=replace(self.design, payoff=replace(self.design.payoff, horizon=horizon)))

    def summary(self, at: Landmarks) -> Summary:
        def of(ahead: Ahead, _: slice) -> Floats:
            return np.column_stack(
                [ahead.means, ahead.alive[:, -1], ahead.outlasting(), ahead.extrapolated()]
            )

        found = self.read(at, of)
        return Summary(found[:, :-3], *found[:, -3:].T)

    def means(self, at: Landmarks) -> Floats:
        return self.read(at, lambda ahead, _: ahead.means).mean(axis=1)

    def quantiles(self, at: Landmarks, levels: Floats, means: Floats | None = None) -> Floats:
        """One column a level. Each landmark may have levels of its own, and a mean unless that is NaN."""
        levels = np.broadcast_to(levels, (len(at), levels.shape[-1]))
        return self.read(at, lambda ahead, part: ahead.quantiles(levels[part], _part(means, part)))

    def chances(self, at: Landmarks, span: float, means: Floats | None = None) -> Floats:
        """The chance of ending within a span of time."""
        return self.read(at, lambda ahead, part: ahead.chances(span, _part(means, part)))

    def read(self, at: Landmarks, reading: Callable[["Ahead", slice], Floats]) -> Floats:
        """What `reading` makes of each chunk of the landmarks."""

        def of(part: slice) -> Floats:
            return reading(Ahead(self, at.take(part)), part)

        parts = list(chunks(len(at) or 1, _CHUNK))
        return np.concatenate(in_threads(of, parts)) if parts[1:] else of(parts[0])

    def bundle(self) -> Bundle:
        members = {f"member{k}": member.bundle() for k, member in enumerate(self.members)}
        return Bundle({"members": len(members)}).joined(design=self.design.bundle(), **members)

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        members = [Member.open(bundle.part(f"member{k}")) for k in range(bundle.data["members"])]
        return cls(Design.open(bundle.part("design")), members)


class Ahead:
    """The distribution of what follows some landmarks. Arrays have a row for each."""

    def __init__(self, forecast: Forecast, at: Landmarks) -> None:
        self.design, self.members, self.at = forecast.design, forecast.members, at
        self.payoff = self.design.payoff
        self.paths = [member.paths(self.design, at) for member in self.members]
        self.timed = self.payoff.earned == "time"
        self.shift = self.design.grain / 2
        """How much sooner than its true time an event is dated, on average."""
        self.horizon = (self.payoff.horizon or np.inf) + self.shift * self.timed

    @cached_property
    def spans(self) -> Floats:
        """The grid's lags in calendar time."""
        return self.design.pace.spans(self.at.times[:, None], self.design.grid)

    @cached_property
    def alive(self) -> Floats:
        return sum(each.alive for each in self.paths) / len(self.paths)  # type: ignore[return-value]

    @cached_property
    def means(self) -> Floats:
        """One column a member. A time with no limit is the mean among the episodes that end."""
        means = np.column_stack([np.sum(self._earned(each) * self._counted, axis=1) for each in self.paths])
        if self.timed:
            return (means - self.shift).clip(min=0)
        return means + np.column_stack([each.own for each in self.paths])

    def accumulated(self) -> Floats:
        """The mean of what is earned by each of `spans`."""
        earned = np.mean([self._earned(each) for each in self.paths], axis=0)
        return np.column_stack([np.zeros(len(earned)), np.cumsum(earned, axis=1)])

    def outlasting(self) -> Floats:
        return interpolated(np.array([self.horizon]), self.spans, self.alive)[:, 0]

    def extrapolated(self) -> Floats:
        if not self.timed:
            return np.zeros(len(self.at))
        watched = np.median([each.table.watched if each.table else 0.0 for each in self.members])
        earned = np.diff(self.accumulated(), axis=1) * self._counted
        beyond = self.at.idle[:, None] + self.design.grid[:-1] >= watched
        return np.sum(earned * beyond, axis=1) / earned.sum(axis=1).clip(min=1e-300)

    def quantiles(self, levels: Floats, means: Floats | None) -> Floats:
        if not self.timed:
            return _weighted_quantiles(self._draws(), self._chosen(means), levels)
        hazards = -np.log(self.alive.clip(min=1e-300))
        lags = interpolated(-np.log1p(-levels.clip(max=1 - 1e-12)), hazards, self.design.grid)
        spans = self.design.pace.spans(self.at.times[:, None], lags) * self._stretch(means)[:, None]
        if grain := self.design.grain:
            into = np.nan_to_num(self.at.times % grain)[:, None]
            spans = (np.floor((spans + into) / grain) * grain - into).clip(min=0)
        spans[levels > 1 - self.alive[:, -1:]] = np.inf
        return self.payoff.accrued(spans.clip(max=self.payoff.horizon or np.inf))

    def chances(self, span: float | Floats, means: Floats | None) -> Floats:
        grain = self.design.grain
        span = (span // grain + 1) * grain if grain else span
        lags = self.design.pace.lags(self.at.times, span / self._stretch(means))
        hazards = -np.log(self.alive.clip(min=1e-300))
        return -np.expm1(-interpolated(lags[:, None], self.design.grid, hazards)[:, 0])

    def _chosen(self, means: Floats | None) -> Floats:
        own = self.means.mean(axis=1)
        return own if means is None else np.where(np.isnan(means), own, means)

    def _stretch(self, means: Floats | None) -> Floats:
        """The factor on the time left that gives it these means."""
        own, chosen = (self._chosen(each) + self.shift + 1e-300 for each in (None, means))
        return (chosen / own).clip(1e-9, 1e9)

    @cached_property
    def _lengths(self) -> Floats:
        return np.diff(self.spans, axis=1).clip(min=1e-300)

    @cached_property
    def _counted(self) -> Floats:
        """The share of each cell that lies within the horizon."""
        return (self.horizon - self.spans[:, :-1]).clip(0, self._lengths) / self._lengths

    @cached_property
    def _decay(self) -> Floats | float:
        """The mean discount over each cell."""
        if not self.payoff.per:
            return 1.0
        return np.diff(replace(self.payoff, earned="time").accrued(self.spans), axis=1) / self._lengths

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
        count, design, found = _DRAWS // len(self.members), self.design, []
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
                purchases = member.purchases.draws(self.at.pasts, member.speed * reach, count, seed)
                units = purchases / purchases.mean(axis=1, keepdims=True).clip(min=1e-300)
                for sign, flow in paths.flows.items():
                    earned = np.cumsum(np.pad(flow * self._counted * self._decay, ((0, 0), (1, 0))), axis=1)
                    variances = member.amounts[sign].log_variances(self.at.paid(sign)[1][:, None], purchases)
                    sizes = np.exp(np.sqrt(variances) * rng.normal(size=count) - variances / 2)
                    drawn += units * sizes * interpolated(cells, np.arange(len(design.grid)), earned)
            found.append(drawn)
        return np.hstack(found)


def _part(values: Floats | None, part: slice) -> Floats | None:
    return None if values is None else values[part]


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
