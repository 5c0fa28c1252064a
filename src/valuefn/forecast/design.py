"""What all the members of a forecast share: its clock, its strata, its inputs and its grids of time."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import States, Variable
from valuefn.forecast.landmarks import Landmarks, Till
from valuefn.forecast.pace import Pace
from valuefn.logs.timeline import Moments
from valuefn.survival.history import HistoryInputs
from valuefn.survival.outlook import Situations
from valuefn.survival.payoff import Payoff
from valuefn.survival.strata import Nested

_ARRAYS = ("grid", "spans", "lags", "marks")


@dataclass(frozen=True)
class Design:
    payoff: Payoff
    pace: Pace
    grain: float
    """The length of a day, if the log's times were whole days. Otherwise 0."""
    history: HistoryInputs | None
    strata: Nested
    mark_strata: Nested | None
    """None unless endings bring a reward, which is their *mark*."""
    marks: Floats
    """Equally likely marks, by stratum."""
    till: Till | None
    """None unless rewards come before an ending."""
    grid: Floats
    """The lags, in operational time, at which a forecast is computed."""
    spans: Floats
    """Those of them that part the spans of the boosted hazard and marks."""
    lags: Floats
    """Those that part the spans of purchases."""

    def landmarks(self, now: Situations) -> Landmarks:
        count, moments = len(now.states), now.past[1] if now.past else None
        idle = np.zeros(count) if now.idle is None else now.idle
        times = moments.times if moments else np.full(count, np.nan)
        inputs = self.history.unknown(now.states) if self.history else now.states
        if self.history and now.past and (now.whole is None or now.whole.any()):
            known = self.history.inputs(*now.past)
            inputs = known if now.whole is None else np.where(now.whole[:, None], known, inputs)
        ages = moments.elapsed() if moments and self.history else np.full(count, np.nan)
        ages = ages if now.whole is None else np.where(now.whole, ages, np.nan)
        spending = np.zeros((count, 7 if self.till else 0))
        if self.till and moments:
            spending = self.till.spending(moments, self.pace, self.grain)
        return Landmarks(
            inputs=np.column_stack([inputs, idle]),
            times=times,
            idle=self.pace.lags(times - idle, idle).clip(min=0),
            ages=self.pace.lags(times - ages, ages),
            strata=self.strata(now.states),
            mark_strata=self.mark_strata(now.states) if self.mark_strata else np.zeros(count, np.int64),
            unpaid=np.full(count, now.idle is None and self.payoff.earned == "leaving"),
            spending=spending,
        )

    def variables(self, state: tuple[Variable, ...], width: int) -> tuple[Variable, ...]:
        """Those of a booster's inputs, of which the first are the state's and the rest numbers."""
        known = [*state, *(state[place] for place in (self.history.changing if self.history else ()))]
        return (*known, *[Variable("")] * (width - len(known)))

    @cached_property
    def span_of_cell(self) -> Ints:
        """For each cell of the grid, the span that it lies in."""
        return np.searchsorted(self.spans, self.grid[:-1], "right") - 1

    @cached_property
    def spread(self) -> Floats:
        """The share of each span of purchases that lies in each cell of the grid."""
        passed = (self.grid - self.lags[:-1, None]) / np.diff(self.lags)[:, None]
        return np.diff(passed.clip(0, 1), axis=1)

    @cached_property
    def mark_range(self) -> tuple[float, float]:
        """The least mark, and how far the greatest lies above it."""
        low = float(self.marks.min())
        return low, float(self.marks.max()) - low or 1.0

    def bundle(self) -> Bundle:
        plain = {name: vars(self)[name] for name in ("payoff", "history", "till")}
        data = {name: each and asdict(each) for name, each in plain.items()} | {"grain": self.grain}
        return Bundle(data, {name: vars(self)[name] for name in _ARRAYS}).joined(
            pace=self.pace.bundle(),
            strata=self.strata.bundle(),
            mark_strata=self.mark_strata.bundle() if self.mark_strata else None,
        )

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        data = bundle.data
        return cls(
            payoff=Payoff(**data["payoff"]),
            pace=Pace.open(bundle.part("pace")),
            grain=data["grain"],
            history=HistoryInputs(**data["history"]) if data["history"] else None,
            strata=Nested.open(bundle.part("strata")),
            mark_strata=Nested.open(bundle.part("mark_strata")) if "mark_strata" in data else None,
            till=Till(**data["till"]) if data["till"] else None,
            **{name: bundle.arrays[name] for name in _ARRAYS},
        )


def situations(states: States, now: Moments, idle: Floats | None, whole: Bools | None = None) -> Situations:
    """Some moments of a log's own episodes. A forecast does not read the values of their states."""
    return Situations(states[now.rows], np.zeros(len(now)), idle, (states, now), whole)
