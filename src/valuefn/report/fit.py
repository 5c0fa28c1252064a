"""The page of a fit."""

import math
from typing import Any

from matplotlib.figure import Figure

from valuefn.api.fit_text import ESTIMATORS, effects, facts
from valuefn.fitting.summary import state_name
from valuefn.report.figures import BLUE, GREY, ORANGE, literal, panels
from valuefn.report.page import Section
from valuefn.store import files
from valuefn.store.folder import RESULT, Folder

_DRAWN_STATES, _DRAWN_ACTIONS, _DRAWN_COLUMNS = 40, 12, 15


def describe(folder: Folder, features: Any) -> tuple[str, list[Section]]:
    result = files.read_json(folder / RESULT)
    told = facts(result)
    sections = [Section("How the log was understood", result["notes"], told)]
    if "verdict" in result:
        return f"Policy: {told['Value']}", sections + _decisions(result)
    if result["held_out"]:
        later = result.get("backtested")
        text = (
            f"Each episode is scored by a model fitted {'to earlier ones' if later else 'without it'}. "
            "Rows are grouped by predicted value: "
            "on the diagonal, a group's mean prediction equals its mean return."
        )
        if result["unfinished"]:
            text += " The returns of unfinished episodes are completed by one held-out model."
        sections.append(Section("Held-out error", [text], figure=_held_out(result)))
    if len(importance := result.get("importance", ())) > 1:
        text = "How far each column typically moves a value, with the others as they are."
        sections.append(Section("Columns by weight", [text], figure=_importance(importance[:_DRAWN_COLUMNS])))
    if values := result.get("values"):
        points = [{"at": state_name(row["state"])} | row for row in values]
        rows, figure = [], None
        for p in points:
            low, high = p["interval"] or (None, None)
            rows.append({"State": p["at"], "Value": p["value"], "Low": low, "High": high, "Rows": p["rows"]})
        if len(points) <= _DRAWN_STATES:
            figure, (axes,) = panels(height=1.2 + 0.22 * len(points))
            _dots(axes, points)
        sections.append(Section("Value by state", ["With 95% intervals."], figure=figure, rows=rows))
    if result["by_column"] and not (values and len(values) <= _DRAWN_STATES):
        text = (
            "The mean value of the log's rows as one column alone is changed, with 95% intervals. "
            "This shows what the model leans on, and not what a change would cause."
        )
        sections.append(Section("Value by column", [text], figure=_by_column(result["by_column"])))
    return f"Fit: {told['Value']}", sections


def _decisions(result: dict[str, Any]) -> list[Section]:
    figure, (left, right) = panels(2)
    text = (
        "No episode judges a policy that it helped to choose. Lines are 95% intervals, and the "
        "estimate that the verdict rests on is orange. One without a finite interval is left out."
    )
    logged = {"estimate": result.get("logged_return"), "interval": result.get("logged_interval") or [None]}
    found = {"logged": logged} | result.get("estimates", {})
    found = {name: each for name, each in found.items() if None not in each["interval"]}
    for place, (name, each) in enumerate(found.items()):
        colour = ORANGE if name == result["estimator"] else GREY if name == "logged" else BLUE
        left.plot(each["interval"], [place] * 2, color=colour)
        left.plot(each["estimate"], place, "o", color=colour)
    left.set_yticks(range(len(found)), [ESTIMATORS.get(name, "the logged policy") for name in found])
    left.set(title=f"Verdict: {result['verdict']}", xlabel="Return an episode", ylim=(len(found) - 0.5, -0.6))
    actions = sorted(result["actions"], key=lambda row: -row["logged"] - row["recommended"])[:_DRAWN_ACTIONS]
    for shift, key, colour in ((-0.2, "logged", GREY), (0.2, "recommended", ORANGE)):
        places = [place + shift for place in range(len(actions))]
        right.barh(places, [row[key] for row in actions], 0.4, color=colour, label=key)
    right.set_yticks(range(len(actions)), [literal(row["action"], 22) for row in actions])
    right.set(title="Actions", xlabel="Share of the log's rows", ylim=(len(actions) - 0.5, -0.5))
    right.legend(frameon=False)
    rows = [
        {"State": state_name(r["state"]), "Action": r["action"], "Value": r["value"], "Rows": r["support"]}
        for r in result.get("policy", [])
    ]
    listed = "Rows counts those that chose the action."
    sections = [Section("What the policy is worth", [text], figure=figure)]
    if rules := result.get("rules"):
        ruled = [
            {"When": r["when"], "Action": r["action"], "Rows": r["rows"], "Took it": r["support"]}
            for r in rules
        ]
        sections.insert(0, Section("The policy", [], rows=ruled))
    if told := effects(result):
        sections.append(Section("What each action adds to its own step's reward", told))
    return [*sections, Section("Action by state", [listed], rows=rows)] if rows else sections


