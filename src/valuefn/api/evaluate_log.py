"""`evaluate_log`: how well a fitted model predicts the returns in a log, or what a policy would earn."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.api.fit import taken_from
from valuefn.api.fit_text import errors
from valuefn.api.predict import model_of
from valuefn.batch.learn import learn
from valuefn.batch.model import LogModel
from valuefn.batch.returns import lambda_returns
from valuefn.batch.validation import compare
from valuefn.errors import InputError
from valuefn.logs.episodes import TERMINATES
from valuefn.logs.read import read_log
from valuefn.logs.settings import Spelling
from valuefn.online.methods import LSTD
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
    given, stored = taken_from(options, Spelling), isinstance(run, str | Path) and Path(run).is_dir()
    model = model_of(run, features) if stored else getattr(run, "model", run)
    if not isinstance(model, LogModel):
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
    episodes, notes = read.episodes, list(read.notes)
    values = model.along(episodes)
    completions, steps = values.copy(), episodes.steps
    if not steps.all() and (model.gamma < 1 or (episodes.fates == TERMINATES).any()):
        completions[~steps] = learn(read, LSTD(), None, model.gamma, seed=0).model.values(
            episodes.states(~steps)
        )
        notes.append("The returns of unfinished episodes are completed by a separate fit to this log.")
    elif not steps.all():
        notes.append(
            "No episode finishes, so the model completes the returns itself. "
            "That shows whether its values agree with each other, and not whether their level is right."
        )
    returns = lambda_returns(episodes.rewards, episodes.fates, completions, model.gamma, 1.0)[steps]
    scores = compare(values[steps], returns, float(returns.mean()), float(np.median(returns)))
    return LogEvaluation(read.rows, read.count, read.unfinished, **scores, notes=notes)
