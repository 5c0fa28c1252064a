"""A fit's summary in words."""

from typing import Any

from valuefn.api import targeting_text
from valuefn.core.words import counted, extent, number, with_interval
from valuefn.fitting.summary import state_name
from valuefn.logs.settings import NO_STATE, NONE

_SHOWN_STATES, _SHOWN_COLUMNS, _SHOWN_EFFECTS = 30, 5, 8
ESTIMATORS = {
    "fitted-q": "fitted Q evaluation",
    "marginal-doubly-robust": "marginal doubly robust",
    "importance-sampling": "importance sampling",
    "doubly-robust": "the doubly robust method",
}
_VERDICTS = {"better": "better", "worse": "worse", "cannot tell": "the data cannot tell"}


def errors(scores: dict[str, Any]) -> str:
    if "log_loss" in scores:
        loss, brier, flat_loss, flat_brier = (
            number(scores[k]) for k in ("log_loss", "brier", "baseline_log_loss", "baseline_brier")
        )
        return f"log loss {loss}, Brier score {brier}; a constant gives {flat_loss} and {flat_brier}"
    rmse, mae, flat_rmse, flat_mae = (
        number(scores[k]) for k in ("rmse", "mae", "baseline_rmse", "baseline_mae")
    )
    return f"RMSE {rmse}, MAE {mae}; a constant gives {flat_rmse} and {flat_mae}"


def compared(test: dict[str, Any]) -> str:
    """A rolling test's loss, beside the simple alternative's."""
    loss, simple = (number(test["overall"][key]) for key in ("loss", "simple_loss"))
    return f"{test['measure']} {loss}; {test['alternative']} gives {simple}"


def watched(scores: dict[str, Any], summary: dict[str, Any]) -> str:
    return (
        f" (counting up to {number(scores['watched'], 3)} {summary['unit']} ahead)"
        if "watched" in scores
        else ""
    )


def forecast_of(summary: dict[str, Any]) -> str:
    chosen = summary["forecast"]["chosen"]
    if chosen["simple"]:
        return f"{summary['backtest']['alternative']}, which did better than the model"
    recent = (
        f", with a half-life of {chosen['half_life']:,g} {summary['unit']}" if chosen["half_life"] else ""
    )
    return f"from the state, the idle time and the history{recent}"


def covered(scores: dict[str, Any]) -> str:
    return ", ".join(
        f"{share:.0%} under q{100 * level:g}"
        for level, share in zip(scores["levels"], scores["coverage"], strict=True)
    )


