"""The sections of a fit that chose actions: whom to treat how, and what that gains."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from valuefn.api import targeting_text
from valuefn.api.fit_answer import quantity
from valuefn.api.fit_text import ESTIMATORS, effects_title, modifiers, told_effects
from valuefn.core.arrays import Floats
from valuefn.core.words import is_bounded, with_interval
from valuefn.fitting.summary import state_name
from valuefn.report.figures import BLUE, GREY, ORANGE, literal, panel
from valuefn.report.page import Section

_DRAWN_ACTIONS, _FEW_STATES = 12, 30


def sections(result: dict[str, Any]) -> Iterator[Section]:
    action, worth = result["columns"]["action"], quantity(result).capitalize()
    by_state = [
        {
            "When": state_name(r["state"]),
            f"Choose {action}": r["action"],
            worth: r["value"],
            "Rows that did": r["support"],
        }
        for r in result.get("policy", [])
    ]
    if rules := result.get("rules"):
        rows = [
            {
                "When": r["when"],
                f"Choose {action}": r["action"],
                "Rows": r["rows"],
                "Rows that did": r["support"],
            }
            for r in rules
        ]
        yield Section("What to do", rows=rows)
    elif (rough := result.get("rough_rules")) and not 0 < len(by_state) <= _FEW_STATES:
        text = "These rules only sketch the policy. Use predict for each case's action."
        rows = [
            {"When": r["when"], f"Choose {action}": r["action"], "Share of rows": f"{r['share']:.0%}"}
            | {"The policy agrees": f"{r['agreement']:.0%}"}
            for r in rough
        ]
        yield Section("What to do, roughly", [text], rows=rows)
    elif by_state:
        yield Section("What to do", rows=by_state)
        by_state = []
    found = {"as logged": _logged(result), "the policy": result}
    yield Section("The gain", ["Lines are 95% intervals."], figures=[_worth(result, found), _shares(result)])
    if result.get("targeting"):
        said = [
            targeting_text.verdict(result),
            f"Gains are over {result['targeting']['over']} for all, for every {targeting_text.ROWS:,} rows, "
            "and before costs. Each row was ranked by a model that had not seen it. Bands are 95% intervals.",
        ]
        yield Section("What a budget gains", said, figures=[_qini(result)], rows=targeting_text.rows(result))
    if told := told_effects(result):
        yield Section(effects_title(result), rows=_effects(told))
    if by_state:
        yield Section("The action in each state", rows=by_state, folded=True)
    if estimates := result.get("estimates"):
        text = f"The verdict rests on {ESTIMATORS[result['estimator']]}. Any with no bounds is left out."
        found = {"as logged": _logged(result)} | {ESTIMATORS[name]: each for name, each in estimates.items()}
        yield Section("Other ways to estimate the gain", [text], figures=[_worth(result, found)], folded=True)


def _effects(told: list[dict[str, Any]]) -> list[dict[str, Any]]:
    varies = any(row["modifiers"] for row in told)
    return [
        {"Action": f"{row['action']} over {row['over']}"}
        | {"Adds (95% interval)": with_interval(row["estimate"], row["interval"])}
        | ({"Where it differs": "; ".join(modifiers(row)) or None} if varies else {})
        for row in told
    ]


def _logged(result: dict[str, Any]) -> dict[str, Any]:
    return {"estimate": result.get("logged_return"), "interval": result.get("logged_interval")}


def _worth(result: dict[str, Any], found: dict[str, Any]) -> Figure:
    found = {name: each for name, each in found.items() if is_bounded(each["interval"])}
    axes = panel(1.3 + 0.45 * max(len(found), 2))
    for place, (name, each) in enumerate(found.items()):
        colour = GREY if name == "as logged" else BLUE
        axes.plot(each["interval"], [place] * 2, color=colour)
        axes.plot(each["estimate"], place, "o", color=colour)
    axes.set_yticks(range(len(found)), list(found))
    axes.set(title="What a case comes to", xlabel=literal(quantity(result)), ylim=(len(found) - 0.5, -0.6))
    return axes.figure


def _qini(result: dict[str, Any]) -> Figure:
    curve, axes = result["targeting"]["curve"], panel(3.6, 5.4)
    priced = result["columns"].get("cost") is not None

    def along(name: str) -> Floats:
        points = targeting_text.ROWS * np.array([point[name] for point in curve])
        return np.concatenate([0 * points[:1], points])

    spent = along("spent")
    for name, label, colour in (("gain", "targeted", BLUE), ("random", "at random", GREY)):
        axes.fill_between(spent, *along(f"{name}_interval").T, color=colour, alpha=0.18, linewidth=0)
        axes.plot(spent, along(name), color=colour, label=label)
    if priced:
        limits, sign = axes.get_ylim(), -1 if result["goal"] == "min" else 1
        axes.plot(spent, sign * spent, ":", color=ORANGE, label="break-even")
        axes.set_ylim(limits)
    gained = literal(f"change in {quantity(result)}")
    axes.set(title="The gain for what is spent", xlabel="spent" if priced else "rows treated", ylabel=gained)
    axes.legend(frameon=False)
    return axes.figure


def _shares(result: dict[str, Any]) -> Figure:
    actions = sorted(result["actions"], key=lambda row: -row["logged"] - row["recommended"])[:_DRAWN_ACTIONS]
    axes = panel(1.5 + 0.4 * len(actions))
    for shift, key, colour in ((-0.2, "logged", GREY), (0.2, "recommended", ORANGE)):
        places = [place + shift for place in range(len(actions))]
        axes.barh(places, [100 * row[key] for row in actions], 0.4, color=colour, label=key)
    axes.set_yticks(range(len(actions)), [literal(row["action"], 22) for row in actions])
    axes.set(title="How often each action is taken", xlabel="% of rows", ylim=(len(actions) - 0.5, -0.5))
    axes.figure.legend(frameon=False, ncols=2, loc="outside lower center")
    return axes.figure
