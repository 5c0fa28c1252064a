"""A model's values beside what came of them: at a log's rows, or for the episodes open at a moment."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.validation import along, completed_returns
from valuefn.errors import InputError
from valuefn.fitting.engine import Engine
from valuefn.fitting.task import payoff_of
from valuefn.logs.log import Log
from valuefn.logs.timeline import Moments
from valuefn.models.log_model import LogModel
from valuefn.survival.outcomes import completed, observed

Scored = tuple[Floats, Floats, list[str]]
"""Values, their returns, and notes."""
_COMPLETED = "The returns of unfinished episodes are completed by a separate fit to this log."
_NEARLY_WHOLE = 0.98


def by_rows(model: LogModel, log: Log, engine: Engine) -> Scored:
    """`engine` makes the fit that completes censored returns."""
    path, line = log.data.path(), log.timeline
    visits = along(model.function, log.data)[:, 0, 0].clip(*model.bounds)
    values, now = visits[path.places], line.at_states(log.data.state) if line else None
    if now and (model.informed or log.entered is not None):
        states = log.data.states
        values = model.corrected(states.take(now.rows), values, log.entries(log.data), (states, now))[0]
    if model.gamma == 1 and log.data.discount.all() and not engine.plan.horizon:
        note = (
            "No episode finishes, so the model completes the returns itself. "
            "That shows whether its values agree with each other, and not whether their level is right."
        )
        return values, log.data.returns(np.roll(visits, -1)[path.places]), [note]
    if not now or log.data.duration is None:
        reference = engine.reference()
        return (
            values,
            completed_returns(log.data.discounted(model.gamma), reference),
            [_COMPLETED] * bool(reference),
        )
    if model.outlook and model.outlook.attrition:
        return values, engine.default().folds.data.reward, [_COMPLETED]
    returns, notes = _returns(log, now, engine)
    return values, returns, notes


def as_of(model: LogModel, log: Log, moment: float, engine: Engine) -> Scored:
    """The open episodes' values, from the rows up to the moment, beside what the later rows show."""
    line = log.timeline
    if not line or model.remembers:
        raise InputError("--as-of needs a log with --time and no --next-state, and a model other than a gru.")
    episodes = np.flatnonzero((line.times[line.starts[:-1]] <= moment) & (log.watch.until > moment))
    if not len(episodes):
        raise InputError("No episode is open at --as-of and seen after it, so there is nothing to score.")
    times = np.full(len(episodes), moment)
    now = line.between(line.latest(episodes, times), times)
    if model.outlook and model.outlook.attrition and (horizon := model.outlook.payoff.horizon):
        whole = log.watch.finished[episodes] | (log.watch.until[episodes] - moment >= _NEARLY_WHOLE * horizon)
        if not whole.all():
            raise InputError(
                f"The log ends within the model's horizon of {horizon:,g} {log.unit.name} after --as-of. "
                "Give an earlier moment, or fit a shorter --horizon."
            )
        return _values(model, log, now), observed(now, log.watch, model.outlook.payoff)[0], []
    return _values(model, log, now), *_returns(log, now, engine)


def _values(model: LogModel, log: Log, now: Moments) -> Floats:
    states = log.data.states.take(now.rows)
    values = model.function.values(states[:])[:, 0].clip(*model.bounds)
    return model.corrected(states, values, now.idle(), (log.data.states, now))[0]


def _returns(log: Log, now: Moments, engine: Engine) -> tuple[Floats, list[str]]:
    payoff, line = payoff_of(log, engine.plan), now.timeline
    earned, discount = observed(now, log.watch, payoff)
    if not discount.any():
        return earned, []
    completions = _values(engine.default().model, log, line.between(line.last, log.watch.until))
    return completed(now, log.watch, payoff, completions), [_COMPLETED]
