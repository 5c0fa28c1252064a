"""The landmarks that a forecast's trees learn from, and what followed each for as long as it was watched."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats
from valuefn.forecast.booster import Loss
from valuefn.forecast.design import Design
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.landmarks import Landmarks
from valuefn.forecast.life_table import Ageing
from valuefn.forecast.member import FLOWS, HAZARD, MARK, Member
from valuefn.forecast.pace import Pace
from valuefn.forecast.till import Till
from valuefn.logs.timeline import Moments

_LANDMARKS, _FOR_AGEING = 24_000, 8000
_AT_ROWS = 0.35
"""The share of the landmarks that are rows. The others are drawn from all the time between rows."""
_UNKNOWN = 0.1
"""The share of the landmarks whose history is hidden, so that the trees can do without it."""


class Task(NamedTuple):
    """What one booster learns. The arrays have a row for each landmark."""

    name: str
    loss: Loss
    inputs: Floats
    baseline: Floats
    outcomes: Array


class Sample:
    def __init__(
        self, episodes: Episodes, pace: Pace, start: float, till: Till | None, rng: np.random.Generator
    ) -> None:
        """From the time since `start`, with half as many landmarks where each has purchases to forecast."""
        self._episodes, self._rng = episodes, rng
        count = min(_LANDMARKS, 3 * len(episodes.line.rows)) // (2 if till else 1)
        self._rows, self._between = _drawn(episodes, start, count, rng)
        if till and till.period:  # such a log shows no moment between its dates
            dates = np.append(np.unique(episodes.line.times), episodes.now)
            times = dates[np.searchsorted(dates[:-1], self._between.times)]
            self._between = episodes.line.between(self._between.places, times)
        self._places = np.append(self._rows.places, self._between.places)
        self.owners = episodes.line.episode[self._places]
        times = np.append(self._rows.times, self._between.times)
        self.endings = pace.lags(times, episodes.endings[self.owners] - times).clip(min=1e-12)
        self._limits = pace.lags(times, episodes.limits[self.owners] - times)

    def landmarks(self, design: Design) -> Landmarks:
        parts = [
            design.at_moments(self._episodes, now, now is self._rows, self._rng.random(len(now)) >= _UNKNOWN)
            for now in (self._rows, self._between)
        ]
        return Landmarks.joined(parts)

    def ageing(self, design: Design, at: Landmarks, base: Member, used: Bools) -> Ageing | None:
        """What the age adds to a member's table, going by the episodes that are `used`."""
        rows = np.flatnonzero(used[self.owners] & ~np.isnan(at.ages))[:: 1 + len(at) // _FOR_AGEING]
        endings, grid = self.endings[rows], design.grid
        if not np.isfinite(endings).any():
            return None
        at_risk = _shares_before(grid, self._limits[rows]) * (grid[:-1] < endings[:, None])
        hazards = base.hazards(at.take(rows), grid) * at_risk
        return Ageing.of(at.ages[rows], grid, hazards, endings, self.owners[rows])

    def ending_tasks(self, design: Design, at: Landmarks, base: Member, shares: Floats) -> Iterator[Task]:
        """The hazard in each span that a landmark entered, and its episode's share of the marks' range."""
        entered = design.spans[:-1] < np.minimum(self.endings, self._limits)[:, None]
        ended = entered & (self.endings[:, None] <= design.spans[1:])
        hazards = base.hazards(at, design.grid) * _shares_before(design.grid, self._limits)
        hazards = np.add.reduceat(hazards, np.searchsorted(design.grid, design.spans[:-1]), axis=1)
        yield Task(
            HAZARD, Loss.HAZARD, base.hazard_inputs(design, at), hazards.clip(1e-7, 20) * entered, ended
        )
        if base.marks is not None:
            odds, inputs = base.mark_odds(at, self.endings[:, None])
            yield Task(MARK, Loss.ODDS, inputs, odds * ended, shares[self.owners, None] * ended)

    def purchase_tasks(
        self, design: Design, at: Landmarks, base: Member, sizes: dict[int, Floats]
    ) -> Iterator[Task]:
        """The reward on a landmark's own row and in each span. `sizes` has each row's, by sign.

        Poisson's likelihood would scale the best customers by what it learns from the many small ones, so a
        landmark is weighted by the square root of what it is expected to spend.
        """
        assert design.till
        places, times = self._places, at.times[:, None]
        edges = times + design.pace.spans(times, design.lags[1:]) - max(design.grain, design.till.period) / 2
        reached = np.maximum(self._episodes.line.latest(self.owners[:, None], edges), places[:, None])
        reached = np.column_stack([places - at.unpaid, places, reached])
        watched = _shares_before(design.lags, design.till.rounded(np.minimum(self.endings, self._limits)))
        watched = np.column_stack([at.unpaid, watched])
        for sign, (means, inputs) in base.flows(design, at).items():
            spent = np.diff(np.append(0.0, np.cumsum(sizes[sign]))[reached + 1], axis=1)
            expected = means[:, 1:].sum(axis=1, keepdims=True)
            weights = np.sqrt(1 + expected / (expected.mean() or 1.0)) / (means.mean() or 1.0)
            yield Task(
                FLOWS[sign], Loss.AMOUNT, inputs, (weights * means).clip(min=1e-7) * watched, weights * spent
            )


def _shares_before(lags: Floats, limits: Floats) -> Floats:
    """The share of each span between the lags that lies before each limit."""
    return ((limits[:, None] - lags[:-1]) / np.diff(lags)).clip(0, 1)


def _drawn(episodes: Episodes, start: float, count: int, rng: np.random.Generator) -> tuple[Moments, Moments]:
    """Rows, and moments between them, from all the time since `start` for which episodes were watched."""
    line, grain = episodes.line, episodes.grain
    rows = np.flatnonzero(~episodes.final & (line.times >= start))
    rows = np.sort(rng.permutation(rows)[: int(_AT_ROWS * count)])
    stops = np.append(line.times[1:], 0.0)
    stops[line.last] = np.minimum(episodes.watch.until, episodes.limits - grain)
    begins = line.times.clip(min=start)
    lengths = (stops - begins).clip(min=0)
    passed, count = np.cumsum(lengths), (count - int(_AT_ROWS * count)) * bool(lengths.any())
    points = (np.arange(count) + rng.random(count)) * passed[-1] / max(count, 1)
    places = np.searchsorted(passed, points, "right").clip(max=len(passed) - 1)
    times = (stops[places] - (passed[places] - points)).clip(min=begins[places])
    return line.at_rows(rows), line.between(places, np.ceil(times / grain) * grain if grain else times)
