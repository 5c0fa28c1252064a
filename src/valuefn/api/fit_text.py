"""A fit's summary in words."""

from typing import Any

from valuefn.batch.summary import state_name

_SHOWN_STATES = 30


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def with_interval(value: float, interval: list[float] | None) -> str:
    return number(value) + (f" ({number(interval[0])} to {number(interval[1])})" if interval else "")


def errors(scores: dict[str, Any]) -> str:
    rmse, mae, flat_rmse, flat_mae = (
        number(scores[k]) for k in ("rmse", "mae", "baseline_rmse", "baseline_mae")
    )
    return f"RMSE {rmse}, MAE {mae}; a constant gives {flat_rmse} and {flat_mae}"


def facts(summary: dict[str, Any]) -> dict[str, str]:
    columns, categories = summary["columns"], summary["categories"]
    state = [
        f"{name} ({categories[name]:,} labels)" if name in categories else name for name in columns["state"]
    ]
    earned = "on arriving at" if columns["reward_on"] == "arrival" else "on leaving"
    settings = [("γ", "gamma"), ("λ", "lam"), ("ridge", "ridge")]
    told = {
        "Log": f"{summary['rows']:,} rows in {summary['episodes']:,} episodes, "
        f"{summary['unfinished']:,} unfinished",
        "Episodes": (f"by {', '.join(columns['episode'])}" if columns["episode"] else "with no key")
        + (f", in order of {columns['time']}" if columns["time"] else ", in the file's order")
        + (f", finished at {columns['terminal']}" if columns["terminal"] else "")
        + (f", cut at {columns['truncated']}" if columns["truncated"] else ""),
        "State": ", ".join(state),
        "Next state": ", ".join(columns["next_state"]),
        "Value": f"{columns['time_to_go']} to go"
        if columns["time_to_go"]
        else f"{columns['reward']} to come, earned {earned} a row",
        "Method": ", ".join(
            [
                summary["method"],
                *(f"{label} {summary[key]:g}" for label, key in settings if summary[key] is not None),
            ]
        ),
        "Updates": f"{summary['steps']:,}, with step size {summary['alpha']}" if "steps" in summary else "",
        "Features": f"{summary['features']} ({summary['size']:,})",
        "Held out": errors(summary["held_out"]) if summary["held_out"] else "",
        "At the start": with_interval(summary["start_value"], summary["start_interval"]),
    }
    return {label: text for label, text in told.items() if text}


def describe(summary: dict[str, Any]) -> str:
    lines = [f"{label:<13}{text}" for label, text in facts(summary).items()]
    if 0 < len(values := summary.get("values", [])) <= _SHOWN_STATES:
        names = [state_name(row["state"]) for row in values]
        lines += ["", "Values, with 95% intervals:"]
        for name, row in zip(names, values, strict=True):
            lines.append(f"  {name:<{max(map(len, names))}}  {with_interval(row['value'], row['interval'])}")
    if summary["notes"]:
        lines += ["", *summary["notes"]]
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
