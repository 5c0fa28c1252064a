"""The page of a fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from valuefn.api.fit import Fit
from valuefn.api.fit_answer import answer, quantity
from valuefn.api.fit_text import compared, facts, mattering
from valuefn.fitting.summary import state_name
from valuefn.report import policy
from valuefn.report.figures import BLUE, GREY, ORANGE, literal, panel
from valuefn.report.page import Page, Section
from valuefn.store import files
from valuefn.store.folder import RESULT, Folder

_DRAWN_COLUMNS, _PROFILES = 15, 6
_TIMED_TITLES = {
    "overdue": "Open cases furthest past what is usual for them",
    "highest": "Open cases with the most time left",
    "lowest": "Open cases nearest their end",
}
_SLIGHT = 0.05
"""A column with less than this share of the weightiest one's effect gets no picture of its own."""


def describe(folder: Folder, features: Any) -> Page:
    return _page(files.read_json(folder / RESULT))


def of_result(fit: Fit) -> Page:
    if not fit.learned:
        return "A fit that diverged", [Section("", fit.answer())]
    return _page(files.to_strict_json(fit.stored_summary()))


def _page(result: dict[str, Any]) -> Page:
    acts, name = "verdict" in result, quantity(result)
    sections = (
        [*policy.sections(result)] if acts else [*_open_cases(result), *_columns(result), *_trust(result)]
    )
    if result["notes"]:  # a column that gives the answer away undoes all the rest
        sections.insert(0 if result.get("leaks") else len(sections), Section("Please note", result["notes"]))
    sections = [Section("", answer(result)), *sorted(sections, key=lambda each: each.folded)]
    sections.append(Section("Settings", facts=facts(result), figures=_by_lambda(result), folded=True))
    return f"Which {result['columns']['action']} to choose" if acts else name[0].upper() + name[1:], sections


def _open_cases(result: dict[str, Any]) -> Iterator[Section]:
    name, timed = quantity(result), bool(result["columns"]["time_to_go"])
    headings = {"case": ", ".join(result["columns"]["episode"]) or "case", "value": f"expected {name}"}
    headings |= {"q10": "1 in 10 below", "q90": "1 in 10 above", "reason_1": "main reason"}
    headings |= {"idle": f"{result.get('unit')} idle", "age": f"{result.get('unit')} open"}
    headings |= {"ended_by_now": "like cases that ended sooner"}
    moment = f" on {str(result['as_of'])[:10]}" if isinstance(result.get("as_of"), str) else ""
    ends, chance = result.get("open_cases", {}), result.get("probability", False)
    scale = max((abs(case["value"]) for cases in ends.values() for case in cases), default=0.0)
    for end, cases in ends.items():
        shown = [key for key in headings if any(case.get(key) for case in cases) or key == "value"]
        rows = [
            {
                headings[key]: _rounded(
                    case[key],
                    scale * (key not in ("idle", "age")),
                    key == "ended_by_now" or (key == "value" and chance),
                )
                for key in shown
            }
            for case in cases
        ]
        text = f"Of the {result['unfinished']:,} cases that were open{moment}. Use predict for all of them."
        title = _TIMED_TITLES[end] if timed else f"Open cases with the {end} {name}"
        if rows:
            yield Section(title, [text], rows=rows, folded=timed and end != next(iter(ends)))


def _rounded(cell: Any, scale: float, chance: bool) -> Any:
    """To three digits, and to 0 if it is as nothing beside `scale`."""
    if cell is None or cell == np.inf:  # a quantile of a case that may never end
        return ""
    if not isinstance(cell, float):
        return cell
    return f"{cell:.1%}" if chance else float(f"{cell:.3g}") if abs(cell) > 1e-6 * scale else 0.0


def _columns(result: dict[str, Any]) -> Iterator[Section]:
    name, ranked, states = quantity(result), result.get("importance", ()), result.get("values", ())
    if mattering(result):
        text = "How far each column typically moves a value, with the others as they are."
        yield Section("What matters most", [text], figures=[_importance(ranked[:_DRAWN_COLUMNS], name)])
    slight = {row["column"] for row in ranked if row["effect"] < _SLIGHT * ranked[0]["effect"]}
    if profiles := [each for each in result["by_column"] if each["column"] not in slight][:_PROFILES]:
        text = (
            "The mean value as one column alone is changed, with 95% intervals, in order of weight and on "
            "one scale. This shows what the model leans on, and not what a change would cause."
        )
        yield Section("Value by column", [text], figures=_profiles(profiles, name))
    if states:
        rows = [
            {"state": state_name(row["state"]), name: row["value"]}
            | dict(zip(("95% from", "to"), row["interval"] or (None, None), strict=True))
            | {"rows seen": row["rows"]}
            for row in states
        ]
        text = "The mean in each state, and the ends of its 95% interval."
        yield Section("Value by state", [text], rows=rows, folded=bool(profiles))


def _importance(rows: list[dict[str, Any]], name: str) -> Figure:
    axes = panel(1.0 + 0.28 * len(rows))
    axes.barh(range(len(rows)), [row["effect"] for row in rows], color=BLUE)
    axes.set_yticks(range(len(rows)), [literal(row["column"], 24) for row in rows])
    axes.set(xlabel=f"typical change in {literal(name, 30)}", ylim=(len(rows) - 0.5, -0.5))
    return axes.figure


