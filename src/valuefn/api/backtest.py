"""`backtest`: how a fit would have done, had it been made on past dates."""

from dataclasses import dataclass
from typing import Any

from valuefn.api.fit_request import Request
from valuefn.core.settings import Count, convert
from valuefn.core.words import number
from valuefn.errors import InputError
from valuefn.fitting.ambiguity import check_watched
from valuefn.fitting.backtest import RollingTest, refitted
from valuefn.fitting.task import has_forecast, payoff_of
from valuefn.logs.read import read_log

_MOST_FOLDS = 100


@dataclass(frozen=True)
class Backtest(RollingTest):
    unit: str
    """Of time."""
    notes: list[str]

    def __str__(self) -> str:
        table = [
            ["As of", "Open", f"{self.unit} counted".capitalize(), "Predicted", "Happened", "RMSE", "MAE"]
        ]
        table[0] += ["Loss", "Simple", "80% range"]
        for name, each in (self.dates | {"All": self.overall}).items():
            figures = each.watched, each.predicted_total, each.observed_total, each.rmse, each.mae
            losses = each.loss, each.simple_loss
            table.append([name, f"{each.episodes:,}", *map(number, (*figures, *losses)), f"{each.held:.0%}"])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
        told = "Predicted and Happened are totals over the episodes open on each date."
        return "\n".join(
            [
                *lines,
                "",
                told,
                f"Loss is the {self.measure}, and Simple is that of {self.alternative}.",
                *self.notes,
            ]
        )


def backtest(
    log: Any, method: Any = None, features: Any = None, *, folds: int = 6, **options: Any
) -> Backtest:
    """Fit as of `folds` past dates, and score the episodes open on each by what the log shows afterwards.

    The other arguments are those of `fit`. Only what was seen counts: each date's outcomes and forecasts stop
    at the end of the log, or at the horizon. Every method values open episodes by the same forecast.
    """
    if (folds := convert("folds", folds, Count)) > _MOST_FOLDS:
        raise InputError(f"--folds can be at most {_MOST_FOLDS}.")
    request = Request.of(method, features, options)
    if request.columns.action:
        raise InputError(
            "A backtest scores forecasts. To judge a policy, use fit with --action, or evaluate."
        )
    read = read_log(log, request.columns, request.spelling, needs=request.needs)
    payoff = payoff_of(read, request.plan)
    if read.watch.moment is None or read.data.duration is None:
        raise InputError(
            "A backtest needs episodes that share a calendar. Give their dates as --time or, if the times "
            "are plain numbers on one clock, say with --as-of when the log ends."
        )
    check_watched(read, payoff)
    if not has_forecast(read, payoff):
        raise InputError("A backtest counts time and not rows. Pass --horizon, or --gamma-per with --gamma.")
    if not (test := refitted(read, payoff, folds, request.plan.seed)):
        raise InputError(
            "The log is too short for a backtest. That takes a past date with 20 endings before it, or 20 "
            "episodes if none ever ends, and 5 episodes open on it."
        )
    return Backtest(**vars(test), unit=read.unit.name, notes=read.notes)
