"""Landmarks: moments of episodes, with all that is known at each."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.forecast.amounts import cancelled
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.pace import Pace
from valuefn.forecast.purchases import Pasts
from valuefn.logs.timeline import Moments, Timeline

_AT_ROWS = 0.35
"""The share of the landmarks to learn from that are rows. The others are drawn from all the time between."""


@dataclass(frozen=True)
class Landmarks:
    """What a forecast reads. Each array has one entry a landmark."""

    inputs: Floats
    """The state, then any history, and then the idle time."""
    times: Floats
    """NaN where the date is not known."""
    idle: Floats
    ages: Floats
    """This and `idle` are in operational time. An age is NaN where the episode's first row is not known."""
    strata: Ints
    mark_strata: Ints
    unpaid: Bools
    """Whether the latest row's own reward is still to come."""
    spending: Floats
    """The columns of `Pasts`, the number of purchases paid for, and the totals above and below 0."""

    def __len__(self) -> int:
        return len(self.idle)

    def take(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    @property
    def pasts(self) -> Pasts:
        return Pasts(*self.spending.T[:4])

    def paid(self, sign: int) -> tuple[Floats, Floats]:
        """The total of the amounts of this sign so far, and the number of purchases."""
        return self.spending[:, 5 if sign > 0 else 6], self.spending[:, 4]


@dataclass(frozen=True)
class Till:
    """How rows count as purchases."""

    occasion: float
    """Rows that follow each other within this time are one purchase."""
    reverses: bool
    """Whether an amount below 0 cancels an earlier one of its size."""

    @classmethod
    def of(cls, line: Timeline) -> Self:
        assert line.rewards is not None
        gaps = line.at_rows().gap()
        gaps = gaps[gaps > 0]
        rare = np.count_nonzero(line.rewards < 0) < np.count_nonzero(line.rewards > 0) / 4
        return cls(float(gaps.mean()) / 100 if len(gaps) else 0.0, bool(rare))

    def cancelled(self, line: Timeline) -> Bools:
        return cancelled(line) if self.reverses else np.zeros(len(line.rows), bool)

    def begins(self, line: Timeline) -> Bools:
        """Which rows begin a purchase. An episode's first row does, even if it was cancelled."""
        kept = ~self.cancelled(line)
        kept[line.starts[:-1]] = True
        rows, begins = np.flatnonzero(kept), np.zeros(len(kept), bool)
        begins[rows] = np.diff(line.times[rows], prepend=-np.inf) > self.occasion
        begins[line.starts[:-1]] = True
        return begins

    def spending(self, now: Moments, pace: Pace, grain: float) -> Floats:
        """The `spending` of landmarks. A purchase that is known only by its day is at the day's middle."""
        line = now.timeline
        assert line.rewards is not None
        begins, kept = self.begins(line), ~self.cancelled(line)
        repeats = begins.copy()
        repeats[line.starts[:-1]] = False
        latest = np.maximum.accumulate(np.where(begins, np.arange(len(begins)), 0))
        clock = pace.forward(line.times[latest] + grain / 2)
        gaps = np.where(repeats, np.diff(clock, prepend=0).clip(min=self.occasion), 0.0)
        arrived = line.between(now.places, now.times)
        columns = (
            now.count(repeats),
            arrived.decayed(gaps),
            arrived.decayed(np.log(gaps, out=np.zeros(len(gaps)), where=gaps > 0)),
            (pace.forward(now.times) - clock[now.places]).clip(min=0),
            now.decayed((begins & kept).astype(float)),
            now.decayed(kept * line.rewards.clip(min=0)),
            now.decayed(kept * -line.rewards.clip(max=0)),
        )
        return np.column_stack(columns)


def drawn(episodes: Episodes, start: float, count: int, rng: np.random.Generator) -> tuple[Moments, Moments]:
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
