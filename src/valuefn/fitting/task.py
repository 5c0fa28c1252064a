"""From a log and a plan to the transitions that a method learns from: discounted, with silence counted."""

from dataclasses import dataclass, replace

import numpy as np

from valuefn.batch import defaults
from valuefn.batch.equations import Equations
from valuefn.batch.sums import Target
from valuefn.core.arrays import Floats, largest
from valuefn.core.predictor import Predictor
from valuefn.core.returns import Bounds
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import Folds
from valuefn.errors import InputError
from valuefn.fitting.ambiguity import check_watched
from valuefn.fitting.completion import completed, first_visits
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.outlook import ForecastOutlook
from valuefn.forecast.selection import Selection, select
from valuefn.logs.log import Log
from valuefn.methods.fitting import FitPlan
from valuefn.survival.outlook import Outlook
from valuefn.survival.payoff import Payoff
from valuefn.survival.strata import Strata
from valuefn.survival.waiting import WaitingOutlook
from valuefn.survival.waits import Waits, imputed

_CONTINUING_GAMMA = 0.99
_FEW_ENDS = 20
_SAMPLE_STEPS = 200_000
_USUAL_HORIZON = "1year"
"""For rewards on dates, where no episode ends."""
_STUCK = 5.0
"""A silence this many times as long as nearly every wait that ended is no ordinary wait."""
_NAMED_STATES = 5


@dataclass(frozen=True)
class FitTask:
    log: Log
    data: Transitions
    bounds: Bounds
    outlook: Outlook
    notes: list[str]
    selection: Selection | None = None
    """How the forecast was chosen, if there is one."""

    @property
    def payoff(self) -> Payoff:
        return self.outlook.payoff


def payoff_of(log: Log, plan: FitPlan) -> Payoff:
    """γ is 1 by default, or 0.99 a row if no episode terminates and there is no calendar for a horizon.

    With actions it is also 0.99 if fewer than 20 terminate, and fewer than do not. Those are too few to
    share between choosing a policy and evaluating it.
    """
    columns, gamma, finished = log.columns, plan.gamma, log.count - log.unfinished
    per, horizon = (
        None if text is None else log.unit.amount(text, flag)
        for text, flag in ((plan.gamma_per, "--gamma-per"), (plan.horizon, "--horizon"))
    )
    if (per or horizon) and log.data.duration is None:
        raise InputError("--horizon and --gamma-per count time, so they need --time, and no --next-state.")
    if columns.outcome and (horizon or not finished):
        raise InputError(
            "--outcome is how an episode ends, however late, so it takes no --horizon."
            if horizon
            else "No episode finishes with an outcome on its last row. Check --outcome and --terminal."
        )
    if per and not (gamma and gamma < 1):
        raise InputError(
            "--gamma-per needs a --gamma between 0 and 1, which applies for each such unit of time."
        )
    if horizon and not per and gamma not in (None, 1):
        raise InputError(
            "Within a --horizon, time discounts and rows do not. Add --gamma-per, or leave out --gamma."
        )
    endless = bool(log.data.discount.all())
    timed = (bool(columns.time_to_go) and not columns.counts_rows) or columns.accrues
    if endless and gamma is None and not (horizon or columns.time_to_go):
        dated = log.timeline and log.timeline.seconds and log.watch.moment is not None
        horizon = log.unit.amount(_USUAL_HORIZON, "--horizon") if dated else None
    if endless and not horizon and (gamma == 1 or (gamma is None and columns.time_to_go)):
        raise InputError(
            "No episode finishes, so the log cannot say how much is to come in all. "
            "Check --terminal, or pass a --horizon, or a --gamma below 1 for a discounted value."
        )
    scarce = plan.choosing and finished < min(_FEW_ENDS, log.unfinished)
    usual = _CONTINUING_GAMMA if (endless or scarce) and not horizon else 1.0
    return Payoff(
        "time" if timed else columns.reward_on if columns.reward else "leaving",
        usual if gamma is None else gamma,
        per,
        horizon,
    )


