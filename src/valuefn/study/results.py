"""What a study found."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from valuefn.api.result import Result
from valuefn.core.arrays import Floats
from valuefn.core.intervals import iqm, resampled
from valuefn.core.words import with_parameters
from valuefn.errors import InputError
from valuefn.store.files import FORMULA
from valuefn.study.grid import TASK, plain
from valuefn.study.trials import Trial

Rows = list[dict[str, Any]]
"""A tidy table, as `pandas.DataFrame` takes it."""
_CURVE_POINTS = 100
_MOST_COMPARED = 12
"""With more settings, the differences are not printed."""


@dataclass(frozen=True)
class Setting:
    """One setting's runs. `mean` and its 95% `interval` are of those that finished, if any did."""

    parameters: dict[str, Any]
    mean: float | None
    interval: tuple[float, float] | None
    runs: int
    diverged: int
    failed: int
    message: str | None
    """Why the most runs did not finish."""
    curve: dict[str, list[float]] = field(repr=False)
    """The mean learning curve: `x`, `mean`, `low` and `high`."""
    trials: list[Trial] = field(repr=False)

    @classmethod
    def of(cls, parameters: dict[str, Any], trials: list[Trial]) -> "Setting":
        finished = [trial for trial in trials if trial["status"] == "finished"]
        statuses = Counter(trial["status"] for trial in trials)
        counts = len(trials), statuses["diverged"], statuses["failed"]
        messages = Counter(trial["message"] for trial in trials if "message" in trial)
        message = max(messages, key=lambda text: messages[text], default=None)
        if not finished:
            return cls(parameters, None, None, *counts, message, {}, trials)
        values = np.array([trial["value"] for trial in finished])
        low, high = map(float, resampled(values))
        curve = _mean_curve(finished) if "x" in finished[0] else {}
        return cls(parameters, float(values.mean()), (low, high), *counts, message, curve, trials)

    @property
    def sound(self) -> bool:
        return not (self.diverged or self.failed)

    @property
    def label(self) -> str:
        return _label(self.parameters)

    @property
    def values(self) -> Floats:
        """Each run's, or NaN if it did not finish."""
        return np.array([trial.get("value", np.nan) for trial in self.trials])

    def less(self, other: "Setting") -> tuple[float, float, float] | None:
        """The mean difference from another setting, on the seeds that both finished, and its interval."""
        gaps = self.values - other.values
        gaps = gaps[~np.isnan(gaps)]
        return (float(gaps.mean()), *map(float, resampled(gaps))) if len(gaps) else None  # type: ignore[return-value]

    def to_json(self, curves: bool) -> dict[str, Any]:
        return {
            f.name: getattr(self, f.name) for f in fields(self) if f.repr or (curves and f.name == "curve")
        }

    def outcome(self) -> str:
        text = _with_interval(self.mean, *self.interval) if self.interval else "–"
        troubles = {"diverged": self.diverged, "failed": self.failed}
        return "  ".join([text, *(f"{n} of {self.runs} {what}" for what, n in troubles.items() if n)])


def _mean_curve(trials: list[Trial]) -> dict[str, list[float]]:
    """The mean learning curve and its interval, after averaging each run's over the same even bins."""
    end = min(trial["x"][-1] for trial in trials)
    edges = np.unique(np.linspace(0, end, _CURVE_POINTS + 1).round())
    areas = (np.cumsum([0, *np.diff(trial["x"], prepend=0) * trial["y"]]) for trial in trials)
    running = [np.interp(edges, [0, *trial["x"]], area) for trial, area in zip(trials, areas, strict=True)]
    curves = np.diff(running) / np.diff(edges)
    columns = edges[1:], curves.mean(axis=0), *resampled(curves)
    return {name: column.tolist() for name, column in zip(("x", "mean", "low", "high"), columns, strict=True)}


