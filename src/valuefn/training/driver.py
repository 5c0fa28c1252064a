"""Running trainers: the learning curve, evaluations, any race between them, callbacks and checkpoints."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from valuefn.core.arrays import NEVER
from valuefn.core.bundle import Bundle
from valuefn.envs.source import Source
from valuefn.methods.plan import GIVEN, Plan
from valuefn.training import init, race
from valuefn.training.build import Contender
from valuefn.training.callback import Callback, Moment, columns_from
from valuefn.training.evaluation import Evaluator
from valuefn.training.history import History, Row
from valuefn.training.interrupts import Interrupts
from valuefn.training.race import Entry

_CHUNK_SECONDS = 0.1
_CHECKPOINT_SECONDS = 10.0
_SHARED = ("env", "env_args", "profile", *GIVEN)
"""What all the contenders' plans have in common, and a checkpoint leaves to the run's settings."""


def _next_multiple(count: int, every: int | None) -> int:
    return (count // every + 1) * every if every else NEVER


def _next_round(count: int, finest: int) -> int:
    """The next number with two significant digits: a curve has at most 90 of them for each factor of ten."""
    return _next_multiple(count, max(finest, 10 ** (len(str(count)) - 2)))


class Driver:
    """Advances some contenders side by side to the end of their plan. The first sets the pace.

    Each has its own history. Watchers and callbacks are shown that of the one with the best score so far.
    """

    def __init__(self, contenders: Sequence[Contender], source: Source) -> None:
        self.entries = [(each, History()) for each in contenders]
        self.evaluator = Evaluator(source, contenders[0].plan)
        self.raced = len(contenders) > 1
        self.seconds = 0.0
        """Spent learning: not compiling, evaluating or saving."""
        method = contenders[0].plan.method
        self.control = bool(method and method.control)
        """Whether there is a greedy policy to score. For prediction, `eval_every` only adds rows."""
        self.callback: Callback | None = None
        self.stopped = False
        """By the callback."""
        self.added: Row = {}
        """The latest value of each column that it has added."""

    @property
    def leader(self) -> Entry:
        return _leader(self.entries)

    def run(self, save: Callable[[], Any], watch: Callable[[], None], interrupts: Interrupts) -> None:
        """Learn to the plan's end. The clock only sets the pauses, on which nothing learned depends."""
        plan, totals = self._plan, self._pacer.trainer.totals()
        last_step, last_episode = plan.steps or NEVER, plan.episodes or NEVER
        self._advance(totals.steps, totals.episodes)  # compiles, while Ctrl-C still acts at once
        if self.control and not totals.steps and (plan.warm or init.imitates(plan)):
            self.entries = self._noted(evaluate=True)  # the start is the one to beat
        chunk = 16
        saved_step = totals.steps
        save_time = time.monotonic() + _CHECKPOINT_SECONDS
        while True:
            row_due = self._next_row()
            if totals.steps >= row_due[0] or totals.episodes >= row_due[1]:
                self.entries = self._shown(
                    self._noted(self.control and totals.steps >= self._next_evaluation())
                )
                row_due = self._next_row()
            if len(self.entries) > 1 and totals.steps >= race.STEPS:
                self._end_race()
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
            with interrupts.held():
                began = time.perf_counter()
                self._advance(
                    min(row_due[0], due, last_step, totals.steps + chunk), min(row_due[1], last_episode)
                )
                took = time.perf_counter() - began
                self.seconds += took
            before, totals = totals, self._pacer.trainer.totals()
            chunk = int(min(4 * chunk, (totals.steps - before.steps) * _CHUNK_SECONDS / (took + 1e-9))) + 1

    def result(self, evaluate: bool) -> Entry:
        """The winner, and its history with a row for the present moment. The driver can still go on."""
        entries = self._shown(self._noted(evaluate))
        return (
            race.winner(entries, self.evaluator)
            if evaluate and not entries[0][1].noted.diverged
            else entries[0]
        )

    def checkpoint(self) -> Bundle:
        """The first contender's parts have no prefix, and the k-th's after it have `rival{k}`."""
        first, *rivals = (
            history.bundle().joined(trainer=each.trainer.checkpoint()) for each, history in self.entries
        )
        data: dict[str, Any] = {"seconds": self.seconds}
        if self.raced:
            data["plans"] = [self.own_settings(each.plan) for each, _ in self.entries]
        whole = first.joined(**{f"rival{k}": each for k, each in enumerate(rivals)})
        return replace(whole, data=whole.data | data)

    @staticmethod
    def own_settings(plan: Plan) -> dict[str, Any]:
        """Those in which contenders may differ, as they are stored."""
        return {name: value for name, value in plan.to_json().items() if name not in _SHARED}

    def restore(self, checkpoint: Bundle, parts: Sequence[Bundle]) -> None:
        """`parts` are the contenders' own, from `stored_contenders`."""
        for (each, _), part in zip(self.entries, parts, strict=True):
            each.trainer.restore(part.part("trainer"))
        self.entries = [
            (each, History.open(part)) for (each, _), part in zip(self.entries, parts, strict=True)
        ]
        self.seconds = checkpoint.data["seconds"]
        self.raced = "plans" in checkpoint.data

    def close(self) -> None:
        for each, _ in self.entries:
            each.trainer.close()
        self.evaluator.close()

    @property
    def _pacer(self) -> Contender:
        return self.entries[0][0]

    @property
    def _plan(self) -> Plan:
        return self._pacer.plan

    def _advance(self, steps: int, episodes: int) -> None:
        """A contender that diverges leaves the race, unless it is the last."""
        for each, _ in self.entries:
            each.trainer.advance(steps, episodes)
            steps = max(steps, each.trainer.totals().steps)
        if len(self.entries) > 1:
            self._keep(
                [entry for entry in self.entries if not entry[0].trainer.totals().diverged]
                or self.entries[:1]
            )

    def _end_race(self) -> None:
        winner, _ = race.winner(self._noted(evaluate=True), self.evaluator)
        self._keep([(winner, history) for each, history in self.entries if each.trainer is winner.trainer])

    def _keep(self, entries: list[Entry]) -> None:
        before, self.entries = self.entries, entries
        for each, _ in before:
            if all(each.trainer is not kept.trainer for kept, _ in entries):
                each.trainer.close()

    def _next_evaluation(self) -> int:
        return _next_multiple(self.entries[0][1].noted.steps, self._plan.eval_every)

    def _next_row(self) -> tuple[int, int]:
        """The steps or episodes at which the next row is due. A plan in episodes has its rows in episodes."""
        noted = self.entries[0][1].noted
        if self._plan.episodes:
            return self._next_evaluation(), _next_round(noted.episodes, 1)
        return min(self._next_evaluation(), _next_round(noted.steps, 100)), NEVER

    def _noted(self, evaluate: bool) -> list[Entry]:
        """The entries with a row for the present moment."""
        entries = []
        for each, before in self.entries:
            history = before.with_row(each.trainer, rate=bool(each.plan.endless))
            scored = bool(history.rows) and "evaluation" in history.rows[-1]
            if evaluate and not scored and not history.noted.diverged:
                history = self.evaluator.evaluated(each.trainer, each.plan, history)
            entries.append((each, history))
        return entries

    def _shown(self, entries: list[Entry]) -> list[Entry]:
        """Show the callback any new row, and add the columns that it returns."""
        (plan, trainer), history = _leader(entries)
        if not self.callback or len(history.rows) == len(self.entries[0][1].rows) or history.noted.diverged:
            return entries
        now = Moment(history.noted.steps, dict(history.rows[-1]), plan, partial(trainer.model, None))
        columns = columns_from(self.callback, now)
        self.stopped, self.added = now.stopped, self.added | columns
        return [(each, own.with_columns(columns)) for each, own in entries]


def _leader(entries: list[Entry]) -> Entry:
    return max(entries, key=lambda entry: entry[1].best_score)


def stored_contenders(checkpoint: Bundle, plan: Plan) -> list[tuple[Plan, Bundle]]:
    """The plan of each contender in a checkpoint, and its part of it. `plan` is the run's stored one."""
    plans = [plan.replace(**each) for each in checkpoint.data.get("plans", [{}])]
    parts = [checkpoint, *(checkpoint.part(f"rival{k}") for k in range(len(plans) - 1))]
    return [*zip(plans, parts, strict=True)]
