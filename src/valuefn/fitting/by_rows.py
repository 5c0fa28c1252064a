"""Whether the default fit values a row by the forecast, which reads its history, or by its state alone."""

from dataclasses import replace

import numpy as np

from valuefn.core.predictor import Predictor
from valuefn.core.seeds import generator
from valuefn.core.validation import FOLDS, Folds, is_clear_gain, losses
from valuefn.fitting.task import FitTask

_SCORED = 8000


def is_better_by_rows(task: FitTask, folds: Folds, function: Predictor, seed: int) -> bool:
    """Whether the forecast is clearly better on held-out episodes. Under drift, only recent rows count."""
    selection = task.selection
    line = task.log.timeline
    data = task.data
    assert selection and line
    forecast = selection.forecast
    if len(forecast.members) < FOLDS or not forecast.design.history or forecast.design.accrues:
        return False
    if forecast.design.till:
        return True
    some = data.take_about(folds.order, 10 * _SCORED)
    recent = line.at_states(some.state).times > selection.episodes.now - 2 * (
        selection.chosen.half_life or np.inf
    )
    steps = np.sort(generator(seed, "by rows").permutation(np.flatnonzero(recent))[:_SCORED])
    now = line.at_states(some.state[steps])
    lasting = ~selection.episodes.final[now.places]
    steps, now = steps[lasting], line.at_rows(now.places[lasting])
    own, which = np.unique(now.episodes, return_inverse=True)
    sample = selection.episodes.take(own)
    places = now.places - line.starts[now.episodes] + sample.line.starts[which]
    at = forecast.design.at_moments(sample, sample.line.at_rows(places), at_rows=True)
    values = np.empty(len(at))
    for fold, member in enumerate(forecast.members):
        held = selection.episodes.folds[now.episodes] == fold
        values[held] = replace(forecast, members=[member]).means(at.take(held))
    returns = some.returns(function.values(some.states[some.next_state])[:, 0].clip(*task.bounds))[steps]
    plain = function.left_out(some.states[some.state[steps]], some.episode[steps])
    before, after = (
        losses(each.clip(*task.bounds), returns, task.log.schema.chance) for each in (plain, values)
    )
    return bool(len(steps)) and is_clear_gain(before, after, which)
