"""A fit's answer, and how far to trust it, in words that need no knowledge of the methods."""

from typing import Any

from valuefn.api import targeting_text
from valuefn.api.fit_text import limits, mattering, watched
from valuefn.core.words import is_bounded, number

Summary = dict[str, Any]


def quantity(summary: Summary) -> str:
    """What a value is, such as `days left`."""
    columns = summary["columns"]
    if columns["time_to_go"]:
        return f"{columns['time_to_go']} left"
    if outcome := columns.get("outcome"):
        return f"chance of {outcome}" if summary["probability"] else f"final {outcome}"
    return f"{columns['reward']} to come"


def amount(summary: Summary, value: float, interval: list[float] | None = None) -> str:
    """A value with its unit, and any 95% interval."""
    chance, columns = summary.get("probability"), summary["columns"]
    interval = interval if is_bounded(interval) else None
    value_, *ends = (f"{x:.1%}" if chance else number(x, 3) for x in (value, *(interval or ())))
    unit = columns["time_to_go"] or ("" if chance else f"in {columns['reward'] or columns['outcome']}")
    return f"{value_} {unit}".rstrip() + (f" (95% interval {ends[0]} to {ends[1]})" if ends else "")


def answer(summary: Summary) -> list[str]:
    if summary["status"] != "finished":
        return [summary["message"]]
    still = f", of which {summary['unfinished']:,} are unfinished" if summary["unfinished"] else ""
    rests = f"This rests on {summary['episodes']:,} {_cases(summary)}{still}."
    return [*(_policy(summary) if "verdict" in summary else _values(summary)), rests]


def _cases(summary: Summary) -> str:
    key = summary["columns"]["episode"]
    return f"cases (by {', '.join(key)})" if key else "cases"


def _counted(summary: Summary) -> str:
    return f" {', '.join(limits(summary))}".rstrip()


def _values(summary: Summary) -> list[str]:
    start, columns = amount(summary, summary["start_value"], summary["start_interval"]), summary["columns"]
    if summary.get("probability"):
        first = f"A new case ends with {columns['outcome']} with a chance of {start}."
    else:
        verb = "takes" if columns["time_to_go"] else "ends at" if columns.get("outcome") else "brings"
        first = f"On average, a new case {verb} {start}{_counted(summary)}."
    if ranked := mattering(summary):
        first += f" What moves that most is {', and then '.join(row['column'] for row in ranked[:2])}."
    return [first, " ".join([_accuracy(summary), *_coverage(summary), *_alternative(summary)])]


def _alternative(summary: Summary) -> list[str]:
    if not (test := summary.get("backtest")) or not test["overall"]["simple_loss"]:
        return []
    if summary["forecast"]["chosen"]["simple"]:
        return [f"The forecast is {test['alternative']}, since a richer model did worse."]
    saved = 1 - test["overall"]["loss"] / test["overall"]["simple_loss"]
    change = f"{abs(saved):.0%} {'less' if saved >= 0 else 'more'} than" if abs(saved) >= 0.01 else "about"
    return [f"Its {test['measure']} was {change} that of {test['alternative']}."]


def _accuracy(summary: Summary) -> str:
    if not (scores := summary["held_out"]):
        return "There are too few cases to test the model on any that it has not seen, so take it as a guess."
    tested = f"Tested on {'later ' * bool(summary.get('backtested'))}cases that it had not seen"
    if summary.get("open_backtest"):  # as it will be used. Rows would count a busy case many times
        scores, tested = summary["open_backtest"], f"{tested}, while they were open"
    if test := summary.get("backtest"):
        tested = f"Fitted as of past dates and tested on what then happened{watched(scores, summary)}"
    if not scores.get("beats_constant", True):
        ranking = (
            "It did rank them well."
            if test and test["ranks"]
            else "The log cannot tell whether it ranks them."
        )
        return f"{tested}, its errors were not clearly less than those of one number for all. {ranking}"
    if "brier" in scores:
        saved = 1 - scores["brier"] / scores["baseline_brier"]
        return f"{tested}, its chances had {saved:.0%} less squared error than one chance for all."
    own, flat = (amount(summary, scores[key]) for key in ("rmse", "baseline_rmse"))
    return (
        f"{tested}, it missed a case by about {own} (root mean square). One number for all missed by {flat}."
    )


def _coverage(summary: Summary) -> list[str]:
    if not (found := summary.get("open_quantiles") or summary.get("quantiles")):
        return []
    meant, held = (each[-1] - each[0] for each in (found["levels"], found["coverage"]))
    return [f"The range that it gives a case is meant to hold {meant:.0%} of outcomes, and held {held:.0%}."]


def _policy(summary: Summary) -> list[str]:
    if summary["estimate"] is None:
        return ["No cases were held out to judge the policy, so its gain is unknown."]
    gain, interval = summary["estimate"] - summary["logged_return"], summary.get("gain_interval")
    lead = {
        "better": "The recommended policy does better than what was done.",
        "worse": "The policy that was learned does worse than what was done. Do not adopt it.",
        "cannot tell": "The log cannot tell whether the recommended policy does better than what was done.",
    }[summary["verdict"]]
    costly = summary["columns"].get("cost") is not None
    summary = summary | {"probability": False} if costly else summary  # a chance less a cost is no chance
    chance, by = summary.get("probability"), amount(summary, gain, interval)
    was = f"the {quantity(summary)} was" if chance else "a case came to"
    logged = f"As logged, {was} {amount(summary, summary['logged_return'])}{_counted(summary)}."
    by = by.replace("%", " percentage points", 1) if chance else by
    change = f"The policy changes that by {'+' * (gain > 0)}{by}."
    return [
        f"{lead} {logged} {change}" + " Both count the actions' costs." * costly,
        *filter(None, [targeting_text.verdict(summary)]),
        f"The policy differs from what was done in {1 - summary['agreement']:.0%} of the rows. No case "
        "judged a policy that it had helped to choose. The gain holds only if the columns given include "
        "whatever guided the logged actions, as they do in a randomised trial.",
    ]
