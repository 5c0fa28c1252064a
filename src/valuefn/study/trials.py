"""What a worker does: run one setting on some seeds, and measure each run."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.seeds import derive
from valuefn.envs.registry import registrations
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.methods.base import Method
from valuefn.methods.plan import Plan
from valuefn.methods.training import Totals, Trainer
from valuefn.parallel.pool import share_gpu
from valuefn.store.curve import from_rows
from valuefn.study.grid import POLICIES, TASK, Grid, apply, kind_of
from valuefn.training.build import Contender, make_plans, trainers
from valuefn.training.callback import followed
from valuefn.training.driver import Driver
from valuefn.training.evaluation import Evaluator
from valuefn.training.interrupts import Interrupts

Measure = Literal["curve", "final", "true-error"]
Trial = dict[str, Any]
"""A run's `status`, and its `message` or else its `value`, what that `measures`, and a curve `x`, `y`.

`columns` has the last value of each that a callback added.
"""
_NAMING_FILES = (TASK, "init", *POLICIES)
_SETTINGS = {*Plan().values(), *Method.every_setting()}
_LONGEST_WAIT = 100_000
"""A run that is counted in episodes fails if none ends in so many steps."""
_STUCK = f"No episode ended in {_LONGEST_WAIT:,} steps. Count --steps, or set a time limit."


@dataclass(frozen=True)
class ShippedFiles:
    """Files that travel with a task, since a cluster's nodes may share none."""

    name: str
    contents: dict[str, bytes]

    @classmethod
    def of(cls, path: Path) -> Self:
        """The contents of a file, a folder or a glob, but for checkpoints. Other names have none."""
        fixed = next(folder for folder in path.parents if folder.is_dir())
        name = str(path.relative_to(fixed))
        found = [path] if path.exists() else fixed.glob(name)
        files = [file for each in found for file in (each, *each.rglob("*")) if file.is_file()]
        wanted = [file for file in files if not file.name.startswith("checkpoint.")]
        return cls(name, {str(file.relative_to(fixed)): file.read_bytes() for file in wanted})

    def unpack(self, folder: Path) -> str:
        for name, content in self.contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return str(folder / self.name)


