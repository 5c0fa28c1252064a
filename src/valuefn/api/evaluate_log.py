"""`evaluate_log`: how well a fitted model predicts the returns in a log, or what a policy would earn."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.api.fit_request import pop_settings
from valuefn.api.fit_text import covered, errors
from valuefn.core.validation import compare
from valuefn.core.words import number
from valuefn.errors import InputError
from valuefn.fitting.engine import Engine
from valuefn.fitting.scoring import as_of, by_rows
from valuefn.logs.queries import moment_in
from valuefn.logs.read import read_log
from valuefn.logs.settings import Spelling
from valuefn.logs.steps import Needs
from valuefn.logs.watch import LAST_ROW
from valuefn.methods.fitting import FitPlan
from valuefn.models.load import model_of
from valuefn.models.log_model import LogModel
from valuefn.store.folder import Folder
from valuefn.survival.payoff import Payoff


@dataclass(frozen=True)
class LogEvaluation:
    rows: int
    episodes: int
    unfinished: int
    scored_rows: int
    rmse: float
    mae: float
    baseline_rmse: float
    """This and `baseline_mae` are the errors of the best constants for this very log."""
    baseline_mae: float
    calibration: list[dict[str, Any]]
    predicted_total: float
    observed_total: float
    notes: list[str]
    log_loss: float | None = None
    """This and the next three are for a probability."""
    brier: float | None = None
    baseline_log_loss: float | None = None
    baseline_brier: float | None = None
    quantiles: dict[str, Any] | None = None
    """Their coverage, and the MAE of the median."""

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def __str__(self) -> str:
        scope = f"On {self.scored_rows:,} rows of {self.episodes:,} episodes, {self.unfinished:,} unfinished"
        own = self.quantiles
        quantiles = (
            [f"Of the outcomes, {covered(own)}; q50 has MAE {number(own['median_mae'])}"] if own else []
        )
        return "\n".join([f"{scope}: {errors(self.to_json())}", *quantiles, *self.notes])


def evaluate_log(run: Any, log: Any, *, features: Any = None, **options: Any) -> Any:
    """Judge a fitted model's values, or a policy, on a log. A fit's columns mean what they did in the fit.

    Values are scored on every row that has a reward. The returns of unfinished episodes are completed by a
    default fit to this log. It is the same whichever model is judged, so that models can be compared.

    With `as_of`, the episodes that are open at that moment are valued from the rows up to it, and scored
    against what the log shows after it.

    A policy is a run of `fit` with actions or of `train`, `"uniform"`, a table, or a function of the state
    that gives an action or their probabilities. It takes `gamma`, and the options of `fit` that name columns.
    """
    options = {name: value for name, value in options.items() if value is not None}
    given, stored = pop_settings(options, Spelling), isinstance(run, str | Path) and Path(run).is_dir()
    model = model_of(run, features) if stored else getattr(run, "model", run)
    if not isinstance(model, LogModel) or model.control:
        from valuefn.api.evaluate_policy import evaluate_policy

        gamma = (
            Folder.open(run).settings.get("gamma")
            if stored
            else getattr(getattr(run, "plan", model), "gamma", None)
        )
        return evaluate_policy(model, log, given, {"gamma": gamma} | options)
    for name in options:
        raise InputError(
            f"This model's values are judged with the columns and γ of its fit. Leave out {name}."
        )
    return _evaluate_values(model, log, given)


def _evaluate_values(model: LogModel, log: Any, given: Spelling) -> LogEvaluation:
    payoff = model.outlook.payoff if model.outlook else Payoff("leaving", model.gamma)
    limited, timed = given.as_of not in (None, LAST_ROW), bool(payoff.per or payoff.horizon)
    needs = Needs(timed or limited, timed and not model.columns.time_to_go, model.informed)
    read = read_log(
        log, model.columns, given.replace(as_of=None) if limited else given, model.schema, needs=needs
    )
    read = read.at_fixed_cut(even=True)
    engine = Engine(
        FitPlan(gamma=payoff.gamma, gamma_per=payoff.per, horizon=payoff.horizon),
        lambda: read,
    )
    if limited:
        moment = moment_in(log, model.schema, given)
        values, returns, notes, quantiles = as_of(model, read, moment, engine)
        notes.insert(0, "Each of those rows is an episode that was open at --as-of.")
        if model.outlook and (model.outlook.moment or -np.inf) > moment:
            notes.append("The model's log went on after that. For a backtest, fit with the same --as-of.")
    else:
        values, returns, notes, quantiles = by_rows(model, read, engine)
    scores = compare(
        values, returns, float(returns.mean()), float(np.median(returns)), chance=model.schema.chance
    )
    scores |= {"predicted_total": float(values.sum()), "observed_total": float(returns.sum())}
    return LogEvaluation(
        read.rows, read.count, read.unfinished, **scores, notes=read.notes + notes, quantiles=quantiles
    )