def _profiles(profiles: list[dict[str, Any]], name: str) -> list[Figure]:
    drawn = [panel(3.0) for _ in profiles]
    for axes, profile in zip(drawn, profiles, strict=True):
        points, labelled = profile["points"], isinstance(profile["points"][0]["at"], str)
        points = sorted(points, key=lambda point: -point["value"]) if labelled else points
        at, values = ([point[key] for point in points] for key in ("at", "value"))
        low, high = np.array([point["interval"] or [None, None] for point in points], float).T
        if labelled:
            axes.vlines(places := range(len(at)), low, high, color=BLUE)
            axes.plot(places, values, "o", color=BLUE)
            slanted = {"rotation": 35, "ha": "right"} if sum(map(len, at)) > 30 else {}
            axes.set_xticks(places, [literal(each or "(empty)", 16) for each in at], **slanted)
            axes.set_xlim(-0.5, len(at) - 0.5)
        else:
            axes.fill_between(at, low, high, color=BLUE, alpha=0.2, linewidth=0)
            axes.plot(at, values, color=BLUE)
        axes.set(title=literal(profile["column"]), ylabel=literal(name, 30))
    ends = [end for axes in drawn for end in axes.get_ylim()]
    for axes in drawn:
        axes.set_ylim(min(ends), max(ends))
    return [axes.figure for axes in drawn]


def _trust(result: dict[str, Any]) -> Iterator[Section]:
    if not (scores := result["held_out"]):
        return
    fitted = "to earlier ones" if result.get("backtested") else "without it"
    text = f"Each case was scored by a model fitted {fitted}."
    text += " On the dotted line, a group of cases came out as predicted."
    text += " Such a model also completed the unfinished cases, whose errors so look smaller." * bool(
        result["unfinished"]
    )
    figures = [_calibration(scores["calibration"], quantity(result))]
    figures += (
        [_over_time(result["over_time"], quantity(result))] if len(result.get("over_time", ())) > 1 else []
    )
    if test := result.get("backtest"):
        yield _backtest(result, test)
    else:
        yield Section("How far to trust it", [text], figures=figures)
    tested = {
        label: result[key]
        for label, key in (("at a row", "quantiles"), ("while open", "open_quantiles"))
        if result.get(key) and (key == "open_quantiles" or not result.get("backtest"))
    }
    if tested:
        text = (
            "The share of held-out outcomes that fell below each quantile. It should be the quantile's own."
        )
        rows = [
            {"quantile": f"q{100 * level:g}", "meant": f"{level:.0%}"}
            | {f"found {label}": f"{each['coverage'][k]:.0%}" for label, each in tested.items()}
            for k, level in enumerate(next(iter(tested.values()))["levels"])
        ]
        yield Section("Do the ranges hold?", [text], rows=rows)


def _backtest(result: dict[str, Any], test: dict[str, Any]) -> Section:
    """The rolling test, which counts only what was seen to happen."""
    name, text = (
        quantity(result),
        "The model was fitted as of each date below, and scored on the cases open then.",
    )
    text += f" Only what the log shows afterwards counts. Over all the dates: {compared(test)}."
    rows = [
        {"as of": row["as_of"], "open cases": row["episodes"], f"{result['unit']} counted": row["watched"]}
        | {
            "predicted total": row["predicted_total"],
            "true total": row["observed_total"],
            "RMSE": row["rmse"],
        }
        for row in test["dates"]
    ]
    axes, dates = panel(), [row["as_of"].split()[0] for row in test["dates"]]
    for key, label, colour in (("simple_loss", test["alternative"], GREY), ("loss", "the model", BLUE)):
        axes.plot(range(len(dates)), [row[key] for row in test["dates"]], "o-", color=colour, label=label)
    axes.set_xticks(range(len(dates)), dates)
    axes.set(title="Error at each date", ylabel=test["measure"], ylim=(0, None))
    axes.legend(frameon=False, loc="lower left")
    figures = [_calibration(result["open_backtest"]["calibration"], name), axes.figure]
    return Section("How far to trust it", [text], figures=figures, rows=rows)


def _calibration(groups: list[dict[str, Any]], name: str) -> Figure:
    axes, (predicted, observed) = panel(), ([row[key] for row in groups] for key in ("predicted", "observed"))
    ends = [min(predicted + observed), max(predicted + observed)]
    axes.plot(ends, ends, color=GREY, linestyle=":")
    axes.plot(predicted, observed, "o-", color=BLUE)
    axes.set(
        title="Held-out cases, in groups", xlabel=f"predicted {literal(name, 30)}", ylabel="what happened"
    )
    return axes.figure


def _over_time(rows: list[dict[str, Any]], name: str) -> Figure:
    axes, dated = panel(), isinstance(rows[0]["at"], str)
    at = np.array([row["at"] for row in rows], "M8[s]" if dated else float)
    for key, label, colour in (("baseline_rmse", "one number for all", GREY), ("rmse", "the model", BLUE)):
        axes.plot(at, [row[key] for row in rows], "o-", color=colour, label=label)
    axes.set(
        title="Error of each row, over time",
        xlabel="when the case began" if dated else "row of the case",
        ylim=(0, None),
    )
    axes.set_ylabel(f"miss in {literal(name, 26)}")
    axes.legend(frameon=False, loc="lower left")
    if dated:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    return axes.figure


def _by_lambda(result: dict[str, Any]) -> list[Figure]:
    if len(curve := [row for row in result.get("by_lambda", ()) if row["rmse"] is not None]) < 2:
        return []
    axes = panel()
    axes.plot(
        [row["lam"] for row in curve], [row["rmse"] for row in curve], "o-", color=BLUE, label="least squares"
    )
    axes.axvline(result["lam"], color=ORANGE, linewidth=1, label="the chosen λ")
    axes.set(title="Error by λ", xlabel="λ", ylabel="Held-out RMSE")
    axes.legend(frameon=False)
    return [axes.figure]