def prepare(log: Log, plan: FitPlan) -> FitTask:
    """The task of learning state values."""
    payoff, data = payoff_of(log, plan), log.data
    bounds = (0.0, 1.0) if log.schema.chance else payoff.bounds(data)
    if data.duration is None:
        return FitTask(log, payoff.discounted(data), bounds, WaitingOutlook(payoff), [])
    notes = stuck_notes(log)
    check_watched(log, payoff)
    if not has_forecast(log, payoff):
        if log.columns.accrues:
            raise InputError(
                "A spell's --reward is discounted by time, on one machine. Add --gamma-per, and no --ray."
            )
        if payoff.horizon:
            raise InputError(
                "A --horizon needs the whole log on one machine. Leave out --ray, or use --gamma-per."
            )
        steps, waits = _bootstrapped(log, payoff, bounds, plan.seed)
        return FitTask(log, steps, bounds, WaitingOutlook(payoff, waits), notes)
    selection = select(Episodes.of(log, plan.seed), payoff, plan.seed)
    steps, doubt = completed(log, selection)
    if not plan.automatic and _can_bootstrap(selection):
        steps = _bootstrapped(log, payoff, bounds, plan.seed)[0]
    elif plan.automatic and selection.forecast.design.till:
        steps = first_visits(steps)
    outlook = ForecastOutlook(payoff, selection.forecast, doubt=doubt)
    return FitTask(log, steps, _widened(bounds, selection), outlook, notes, selection)


def _bootstrapped(log: Log, payoff: Payoff, bounds: Bounds, seed: int) -> tuple[Transitions, Waits | None]:
    """The discounted steps, in which each silence bootstraps from its own state."""
    if not log.data.silent.any() and log.entered is None:
        return payoff.discounted(log.data), None
    sample = _sample(log.data, seed)
    waits = Waits.of(strata_of(sample), sample, _pilot(sample, payoff, bounds), payoff, log.entries(sample))
    return waits.completed(log.data, payoff, log.entries(log.data)), waits


def _can_bootstrap(selection: Selection) -> bool:
    """Whether a named method can complete a silence by its own values: the log shows how episodes end."""
    design = selection.forecast.design
    if design.payoff.horizon or design.till or design.accrues or selection.forecast.cures:
        return False
    return bool(np.isinf(selection.window) and selection.openings.pooled().determined(design.payoff)[0])


def has_forecast(log: Log, payoff: Payoff) -> bool:
    """Whether the value is one of time ahead on a calendar, and not a sum that is counted by rows."""
    line = log.timeline
    if not line or log.data.duration is None or payoff.row_discount < 1:
        return False
    if payoff.earned == "time" or payoff.horizon or payoff.per:
        return True
    assert line.rewards is not None
    return not np.delete(line.rewards, line.last[log.watch.finished]).any()


def _widened(bounds: Bounds, selection: Selection) -> Bounds:
    """The range of a return, given that an episode may earn nothing more, or buy without limit."""
    forecast = selection.forecast
    if (rates := selection.episodes.line.rates) is not None:
        return -np.inf if rates.min() < 0 else 0.0, np.inf
    if forecast.design.till:
        signs = forecast.members[0].amounts
        low, high = min(bounds[0], 0.0), max(bounds[1], 0.0)
        return -np.inf if -1 in signs else low, np.inf if 1 in signs else high
    if forecast.cures or forecast.design.payoff.horizon:
        return min(bounds[0], 0.0), max(bounds[1], 0.0)
    return bounds


def prepare_actions(log: Log, data: Transitions, plan: FitPlan) -> FitTask:
    """The task of choosing among these steps' actions. They are discounted by time, and not yet by row."""
    payoff = payoff_of(log, plan)
    unmarked = not (log.columns.episode or log.columns.time or log.unfinished)
    if log.count == 1 and unmarked and plan.gamma is None:
        raise InputError(
            "With no --episode, the whole log is one episode. If each row is a case of its own, name its key "
            "with --episode, or use --outcome for --reward. If the rows are one long run, pass --gamma."
        )
    if data.duration is None:
        return FitTask(log, data, data.bounds, WaitingOutlook(payoff), [])
    if not log.columns.outcome:
        check_watched(log, payoff)
    if payoff.horizon or (payoff.per and payoff.earned != "time" and data.silent.any()):
        return _with_forecast(log, data, payoff, plan.seed)
    sample = _sample(data, plan.seed).without_actions()
    strata = strata_of(sample)
    waits = Waits.of(strata, sample, _pilot(sample, payoff, (-np.inf, np.inf)), payoff)
    if data.silent.any() and not data.silent.all():
        groups = strata(data.states[data.state]) * data.actions + data.action
        data = imputed(data, groups, payoff, generator(plan.seed, "silences"))
    data = payoff.by_time().discounted(data)
    return FitTask(log, data, data.bounds, WaitingOutlook(payoff, waits), stuck_notes(log))


