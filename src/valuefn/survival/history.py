"""The inputs from an episode's past that `fit` tries unasked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats, largest
from valuefn.core.transitions import States
from valuefn.logs.timeline import Moments, Timeline

_MOST_COLUMNS, _MOST_LABELS = 5, 16
_SAMPLE = 200_000


@dataclass(frozen=True)
class HistoryInputs:
    """Inputs made of the state, the clock, the rewards so far, and the past of the columns that change."""

    changing: Sequence[int] = ()
    """The state columns that change most often within an episode."""
    counted: Sequence[tuple[int, int]] = ()
    """The labels, by column and code, whose rows are counted and timed."""
    scale: float = 1.0
    """A typical span of time, which sets how fast moving totals fade."""
    rewarded: bool = False
    """Whether rewards come before an episode's end."""
    width: int = 0
    """How many inputs there are."""

    @classmethod
    def of(cls, states: States, timeline: Timeline, scale: float) -> Self:
        rows, inner = timeline.rows[:_SAMPLE], np.diff(timeline.episode[:_SAMPLE]) == 0
        own = [i for i, each in enumerate(states.variables) if not each.name.startswith("@")]
        changes = {
            i: np.count_nonzero(np.diff(np.nan_to_num(states.columns[i][rows], nan=-1e300))[inner])
            for i in own
        }
        changing = sorted((i for i in own if changes[i]), key=lambda i: -changes[i])[:_MOST_COLUMNS]
        labelled = sorted(i for i in changing if states.variables[i].labels is not None)
        counts = [(i, np.bincount(states.columns[i][rows].clip(min=0))) for i in labelled[:1]]
        counted = [(i, code) for i, each in counts for code in largest(each, _MOST_LABELS).tolist()]
        rewarded = timeline.rewards is not None and bool(np.delete(timeline.rewards, timeline.last).any())
        found = cls(changing, counted, scale, rewarded)
        return replace(found, width=found.inputs(states, timeline.take(np.arange(1)).at_rows()).shape[1])

    def unknown(self, states: Floats) -> Floats:
        """The `inputs` of states whose history is not known."""
        found = np.full((len(states), self.width), np.nan)
        found[:, : states.shape[1]] = states
        found[:, states.shape[1] : states.shape[1] + len(self.changing)] = -1.0
        return found

    def inputs(self, states: States, now: Moments) -> Floats:
        """One row a moment: the state, the earlier values of the columns that change, and then numbers."""
        line, found = now.timeline, [column[now.rows] for column in states.columns]
        numbers = [
            now.elapsed(),
            now.step(),
            now.gap(),
            *([now.weekday(), now.hour()] if line.seconds else []),
        ]
        if self.rewarded:
            numbers += [now.total(), now.decayed(line.rewards, self.scale / 3)]
        for place in self.changing:
            labelled, column = states.variables[place].labels is not None, states.columns[place][line.rows]
            found.append(now.previous(column, -1 if labelled else np.nan))
            numbers.append(now.changed(column))
            if not labelled:
                numbers.append(now.last_known(column, ~np.isnan(column), np.nan))
        for place, code in self.counted:
            matches = states.columns[place][line.rows] == code
            numbers += [now.count(matches), now.since(matches)]
        return np.array(found + numbers, float).T
