"""What a study found."""

import csv
import io
import re
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.core.intervals import resampled
from valuefn.study.trials import Trial

_CURVE_POINTS = 100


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

    @classmethod
    def of(cls, parameters: dict[str, Any], trials: list[Trial]) -> "Setting":
        finished = [trial for trial in trials if trial["status"] == "finished"]
        statuses = Counter(trial["status"] for trial in trials)
        counts = len(trials), statuses["diverged"], statuses["failed"]
        messages = Counter(trial["message"] for trial in trials if "message" in trial)
        message = max(messages, key=lambda text: messages[text], default=None)
        if not finished:
            return cls(parameters, None, None, *counts, message, {})
        values = np.array([trial["value"] for trial in finished])
        low, high = map(float, resampled(values))
        curve = _mean_curve(finished) if "x" in finished[0] else {}
        return cls(parameters, float(values.mean()), (low, high), *counts, message, curve)

    @property
    def sound(self) -> bool:
        return not (self.diverged or self.failed)

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.parameters.items()) or "the defaults"

    def outcome(self) -> str:
        text = f"{self.mean:.5g} [{self.interval[0]:.5g}, {self.interval[1]:.5g}]" if self.interval else "–"
        troubles = {"diverged": self.diverged, "failed": self.failed}
        return "  ".join([text, *(f"{n} of {self.runs} {what}" for what, n in troubles.items() if n)])


def _mean_curve(trials: list[Trial]) -> dict[str, list[float]]:
    """The mean learning curve and its interval, after averaging each run's over the same even bins."""
    end = trials[0]["x"][-1]
    edges = np.unique(np.linspace(0, end, _CURVE_POINTS + 1).round())
    areas = (np.cumsum([0, *np.diff(trial["x"], prepend=0) * trial["y"]]) for trial in trials)
    running = [np.interp(edges, [0, *trial["x"]], area) for trial, area in zip(trials, areas, strict=True)]
    curves = np.diff(running) / np.diff(edges)
    columns = edges[1:], curves.mean(axis=0), *resampled(curves)
    return {name: column.tolist() for name, column in zip(("x", "mean", "low", "high"), columns, strict=True)}


@dataclass(frozen=True)
class Study:
    """A study's results. `best` is the best setting whose runs all finished, measured on fresh seeds."""

    measure: str
    higher_is_better: bool
    unit: str
    """What the learning curves are counted in."""
    settings: list[Setting]
    best: Setting | None
    seconds: float
    path: Path | None

    def to_json(self, curves: bool = False) -> dict[str, Any]:
        data = {"status": "finished", **asdict(self)}
        for setting in () if curves else filter(None, [*data["settings"], data["best"]]):
            del setting["curve"]
        return data

    def rows(self) -> list[dict[str, Any]]:
        """A tidy table with one row a setting, as `pandas.DataFrame` takes it."""
        rows = []
        for each in self.settings:
            low, high = each.interval or (None, None)
            counts = {"runs": each.runs, "diverged": each.diverged, "failed": each.failed}
            rows.append(each.parameters | {"mean": each.mean, "low": low, "high": high} | counts)
        return rows

    def to_csv(self) -> str:
        text, rows = io.StringIO(), self.rows()
        table = csv.writer(text, lineterminator="\n")
        for row in (rows[0], *(row.values() for row in rows)):
            # The quote keeps a spreadsheet from running text as a formula.
            table.writerow(f"'{v}" if isinstance(v, str) and re.match(r"\s*[-=+@]", v) else v for v in row)
        return text.getvalue()

    def __str__(self) -> str:
        better = "higher" if self.higher_is_better else "lower"
        width = max(len(each.label) for each in self.settings)
        lines = [f"{self.measure.capitalize()}, with its 95% interval ({better} is better):"]
        lines += [f"  {each.label:<{width}}  {each.outcome()}" for each in self.settings]
        failures = dict.fromkeys(each.message for each in self.settings if each.failed and not each.diverged)
        lines += [f"Failed: {message}" for message in list(failures)[:3]]
        if self.best:
            lines.append(f"Best: {self.best.label}. On {self.best.runs} fresh seeds: {self.best.outcome()}")
        else:
            lines.append("No setting finished all its runs, so none is named best.")
        return "\n".join(lines)
