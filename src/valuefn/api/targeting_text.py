"""What targeting gains for the money, in words, from a fit's summary."""

from typing import Any

from valuefn.core.words import number, with_interval

Summary = dict[str, Any]
ROWS = 1000
"""Amounts are told for this many rows."""
_SHOWN_SHARES = (0.1, 0.3, 0.5, 1.0)


def scaled(summary: Summary, point: dict[str, Any], name: str) -> str:
    """A change for one row, as a gain for `ROWS`."""
    factor = -ROWS if summary["goal"] == "min" else ROWS
    return with_interval(factor * point[name], sorted(factor * end for end in point[f"{name}_interval"]))


def verdict(summary: Summary) -> str:
    """Whether it pays to choose whom to treat. Empty if the fit has no curve."""
    if not (found := summary.get("targeting")):
        return ""
    advantage = scaled(summary, found, "advantage")
    by = f"Averaged over all budgets, it gains {advantage} more for every {ROWS:,} rows."
    lead = {
        "better": "Choosing whom to treat beats spending the same at random.",
        "worse": "Choosing whom to treat did worse than spending the same at random. Do not rank by it.",
        "cannot tell": "The log cannot show that choosing whom to treat beats spending the same at random.",
    }
    return f"{lead[found['verdict']]} {by}"


def rows(summary: Summary) -> list[dict[str, str]]:
    """Some points of the curve."""
    priced = summary["columns"].get("cost") is not None
    return [
        ({"Spent": number(ROWS * point["spent"])} if priced else {})
        | {"Rows treated": f"{ROWS * point['treated']:,.0f}"}
        | {
            "Gain if targeted": scaled(summary, point, "gain"),
            "Gain at random": scaled(summary, point, "random"),
        }
        for point in summary["targeting"]["curve"]
        if point["share"] in _SHOWN_SHARES
    ]


def lines(summary: Summary) -> list[str]:
    if not summary.get("targeting"):
        return []
    table = [[*(found := rows(summary))[0]], *([*row.values()] for row in found)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    laid = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    title = f"What a budget gains over {summary['targeting']['over']}, for every {ROWS:,} held-out rows:"
    return ["", title, *laid, verdict(summary)]
