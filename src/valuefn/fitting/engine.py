"""The batch engine: each way to learn from a log, from its rows to a `Solution`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from valuefn.batch import defaults, lstd
from valuefn.batch.counts import Counts
from valuefn.batch.predictors import Linear, Tabular
from valuefn.core.predictor import Ensemble, Predictor
from valuefn.core.validation import Folds, Scores, ValidationSet
from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.features.columns.basis import Basis
from valuefn.features.columns.named import NamedBasis
from valuefn.features.columns.table import StateTable
from valuefn.fitting import ensembles
from valuefn.fitting.by_rows import is_better_by_rows
from valuefn.fitting.distribution import learn_outcomes
from valuefn.fitting.policy import fit_policy
from valuefn.fitting.solution import Solution
from valuefn.fitting.task import FitTask, prepare, with_waits
from valuefn.forecast.outlook import ForecastOutlook
from valuefn.logs.log import Log
from valuefn.methods.fitting import Draw, FitPlan, LeastSquares, PolicyIteration
from valuefn.online.methods import Incremental
from valuefn.survival.waiting import WaitingOutlook

_FALLBACK_CELLS = 50_000
_STAGES = ("reading the log", "the forecast", "least squares", "boosted trees", "quantiles and history")
_TREES_LAM = 0.9


class Engine:
    """The log is read only once the method's settings have been accepted."""

    def __init__(self, plan: FitPlan, read: Callable[[], Log]) -> None:
        self.plan, self._read = plan, read

    @cached_property
    def log(self) -> Log:
        self._begin("reading the log")
        return self._read()

    def least_squares(self, name: str, settings: LeastSquares) -> Solution:
        features, tuned = self.plan.features, len(settings.lams) > 1
        if settings.counted and features and features.name != "table":
            raise InputError(f"{name} counts whole states. Leave out --features {features}, or use lstd.")
        if features and not features.linear:
            if settings.ridge is not None or settings.first_visit:
                raise InputError(f"With {features.name}, there is no ridge and no first_visit. Leave it out.")
            return self._fitted(settings.lams[len(settings.lams) // 2])
        if self.plan.steps:
            raise InputError(f"{name} solves for the whole log at once, so it takes no --steps.")
        task = self._task(even=tuned)
        folds = Folds.in_time(task.data, task.log.began, self.plan.seed)
        self._begin("least squares")
        bases = self._bases(folds, settings.counted, textbook=settings != LeastSquares())
        return self._linear(task, folds, lstd.solve(folds, bases, settings, task.log.dated), settings)

    def incremental(self, method: Incremental, draw: Draw = None) -> Solution:
        plan = self.plan
        if plan.features and not plan.features.linear and not plan.features.neural:
            return self._fitted(_only_lam(method, plan.features, draw))
        if plan.features and not plan.features.linear:
            from valuefn.neural import fitting, support

            support.check_for_log(method, plan.features, draw)
            folds = Folds.of((task := self._task(even=True)).data, plan.seed)
            reference = self.reference()
            learner = fitting.LogLearner(method, plan, folds, reference)
            return self._ensemble(task, folds, learner.learn, learner.settings, reference)
        from valuefn.batch import incremental

        folds = Folds.of((task := self._task(even=False)).data, plan.seed)
        basis = self._bases(folds, False, textbook=True)[0]
        return self._linear(task, folds, incremental.solve(folds, basis, method, draw, plan.steps, plan.seed))

    def policy(self, settings: PolicyIteration) -> Solution:
        plan, regressed = self.plan, self.plan.features and not self.plan.features.linear
        if regressed and settings.evaluation != "fitted-q":
            raise InputError("With --action, trees and mlp need --method fitted-q.")
        if not regressed and settings.evaluation != "replay" and (plan.steps or settings.alpha):
            raise InputError(
                f"{settings.evaluation} solves for the whole log at once, so it takes no --steps or --alpha."
            )
        return fit_policy(self.log.at_fixed_cut(even=True), plan, settings)

    def reference(self) -> Predictor | None:
        """The default fit, which completes the returns of censored episodes for scoring, if there are any."""
        return self.default().function if self._task(even=True).data.censored.any() else None

    def default(self) -> Solution:
        """LSTD with the default features, and no history."""
        plan = replace(self.plan, features=None, steps=None, automatic=False, bare=True, watch=None)
        engine = Engine(plan, lambda: self.log)
        if self.log.data.duration is not None:  # one forecast serves both
            engine._whole_task = self._whole_task
        return engine.least_squares("lstd", LeastSquares())

    def _task(self, even: bool) -> FitTask:
        log = self.log.at_fixed_cut(even)
        if log is not self.log:
            return prepare(log, self.plan)
        return self._whole_task

    @cached_property
    def _whole_task(self) -> FitTask:
        if self.log.data.duration is not None:
            self._begin("the forecast")
        return prepare(self.log, self.plan)

    def _solution(
        self,
        task: FitTask,
        folds: Folds,
        function: Predictor,
        settings: dict[str, Any],
        scores: Scores | None,
        by_lambda: Sequence[dict[str, float]] = (),
        tuned: bool = False,
    ) -> Solution:
        """With all that a model has besides its function. A λ that was `tuned` for the mean is only tried."""
        plan, lam = self.plan, 1.0 if settings.get("lam") is None else settings["lam"]
        findings: dict[str, Any] = {"held_out": None, "by_lambda": [*by_lambda], "backtested": folds.forward}
        findings |= scores._asdict() if scores else {}
        outlook = replace(task.outlook, moment=task.log.watch.moment)
        if isinstance(outlook, ForecastOutlook) and plan.automatic:
            outlook = replace(outlook, by_rows=is_better_by_rows(task, folds, function, plan.seed))
        elif isinstance(outlook, WaitingOutlook):
            outlook = with_waits(task, outlook, function, plan.seed)
            if not (plan.bare or function.remembers):
                self._begin("quantiles and history")
                lams = sorted({1.0, lam}, reverse=True) if tuned else [lam]
                outlook, found = learn_outcomes(task, folds, outlook, function, plan, lams)
                findings |= found
        solution = Solution(
            log=task.log,
            folds=folds,
            gamma=task.payoff.gamma,
            function=function,
            bounds=task.bounds,
            settings=settings,
            findings=findings,
            notes=task.notes,
            outlook=outlook,
            selection=task.selection,
        )
        return solution if plan.bare else solution.explained(plan.seed)

    def _begin(self, stage: str) -> None:
        if self.plan.watch:
            self.plan.watch(_STAGES.index(stage), len(_STAGES), stage)

    def _bases(self, folds: Folds, counted: bool, textbook: bool) -> list[Basis]:
        features = self.plan.features
        if counted or (features and features.name == "table"):
            return [StateTable.whole(folds.data)]
        return [NamedBasis.of(features, folds)] if features else defaults.candidates(folds, textbook)

    def _linear(
        self, task: FitTask, folds: Folds, found: lstd.LinearFit, settings: LeastSquares | None = None
    ) -> Solution:
        function: Predictor = Linear.of(found.basis, found.weights, found.resampled)
        if isinstance(cells := found.basis, StateTable):
            counts = (
                Counts.of(cells.numbered(task.data), task.payoff.row_discount)
                if settings and settings.counted
                else None
            )
            entries, fallback = np.append(found.weights, 0.0)[:, None, None], _fallback(folds, cells, found)
            function = Tabular(cells, entries, found.resampled, found.undetermined, fallback, counts)
        scores = found.scores
        if self.plan.automatic:
            self._begin("boosted trees")
            function, scores = ensembles.chosen(function, found, folds, task.bounds, self.plan)
        tuned = bool(settings and settings.lams[1:])
        return self._solution(task, folds, function, found.settings, scores, found.by_lambda, tuned)

    def _fitted(self, lam: float) -> Solution:
        """Fitted value iteration on λ-returns, with the features' own regressor."""
        task, plan = self._task(even=True), self.plan
        folds = Folds.of(task.data, plan.seed)

        def learn(fold: int) -> Predictor:
            assert plan.features
            data = folds.without(fold) if len(folds) else folds.data
            return ensembles.fitted_values(plan.features, data, lam, task.bounds, plan, fold)

        return self._ensemble(task, folds, learn, lambda: {"lam": lam}, self.reference())

    def _ensemble(
        self,
        task: FitTask,
        folds: Folds,
        learn: Callable[[int], Predictor],
        settings: Callable[[], dict[str, object]],
        reference: Predictor | None,
    ) -> Solution:
        """One function for each fold left out. `settings` gives those that they were learned with."""
        scores, bounds = None, task.bounds
        if len(folds):
            threads = not (self.plan.features and self.plan.features.neural)
            members, (values,) = (validation := ValidationSet.of(folds)).cross_validate(learn, threads)
            completions = reference.values(validation.states)[:, 0].clip(*bounds) if reference else 0 * values
            scores = validation.scores(values, validation.returns(completions))
        else:
            members = [learn(0)]
        return self._solution(task, folds, Ensemble(members), {"ridge": None} | settings(), scores)


def _only_lam(method: Incremental, features: Features, draw: Draw) -> float:
    """The λ of a method that has no other setting, since regression has no step size and no trace."""
    given = {name: value for name, value in method.values().items() if value not in (None, False)}
    lam = given.pop("lam", None)
    if draw or given or method.name not in ("td", "lambda-return") or (lam and lam.start != lam.end):
        raise InputError(f"{features.name} are fitted to λ-returns. Use mc or td, with no setting but --lam.")
    return lam.end if lam else _TREES_LAM


def _fallback(folds: Folds, table: StateTable, found: lstd.LinearFit) -> Linear:
    """Splines fitted to a table's values, so that a new mix of known parts gets a fair one."""
    splines, cells = defaults.additive(folds), np.flatnonzero(~found.undetermined | found.undetermined.all())
    x = splines.matrix(table.states[cells := cells[:: 1 + len(cells) // _FALLBACK_CELLS]])
    return Linear.of(
        splines, np.linalg.solve((x.T @ x + 0.01 * splines.penalty()).toarray(), x.T @ found.weights[cells])
    )
