"""A log's episodes as they were watched, and what they show to have followed any moment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.seeds import generator
from valuefn.core.transitions import States
from valuefn.core.validation import FOLDS
from valuefn.logs.log import Log
from valuefn.logs.timeline import Moments, Timeline
from valuefn.logs.watch import Watch


@dataclass(frozen=True)
class Episodes:
    states: States
    line: Timeline
    watch: Watch
    ends_on_row: bool
    """Whether a finished episode's last row is its ending. Otherwise rows are spells, which end later."""
    grain: float
    """The length of a day, if the times are whole days. Otherwise 0."""
    late: bool
    """Whether each episode is one spell, which came under watch at the age that its time gives."""
    folds: Ints
    """The member of a forecast that leaves each episode out."""
    lateness: Floats
    """How long after its date each episode is taken to end: a random part of the `grain`."""
    now: float
    """When the log ends. A whole day that has any row or ending was watched to its end."""

    @classmethod
    def of(cls, log: Log, seed: int) -> Self:
        assert log.timeline
        until, finished = log.watch.until, log.watch.finished
        latest = max(log.timeline.times.max(), until[finished].max(initial=-np.inf))
        return cls(
            states=log.data.states,
            line=log.timeline,
            watch=log.watch,
            ends_on_row=not log.columns.spells,
            grain=log.grain,
            late=log.entered is not None,
            folds=generator(seed, "forecast folds").permutation(log.count) % FOLDS,
            lateness=log.grain * generator(seed, "lateness").random(log.count),
            now=float(max(until.max(), latest + log.grain)),
        )

    def __len__(self) -> int:
        return len(self.watch.until)

    def take(self, episodes: Ints) -> Self:
        watch = Watch(self.watch.moment, self.watch.until[episodes], self.watch.finished[episodes])
        return replace(
            self,
            line=self.line.take(episodes),
            watch=watch,
            folds=self.folds[episodes],
            lateness=self.lateness[episodes],
        )

    def spaced(self, count: int) -> Self:
        """About this many of the episodes, evenly spaced."""
        return self.take(np.arange(0, len(self), 1 + len(self) // count))

    def before(self, moment: float) -> Self:
        """The episodes as an export at an earlier moment would have shown them."""
        begun = self.take(np.flatnonzero(self.line.began < moment))
        until = begun.watch.until
        watch = Watch(moment, until.clip(max=moment), begun.watch.finished & (until < moment))
        return replace(begun, line=begun.line.before(moment), watch=watch, now=moment)

    @cached_property
    def endings(self) -> Floats:
        """When each episode ended, or infinity."""
        return np.where(self.watch.finished, self.watch.until + self.lateness, np.inf)

    @cached_property
    def limits(self) -> Floats:
        """Until when each episode's ending would have been seen: the time of censoring."""
        until, finished, moment = self.watch.until, self.watch.finished, self.watch.moment
        if moment is None:
            return np.where(finished, np.inf, until)
        return np.where(finished | (until >= moment), self.now, until)

    @cached_property
    def final(self) -> Bools:
        """Which rows are themselves an ending."""
        final = np.zeros(len(self.line.rows), bool)
        final[self.line.last] = self.watch.finished & self.ends_on_row
        return final

    @property
    def marked(self) -> Bools:
        """The episodes whose last row's reward came with their ending."""
        return self.watch.finished & (self.ends_on_row or self.line.pays_at_end)

    def last_seen(self, episodes: Ints) -> Moments:
        """The moments at which these open episodes were last watched."""
        return self.line.between(self.line.last[episodes], self.limits[episodes])

    def open_at(self, moment: float) -> Moments:
        """The episodes that had begun before a moment, and were still watched at it."""
        going_on = np.minimum(self.endings, self.limits) > moment
        episodes = np.flatnonzero((self.line.began < moment) & going_on)
        times = np.full(len(episodes), moment)
        return self.line.between(self.line.latest(episodes, np.nextafter(times, -np.inf)), times)
