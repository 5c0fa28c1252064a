"""The report of an analysis."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from valuefn.core.arrays import Arrays
from valuefn.exact.result import ERRORS
from valuefn.report.figures import BLUE, GREY, ORANGE, panels
from valuefn.report.page import Page, Section
from valuefn.store import files
from valuefn.store.folder import MODEL, RESULT, Folder


def describe(folder: Folder, features: Any) -> Page:
    result, arrays = files.read_json(folder / RESULT), files.read_bundle(folder / MODEL).arrays
    names = "start_value", "optimal_start_value", "min_stable_lam", "max_alpha", "recommended_alpha"
    stated = folder.settings | {name: result[name] for name in names}
    facts = {name.replace("_", " "): value for name, value in stated.items()}
    remedies = [
        {"remedy": each["change"], "flags": each["flags"], "value error": round(each["value_error"], 10)}
        for each in result["remedies"]
    ]
    solutions = [
        {"method": name, **{label: round(solution[key], 10) for key, label in ERRORS.items()}}
        for name, solution in result["solutions"].items()
    ]
    note = "Each error is a root mean square over the states, weighted by how often they are updated."
    sections = [
        Section("", result["paragraphs"]),
        *[Section("Remedies", rows=remedies)] * bool(remedies),
        Section("True and fitted values", [note], figures=[_values(result, arrays)], rows=solutions),
    ]
    if len(result["by_lam"]) > 1:
        sections.append(Section("Error and stability against λ", figures=[_against_lambda(result)]))
    if len(arrays["path"]):
        text = "The first weights under TD's expected update, at a small step size."
        sections.append(Section("The path of the weights", [text], figures=[_path(arrays)]))
    return f"Analysis of {folder.settings['problem']}", [
        *sections,
        Section("Settings", facts=facts, folded=True),
    ]


def _values(result: dict[str, Any], arrays: Arrays) -> Figure:
    figure, (panel,) = panels()
    states, td = arrays["states"], f"TD({result['lam']:g})" + ("" if result["stable"] else ", never reached")
    dots = {"marker": "o", "ms": 4} if len(states) <= 50 else {}
    panel.plot(states, result["values"], color=GREY, lw=4, alpha=0.5, label="true", **dots)
    panel.plot(states, arrays["mc"], color=BLUE, lw=1.2, label="Monte Carlo", **dots)
    panel.plot(states, arrays["td"], "--", color=ORANGE, lw=1.2, label=td, **dots)
    panel.set(xlabel="state", ylabel="value")
    panel.xaxis.get_major_locator().set_params(integer=True)
    low, high = panel.get_ylim()
    if high - low < 1e-9:
        panel.set_ylim(low - 1, high + 1)
    panel.legend(frameon=False)
    return figure


def _against_lambda(result: dict[str, Any]) -> Figure:
    figure, (panel,) = panels()
    rows = result["by_lam"]
    lam, stable, error = (np.array([row[key] for row in rows]) for key in ("lam", "stable", "value_error"))
    reached = np.where(stable, error.astype(float).round(10), np.nan)
    panel.plot(lam, reached, ".-", color=BLUE, label="where TD(λ) ends")
    if not stable.all():
        band = {"color": ORANGE, "alpha": 0.2, "transform": panel.get_xaxis_transform()}
        panel.fill_between(lam, 0, 1, where=~stable, label="unstable", **band)
        panel.axvline(result["min_stable_lam"], color=ORANGE)
    panel.set(xlabel="λ", ylabel="value error", xlim=(-0.01, 1.01))
    panel.legend(frameon=False)
    return figure


def _path(arrays: Arrays) -> Figure:
    figure, (panel,) = panels()
    updates, *weights = arrays["path"].T
    for k, weight in enumerate(weights):
        panel.plot(updates, weight, label=f"w[{k}]")
    panel.set(xlabel="expected updates", ylabel="weight")
    figure.legend(frameon=False, loc="outside right upper", fontsize="small")
    return figure
