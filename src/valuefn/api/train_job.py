"""A training run under way, with its watchers and the folder to which it is saved."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from valuefn.api.run import Interrupted, Run
from valuefn.envs.source import Source
from valuefn.errors import require
from valuefn.methods.plan import Plan
from valuefn.methods.training import Totals
from valuefn.models.env_model import EnvModel
from valuefn.store import files
from valuefn.store.folder import CHECKPOINT
from valuefn.store.writer import Writer
from valuefn.training.build import Contender
from valuefn.training.callback import Callback, followed
from valuefn.training.driver import Driver
from valuefn.training.history import History
from valuefn.training.interrupts import Abandoned, Interrupts
from valuefn.training.values import as_asked
from valuefn.training.verdict import Verdict

Watcher = Callable[[Plan, Totals, History], None]
"""Called several times a second with how the run stands."""


@dataclass(frozen=True)
class Job:
    driver: Driver
    source: Source
    writer: Writer | None
    interrupts: Interrupts = field(default_factory=Interrupts)

    def start(self) -> None:
        """Begin a new run's folder. It has a checkpoint by the time that it can be seen."""
        if self.writer:
            self.writer.start(self.driver.leader[0].plan.to_json(), first=self._checkpoint)

    def run(self, callback: Callback | None, watch: Watcher | None, scored: bool) -> Run:
        driver = self.driver
        driver.callback = followed(callback, self.source)
        with ExitStack() as stack:
            stack.enter_context(self.interrupts.listening())
            watchers = [watch] if watch else []
            (plan, _), history = driver.leader
            if plan.tensorboard and self.writer:
                watchers.append(stack.enter_context(_tensorboard(self.writer.path, len(history.rows))))

            def tell() -> None:
                (plan, trainer), history = driver.leader
                for each in watchers:
                    each(plan, trainer.totals(), history)

            try:
                driver.run(self._save_if_free, tell, self.interrupts)
                self._checkpoint()
                run = self._finish(scored)
            except Abandoned:
                raise
            except KeyboardInterrupt:
                self.interrupts.pressed = False
                raise Interrupted(self._save()) from None
        if self.writer:
            self.writer.publish()
        return run

    def _finish(self, scored: bool) -> Run:
        contender, history = self.driver.result(evaluate=self.driver.control)
        (plan, trainer), model, verdict = contender, history.model(contender.trainer), None
        if history.noted.diverged:
            return self._write("diverged", contender, history, model)
        model = as_asked(model, trainer, plan, self.source, history.noted.steps)
        if self.driver.control and scored:
            verdict = Verdict.of(model, self.source, plan, history)
            model = verdict.model
        return self._write("finished", contender, history, model, verdict)

    def _save(self) -> Run:
        """Leave the folder as an interrupted run, which it will be if nothing more is written."""
        self._checkpoint()
        if self.writer:
            self.writer.keep()
        contender, history = self.driver.leader
        return self._write("interrupted", contender, history, history.model(contender.trainer))

    def _save_if_free(self) -> None:
        try:
            self._save()
        except files.InUse as error:
            warnings.warn(f"{error} The run goes on.", stacklevel=1)

    def _checkpoint(self) -> None:
        if self.writer:
            with self.interrupts.held():
                saved, counted = self.driver.checkpoint(), {"env_steps": self.source.calls.total}
                files.write_bundle(self.writer / CHECKPOINT, replace(saved, data=saved.data | counted))

    def _write(
        self,
        status: str,
        contender: Contender,
        history: History,
        model: EnvModel,
        verdict: Verdict | None = None,
    ) -> Run:
        writer, totals = self.writer, contender.trainer.totals()
        run = Run(
            status=status,
            steps=totals.steps,
            episodes=totals.episodes,
            seconds=self.driver.seconds,
            message=totals.diverged,
            verdict=verdict,
            env_steps=self.source.calls.total,
            best_step=history.best_step if history.best else None,
            path=writer.path if writer else None,
            plan=contender.plan,
            rows=history.rows,
            model=replace(model, names=self.source.names),
            source=self.source,
        )
        if writer:
            if self.driver.raced:
                writer.amend(self.driver.own_settings(contender.plan))
            run.write(writer)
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
