"""The inputs from an episode's past that `fit` tries unasked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.transitions import States, Variable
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
        counted = [
            (i, code)
            for i, each in counts
            for code in np.argsort(-each, kind="stable")[:_MOST_LABELS].tolist()
        ]
        return cls(changing, counted, scale)

    def inputs(self, states: States, now: Moments) -> States:
        """For trees: the state, and then each input, with one row a moment."""
        line = now.timeline
        found = [
            (each, column[now.rows]) for each, column in zip(states.variables, states.columns, strict=True)
        ]
        numbers = {"@idle": now.idle(), "@elapsed": now.elapsed(), "@step": now.step(), "@since": now.gap()}
        if line.seconds:
            numbers |= {"@weekday": now.weekday(), "@hour": now.hour()}
        if line.rewards is not None:
            numbers |= {"@total": now.total(), "@recent": now.decayed(line.rewards, self.scale / 3)}
        for place in self.changing:
            name, labels = states.variables[place].name, states.variables[place].labels
            column = states.columns[place][line.rows]
            found.append(
                (Variable(f"@previous:{name}", labels), now.previous(column, -1 if labels else np.nan))
            )
            numbers[f"@since:{name}"] = now.changed(column)
            if labels is None:
                numbers[f"@last:{name}"] = now.last_known(column, ~np.isnan(column), np.nan)
        for place, code in self.counted:
            variable, matches = states.variables[place], states.columns[place][line.rows] == code
            label = f"{variable.name}={variable.show(code)}"
            numbers |= {f"@count:{label}": now.count(matches), f"@since:{label}": now.since(matches)}
        variables, columns = zip(*found, *((Variable(name), x) for name, x in numbers.items()), strict=True)
        return States(variables, columns)