@dataclass(frozen=True)
class Study(Result):
    """A study's results. `best` is the best setting whose runs all finished, measured on fresh seeds."""

    job: ClassVar[str] = "sweep"
    measure: str
    higher_is_better: bool
    unit: str
    """What the learning curves are counted in."""
    settings: list[Setting]
    best: Setting | None
    seconds: float
    path: Path | None
    seeds: list[int] = field(repr=False)
    """Of each setting's runs."""

    def to_json(self, curves: bool = False) -> dict[str, Any]:
        data = {"status": "finished"} | {
            each.name: getattr(self, each.name) for each in fields(self) if each.repr
        }
        data["settings"] = [each.to_json(curves) for each in self.settings]
        data["best"] = self.best and self.best.to_json(curves)
        return data | {"differences": self._differences, "iqm": self._iqm}

    def rows(self) -> Rows:
        """One row a setting."""
        rows = []
        for each in self.settings:
            low, high = each.interval or (None, None)
            counts = {"runs": each.runs, "diverged": each.diverged, "failed": each.failed}
            rows.append(
                with_parameters(each.parameters, {"mean": each.mean, "low": low, "high": high} | counts)
            )
        return rows

    def runs(self) -> Rows:
        """One row a run. `train` makes the same run from its parameters and `seed`."""
        return [
            with_parameters(
                each.parameters,
                {"run": number, "seed": seed, "status": trial["status"], "value": trial.get("value")}
                | trial.get("columns", {}),
            )
            for each in self.settings
            for number, (seed, trial) in enumerate(zip(self.seeds, each.trials, strict=True))
        ]

    def curves(self) -> Rows:
        """One row for each point of each run's learning curve."""
        return [
            with_parameters(each.parameters, {"run": number, self.unit: x, "value": y})
            for each in self.settings
            for number, trial in enumerate(each.trials)
            for x, y in zip(trial.get("x", ()), trial.get("y", ()), strict=True)
        ]

    def differences(self, **baseline: Any) -> Rows:
        """Each setting less its baseline, paired by seed. That is the first setting in the same environment.

        With a `baseline` such as `method="dqn"`, it is the one that has those values and is otherwise alike.
        """
        first = {name: value for name, value in self.settings[0].parameters.items() if name != TASK}
        by_label, rows = {each.label: each for each in self.settings}, []
        for each in self.settings:
            if not (other := by_label.get(_label(each.parameters | (plain(baseline) or first)))):
                raise InputError(f"No setting of this study has {_label(baseline)}.")
            if other is not each and (gap := each.less(other)):
                named = dict(zip(("difference", "low", "high"), gap, strict=True))
                rows.append(with_parameters(each.parameters, {"baseline": other.label} | named))
        return rows

    def iqm(self, scales: Mapping[Any, tuple[float, float]] | None = None) -> Rows:
        """Each setting's interquartile mean, over its runs in all the environments that `env` was given.

        Each environment's two `scales` count as 0 and 1. Among several, those are its worst and best
        run unless given. A run that did not finish counts as the worst in its environment.
        """
        tasks, scores = dict[Any, list[Setting]](), dict[str, tuple[dict[str, Any], list[Floats]]]()
        for each in self.settings:
            tasks.setdefault(each.parameters.get(TASK), []).append(each)
        for task, settings in tasks.items():
            values = np.array([each.values for each in settings])
            if np.isnan(values).all():
                return []
            worst, best = [np.nanmin(values), np.nanmax(values)][:: 1 if self.higher_is_better else -1]
            if scales and task not in scales:
                raise InputError(f"scales has no entry for {task!r}.")
            zero, one = scales[task] if scales else (worst, best) if len(tasks) > 1 else (0, 1)
            for each, own in zip(settings, np.nan_to_num(values, nan=worst), strict=True):
                rest = {name: value for name, value in each.parameters.items() if name != TASK}
                scores.setdefault(_label(rest), (rest, []))[1].append((own - zero) / (one - zero or 1))
        names = "iqm", "low", "high"
        return [
            with_parameters(rest, dict(zip(names, iqm(*own), strict=True))) for rest, own in scores.values()
        ]

    @cached_property
    def _differences(self) -> Rows:
        """Kept, like `_iqm`, because each row takes a bootstrap, and files, reports and text all ask."""
        return self.differences()

    @cached_property
    def _iqm(self) -> Rows:
        return self.iqm()

    @property
    def _direction(self) -> str:
        return f"{'higher' if self.higher_is_better else 'lower'} is better"

    def answer(self) -> list[str]:
        tried = f"{len(self.settings):,} settings were each run on {len(self.seeds):,} seeds."
        if not self.best:
            return [tried]
        fresh = f"On fresh seeds, its {self.measure} is {self.best.outcome()}, where {self._direction}."
        return [f"{tried} The best is {self.best.label}. {fresh}"]

    def to_csv(self) -> str:
        return as_csv(self.rows())

    def __str__(self) -> str:
        lines = [f"{self.measure.capitalize()}, with its 95% interval ({self._direction}):"]
        lines += _table({each.label: each.outcome() for each in self.settings})
        failures = dict.fromkeys(each.message for each in self.settings if each.failed and not each.diverged)
        lines += [f"Failed: {message}" for message in list(failures)[:3]]
        if len(self.settings) <= _MOST_COMPARED and self._differences:
            lines.append(f"Less {_label(self.settings[0].parameters, TASK)}, on the same seeds:")
            lines += _interval_table(self._differences, "difference", "baseline")
        if TASK in self.settings[0].parameters:
            lines.append(
                "Interquartile mean over the environments, where each one's worst run is 0 and best 1:"
            )
            lines += _interval_table(self._iqm, "iqm")
        elif self.best:
            lines.append(f"Best: {self.best.label}. On {self.best.runs} fresh seeds: {self.best.outcome()}")
        else:
            lines.append("No setting finished all its runs, so none is named best.")
        return "\n".join(lines)


def as_csv(rows: Rows) -> str:
    text, names = io.StringIO(), list({name: None for row in rows for name in row})
    table = csv.writer(text, lineterminator="\n")
    for row in (names, *(map(row.get, names) for row in rows)):
        table.writerow(f"'{v}" if isinstance(v, str) and re.match(FORMULA, v) else v for v in row)
    return text.getvalue()


def _label(parameters: Mapping[str, Any], *but: str) -> str:
    return (
        ", ".join(f"{name}={value}" for name, value in parameters.items() if name not in but)
        or "the defaults"
    )


def _with_interval(value: Any, low: float, high: float) -> str:
    return f"{value:.5g} [{low:.5g}, {high:.5g}]"


def _interval_table(rows: Rows, name: str, *hidden: str) -> list[str]:
    """The column `name` with its interval, beside each row's parameters."""
    shown = name, "low", "high"
    return _table({_label(row, *shown, *hidden): _with_interval(*(row[k] for k in shown)) for row in rows})


def _table(rows: Mapping[str, str]) -> list[str]:
    width = max(map(len, rows), default=0)
    return [f"  {label:<{width}}  {text}" for label, text in rows.items()]
