"""What all the members of a forecast share: its clock, its strata, its inputs and its grids of time."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Variable
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.landmarks import Landmarks
from valuefn.forecast.pace import Pace
from valuefn.forecast.till import Spending, Till
from valuefn.logs.timeline import Moments
from valuefn.survival.history import HistoryInputs
from valuefn.survival.outlook import Situations
from valuefn.survival.payoff import Payoff
from valuefn.survival.strata import Nested

_ARRAYS = ("grid", "spans", "lags", "marks", "mark_range")


@dataclass(frozen=True)
class Design:
    payoff: Payoff
    pace: Pace
    grain: float
    """The length of a day, if the log's times were whole days. Otherwise 0."""
    accrues: bool
    """Whether time is paid at each spell's own rate."""
    history: HistoryInputs | None
    strata: Nested
    mark_strata: Nested | None
    """None unless endings bring a reward, which is their *mark*."""
    marks: Floats
    """Equally likely marks, by stratum."""
    mark_range: Floats
    """The least mark, and how far the greatest lies above it."""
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
        spent = np.zeros((count, len(Spending._fields) if self.till else 0))
        if self.till and moments:
            spent = np.column_stack(self.till.spending(moments, self.pace, self.grain))
        return Landmarks(
            inputs=np.column_stack([inputs, idle]),
            times=times,
            idle=self.pace.lags(times - idle, idle).clip(min=0),
            ages=self.pace.lags(times - ages, ages),
            strata=self.strata(now.states),
            mark_strata=self.mark_strata(now.states) if self.mark_strata else np.zeros(count, np.int64),
            unpaid=np.full(count, now.idle is None and self.payoff.earned == "leaving"),
            rates=moments.rates
            if moments and self.accrues
            else np.full(count, np.nan if self.accrues else 1.0),
            spent=spent,
        )

    def at_moments(
        self, episodes: Episodes, now: Moments, at_rows: bool, whole: Bools | None = None
    ) -> Landmarks:
        """The landmarks at some moments of a log's own episodes, which are its rows or lie between them."""
        idle = now.times if episodes.late else None if at_rows else now.idle()
        states = episodes.states
        return self.landmarks(Situations(states[now.rows], np.zeros(len(now)), idle, (states, now), whole))

    def at_openings(self, episodes: Episodes) -> Landmarks:
        """The landmarks at which these episodes begin. Those that were entered late are taken at age 0."""
        line = episodes.line
        return self.at_moments(replace(episodes, late=False), line.at_rows(line.starts[:-1]), at_rows=True)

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

    def bundle(self) -> Bundle:
        plain = {name: vars(self)[name] for name in ("payoff", "history", "till")}
        data = {name: each and asdict(each) for name, each in plain.items()} | {
            "grain": self.grain,
            "accrues": self.accrues,
        }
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
            accrues=data["accrues"],
            history=HistoryInputs(**data["history"]) if data["history"] else None,
            strata=Nested.open(bundle.part("strata")),
            mark_strata=Nested.open(bundle.part("mark_strata")) if "mark_strata" in data else None,
            till=Till(**data["till"]) if data["till"] else None,
            **{name: bundle.arrays[name] for name in _ARRAYS},
        )
