"""A sample of a log as steps from moment to moment, whose states are the inputs of a forest."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.predictor import Predictor
from valuefn.core.returns import Bounds
from valuefn.core.transitions import States, Transitions, Variable
from valuefn.fitting.task import FitTask
from valuefn.logs.log import Log
from valuefn.logs.timeline import Moments
from valuefn.survival.outlook import Situations
from valuefn.survival.subdivision import AT_ROW, subdivided
from valuefn.survival.waiting import WaitingOutlook

_THINNED, _SAMPLED_EPISODES = 5, 200
"""Up to so many times the steps wanted are taken and merged, or more to have so many episodes."""
_LEAST_EPISODES, _STRETCHES, _LEAST_STRETCH = 10, 100, 20
_TESTED = 0.3
_OVERFITTED = 1.02
"""Held-out values are the input if their squared error is this many times that of the fit's own."""


@dataclass(frozen=True)
class MomentSample:
    data: Transitions
    """Its last two state columns are the idle time and the value. With history, that comes before them."""
    tested: Bools
    """The episodes, the latest if there are dates, on which a forest of the others is tested."""

    @classmethod
    def of(
        cls,
        task: FitTask,
        order: Ints,
        outlook: WaitingOutlook,
        function: Predictor,
        most: int,
        rng: np.random.Generator,
    ) -> Self | None:
        """About so many steps, of the first episodes in this order. None if too few and too short."""
        log, data = task.log, _steps(task, order, most, rng)
        rows, idle = data.states.columns
        values, inputs = _values(function, log, data, task.bounds), []
        for waiting in (False, True):
            own, past = np.flatnonzero((idle != AT_ROW) == waiting), None
            if outlook.history:
                past = log.data.states, _moments(log, rows[own], idle[own] if waiting else None)
            situations = Situations(
                log.data.states[rows[own]], values[own], idle[own] if waiting else None, past
            )
            inputs.append(outlook.inputs(situations, task.bounds, informed=bool(outlook.history)).T)
        back = np.argsort(np.argsort(idle != AT_ROW, kind="stable"))
        columns = [np.concatenate(pair)[back] for pair in zip(*inputs, strict=True)]
        known = [*log.schema.variables]
        known += [known[place] for place in (outlook.history.changing if outlook.history else ())]
        data = replace(data, states=States((*known, *[Variable("")] * (len(columns) - len(known))), columns))
        dated = log.began is not None and len(log.began) == len(order) and data.episodes >= _LEAST_EPISODES
        if data.episodes < _LEAST_EPISODES:
            data = data.cut(max(_LEAST_STRETCH, len(data) // _STRETCHES))
        if (count := data.episodes) < _LEAST_EPISODES:
            return None
        began = log.began[order[:count]] if log.began is not None and dated else np.zeros(count)
        ranks = np.argsort(np.lexsort((rng.random(count), began))) / count
        return cls(data, ranks >= 1 - _TESTED)

    @property
    def waiting(self) -> Bools:
        """Which steps begin between rows."""
        return self.data.states.columns[-2][self.data.state] != AT_ROW

    def without_history(self, columns: int) -> Self:
        """With only so many state columns before the last two."""
        states, kept = self.data.states, [*range(columns), -2, -1]
        states = States(tuple(states.variables[i] for i in kept), [states.columns[i] for i in kept])
        return replace(self, data=replace(self.data, states=states))


def _steps(task: FitTask, order: Ints, most: int, rng: np.random.Generator) -> Transitions:
    """Each state is a row of the log's, and its idle time. There are as many between rows as at them."""
    some = task.log.data.take_about(order, _THINNED * most, _SAMPLED_EPISODES)
    some = some.take(np.arange(min(some.episodes, most // (1 if some.duration is None else 2))))
    data = subdivided(some, task.payoff, task.log.entries(some), min(len(some), _THINNED * most), rng)
    if len(data) > most:
        data = data.thinned(rng.random(len(data)) < max(most - data.episodes, most / 2) / len(data))
    return data.compact()


def _values(function: Predictor, log: Log, data: Transitions, bounds: Bounds) -> Floats:
    """One for each of these states. A function that has overfitted would make the outcomes look too sure."""
    rows, idle = data.states.columns
    places = data.by_state(data.episode)
    rows, firsts, back = np.unique(rows, return_index=True, return_inverse=True)
    states = log.data.states[rows]
    own, left_out = (
        each.clip(*bounds)[back]
        for each in (function.values(states)[:, 0], function.left_out(states, places[firsts]))
    )
    returns, at_rows = data.returns(own[data.next_state]), idle[data.state] == AT_ROW
    errors = [np.sum((each[data.state] - returns)[at_rows] ** 2) for each in (own, left_out)]
    return left_out if errors[1] > _OVERFITTED * errors[0] else own


def _moments(log: Log, rows: Ints, idle: Floats | None) -> Moments:
    assert log.timeline
    now = log.timeline.at_states(rows)
    return now if idle is None else log.timeline.between(now.places, now.times + idle)