def _held_out(result: dict[str, Any]) -> Figure:
    curve = [row for row in result["by_lambda"] if row["rmse"] is not None]
    figure, axes = panels(2 if len(curve) > 1 else 1)
    groups = result["held_out"]["calibration"]
    predicted, observed = [row["predicted"] for row in groups], [row["observed"] for row in groups]
    ends = [min(predicted + observed), max(predicted + observed)]
    axes[0].plot(ends, ends, color=GREY, linestyle=":")
    axes[0].plot(predicted, observed, "o-", color=BLUE)
    labels = (
        ("Mean predicted chance", "Share that came true")
        if result.get("probability")
        else ("Mean predicted value", "Mean return")
    )
    axes[0].set(title="Calibration", xlabel=labels[0], ylabel=labels[1])
    if len(curve) > 1:
        lams, errors = [row["lam"] for row in curve], [row["rmse"] for row in curve]
        axes[1].plot(lams, errors, "o-", color=BLUE, label="least squares")
        axes[1].axvline(result["lam"], color=ORANGE, linewidth=1, label="the chosen λ")
        axes[1].set(title="Error by λ", xlabel="λ", ylabel="Held-out RMSE")
        axes[1].legend(frameon=False)
    return figure


def _importance(rows: list[dict[str, Any]]) -> Figure:
    figure, (axes,) = panels(height=1.0 + 0.25 * len(rows))
    axes.barh(range(len(rows)), [row["effect"] for row in rows], color=BLUE)
    axes.set_yticks(range(len(rows)), [literal(row["column"]) for row in rows])
    axes.set(xlabel="Standard deviation of its effect on the value", ylim=(len(rows) - 0.5, -0.5))
    return figure


def _by_column(profiles: list[dict[str, Any]]) -> Figure:
    columns = min(3, len(profiles))
    figure, axes = panels(columns, math.ceil(len(profiles) / columns), height=2.6)
    for panel, profile in zip(axes, profiles, strict=False):
        points = profile["points"]
        panel.set_title(literal(profile["column"]))
        if isinstance(points[0]["at"], str):
            _dots(panel, sorted(points, key=lambda point: -point["value"]), most=22)
        else:
            at = [point["at"] for point in points]
            low, high = zip(*(point["interval"] or [point["value"]] * 2 for point in points), strict=True)
            panel.fill_between(at, low, high, color=BLUE, alpha=0.2, linewidth=0)
            panel.plot(at, [point["value"] for point in points], color=BLUE)
            panel.set_ylabel("Value")
    for panel in axes[len(profiles) :]:
        panel.set_visible(False)
    return figure


def _dots(panel: Any, points: list[dict[str, Any]], most: int = 50) -> None:
    halves = [point["interval"][1] - point["value"] if point["interval"] else 0.0 for point in points]
    places = range(len(points))
    panel.errorbar([point["value"] for point in points], places, xerr=halves, fmt="o", color=BLUE, ms=4)
    panel.set_yticks(places, [literal(point["at"] or "(empty)", most) for point in points], fontsize=8)
    panel.set(xlabel="Value", ylim=(len(points) - 0.5, -0.5))