def _with_forecast(log: Log, data: Transitions, payoff: Payoff, seed: int) -> FitTask:
    """What was not watched comes from a forecast, which has each row's action among its inputs."""
    assert log.actions
    if not has_forecast(log, payoff):
        raise InputError("A --horizon needs the whole log on one machine. Leave out --ray.")
    states = data.states.with_actions(log.actions.codes, len(log.actions.actions))
    acting = replace(log, data=replace(data, states=states))
    selection = select(Episodes.of(acting, seed), payoff, seed)
    steps, doubt = completed(acting, selection, by_steps=True)
    outlook = ForecastOutlook(payoff, selection.forecast, doubt=doubt)
    bounds = _widened(payoff.bounds(data), selection)
    return FitTask(log, replace(steps, states=data.states), bounds, outlook, stuck_notes(log), selection)


def with_waits(task: FitTask, outlook: WaitingOutlook, function: Predictor, seed: int) -> WaitingOutlook:
    """The task's outlook, with its waits found again from the values that were learned."""
    if task.log.data.duration is None or function.remembers:
        return outlook
    sample = _sample(task.log.data, seed)
    strata = outlook.waits.strata if outlook.waits else strata_of(sample)
    values = function.values(sample.states[sample.next_state])[:, 0].clip(*task.bounds)
    return replace(outlook, waits=Waits.of(strata, sample, values, task.payoff, task.log.entries(sample)))


def _sample(data: Transitions, seed: int) -> Transitions:
    """The episodes from which waits are estimated."""
    return Folds.of(data, seed).sample(_SAMPLE_STEPS).data


def strata_of(data: Transitions) -> Strata:
    assert data.duration is not None
    return Strata.of(
        data.states.variables, data.states[data.state], data.duration, (~data.silent).astype(float)
    )


def stuck_notes(log: Log) -> list[str]:
    """Name the last states of episodes that have been silent for far longer than any wait that ended."""
    data, silent = log.data, log.data.silent
    if data.duration is None or silent.all() or not log.columns.terminal:
        return []
    ended = data.duration[~silent]
    stuck = silent & (data.duration > min(2 * ended.max(), _STUCK * np.quantile(ended, 0.995)))
    labelled = [i for i, each in enumerate(data.states.variables) if each.labels is not None]
    if stuck.sum() < max(5, 0.02 * silent.sum()) or not labelled:
        return []
    flag = log.columns.terminal.partition("=")[0]
    place = next((i for i in labelled if data.states.variables[i].name == flag), labelled[0])
    variable, counts = (
        data.states.variables[place],
        np.bincount(data.states.columns[place][data.state[stuck]].clip(min=0)),
    )
    commonest = [code for code in largest(counts, _NAMED_STATES) if counts[code] >= counts.max() / 10]
    named = ", ".join(f"{variable.name}={variable.show(code)} ({counts[code]:,})" for code in commonest)
    return [
        f"{stuck.sum():,} episodes have been silent for far longer than any wait that ended, after: {named}. "
        "If such a row ends an episode, add its value to --terminal."
    ]


def _pilot(data: Transitions, payoff: Payoff, bounds: Bounds) -> Floats:
    """The value of the state that each step leads to, by a quick fit in which silence says nothing."""
    paid = data.silent & (payoff.earned == "leaving")
    steps = payoff.discounted(data)
    folds = Folds.of(replace(steps, reward=steps.reward * (1 - paid * steps.discount)), seed=0)
    basis = defaults.simplest(folds)
    weights = (
        Equations(folds, basis, Target(0.8), most_groups=1).without().solve(0.0 if basis.tabular else 10.0)
    )
    return np.nan_to_num(basis.times(data.states[data.next_state], weights)).clip(*bounds)
