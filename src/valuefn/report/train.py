"""The picture and the report of a training run."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from valuefn.api.load import model_of
from valuefn.core.arrays import Bools, Floats
from valuefn.errors import InputError, NeedsFeatures
from valuefn.methods.base import Method
from valuefn.models.env_model import EnvModel
from valuefn.report.figures import BLUE, GREEN, ORANGE, panels
from valuefn.report.page import Section, png
from valuefn.report.values import ValuePlot
from valuefn.store import curve as curves, files
from valuefn.store.folder import MODEL, RESULT, Folder

_ERRORS = [("true_error", "against the true values", BLUE), ("projected_error", "projected Bellman", GREEN)]
_RETURNS = [("mean_return", "while learning", BLUE), ("evaluation", "greedy", ORANGE)]
_RATES = [("reward_rate", "while learning", BLUE), _RETURNS[1]]


def draw(model: EnvModel, curve: curves.Curve) -> bytes:
    """One PNG picture: the learning curve, the values and the policy."""
    picture = ValuePlot.of(model)
    columns = 1 + (picture is not None) * (1 + model.control)
    # A fixed layout is drawn once, where a constrained one is drawn three times.
    figure = Figure(figsize=(4.9 * columns, 3.8))
    grid = {"left": 0.17 / columns, "right": 1 - 0.1 / columns, "bottom": 0.14, "top": 0.9, "wspace": 0.36}
    first, *others = figure.subplots(1, columns, squeeze=False, gridspec_kw=grid)[0]
    _plot_curve(first, curve)
    if picture:
        picture.plot(*others)
    return png(figure, dpi=110, pil_kwargs={"compress_level": 3})


def _plot_curve(panel: Any, curve: curves.Curve) -> None:
    errors = "true_error" in curve
    rated = "reward_rate" in curve
    for name, label, colour in _ERRORS if errors else _RATES if rated else _RETURNS:
        known = np.isfinite(curve.get(name, []))
        if known.any():
            panel.plot(*_pooled(curve, name, known), ".-", ms=3, lw=1.2, color=colour, label=label)
    if errors and (curve["true_error"] > 0).any():
        panel.set_yscale("log")
    measure = "root mean squared error" if errors else "reward a step" if rated else "return"
    panel.set(title="Learning curve", xlabel="step", ylabel=measure)
    panel.spines[["top", "right"]].set_visible(False)
    panel.ticklabel_format(axis="x", scilimits=(0, 5))
    if panel.lines:
        panel.legend(frameon=False, loc="upper right" if errors else "lower right")
    else:
        panel.text(0.5, 0.5, "No episode has ended", ha="center", transform=panel.transAxes)


def _pooled(curve: curves.Curve, name: str, known: Bools) -> tuple[Floats, Floats]:
    """A column's steps and values. Returns are pooled into even bins, as early rows hold few episodes."""
    steps, values = curve["step"][known], curve[name][known]
    if name not in ("mean_return", "reward_rate"):
        return steps, values
    episodes = np.diff(curve["episodes" if name == "mean_return" else "step"], prepend=0)[known]
    stretch = np.unique(np.ceil(100 * steps / steps[-1]), return_inverse=True)[1]
    total = np.bincount(stretch, episodes)
    return np.bincount(stretch, episodes * steps) / total, np.bincount(stretch, episodes * values) / total


def describe(folder: Folder, features: Any) -> tuple[str, list[Section]]:
    result = files.read_json(folder / RESULT)
    curve = curves.from_rows(files.read_bundle(folder / MODEL).data["curve"])
    title, message = f"Training on {result.pop('env')}", result.pop("message")
    facts = {name.replace("_", " "): value for name, value in result.items() if value is not None}
    notes = [message] if message else []
    if "learned" in result:
        beats = "clearly beats" if result["learned"] else "does not clearly beat"
        notes += filter(None, [f"The policy {beats} random play.", facts.pop("advice", None)])
    if "mean_return" in result:
        notes.append("The mean return is the best policy's, on seeds that played no part in choosing it.")
    figure, (panel,) = panels()
    _plot_curve(panel, curve)
    sections = [Section("Result", notes, facts), Section("Learning curve", figure=figure)]
    try:
        model = model_of(folder.path, features)
        if picture := ValuePlot.of(model):
            figure, axes = panels(1 + model.control, height=4)
            picture.plot(*axes)
            heading = "Values and policy" if model.control else "Values"
            sections.append(Section(heading, [picture.caption], figure=figure, rows=picture.rows()))
    except NeedsFeatures as error:
        sections.append(Section("Values", [str(error)]))
    settings = {k: v for k, v in folder.settings.items() if v not in (None, {}) and v is not False}
    with suppress(InputError):  # the user's own method may not be defined here
        settings["method"] = str(Method.parse(settings["method"])).replace(",", ", ")
    for name in settings.keys() & {"policy", "behaviour"}:
        settings[name] = settings[name] if isinstance(settings[name], str) else "a table"
    return title, [*sections, Section("Settings", facts=settings)]
