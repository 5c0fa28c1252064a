"""`train` and `resume`: learn from an environment."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from valuefn.api.build import code_named, make_plans, make_trainer
from valuefn.api.callback import Callback, followed
from valuefn.api.driver import Abandoned, Driver, History, Row, uninterrupted
from valuefn.api.evaluate import Score, stored_source
from valuefn.api.race import winner
from valuefn.api.result import Result
from valuefn.api.verdict import Verdict, answer
from valuefn.envs.source import Source
from valuefn.envs.wrappers import WRAPPER, Progress
from valuefn.errors import InputError, Mismatch, require
from valuefn.features.base import with_own
from valuefn.methods.parts.base import unimported
from valuefn.methods.plan import OWN, Plan
from valuefn.methods.training import Totals
from valuefn.models.env_model import EnvModel
from valuefn.store import curve as curves, files, inventory
from valuefn.store.folder import CHECKPOINT, CURVE, MODEL, PICTURE, REPORT, RESULT, Folder
from valuefn.store.inputs import files_named, files_of_runs
from valuefn.store.writer import Writer, resuming, writing

Watcher = Callable[[Plan, Totals, History], None]
"""Called several times a second with how the run stands."""


@dataclass(frozen=True)
class Run(Result):
    """How a training run ended."""

    job: ClassVar[str] = "train"
    status: str
    """`finished`, `diverged` or `interrupted`."""
    steps: int
    episodes: int
    seconds: float
    """Spent learning: not compiling, evaluating or saving."""
    message: str | None
    verdict: Verdict | None
    """For control, how the best policy does on fresh seeds, beside random play."""
    env_steps: int
    """Every step of the environment, for probing and scoring too."""
    best_step: int | None
    path: Path | None
    plan: Plan = field(repr=False)
    rows: tuple[Row, ...] = field(repr=False)
    model: EnvModel = field(repr=False)
    source: Source = field(repr=False)

    @cached_property
    def curve(self) -> curves.Curve:
        return curves.from_rows(self.rows)

    @property
    def score(self) -> Score | None:
        return self.verdict.score if self.verdict else None

    @property
    def learned(self) -> bool | None:
        """Whether the best policy clearly beats random play. None if it was not scored."""
        return self.verdict.learned if self.verdict else None

    def answer(self) -> list[str]:
        return answer(self.to_json())

    def save(self, out: str | Path, overwrite: bool = False) -> Path:
        """Write a run folder. It lacks what `resume` needs, which only `out=` keeps."""
        with writing(out) as writer:
            assert writer
            runs = files_of_runs(self.plan.policy, self.plan.behaviour, self.plan.init)
            writer.claim("train", overwrite, [CURVE], inputs=runs + files_named(self.plan.env))
            writer.draft(self.plan.to_json())
            self._write(writer)
            writer.publish()
            return writer.path

    def _write(self, writer: Writer) -> None:
        stored, facts = self.model.bundle(), {"diverged": bool(self.message), "curve": self.rows}
        result = {k: v for k, v in self.to_json().items() if k not in ("settings", "path")}
        files.write_bundle(writer / MODEL, replace(stored, data=stored.data | facts))
        files.write_json(writer / RESULT, result | {"env": self.source.name})
        for outdated in (PICTURE, REPORT):
            inventory.withdraw(writer / outdated)
        inventory.offer(writer / CURVE, curves.to_csv(self.curve))

    def to_json(self) -> dict[str, Any]:
        names = "status", "steps", "env_steps", "episodes", "seconds", "message", "best_step", "path"
        score = self.verdict.score.to_json() | self.verdict.to_json() if self.verdict else {}
        score |= {"evaluation_episodes": score.pop("episodes")} if score else {}
        errors = {name: column[-1] for name, column in self.curve.items() if name.endswith("error")}
        own = {name: getattr(self, name) for name in names}
        return own | score | errors | {"settings": self.plan.to_json()}

    def __str__(self) -> str:
        counts = f"{self.steps:,} steps and {self.episodes:,} episodes"
        lines = [f"{self.status.capitalize()}: {counts} in {self.seconds:.2f} s of learning."]
        if self.score:
            lines.append(f"The best policy is that of step {self.best_step:,}. {self.score}")
            stuck = (
                f"The greedy policy gets stuck, so it acts at random {self.model.epsilon:.0%} of the time."
            )
            lines += [*[stuck] * bool(self.model.epsilon), str(self.verdict)]
        if "true_error" in self.curve:
            error = self.curve["true_error"][-1]
            lines.append(f"Root mean squared error against the true values: {error:.4g}.")
        return "\n".join([*lines, *filter(None, [self.message])])


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. `run` holds what was learned, and its folder can be resumed."""

    def __init__(self, run: Run) -> None:
        self.run = run