@dataclass(frozen=True)
class Workload:
    """All that the runs of a study share."""

    problem: Any
    settings: dict[str, Any]
    measure: Measure
    fits: bool
    others: Sequence[Any] = ()
    """The environments that `env` is varied over."""
    shipped: dict[str, ShippedFiles] = field(default_factory=dict)

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its fields and the Gymnasium ids that it may use, which a worker has not registered."""
        envs = [] if self.fits else [self.problem, *self.others]
        return vars(self), {id: spec for env in envs for id, spec in registrations(env).items()}

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        gym.registry.update(state[1])

    def packed(self, grid: Grid) -> "Workload":
        """The workload with every file that it names."""
        given = [each.get(name) for each in (self.settings, *grid) for name in _NAMING_FILES]
        named = {str(name) for name in (self.problem, *given) if isinstance(name, str | Path)}
        return replace(self, shipped={name: ShippedFiles.of(Path(name)) for name in named})

    @contextmanager
    def unpacked(self, parameters: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
        """The problem, and the settings of one run."""
        settings = apply(self.settings, parameters)
        if not self.shipped:
            yield self.problem, settings
            return
        named = {"problem": self.problem} | {k: settings[k] for k in settings.keys() & _NAMING_FILES}
        with tempfile.TemporaryDirectory() as scratch:
            for role, given in named.items():
                if isinstance(given, str | Path) and (sent := self.shipped[str(given)]).contents:
                    named[role] = sent.unpack(Path(scratch, role))
            yield named.pop("problem"), settings | named


def failed(message: str) -> Trial:
    return {"status": "failed", "message": message}


def run_batch(work: Workload, batch: tuple[dict[str, Any], list[int]]) -> list[Trial]:
    """One trial for each seed. A run that raises is noted as failed, and the next begins afresh."""
    share_gpu()
    (parameters, seeds), trials = batch, list[Trial]()
    run = _fits if work.fits else _trainings
    with work.unpacked(parameters) as (problem, settings):
        while len(trials) < len(seeds):
            try:
                for trial in run(problem, settings, work.measure, seeds[len(trials) :]):
                    trials.append(trial)
            except Exception as error:
                named = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                trials.append(failed(named))
    return trials


def dry_run(work: Workload, grid: Grid) -> None:
    """Refuse bad settings before any run starts, and compile here what every worker would."""
    share_gpu()
    if work.fits:
        return
    methods: dict[str, type] = {}
    for parameters in grid:
        plan, source, rest = _plan(work.problem, apply(work.settings, parameters))
        if (kind := kind_of(parameters)) not in methods:
            for resolved, trainer in trainers(plan, source, rest, [0]):
                _measured(resolved, trainer, work.measure)
                trainer.advance(0, 0)
                methods[kind] = type(resolved.method)
        methods[kind](**rest)


def _plan(problem: Any, settings: dict[str, Any]) -> tuple[Plan, Source, dict[str, Any]]:
    source = Source(settings.get(TASK, problem), settings.get("env_args"))
    settings = {name: value for name, value in settings.items() if name not in (TASK, "callback")}
    own = (settings.keys() - _SETTINGS) & {
        *getattr(source.simulator and source.simulator.params, "_fields", ())
    }
    if own:  # a simulator's parameters need no `env.` before them
        source = source.with_args({name: settings[name] for name in own})
        settings = {name: value for name, value in settings.items() if name not in own}
    source.check_repeatable("A study needs one problem. Fix what is drawn, or pass one instance.")
    plans, rest = make_plans(source, settings)
    return plans[0], source, rest


def _measured(plan: Plan, trainer: Trainer, measure: Measure) -> str:
    """The column of the curve that a study of this run looks at."""
    if plan.method and plan.method.control:
        if measure == "true-error":
            raise InputError("The true error is for prediction. For control, use --measure curve or final.")
        return "reward_rate" if plan.endless else "mean_return"
    if "true_error" not in trainer.measures():
        raise InputError(
            "A study of prediction needs the true values, and so a known MDP and a table as its policy."
        )
    return "true_error"


def _trainings(problem: Any, settings: dict[str, Any], measure: Measure, seeds: list[int]) -> Iterator[Trial]:
    paced, (given, source, rest) = None, _plan(problem, settings)
    for seed, (plan, trainer) in zip(seeds, trainers(given, source, rest, seeds), strict=True):
        if not paced:
            column = _measured(plan, trainer, measure)
            paced = plan.replace(eval_every=None, checkpoint_every=plan.episodes and _LONGEST_WAIT // 10)
        driver = Driver(
            [Contender(paced.replace(seed=seed) if "callback" in settings else paced, trainer)], source
        )
        driver.callback = followed(settings.get("callback"), source)
        yield _trial(driver, column, measure, partial(_final_score, plan, trainer, source, seed))


def _final_score(plan: Plan, trainer: Trainer, source: Source, seed: int) -> float:
    """Of the last weights, on whole episodes. Every setting is scored alike, whatever its discount."""
    alike = plan.replace(gamma=source.gamma, objective=None)
    with closing(Evaluator(source, alike)) as evaluator:
        budget = replace(evaluator.budget(trainer.totals().steps), strict=False)
        return evaluator.score(trainer, trainer.model(None), derive(seed, "evaluation"), budget).headline


def _trial(driver: Driver, column: str, measure: Measure, score: Callable[[], float]) -> Trial:
    plan, trainer = driver.leader[0]
    episodes, moved = plan.episodes, Totals()

    def check() -> None:
        """Stop a run that is stuck. It is called at fixed steps, so timing decides nothing."""
        nonlocal moved
        now = trainer.totals()
        moved = now if now.episodes > moved.episodes else moved
        if episodes and now.steps - moved.steps >= _LONGEST_WAIT:
            raise InputError(_STUCK)

    with closing(driver.evaluator):
        driver.run(check, lambda: None, Interrupts())
    totals, curve = trainer.totals(), from_rows(driver.result(evaluate=False)[1].rows)
    x, y = curve["episodes" if episodes else "step"], _filled(curve[column])
    if totals.diverged:
        return {"status": "diverged", "message": totals.diverged}
    if totals.episodes < (episodes or 0) and not driver.stopped:
        return failed(f"Only {totals.episodes:,} episodes ended in {totals.steps:,} steps.")
    if measure != "curve":
        value = score() if column != "true_error" else y[-1]
    elif math.isnan(value := np.average(y, weights=np.diff(x, prepend=0))):
        return failed("No episode ended. Use --measure final, or a time limit.")
    found = {"value": float(value), "measures": column, "x": x.tolist(), "y": y.tolist()}
    return {"status": "finished"} | found | ({"columns": driver.added} if driver.added else {})


def _filled(values: Floats) -> Floats:
    """The curve with each gap filled by the next known value, or else by the last."""
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return values
    return values[known[np.searchsorted(known, np.arange(len(values))).clip(max=len(known) - 1)]]


def _fits(problem: Any, settings: dict[str, Any], measure: Measure, seeds: list[int]) -> Iterator[Trial]:
    from valuefn.api.fit import fit

    for seed in seeds:
        summary = fit(problem, seed=seed, **settings).to_json()
        if summary["status"] != "finished":
            yield {"status": summary["status"], "message": summary["message"]}
        elif summary.get("estimate") is not None:
            column = "estimated_cost" if summary["goal"] == "min" else "estimate"
            yield {"status": "finished", "value": summary["estimate"], "measures": column}
        elif summary.get("held_out"):
            yield {"status": "finished", "value": summary["held_out"]["rmse"], "measures": "held_out_error"}
        else:
            yield failed("The log has too few episodes to hold any out.")
