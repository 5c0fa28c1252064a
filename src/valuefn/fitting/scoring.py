"""A model's values beside what came of them: at a log's rows, or for the episodes open at a moment."""

from typing import Any, NamedTuple

import numpy as np

from valuefn.batch.quantiles import QUANTILES, coverage
from valuefn.core.arrays import Floats
from valuefn.core.validation import along, completed_returns
from valuefn.errors import InputError
from valuefn.fitting.engine import Engine
from valuefn.fitting.task import payoff_of
from valuefn.forecast.outlook import ForecastOutlook
from valuefn.logs.log import Log
from valuefn.logs.timeline import Moments
from valuefn.models.log_model import LogModel
from valuefn.survival.outcomes import completed, observed
from valuefn.survival.outlook import Situations

_COMPLETED = "The returns of unfinished episodes are completed by a separate fit to this log."
_NEARLY_WHOLE = 0.98
_MOST_COMPLETED, _MOST_COVERED = 0.05, 100_000
"""Quantiles are scored if at most this share of the returns is completed, and on so many rows."""


class Scored(NamedTuple):
    values: Floats
    returns: Floats
    notes: list[str]
    quantiles: dict[str, Any] | None = None


def by_rows(model: LogModel, log: Log, engine: Engine) -> Scored:
    """`engine` makes the fit that completes censored returns."""
    data, path, line = log.data, log.data.path(), log.timeline
    visits = along(model.function, data)[:, 0, 0].clip(*model.bounds)
    values, now = visits[path.places], line.at_states(data.state) if line else None

    ends_in_step = isinstance(model.outlook, ForecastOutlook) and not (
        log.columns.ends_on_row or log.columns.spells
    )

    def situations(steps: slice) -> Situations:
        rows, entries = data.state[steps], log.entries(data)
        past = (data.states, line.at_states(rows)) if line else None
        idle = None if entries is None else entries[steps]
        whole = ~(data.boundary & ~data.censored)[steps] if ends_in_step else None
        return Situations(data.states[rows], visits[path.places[steps]], idle, past, whole)

    if now and (model.informed or log.entered is not None):
        values = model.corrected(situations(slice(None))).values
    if model.gamma == 1 and data.discount.all() and not engine.plan.horizon:
        note = (
            "No episode finishes, so the model completes the returns itself. "
            "That shows whether its values agree with each other, and not whether their level is right."
        )
        return Scored(values, data.returns(np.roll(visits, -1)[path.places]), [note])
    if engine.plan.horizon and now and data.duration is not None and not log.columns.time_to_go:
        return Scored(values, engine.default().folds.data.reward, [_COMPLETED])
    if not now or data.duration is None:
        reference, steps = engine.reference(), data.discounted(model.gamma)
        returns, unseen = completed_returns(steps, reference), steps.observed()[1]
    else:
        returns, unseen = _returns(log, now, engine)
    some = slice(None, None, 1 + len(data) // _MOST_COVERED)
    return Scored(
        values,
        returns,
        [_COMPLETED] * bool(unseen.any()),
        _coverage(model, situations(some), returns[some], unseen),
    )


def as_of(model: LogModel, log: Log, moment: float, engine: Engine) -> Scored:
    """The open episodes' values, from the rows up to the moment, beside what the later rows show."""
    line = log.timeline
    if not line or model.remembers:
        raise InputError("--as-of needs a log with --time and no --next-state, and a model other than a gru.")
    begins_day = bool(log.grain) and not moment % log.grain
    known = moment - log.grain / 2 if begins_day else moment  # a whole day's rows come after its start
    episodes = np.flatnonzero((line.began <= known) & (log.watch.until > known))
    if not len(episodes):
        raise InputError("No episode is open at --as-of and seen after it, so there is nothing to score.")
    times = np.full(len(episodes), moment)
    now = line.between(line.latest(episodes, times + known - moment), times)
    if model.outlook and not log.columns.time_to_go and (horizon := model.outlook.payoff.horizon):
        whole = log.watch.finished[episodes] | (log.watch.until[episodes] - moment >= _NEARLY_WHOLE * horizon)
        if not whole.all():
            raise InputError(
                f"The log ends within the model's horizon of {horizon:,g} {log.unit.name} after --as-of. "
                "Give an earlier moment, or fit a shorter --horizon."
            )
        returns, unseen = observed(now, log.watch, model.outlook.payoff, log.grain)[0], np.zeros(1)
    else:
        returns, unseen = _returns(log, now, engine)
    situations = _situations(model, log, now)
    notes, quantiles = [_COMPLETED] * bool(unseen.any()), _coverage(model, situations, returns, unseen)
    return Scored(model.corrected(situations).values, returns, notes, quantiles)


def _situations(model: LogModel, log: Log, now: Moments) -> Situations:
    return Situations(
        states := log.data.states[now.rows], model.values(states), now.idle(), (log.data.states, now)
    )


def _returns(log: Log, now: Moments, engine: Engine) -> tuple[Floats, Floats]:
    """The returns from these moments, and the discount on the part of each that a fit completed."""
    payoff, line = payoff_of(log, engine.plan), now.timeline
    earned, discount = observed(now, log.watch, payoff)
    if not discount.any():
        return earned, discount
    reference = engine.default().model
    completions = reference.corrected(
        _situations(reference, log, line.between(line.last, log.watch.until))
    ).values
    return completed(now, log.watch, payoff, completions), discount


def _coverage(model: LogModel, now: Situations, returns: Floats, unseen: Floats) -> dict[str, Any] | None:
    if not model.has_quantiles or not model.outlook or unseen.mean() > _MOST_COMPLETED:
        return None
    return coverage(
        model.outlook.quantiles(now, model.bounds, levels := np.array(QUANTILES)), returns, levels
    )
