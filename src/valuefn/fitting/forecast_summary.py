"""What a fit's summary says of its forecast."""

from dataclasses import asdict
from typing import Any

import numpy as np

from valuefn.fitting.backtest import RollingTest, headline
from valuefn.forecast.selection import SIMPLE, Selection
from valuefn.logs.log import Log
from valuefn.logs.watch import show_moment

_SOME = 0.01
"""The least share of new episodes that never end which is worth a note."""


def described(log: Log, selection: Selection) -> dict[str, Any]:
    """The summary's keys. Where some outcomes are unknown, the rolling test replaces the test by rows."""
    forecast, tests = selection.forecast, selection.tests
    payoff, line = forecast.design.payoff, selection.episodes.line
    new = selection.openings
    window = selection.window
    own = {
        "candidates": [asdict(each) for each in tests],
        "chosen": asdict(selection.chosen),
        "window": show_moment(window, line.seconds) if np.isfinite(window) else None,
        "p_never": float(new.never.mean()) if forecast.cures else 0.0,
        "determined": bool(payoff.earned != "time" or new.determined(payoff).mean() > 0.5),
    }
    found: dict[str, Any] = {"forecast": own, "backtest": None}
    if tests:
        test = RollingTest.of(log, payoff, tests[selection.chosen], tests[SIMPLE], bool(forecast.design.till))
        found |= {"backtest": test.to_json()} | headline(tests[selection.chosen], log.schema.chance)
        if log.unfinished:
            by_date = [
                {"at": date, "rmse": each.rmse, "baseline_rmse": each.baseline_rmse, "rows": each.episodes}
                for date, each in test.dates.items()
            ]
            found |= {"held_out": found["open_backtest"], "over_time": by_date, "backtested": True}
    return found | {
        "notes": _notes(own, log, whole_time=payoff.earned == "time" and not (payoff.horizon or payoff.per))
    }


def _notes(own: dict[str, Any], log: Log, whole_time: bool) -> list[str]:
    notes = []
    if own["window"] is not None:
        notes.append(
            f"No episode ends before {str(own['window'])[:10]}, although many had begun. The log is taken to "
            "lack those that did, and the others count only from then on."
        )
    if half_life := own["chosen"]["half_life"]:
        notes.append(
            "The log drifts: in the backtest, recent experience forecast clearly better than all of it. "
            f"So the forecast halves the weight of what was seen every {half_life:,g} {log.unit.name}."
        )
    if own["p_never"] >= _SOME:
        meaning = " A value is the mean time left if the episode does end." if whole_time else ""
        notes.append(f"About {own['p_never']:.0%} of new episodes seem never to end.{meaning}")
    elif not own["determined"]:
        notes.append(
            "Much of the time left lies beyond any wait that the log shows, so its mean is extrapolated. "
            "Go by the quantiles, or pass a --horizon that the log covers."
        )
    return notes
