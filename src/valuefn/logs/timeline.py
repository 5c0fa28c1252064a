"""A log's rows in time, and what is known of an episode's past at any moment."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.returns import lambda_returns

_DAY = 86400.0


@dataclass(frozen=True)
class Timeline:
    """Rows by episode and time. Arrays have one entry a row in that order, unless they say otherwise."""

    rows: Ints
    """Where each is among the states."""
    starts: Ints
    """Where each episode begins, with the number of rows as a last entry."""
    times: Floats
    """In the log's unit. Without a time column they count rows."""
    rewards: Floats | None
    """What was earned at each row."""
    on_arrival: bool
    """Whether a row's reward is known on reaching it."""
    seconds: float | None
    """How many make one unit, if the times are dates."""
    aged: bool = False
    """Whether the times are ages, so that episodes begin at 0 and not at their first rows."""
    rates: Floats | None = None
    """What each row earns in a unit of time, where spells earn as they go."""
    pays_at_end: bool = False
    """Whether rows are spells whose reward is their outcome, which comes when they end."""

    @cached_property
    def episode(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def last(self) -> Ints:
        """Each episode's last row."""
        return self.starts[1:] - 1

    @property
    def began(self) -> Floats:
        """The time of each episode's first row."""
        return self.times[self.starts[:-1]]

    def latest(self, episodes: Ints, times: Floats) -> Ints:
        """The last row of each of these episodes by its time, or else the one before its first."""
        keys, distinct = self._keys
        asked = episodes * (len(distinct) + 1) + np.searchsorted(distinct, times, "right")
        return np.searchsorted(keys, asked, "right") - 1

    @cached_property
    def _keys(self) -> tuple[Ints, Floats]:
        distinct, ranks = np.unique(self.times, return_inverse=True)
        return self.episode * (len(distinct) + 1) + ranks + 1, distinct

    def take(self, episodes: Ints) -> "Timeline":
        """These episodes alone."""
        lengths = np.diff(self.starts)[episodes]
        starts = np.append(0, lengths.cumsum())
        places = np.arange(starts[-1]) + np.repeat(self.starts[episodes] - starts[:-1], lengths)
        return self._of(places, starts)

    def _of(self, places: Ints | Bools, starts: Ints) -> "Timeline":
        rewards, rates = (None if each is None else each[places] for each in (self.rewards, self.rates))
        own = replace(self, rows=self.rows[places], starts=starts, times=self.times[places])
        return replace(own, rewards=rewards, rates=rates)

    def before(self, moment: float) -> "Timeline":
        """The rows before a moment, by which every episode must have begun."""
        kept = self.times < moment
        return self._of(kept, np.append(0, np.cumsum(kept))[self.starts])

    def at_rows(self, places: Ints | None = None) -> "Moments":
        places = np.arange(len(self.rows)) if places is None else places
        return Moments(self, places, self.times[places], self.on_arrival)

    def at_states(self, states: Ints | slice) -> "Moments":
        """The moments of rows that are given by their places among the states."""
        places = np.empty_like(self.rows)
        places[self.rows] = np.arange(len(places))
        return self.at_rows(places[states])

    def between(self, places: Ints, times: Floats) -> "Moments":
        """Moments after these rows, and before any that follow them."""
        return Moments(self, places, times, True)


@dataclass(frozen=True)
class Moments:
    """Points in episodes. Each method gives one number a moment, from its episode's rows so far.

    A column or a mask that they take has one entry for each row of the timeline, in its order.
    """

    timeline: Timeline
    places: Ints
    """The latest row at each."""
    times: Floats
    paid: bool
    """Whether the latest row's own reward has been earned."""

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def episodes(self) -> Ints:
        return self.timeline.episode[self.places]

    @cached_property
    def _first(self) -> Ints:
        return self.timeline.starts[self.episodes]

    @property
    def rows(self) -> Ints:
        return self.timeline.rows[self.places]

    @property
    def rates(self) -> Floats:
        """What a unit of time is worth: 1, unless spells earn as they go."""
        return np.ones(len(self)) if self.timeline.rates is None else self.timeline.rates[self.places]

    def idle(self) -> Floats:
        return self.times - self.timeline.times[self.places]

    def step(self) -> Floats:
        return (self.places - self._first).astype(float)

    def elapsed(self) -> Floats:
        return self.times - (0.0 if self.timeline.aged else self.timeline.times[self._first])

    def gap(self) -> Floats:
        """The time between the latest row and the one before it."""
        return self.timeline.times[self.places] - self.previous(self.timeline.times, np.nan)

    def weekday(self) -> Floats:
        """0 is Monday."""
        return (self._seconds // _DAY + 3) % 7

    def hour(self) -> Floats:
        return self._seconds % _DAY // 3600

    @property
    def _seconds(self) -> Floats:
        return np.round(self.times * (self.timeline.seconds or 0.0), 3)

    def previous(self, column: Array, missing: float) -> Array:
        return np.where(self.places > self._first, column[self.places - 1], missing)

    def last_known(self, column: Array, known: Bools, missing: float) -> Array:
        """The column's value in the latest row that is `known`."""
        latest = np.maximum.accumulate(np.where(known, np.arange(len(known)), -1))[self.places]
        return np.where(latest >= self._first, column[latest], missing)

    def count(self, mask: Bools) -> Floats:
        sums = np.append(0, np.cumsum(mask))
        return (sums[self.places + 1] - sums[self._first]).astype(float)

    def since(self, mask: Bools) -> Floats:
        """The time since the latest row that matches, or NaN if none has."""
        return self.times - self.last_known(self.timeline.times, mask, np.nan)

    def changed(self, column: Array) -> Floats:
        """The time since the column took its present value."""
        before = np.roll(column, 1)
        changes = (column != before) & ((column == column) | (before == before))
        changes[self.timeline.starts[:-1]] = True
        return self.since(changes)

    def total(self, window: float = np.inf) -> Floats:
        """The reward earned so far, or within the last `window` of time."""
        total = self.decayed(self.timeline.rewards)
        if window < np.inf:
            before = np.minimum(
                self.timeline.latest(self.episodes, self.times - window), self.places - (not self.paid)
            )
            earlier = self.timeline.between(np.maximum(before, self._first), self.times).decayed(
                self.timeline.rewards
            )
            total -= earlier * (before >= self._first)
        return total

    def decayed(self, amounts: Floats | None, half_life: float = np.inf) -> Floats:
        """The sum of these amounts so far, each halved with every `half_life` since its row."""
        line = self.timeline
        amounts = np.zeros(len(line.rows)) if amounts is None else amounts
        fading = 0.5 ** (np.diff(line.times, prepend=0).clip(min=0) / half_life)
        fading[line.starts[:-1]] = 0.0
        ones = np.ones(len(fading))
        sums = lambda_returns(amounts[::-1].copy(), fading[::-1].copy(), ones, ones)[::-1]
        own = sums[self.places] if self.paid else (fading * np.roll(sums, 1))[self.places]
        return own * 0.5 ** (self.idle() / half_life)
