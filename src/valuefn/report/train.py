"""The picture and the report of a training run."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from valuefn.api.run import Run
from valuefn.api.train_text import answer
from valuefn.core.arrays import Bools, Floats
from valuefn.errors import InputError, NeedsFeatures
from valuefn.methods.base import Method
from valuefn.models.env_model import EnvModel
from valuefn.models.load import model_of
from valuefn.report.figures import BLUE, GREEN, GREY, ORANGE, panel
from valuefn.report.page import Page, Section, png
from valuefn.report.values import ValuePlot
from valuefn.store import curve as curves, files
from valuefn.store.folder import MODEL, RESULT, Folder

_ERRORS = [("true_error", "against the true values", BLUE), ("projected_error", "projected Bellman", GREEN)]
_RETURNS = [("mean_return", "while learning", BLUE), ("evaluation", "greedy", ORANGE)]
_RATES = [("reward_rate", "while learning", BLUE), _RETURNS[1]]


def draw(run: Run) -> bytes:
    """One PNG picture: the learning curve, the values and the policy."""
    picture = ValuePlot.of(model := run.model)
    columns = 1 + (picture is not None) * (1 + model.control)
    # A fixed layout is drawn once, where a constrained one is drawn three times.
    figure = Figure(figsize=(4.9 * columns, 3.8))
    grid = {"left": 0.17 / columns, "right": 1 - 0.1 / columns, "bottom": 0.14, "top": 0.9, "wspace": 0.36}
    first, *others = figure.subplots(1, columns, squeeze=False, gridspec_kw=grid)[0]
    _plot_curve(first, run.curve, run.to_json())
    if picture:
        picture.plot(*others)
    return png(figure, dpi=110, pil_kwargs={"compress_level": 3})


def _plot_curve(axes: Any, curve: curves.Curve, result: dict[str, Any]) -> None:
    errors = "true_error" in curve
    rated = "reward_rate" in curve
    for name, label, colour in _ERRORS if errors else _RATES if rated else _RETURNS:
        known = np.isfinite(curve.get(name, []))
        if known.any():
            axes.plot(*_pooled(curve, name, known), ".-", ms=3, lw=1.2, color=colour, label=label)
    if (random := result.get("random_reward_rate" if rated else "random_return")) is not None:
        axes.axhline(random, color=GREY, ls="--", lw=1, label="random play")
    if errors and (curve["true_error"] > 0).any():
        axes.set_yscale("log")
    measure = "root mean squared error" if errors else "reward a step" if rated else "return"
    axes.set(title="Learning curve", xlabel="step", ylabel=measure)
    axes.spines[["top", "right"]].set_visible(False)
    axes.ticklabel_format(axis="x", scilimits=(0, 5))
    if axes.lines:
        axes.legend(frameon=False, loc="upper right" if errors else "best")
    else:
        axes.text(0.5, 0.5, "No episode has ended", ha="center", transform=axes.transAxes)


def _pooled(curve: curves.Curve, name: str, known: Bools) -> tuple[Floats, Floats]:
    """A column's steps and values. Returns are pooled into even bins, as early rows hold few episodes."""
    steps, values = curve["step"][known], curve[name][known]
    if name not in ("mean_return", "reward_rate"):
        return steps, values
    episodes = np.diff(curve["episodes" if name == "mean_return" else "step"], prepend=0)[known]
    stretch = np.unique(np.ceil(100 * steps / steps[-1]), return_inverse=True)[1]
    total = np.bincount(stretch, episodes)
    return np.bincount(stretch, episodes * steps) / total, np.bincount(stretch, episodes * values) / total


def describe(folder: Folder, features: Any) -> Page:
    result, rows = files.read_json(folder / RESULT), files.read_bundle(folder / MODEL).data["curve"]
    try:
        values = _values(model_of(folder.path, features), folder.settings.get("gamma"))
    except NeedsFeatures as error:
        values = [Section("Values", [str(error)])]
    return _page(result, curves.from_rows(rows), values, folder.settings)


def of_result(run: Run) -> Page:
    result = files.to_strict_json(run.to_json() | {"env": run.source.name})
    return _page(result, run.curve, _values(run.model, run.plan.gamma), result["settings"])


def _page(
    result: dict[str, Any], curve: curves.Curve, values: list[Section], settings: dict[str, Any]
) -> Page:
    _plot_curve(axes := panel(3.4, 5.4), curve, result)
    text = ["The greedy policy was scored from time to time, and the best one was kept."] * (
        "evaluation" in curve
    )
    counts = {
        name.replace("_", " "): result.get(name)
        for name in ("steps", "env_steps", "episodes", "seconds", "best_step")
    }
    settings = {k: v for k, v in (counts | settings).items() if v not in (None, {}) and v is not False}
    with suppress(InputError):  # the user's own method may not be defined here
        settings["method"] = str(Method.parse(settings["method"])).replace(",", ", ")
    for name in settings.keys() & {"policy", "behaviour"}:
        settings[name] = settings[name] if isinstance(settings[name], str) else "a table"
    return f"Training on {result['env']}", [
        Section("", answer(result)),
        Section("Learning curve", text, figures=[axes.figure]),
        *values,
        Section("Settings", facts=settings, folded=True),
    ]


def _values(model: EnvModel, gamma: float | None) -> list[Section]:
    if not (picture := ValuePlot.of(model)):
        return []
    picture.plot(*(drawn := [panel(3.8) for _ in range(1 + model.control)]))
    shown = Section(
        "Values and policy" if model.control else "Values",
        [picture.caption + f" Values are discounted by {gamma} a step." * bool(gamma and gamma < 1)],
        figures=[x.figure for x in drawn],
    )
    return [shown, *[Section("Each state", rows=picture.rows(), folded=True)] * bool(picture.rows())]