def train(
    env: Any,
    method: Any = None,
    features: Any = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    env_args: dict[str, Any] | None = None,
    wrapper: Any = None,
    callback: Callback | None = None,
    watch: Watcher | None = None,
    progress: Progress | None = None,
    score: bool = True,
    **settings: Any,
) -> Run:
    """Learn from a Gymnasium id, a simulator, an environment or its maker, or an MDP or its file.

    `settings` are the fields of `Plan`, such as `steps`, `gamma` and `seed`, and those of the method, such as
    `alpha`. What is left out is chosen to suit the problem. `out` is the run folder to write. With `score`
    false, the final policy is not played on fresh seeds. `wrapper` is put around the environment.
    `callback` is given a `Moment` at each row of the curve. `progress` is told how many
    steps a Python environment has taken.
    """
    env_args = (env_args or {}) | ({} if wrapper is None else {WRAPPER: wrapper})
    given = {"method": method, "features": features, **settings}
    with writing(out) as writer:
        if writer:
            runs = files_of_runs(*map(settings.get, ("policy", "behaviour", "init")))
            writer.claim("train", overwrite, [CURVE], inputs=runs + files_named(env, env_args))

        def attempt() -> Run:
            source = Source(env, env_args, settings.get("seed"))
            source.calls.progress = progress
            driver, source = _begin(source, given, stored=bool(writer))
            with closing(driver.trainer):
                if writer:
                    writer.start(driver.plan.to_json())
                return _Job(driver, source, writer).run(callback, watch, score)

        try:
            return attempt()
        except Mismatch:  # the simulator is now refused, so the next attempt runs it in Python
            if writer:
                writer.abandon()
        return attempt()


def _begin(source: Source, settings: dict[str, Any], stored: bool) -> tuple[Driver, Source]:
    """The driver of a new run, and its source with any options that a preset has added."""
    if source.left_out:
        warnings.warn(
            f"Left out of the observation, as it is not numbers: {', '.join(source.left_out)}.", stacklevel=4
        )
    plans, rest = make_plans(source, settings)
    if plans[0].tensorboard and not stored:
        raise InputError("TensorBoard output goes into the run folder, so it needs `out`.")
    driver = winner(plans, source, rest)
    if driver.plan.env_args.keys() - source.args.keys():
        source = source.with_args(driver.plan.env_args)
    return driver, source


def resume(
    run: str | Path,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    checkpoint_every: int | None = None,
    alpha: Any = None,
    env: Any = None,
    env_args: dict[str, Any] | None = None,
    features: Any = None,
    policy: Any = None,
    behaviour: Any = None,
    callback: Callback | None = None,
    watch: Watcher | None = None,
    progress: Progress | None = None,
    score: bool = True,
    trust: bool = False,
    **fixed: Any,
) -> Run:
    """Finish an interrupted run, or extend one to so many `steps` or `episodes` in all.

    `alpha` is a new step size, whose schedule still counts from the run's first step.
    An environment, features or a policy that were Python objects of your own must be given again. `trust`
    lets someone else's folder import the modules that it names. Other settings are `fixed`, and refused.
    """
    for name in fixed:
        raise InputError(f"A run goes on with its stored settings. To change {name}, train a new one.")
    changes = {"steps": steps, "episodes": episodes, "checkpoint_every": checkpoint_every}
    with resuming(run, "train") as (writer, folder):
        folder.check_trusted(code_named(policies=map(folder.settings.get, ("policy", "behaviour"))), trust)
        source = stored_source(folder, env, env_args, trust)
        source.calls.progress = progress
        plan = _stored_plan(folder, features, policy=policy, behaviour=behaviour)
        folder.check_trusted(unimported(plan.method), trust)
        plan = plan.replace(**{name: value for name, value in changes.items() if value is not None})
        if steps or episodes:
            plan = plan.replace(steps=steps, episodes=episodes)
        if alpha is not None:
            assert plan.method
            if getattr(plan.method, "tunes_itself", False) or "alpha" not in plan.method.values():
                raise InputError(f"{plan.method.name} has no step size to change.")
            plan = plan.replace(method=plan.method.replace(alpha=alpha))
        checkpoint = _read_checkpoint(folder)
        plan, trainer = make_trainer(plan, source, stored=checkpoint and checkpoint.part("trainer"))
        with closing(trainer):
            driver = Driver(trainer, plan)
            if checkpoint:
                driver.restore(checkpoint)
                source.calls.add(checkpoint.data["env_steps"])
            del checkpoint
            if steps and (plan.steps or 0) < (done := trainer.totals().steps):
                remedy = "--steps is the total, so give more."
                raise InputError(f"The run has already taken {done:,} steps. {remedy}")
            writer.reopen(
                folder,
                folder.settings
                | {name: plan.to_json()[name] for name in (*changes, *["method"] * (alpha is not None))},
            )
            return _Job(driver, source, writer).run(callback, watch, score)


