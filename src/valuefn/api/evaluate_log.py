"""`evaluate_log`: how well a fitted model predicts the returns in a log, or what a policy would earn."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.api.fit import pop_settings
from valuefn.api.fit_text import errors
from valuefn.api.load import model_of
from valuefn.core.validation import along, compare, completed_returns
from valuefn.errors import InputError
from valuefn.fitting.engine import Engine
from valuefn.logs.read import read_log
from valuefn.logs.settings import Spelling
from valuefn.methods.fitting import FitPlan
from valuefn.models.log_model import LogModel
from valuefn.store.folder import Folder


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
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        scope = f"On {self.scored_rows:,} rows of {self.episodes:,} episodes, {self.unfinished:,} unfinished"
        return "\n".join([f"{scope}: {errors(self.to_json())}", *self.notes])


def evaluate_log(run: Any, log: Any, *, features: Any = None, **options: Any) -> Any:
    """Judge a fitted model's values, or a policy, on a log. A fit's columns mean what they did in the fit.

    Values are scored on every row that has a reward. The returns of unfinished episodes are completed by a
    default fit to this log. It is the same whichever model is judged, so that models can be compared.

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
    read = read_log(log, model.columns, given, model.schema).at_fixed_cut(even=True)
    data, notes, places = read.data.discounted(model.gamma), list(read.notes), read.data.path().places
    values = along(model.function, read.data)[:, 0, 0].clip(*model.bounds)
    if data.censored.any() and data.gamma == 1 and data.discount.all():
        returns = data.returns(np.roll(values, -1)[places])
        notes.append(
            "No episode finishes, so the model completes the returns itself. "
            "That shows whether its values agree with each other, and not whether their level is right."
        )
    else:
        returns = completed_returns(
            data, reference := Engine(FitPlan(gamma=model.gamma), lambda: read).reference()
        )
        notes += ["The returns of unfinished episodes are completed by a separate fit to this log."] * bool(
            reference
        )
    scores = compare(values[places], returns, float(returns.mean()), float(np.median(returns)))
    return LogEvaluation(read.rows, read.count, read.unfinished, **scores, notes=notes)
