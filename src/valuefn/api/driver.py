"""Running a trainer: the learning curve, periodic evaluation, checkpoints and Ctrl-C."""

import itertools
import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from valuefn.api.callback import Callback, Moment, columns_from
from valuefn.core.arrays import NEVER, Arrays
from valuefn.core.bundle import Bundle, nest, under
from valuefn.methods.plan import Plan
from valuefn.methods.training import Totals, Trainer

Row = dict[str, float]
Shield = Callable[[], AbstractContextManager[None]]
_CHUNK_SECONDS = 0.1
_CHECKPOINT_SECONDS = 10.0
_LEAST_EPSILON, _MOST_EPSILON = 0.05, 0.2


@dataclass(frozen=True)
class History:
    """A run's curve and its best weights. They never depend on where it paused or was to end."""

    rows: tuple[Row, ...] = ()
    noted: Totals = field(default_factory=Totals)
    """The totals at the last row."""
    best: Arrays | None = None
    best_score: float = -math.inf
    best_step: int = 0
    best_epsilon: float = 0.0
    """How often the best policy takes a random action, if the greedy one gets stuck."""


def _next_multiple(count: int, every: int | None) -> int:
    return (count // every + 1) * every if every else NEVER


def _next_round(count: int, finest: int) -> int:
    """The next number with two significant digits: a curve has at most 90 of them for each factor of ten."""
    return _next_multiple(count, max(finest, 10 ** (len(str(count)) - 2)))


class Driver:
    """Advances a trainer to the end of its plan, and keeps its `history`."""

    def __init__(self, trainer: Trainer, plan: Plan) -> None:
        self.trainer, self.plan = trainer, plan
        self.history = History()
        self.seconds = 0.0
        """Spent learning: not compiling, evaluating or saving."""
        self.control = bool(plan.method and plan.method.control)
        """Whether there is a greedy policy to score. For prediction, `eval_every` only adds rows."""
        self.callback: Callback | None = None
        self.stopped = False
        """By the callback."""
        self.added: Row = {}
        """The latest value of each column that it has added."""

    def run(
        self,
        save: Callable[[], Any],
        watch: Callable[[], None],
        shield: Shield = nullcontext,
        until: int = NEVER,
    ) -> None:
        """Learn to the plan's end, or `until` so many steps. Each stretch happens `with shield()`."""
        trainer, plan = self.trainer, self.plan
        totals, last_step, last_episode = (
            trainer.totals(),
            min(plan.steps or NEVER, until),
            plan.episodes or NEVER,
        )
        trainer.advance(totals.steps, totals.episodes)  # compiles, while Ctrl-C still acts at once
        if self.control and plan.init is not None and not totals.steps:  # the start is the one to beat
            self.history = History(best=trainer.weights(), best_score=trainer.score())
        chunk, saved_step, save_time = 16, totals.steps, time.monotonic() + _CHECKPOINT_SECONDS
        while True:
            row_due = self._next_row()
            if totals.steps >= row_due[0] or totals.episodes >= row_due[1]:
                self.history = self.noted(evaluate=self.control and totals.steps >= self._next_evaluation())
                row_due = self._next_row()
            watch()
            if (
                self.stopped
                or totals.diverged
                or totals.steps >= last_step
                or totals.episodes >= last_episode
            ):
                return
            due = _next_multiple(saved_step, plan.checkpoint_every)
            if totals.steps >= due or (not plan.checkpoint_every and time.monotonic() > save_time):
                began = time.monotonic()
                save()
                saved_step, due = totals.steps, _next_multiple(totals.steps, plan.checkpoint_every)
                save_time = time.monotonic() + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - began))
            steps = min(row_due[0], due, last_step, totals.steps + chunk)
            with shield():
                began = time.perf_counter()
                trainer.advance(steps, min(row_due[1], last_episode))
                took = time.perf_counter() - began
                self.seconds += took
            before, totals = totals, trainer.totals()
            chunk = int(min(4 * chunk, (totals.steps - before.steps) * _CHUNK_SECONDS / (took + 1e-9))) + 1

    def _next_evaluation(self) -> int:
        return _next_multiple(self.history.noted.steps, self.plan.eval_every)

    def _next_row(self) -> tuple[int, int]:
        """The steps or episodes at which the next row is due. A plan in episodes has its rows in episodes."""
        noted = self.history.noted
        if self.plan.episodes:
            return self._next_evaluation(), _next_round(noted.episodes, 1)
        return min(self._next_evaluation(), _next_round(noted.steps, 100)), NEVER

    def noted(self, evaluate: bool) -> History:
        """The history with a row for the present moment."""
        history = self._noted(evaluate)
        if not self.callback or len(history.rows) == len(self.history.rows) or history.noted.diverged:
            return history
        now = Moment(
            history.noted.steps, dict(history.rows[-1]), self.plan, partial(self.trainer.model, None)
        )
        columns = columns_from(self.callback, now)
        self.stopped, self.added = now.stopped, self.added | columns
        return replace(history, rows=(*history.rows[:-1], history.rows[-1] | columns))

    def _noted(self, evaluate: bool) -> History:
        history, totals = self.history, self.trainer.totals()
        before, rows = history.noted, history.rows
        if totals.steps > before.steps:
            ended = totals.episodes - before.episodes or math.nan
            row: Row = {"step": totals.steps, "episodes": totals.episodes}
            row["mean_return"] = (totals.total_return - before.total_return) / ended
            row["mean_length"] = (totals.total_length - before.total_length) / ended
            if self.plan.endless:
                row["reward_rate"] = (totals.total_reward - before.total_reward) / (
                    totals.steps - before.steps
                )
            rows += (row | self.trainer.measures(),)
        if evaluate and rows and not totals.diverged and "evaluation" not in rows[-1]:
            score, epsilon = self._score(rows)
            rows = (*rows[:-1], rows[-1] | {"evaluation": score})
            if score >= history.best_score:
                return History(rows, totals, self.trainer.weights(), score, totals.steps, epsilon)
        return replace(history, rows=rows, noted=totals)

    def _score(self, rows: tuple[Row, ...]) -> tuple[float, float]:
        """A score and its ε: the greedy policy's, or that of one that explores if it is far better.

        A greedy policy can repeat a useless action for ever, where training gets past it by chance.
        """
        greedy, column = self.trainer.score(), "reward_rate" if self.plan.endless else "mean_return"
        since = itertools.takewhile(lambda row: "evaluation" not in row, reversed(rows))
        recent = [row[column] for row in since if not math.isnan(row[column])][:5]
        training = statistics.fmean(recent) if recent else -math.inf
        schedule = self.plan.method and self.plan.method.values().get("epsilon")
        far_worse = (
            training - greedy > max(abs(training), abs(greedy)) / 2 and training > self.history.best_score
        )
        if not (far_worse and schedule):
            return greedy, 0.0
        epsilon = min(max(schedule.at(int(rows[-1]["step"])), _LEAST_EPSILON), _MOST_EPSILON)
        exploring = self.trainer.score(None, epsilon)
        return (exploring, epsilon) if exploring > greedy + (training - greedy) / 10 else (greedy, 0.0)

    def checkpoint(self) -> Bundle:
        history = self.history
        noted = {"rows": history.rows, "noted": history.noted.to_json()}
        best = {
            "best_score": history.best_score,
            "best_step": history.best_step,
            "best_epsilon": history.best_epsilon,
        }
        own = Bundle({"seconds": self.seconds, "history": noted | best}, nest(best=history.best or {}))
        return own.joined(trainer=self.trainer.checkpoint())

    def restore(self, checkpoint: Bundle) -> None:
        self.trainer.restore(checkpoint.part("trainer"))
        stored, best = checkpoint.data["history"], under("best", checkpoint.arrays) or None
        noted = Totals.from_json(stored["noted"])
        self.history = History(
            tuple(stored["rows"]),
            noted,
            best,
            stored["best_score"],
            stored["best_step"],
            stored["best_epsilon"],
        )
        self.seconds = checkpoint.data["seconds"]


class Abandoned(KeyboardInterrupt):
    """A second Ctrl-C stopped the learner in the middle of a step, so its state must not be saved."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back a first Ctrl-C until the block ends."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed: list[bool] = []

    def hold(*_: Any) -> None:
        if pressed:
            raise Abandoned
        pressed.append(True)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt
