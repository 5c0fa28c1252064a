"""The picture and the report of a training run."""

from contextlib import suppress
from typing import Any

from matplotlib.figure import Figure

from valuefn.api.run import Run
from valuefn.api.train_text import answer, is_solved
from valuefn.errors import InputError, NeedsFeatures
from valuefn.methods.base import Method
from valuefn.models.env_model import EnvModel
from valuefn.models.load import model_of
from valuefn.report.behaviour import Behaviour
from valuefn.report.curve import plot_curve
from valuefn.report.figures import panel
from valuefn.report.page import Page, Section, png
from valuefn.report.values import ValuePlot
from valuefn.store import curve as curves, files
from valuefn.store.folder import MODEL, RESULT, Folder


def draw(run: Run) -> bytes:
    """One PNG picture: the learning curve, the values and the policy."""
    picture = ValuePlot.of(model := run.model)
    columns = 1 + (picture is not None) * (1 + model.control)
    # A fixed layout is drawn once, where a constrained one is drawn three times.
    figure = Figure(figsize=(4.9 * columns, 3.8))
    grid = {"left": 0.17 / columns, "right": 1 - 0.1 / columns, "bottom": 0.14, "top": 0.9, "wspace": 0.36}
    first, *others = figure.subplots(1, columns, squeeze=False, gridspec_kw=grid)[0]
    plot_curve(first, run.curve, run.to_json())
    if picture:
        picture.plot(*others)
    return png(figure, dpi=110, pil_kwargs={"compress_level": 3})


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
    result = result | {"settings": settings}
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
        *_scores(result),
        *_learning(result, curve),
        *values,
        Section("Settings", facts=settings, folded=True),
    ]


def _learning(result: dict[str, Any], curve: curves.Curve) -> list[Section]:
    if is_solved(result):
        return []
    axes = panel(3.4, 5.4)
    plot_curve(axes, curve, result)
    kept = "The greedy policy was scored from time to time, and the best one was kept."
    return [Section("Learning curve", [kept] if "evaluation" in curve else [], figures=[axes.figure])]


def _scores(result: dict[str, Any]) -> list[Section]:
    """The reward and the side measures, beside the baseline's."""
    if "gain" not in result and "measures" not in result:
        return []
    others = result.get("baseline_measures", {})
    means = [("reward", result.get("reward_rate", result["mean_return"]), result.get("baseline_return"))]
    means += [(name, mean, others.get(name)) for name, mean in result.get("measures", {}).items()]
    rows = [
        {f"Mean, {result['unit']}": name, "The policy": ours}
        | ({} if theirs is None or ours is None else {"The baseline": theirs, "Difference": ours - theirs})
        for name, ours, theirs in means
    ]
    return [Section("Beside the baseline" if "gain" in result else "Measures", rows=rows)]


def _values(model: EnvModel, gamma: float | None) -> list[Section]:
    if not (picture := ValuePlot.of(model)):
        return []
    picture.plot(*(drawn := [panel(3.8) for _ in range(1 + model.control)]))
    shown = Section(
        "Values and policy" if model.control else "Values",
        [picture.caption + f" Values are discounted with γ = {gamma}." * bool(gamma and gamma < 1)],
        figures=[x.figure for x in drawn],
    )
    behaviour = Behaviour.of(model)
    rows = picture.rows()
    listed = [Section("Each state", rows=rows, folded=True)] if rows else []
    return [*(behaviour.sections() if behaviour else []), shown, *listed]