def mattering(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """Of several columns, those that move a value by a share of it that anyone would notice."""
    ranked = summary.get("importance", ())
    if len(ranked) < 2:
        return []
    least = max(0.02 * ranked[0]["effect"], 0.005 * abs(summary["start_value"]))
    return [row for row in ranked[:_SHOWN_COLUMNS] if row["effect"] > least]


def weightiest(summary: dict[str, Any]) -> str:
    """The columns that matter most, each with how far it typically moves a value."""
    return ", ".join(f"{row['column']} (±{number(row['effect'], 2)})" for row in mattering(summary))


def worth(summary: dict[str, Any]) -> dict[str, str]:
    """A policy's estimates, beside the return of the logged policy."""
    if summary["estimate"] is None:
        return {}
    others = (
        f"{ESTIMATORS[name]} {with_interval(each['estimate'], each['interval'])}"
        for name, each in summary["estimates"].items()
        if name != summary["estimator"]
    )
    judges = "episodes, cross-fitted" if summary.get("folds") else "held-out episodes"
    logged = with_interval(summary["logged_return"], summary["logged_interval"])
    gain = with_interval(summary["estimate"] - summary["logged_return"], summary["gain_interval"])
    return {
        "Estimate": f"{with_interval(summary['estimate'], summary['interval'])} an episode, by "
        f"{ESTIMATORS[summary['estimator']]} on {summary['judged_episodes']:,} {judges}",
        "As logged": f"{logged} on the same episodes",
        "Verdict": f"{_VERDICTS[summary['verdict']]}: the difference is {gain}",
        "Checks": f"{', '.join(others)}; effective sample size {summary['effective_sample_size']:,.0f}",
    }


def limits(summary: dict[str, Any]) -> list[str]:
    """Any horizon and discount."""
    within = [f"within {summary['horizon']:,g} {summary['unit']}"] if summary.get("horizon") else []
    each = f"every {summary['gamma_per']:,g} {summary['unit']}" if summary.get("gamma_per") else "a row"
    return within + [f"discounted by {summary['gamma']:g} {each}"] * (summary["gamma"] < 1)


def facts(summary: dict[str, Any]) -> dict[str, str]:
    columns, categories = summary["columns"], summary["categories"]
    state = [
        f"{name} ({categories[name]:,} labels)"
        if name in categories
        else "none"
        if name == NO_STATE
        else name
        for name in columns["state"]
    ]
    earned = "on arriving at a row" if columns["reward_on"] == "arrival" else "on leaving a row"
    if columns.get("until") or columns.get("duration"):
        earned = (
            f"each {columns['reward_per']} of a spell" if columns.get("reward_per") else "over each spell"
        )
    settings = [("γ", "gamma"), ("λ", "lam"), *((name, name) for name in ("ridge", "caution"))]
    told = {
        "Log": extent(summary["rows"], summary["episodes"], summary["unfinished"]),
        "Episodes": (f"by {', '.join(columns['episode'])}" if columns["episode"] else "with no key")
        + (f", in order of {columns['time']}" if columns["time"] else ", in the file's order")
        + (f", finished at {columns['terminal']}" if columns["terminal"] else "")
        + (f", cut at {columns['truncated']}" if columns["truncated"] else ""),
        "As of": f"{summary['as_of']}, until when the unfinished episodes were watched"
        if summary.get("as_of") is not None and summary["unfinished"]
        else "",
        "State": ", ".join(state) + ", and each episode's history" * bool(summary.get("history")),
        "Next state": ", ".join(columns["next_state"]),
        "Value": f"{columns['time_to_go']} to go"
        if columns["time_to_go"]
        else f"{'the chance of' if summary['probability'] else 'the mean of'} {columns['outcome']} at the end"
        if columns.get("outcome")
        else f"{columns['reward']} to come, earned {earned}",
        "Action": columns["action"]
        and f"{columns['action']} ({len(summary['actions']):,})"
        + (f", taken with probability {columns['propensity']}" if columns["propensity"] else "")
        + (f", assigned by {columns['cluster']}" if columns.get("cluster") not in (None, NONE) else ""),
        "Costs": _costs(summary),
        "Method": ", ".join(
            [
                summary["method"],
                *(f"{label} {summary[key]:g}" for label, key in settings if summary.get(key) is not None),
            ]
        ),
        "Updates": f"{summary['steps']:,}, with step size {summary['alpha']}" if "steps" in summary else "",
        "Features": f"{summary['features']} ({summary['size']:,})",
    }
    told["Value"] += "".join(f", {each}" for each in limits(summary))
    if columns["action"]:
        ending = {"settled": "settled", "cycles": "cycles", "unsettled": "has not settled"}[
            summary["outcome"]
        ]
        told["Value"] += f", to be made {'small' if summary['goal'] == 'min' else 'large'}"
        told["Value"] += ", after costs" * _has_costs(summary)
        agreement = f"it agrees with {summary['agreement']:.0%} of the logged actions"
        told["Policy"] = f"{ending} after {summary['iterations']} rounds; {agreement}"
        if summary["method"] == "uplift":
            told["Policy"] = (
                f"the action with the best value{', less its cost' * _has_costs(summary)}; {agreement}"
            )
        if rules := summary.get("rules"):
            kind = f"{len(rules)} rules" if rules[1:] else "one action for all"
            told["Policy"] = f"{kind}, as nothing richer did clearly better; {agreement}"
        told |= worth(summary)
        if folds := summary.get("folds"):
            told["Whose worth"] = (
                f"{folds} policies chosen as this one was, each without the episodes that judge it"
            )
    else:
        by_rows = summary["held_out"] and summary["held_out"] != summary.get("open_backtest")
        label = "Later cases" if summary.get("backtested") else "Held out"
        told[label] = errors(summary["held_out"]) if by_rows else ""
        told["Forecast"] = forecast_of(summary) if "forecast" in summary else ""
        if test := summary.get("backtest"):
            told["Backtest"] = f"{counted(len(test['dates']), 'past date')}: {compared(test)}"
        if scores := summary.get("open_backtest"):
            told["Open cases"] = errors(scores) + watched(scores, summary)
        for label, key in (("Quantiles", "quantiles"), ("When open", "open_quantiles")):
            told[label] = covered(summary[key]) if summary.get(key) else ""
        if test:  # both are the rolling test's
            del told["Quantiles"]
        told["Reasons"] = weightiest(summary)
        told["At the start"] = with_interval(summary["start_value"], summary["start_interval"])
    return {label: text for label, text in told.items() if text}


def _has_costs(summary: dict[str, Any]) -> bool:
    return summary["columns"].get("cost") is not None


def _costs(summary: dict[str, Any]) -> str:
    if not _has_costs(summary):
        return ""
    means = ", ".join(f"{row['action']}={number(row['cost'])}" for row in summary["actions"][:_SHOWN_EFFECTS])
    column = summary["columns"]["cost"]
    return f"by {column}, on average: {means}" if isinstance(column, str) else means


def effects_title(summary: dict[str, Any]) -> str:
    if "control" not in summary:
        return "What each action adds to its own step's reward"
    later = ", with later rewards" if summary["targeting"] else " to its own step's reward"
    later *= summary["rows"] > summary["episodes"]
    return f"What each action adds on average{later}{', before its cost' * _has_costs(summary)}"


def told_effects(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """With no control, the two commonest actions' effects mirror each other, so only the higher is told."""
    shares = {str(row["action"]): row["logged"] for row in summary.get("actions", ())}
    known = [row for row in summary.get("effects", ()) if row["estimate"] is not None]
    known.sort(key=lambda row: -shares[str(row["action"])])
    if "control" in summary:
        return known[:_SHOWN_EFFECTS]
    return sorted(known[:2], key=lambda row: row["estimate"])[-1:] + known[2:_SHOWN_EFFECTS]


def modifiers(effect: dict[str, Any]) -> list[str]:
    return [
        f"{number(each['estimate'])} where {each['column']} {each['where']}, "
        f"and {number(each['elsewhere'])} elsewhere"
        for each in effect["modifiers"]
    ]


def _effects(summary: dict[str, Any]) -> list[str]:
    lines = []
    for row in told_effects(summary):
        ratio = f", or {number(row['ratio'], 3)} times as much" if (row["ratio"] or 0) > 0 else ""
        lines.append(
            f"{row['action']} over {row['over']}: {with_interval(row['estimate'], row['interval'])}{ratio}"
        )
        lines += [f"  {each}" for each in modifiers(row)]
    return lines


def describe(summary: dict[str, Any]) -> str:
    rows, listed = summary.get("values") or summary.get("policy", []), list[str]()
    if rules := summary.get("rules"):
        listed = ["", "The policy:"]
        listed += [
            f"  {r['when']}: {r['action']} ({r['support']:,} of {r['rows']:,} such rows took it)"
            for r in rules
        ]
    elif 0 < len(rows) <= _SHOWN_STATES:
        names = [state_name(row["state"]) for row in rows]
        listed = ["", "Values, with 95% intervals:" if "values" in summary else "The policy:"]
        for name, row in zip(names, rows, strict=True):
            said = with_interval(row["value"], row.get("interval"))
            if "action" in row:
                said = f"{row['action']}, worth {said}, from {row['support']:,} rows"
            listed.append(f"  {name:<{max(map(len, names))}}  {said}")
    if told := _effects(summary):
        listed += ["", f"{effects_title(summary)}:", *(f"  {each}" for each in told)]
    listed += targeting_text.lines(summary)
    return laid_out(facts(summary), listed, summary["notes"])


def laid_out(told: dict[str, str], listed: list[str], notes: list[str]) -> str:
    lines = [
        *(f"{label:<13}{text}" for label, text in told.items()),
        *listed,
        *([""] if notes else []),
        *notes,
    ]
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
