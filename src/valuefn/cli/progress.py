"""Live progress on standard error: a bar in a terminal, and a line every few seconds elsewhere."""

import math
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from valuefn.cli.output import Output

if TYPE_CHECKING:
    from valuefn.api.run import Run
    from valuefn.methods.plan import Plan
    from valuefn.methods.training import Totals
    from valuefn.study.results import Study
    from valuefn.study.sweep import Progress
    from valuefn.training.history import History


@contextmanager
def meter(label: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yields a function that shows how much is done, out of how much, and a remark."""
    if not sys.stderr.isatty():
        shown, finished = time.monotonic() - 4.5, False

        def line(done: int, total: int, remark: str) -> None:
            nonlocal shown, finished
            if time.monotonic() - shown > 5 or (done >= total > 0 and not finished):
                counts = f"{label} {done:,} of {total:,}  " if total else ""
                print(f"{counts}{remark}".rstrip(), file=sys.stderr, flush=True)
                shown, finished = time.monotonic(), done >= total > 0

        yield line
        return
    from rich import console, progress

    counts = "{task.completed:,} of {task.total:,}"
    columns = label, progress.BarColumn(24), counts, "{task.description}", progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True)) as bar:
        task = bar.add_task("preparing", total=1)
        yield lambda done, total, remark: bar.update(task, completed=done, total=total, description=remark)


def run_training(start: "Callable[..., Run]") -> Output:
    """Run `train` or `resume` with its progress shown, and draw its picture."""
    with meter("Learning") as show:
        from valuefn.api.run import Interrupted  # the meter shows meanwhile

        announced: Plan | None = None
        latest = 0, 0, ""

        def progress(env_steps: int) -> None:
            doing = "probing" if not announced else "scoring" if latest[0] >= latest[1] else latest[2]
            show(*latest[:2], f"{doing}; environment steps in all: {env_steps:,}".lstrip("; "))

        def watch(plan: "Plan", totals: "Totals", history: "History") -> None:
            nonlocal announced, latest
            if not announced:
                announced = plan
                print(_chosen(plan), file=sys.stderr, flush=True)
            done = totals.episodes if plan.episodes else totals.steps
            latest = done, plan.episodes or plan.steps or 1, _remark(history)
            show(*latest)

        try:
            run = start(watch=watch, progress=progress)
        except Interrupted as stop:
            run = stop.run
    assert run.path
    if announced and run.plan.choice != announced.choice:  # a race has been decided
        print(_chosen(run.plan), file=sys.stderr, flush=True)
    if run.status == "interrupted":
        hint = _how_to_resume(run.path)
    else:
        from valuefn.report.train import draw
        from valuefn.store.folder import PICTURE
        from valuefn.store.inventory import offer

        drawn = offer(run.path / PICTURE, draw(run))
        hint = f"The model{f', curve.csv and {PICTURE}' if drawn else ' and curve.csv'} are in {run.path}"
    return run.to_json(), f"{run}\n{hint}"


def run_study(start: "Callable[[Progress], Study]", folder: Path) -> Output:
    """Run or resume a study with its progress shown, and write its report."""
    try:
        with meter("Runs") as show:
            study = start(lambda done, total: show(done, total, ""))
    except KeyboardInterrupt:
        return {"status": "interrupted"}, f"Interrupted. {_how_to_resume(folder)}"
    return study.to_json(), f"{study}\nThe table is in {folder / 'results.csv'}. {add_report(folder)}"


def add_report(folder: Path) -> str:
    """Write a finished job's report, and say where it is or why there is none."""
    from valuefn.report.build import write_report
    from valuefn.store.files import InUse
    from valuefn.store.inventory import NotOurs

    try:
        return f"The report is {write_report(folder)}"
    except (NotOurs, InUse) as error:
        return f"There is no new report. {error} Then run: valuefn report {folder}"


def _how_to_resume(folder: Path) -> str:
    from valuefn.store.folder import has_draft

    kept = f"{folder} keeps its earlier results until these are whole. " if has_draft(folder) else ""
    return f"{kept}To go on: valuefn resume {folder}"


def _chosen(plan: "Plan") -> str:
    shown: dict[str, Any] = {"method": plan.method, "features": plan.features, "form": plan.form}
    kept = [f"{k}={v}" for k, v in plan.memory.to_json().items() if v] if plan.memory else []
    shown |= {"memory": ",".join(kept) or None}
    shown |= {
        "objective": plan.objective,
        "gamma": plan.gamma,
        "seed": plan.seed,
        "runs in": "its compiled twin" if plan.twin else None,
    }
    texts = {name: str(value)[:600].replace(",", ", ") for name, value in shown.items() if value is not None}
    lines = (f"{name:>9}  {text}" for name, text in texts.items())
    chose = [f"Chose {plan.summary}: {plan.choice}."] if plan.choice else []
    return "\n".join([*chose, *(textwrap.fill(line, 110, subsequent_indent=" " * 11) for line in lines)])


def _remark(history: "History") -> str:
    remarks = []
    for name, label in (
        ("mean_return", "return"),
        ("reward_rate", "reward rate"),
        ("true_error", "true error"),
    ):
        if name == "mean_return" and "reward_rate" in (history.rows or [{}])[-1]:
            continue
        recent = [row[name] for row in history.rows[-20:] if name in row and row[name] == row[name]]
        remarks += [f"{label} {recent[-1]:.4g}"] if recent else []
    return ", ".join(
        remarks + ([f"best {history.best_score:.4g}"] if math.isfinite(history.best_score) else [])
    )
