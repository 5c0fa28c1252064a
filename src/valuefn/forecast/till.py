"""How a log's rows count as purchases, and what each customer has spent by any moment."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.forecast.pace import Pace
from valuefn.forecast.purchases import Pasts
from valuefn.logs.clock import DAY
from valuefn.logs.timeline import Moments, Timeline

_UNEVEN = 0.07
"""The share by which months differ from their mean length."""


class Spending(NamedTuple):
    """Up to each of some moments. The first four are those of `Pasts`."""

    repeats: Floats
    span: Floats
    log_gaps: Floats
    idle: Floats
    paid: Floats
    """The number of purchases whose amounts are known."""
    gains: Floats
    losses: Floats
    """The total size of the amounts below 0, as `gains` is of those above."""

    @property
    def pasts(self) -> Pasts:
        return Pasts(self.repeats, self.span, self.log_gaps, self.idle)

    def total(self, sign: int) -> Floats:
        return self.gains if sign > 0 else self.losses

    def take(self, rows: Any) -> "Spending":
        return Spending(*(each[rows] for each in self))


@dataclass(frozen=True)
class Till:
    """How rows count as purchases."""

    occasion: float
    """Rows that follow each other within this time are one purchase."""
    reverses: bool
    """Whether an amount below 0 cancels an earlier one of its size."""
    period: float = 0.0
    """The time between the log's dates, if they are months or more apart."""

    @classmethod
    def of(cls, line: Timeline) -> Self:
        assert line.rewards is not None
        gaps = line.at_rows().gap()
        gaps = gaps[gaps > 0]
        rare = np.count_nonzero(line.rewards < 0) < np.count_nonzero(line.rewards > 0) / 4
        steps = np.diff(np.unique(line.times))
        monthly = line.seconds and len(steps) > 2 and steps.min() * line.seconds > 27 * DAY
        period = float(steps[steps < 1.5 * steps.min()].mean()) if monthly else 0.0
        return cls(float(gaps.mean()) / 100 if len(gaps) else 0.0, bool(rare), period)

    def rounded(self, spans: Floats) -> Floats:
        """Spans from one of the log's dates, rounded up to whole periods, if it has any."""
        return np.ceil(spans / self.period - _UNEVEN).clip(min=0) * self.period if self.period else spans

    def cancelled(self, line: Timeline) -> Bools:
        return _cancelled(line) if self.reverses else np.zeros(len(line.rows), bool)

    def begins(self, line: Timeline) -> Bools:
        """Which rows begin a purchase. An episode's first row does, even if it was cancelled."""
        kept = ~self.cancelled(line)
        kept[line.starts[:-1]] = True
        rows, begins = np.flatnonzero(kept), np.zeros(len(kept), bool)
        begins[rows] = np.diff(line.times[rows], prepend=-np.inf) > self.occasion
        begins[line.starts[:-1]] = True
        return begins

    def spending(self, now: Moments, pace: Pace, grain: float) -> Spending:
        """A purchase that is known only by its day is at the day's middle."""
        line = now.timeline
        assert line.rewards is not None
        begins, kept = self.begins(line), ~self.cancelled(line)
        repeats = begins.copy()
        repeats[line.starts[:-1]] = False
        latest = np.maximum.accumulate(np.where(begins, np.arange(len(begins)), 0))
        clock = pace.forward(line.times[latest] + grain / 2)
        gaps = np.where(repeats, np.diff(clock, prepend=0).clip(min=self.occasion), 0.0)
        idle = (pace.forward(now.times) - clock[now.places]).clip(min=0)
        idle = (self.rounded(idle) - self.period / 2).clip(
            min=0
        )  # only a date of the log can pass in silence
        arrived = line.between(now.places, now.times)
        return Spending(
            repeats=now.count(repeats),
            span=arrived.decayed(gaps),
            log_gaps=arrived.decayed(np.log(gaps, out=np.zeros(len(gaps)), where=gaps > 0)),
            idle=idle,
            paid=now.decayed((begins & kept).astype(float)),
            gains=now.decayed(kept * line.rewards.clip(min=0)),
            losses=now.decayed(kept * -line.rewards.clip(max=0)),
        )


def _cancelled(line: Timeline) -> Bools:
    """The rows whose amount a later row of their episode takes back, and those later rows."""
    assert line.rewards is not None
    rewards = line.rewards
    found = np.zeros(len(rewards), bool)
    own = np.flatnonzero(np.isin(line.episode, line.episode[rewards < 0]))
    own = own[np.lexsort((np.abs(rewards[own]), line.episode[own]))]
    earlier, later = own[:-1], own[1:]
    pairs = (line.episode[earlier] == line.episode[later]) & (rewards[earlier] == -rewards[later])
    pairs &= rewards[earlier] > 0
    found[earlier[pairs]] = found[later[pairs]] = True
    return found