def _stored_plan(folder: Folder, features: Any, **policies: Any) -> Plan:
    """The run's plan, with the user's own objects put back."""
    plan = Plan(**folder.settings)
    for name, given in policies.items():
        if folder.settings[name] == OWN and given is None:
            raise InputError(f"This run's {name} was a Python object. Give it again, as {name}= in Python.")
    own = {name: given for name, given in policies.items() if folder.settings[name] == OWN}
    return plan.replace(features=plan.features and with_own(plan.features, features), **own)


def _read_checkpoint(folder: Folder) -> files.Bundle | None:
    if (path := folder / CHECKPOINT).exists():
        try:
            return files.read_bundle(path)
        except InputError as error:
            raise InputError(f"{error} The model and the curve are untouched.") from error
    if (folder / MODEL).exists():
        raise InputError(f"{path} is missing, so the run cannot go on. Its model is untouched.")
    return None  # it was stopped before its first checkpoint, and starts again


@dataclass(frozen=True)
class _Job:
    """A driver's run, with its watchers and the folder to which it is saved."""

    driver: Driver
    source: Source
    writer: Writer | None

    def run(self, callback: Callback | None, watch: Watcher | None, scored: bool) -> Run:
        driver, plan = self.driver, self.driver.plan
        driver.callback = followed(callback, self.source)
        with ExitStack() as stack:
            watchers = [watch] if watch else []
            if plan.tensorboard and self.writer:
                watchers.append(stack.enter_context(_tensorboard(self.writer.path, len(driver.history.rows))))

            def tell() -> None:
                for each in watchers:
                    each(plan, driver.trainer.totals(), driver.history)

            try:
                driver.run(self._save_if_free, tell, uninterrupted)
                self._checkpoint()
                run = self._finish(scored)
            except Abandoned:
                raise
            except KeyboardInterrupt:
                raise Interrupted(self._save()) from None
        if self.writer:
            self.writer.publish()
        return run

    def _finish(self, scored: bool) -> Run:
        driver, control = self.driver, self.driver.control
        history, totals = driver.noted(evaluate=control), driver.trainer.totals()
        model, scored = self._model(history), control and scored and not totals.diverged
        verdict = Verdict.of(model, self.source, driver.plan, history) if scored else None
        model = replace(model, visited=verdict.visited) if verdict else model
        return self._write("diverged" if totals.diverged else "finished", history, model, verdict)

    def _model(self, history: History) -> EnvModel:
        return replace(self.driver.trainer.model(history.best), epsilon=history.best_epsilon)

    def _save(self) -> Run:
        """Leave the folder as an interrupted run, which it will be if nothing more is written."""
        self._checkpoint()
        if self.writer:
            self.writer.keep()
        history = self.driver.history
        return self._write("interrupted", history, self._model(history), None)

    def _save_if_free(self) -> None:
        try:
            self._save()
        except files.InUse as error:
            warnings.warn(f"{error} The run goes on.", stacklevel=1)

    def _checkpoint(self) -> None:
        if self.writer:
            with uninterrupted():
                saved, counted = self.driver.checkpoint(), {"env_steps": self.source.calls.total}
                files.write_bundle(self.writer / CHECKPOINT, replace(saved, data=saved.data | counted))

    def _write(self, status: str, history: History, model: EnvModel, verdict: Verdict | None) -> Run:
        driver, writer, totals = self.driver, self.writer, self.driver.trainer.totals()
        progress = totals.steps, totals.episodes, driver.seconds, totals.diverged
        best_step = history.best_step if history.best else None
        path = writer.path if writer else None
        run = Run(
            status,
            *progress,
            verdict,
            self.source.calls.total,
            best_step,
            path,
            driver.plan,
            history.rows,
            model,
            self.source,
        )
        if writer:
            run._write(writer)
        return run


@contextmanager
def _tensorboard(folder: Path, written: int) -> Iterator[Watcher]:
    """A watcher that copies the curve's rows to TensorBoard, after those already `written`."""

    def copy(plan: Plan, totals: Totals, history: History) -> None:
        nonlocal written
        for row in history.rows[written:]:
            for name, value in row.items():
                if name != "step" and value == value:
                    board.add_scalar(name, value, row["step"])
        written = len(history.rows)

    with require("tensorboardX", "tensorboard").SummaryWriter(str(folder / "tensorboard")) as board:
        yield copy
