"""The plots and the report of a study. Here a `study` is what `Study.to_json(curves=True)` returns."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.core.words import with_parameters
from valuefn.report.figures import literal, panel
from valuefn.report.page import Page, Section
from valuefn.store import files
from valuefn.store.folder import RESULT, Folder

_MOST_LINES = 10
_TABLES = {
    "differences": (
        "Paired differences",
        "Each setting less its baseline, on the same seeds, with a 95% interval.",
    ),
    "iqm": (
        "Interquartile means",
        "The mean of the middle half of the runs, with a stratified 95% interval. With several environments, "
        "each one's worst run counts as 0 and its best as 1. A run that did not finish counts as the worst.",
    ),
}
_BESIDE = {"frameon": False, "fontsize": "small", "loc": "upper left", "bbox_to_anchor": (1, 1)}


def describe(folder: Folder, features: Any) -> Page:
    fixed = {name: folder.settings[name] for name in ("runs", "seed")} | folder.settings["settings"]
    title, settings = (
        f"Study of {Path(folder.settings['problem']).name}",
        Section("Settings", facts=fixed, folded=True),
    )
    return title, [*_sections(files.read_json(folder / RESULT)), settings]


def of_result(study: Any) -> Page:
    return "Study", _sections(files.to_strict_json(study.to_json(curves=True)))


def _sections(study: dict[str, Any]) -> list[Section]:
    better = "higher" if study["higher_is_better"] else "lower"
    facts = {"measure": f"{study['measure']} ({better} is better)"}
    if best := study["best"]:
        facts["best setting"] = best["parameters"]
        facts |= {"on fresh seeds": best["mean"], "95% interval": best["interval"]}
    counts = "mean", "interval", "runs", "diverged", "failed"
    rows = [
        with_parameters(each["parameters"], {name: each[name] for name in counts})
        for each in study["settings"]
    ]
    note = (
        "Bands are 95% bootstrap intervals over seeds. A cross marks a setting of which some runs diverged "
        "or failed: it stands at the mean of the others, or at the edge if there were none."
    )
    with_curves = any(each["curve"] for each in study["settings"])
    axes = [panel(3.6, 7) for _ in range(1 + with_curves)]
    lines = plot_sensitivity(axes[0], study)
    if with_curves:
        shown = lines[0] if len(lines) == 1 else [_ranked(study, line)[0] for line in lines]
        plot_curves(axes[1], study, _kept(study, shown))
    return [
        Section("", facts=facts),
        Section("Result", [note], figures=[each.figure for each in axes]),
        Section("Every setting", rows=rows),
        *(
            Section(title, [text], rows=study[key])
            for key, (title, text) in _TABLES.items()
            if study.get(key)
        ),
    ]


def _ranked(study: dict[str, Any], settings: list[Any]) -> list[Any]:
    sign = -1 if study["higher_is_better"] else 1
    return sorted(settings, key=lambda each: (_troubled(each), sign * (each["mean"] or 0)))


def _kept(study: dict[str, Any], settings: list[Any]) -> list[Any]:
    """As many of the best as a plot can show, in their own order."""
    best = _ranked(study, settings)[:_MOST_LINES]
    return [each for each in settings if each in best]


def _troubled(setting: dict[str, Any]) -> int:
    return int(setting["diverged"] + setting["failed"])


def _label(parameters: dict[str, Any], but: str = "") -> str:
    return literal(", ".join(f"{name}={value}" for name, value in parameters.items() if name != but))


def plot_sensitivity(axes: Any, study: dict[str, Any]) -> list[list[Any]]:
    """The measure against the numeric parameter with the most values. Returns each line's settings."""
    settings, groups = study["settings"], defaultdict(list)
    columns = {name: [each["parameters"][name] for each in settings] for name in settings[0]["parameters"]}
    numeric = {name for name, values in columns.items() if all(type(v) in (int, float) for v in values)}
    across = max(columns, key=lambda name: (name in numeric, len({*map(str, columns[name])})), default="")
    for each in settings:
        groups[_label(each["parameters"], across)].append(each)
    leaders = _kept(study, [_ranked(study, line)[0] for line in groups.values()])
    lines = {label: line for label, line in groups.items() if any(each in leaders for each in line)}
    for label, line in lines.items():
        line.sort(key=lambda each: each["parameters"][across] if across in numeric else 0)
        at = [each["parameters"].get(across) for each in line]
        x = np.array(at, float) if across in numeric else np.array([literal(value, 20) for value in at])
        mean = np.array([each["mean"] for each in line], float)
        low, high = np.array([each["interval"] or [None, None] for each in line], float).T
        sound = np.array([not _troubled(each) for each in line])
        style = "o-" if across in numeric else "o"
        colour = axes.plot(x, np.where(sound, mean, np.nan), style, ms=4, label=label)[0].get_color()
        if across in numeric:
            axes.fill_between(x, low, high, where=sound, color=colour, alpha=0.2, lw=0)
        else:
            axes.vlines(x[sound], low[sound], high[sound], color=colour)
        axes.plot(x[~sound], mean[~sound], "x", color=colour)
        edge = np.where(np.isnan(mean), 0.02 if study["higher_is_better"] else 0.98, np.nan)
        axes.plot(x, edge, "x", color=colour, transform=axes.get_xaxis_transform())
    values = np.unique(columns[across] if across in numeric else [0])
    if len(values) > 2 and values[0] > 0 and np.median(values) < (values[0] + values[-1]) / 3:
        axes.set_xscale("log")
    _frame(axes, study, [each["mean"] for each in settings if each["mean"] is not None])
    axes.set(xlabel=literal(across), ylabel=study["measure"], title="Sensitivity")
    if len(lines) > 1:
        axes.legend(**_BESIDE)
    return list(lines.values())


def _frame(axes: Any, study: dict[str, Any], means: list[float]) -> None:
    """Keep a few very bad settings from flattening all the others."""
    if len(means) > 4:
        best, middle = max(means) if study["higher_is_better"] else min(means), float(np.median(means))
        if middle != best and max(abs(mean - best) for mean in means) > 10 * abs(middle - best):
            axes.set_ylim(sorted([best - 0.3 * (middle - best), best + 6 * (middle - best)]))


def plot_curves(axes: Any, study: dict[str, Any], settings: list[Any]) -> None:
    for each in settings:
        if curve := each["curve"]:
            x, mean, low, high = (np.array(curve[name], float) for name in ("x", "mean", "low", "high"))
            label = _label(each["parameters"]) + (f" ({_troubled(each)} lost)" if _troubled(each) else "")
            (line,) = axes.plot(x, mean, label=label)
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, lw=0)
    axes.set(xlabel=study["unit"], ylabel="return" if study["higher_is_better"] else "true error")
    axes.set_title("Learning curves")
    axes.legend(**_BESIDE)
