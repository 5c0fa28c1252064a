"""Backtests of the defaults as of past days, on three public logs.

    python benchmarks/calendar_logs.py --data FOLDER

The folder holds:

- `helpdesk.csv`, deposited by Mirko Polato (2017).
- `BPI_Challenge_2012.xes.gz`, loan applications deposited by Boudewijn van Dongen (2012).
- `CDNOW_master.txt.gz`, the purchases studied by Fader and Hardie (2001).

The first two do not say how a case ends, so its last row in the whole file is marked as its end.
Exits with status 1 if a figure misses its bound.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from real_logs import Figure, show

import valuefn as vf
from valuefn.logs.settings import Spelling
from valuefn.logs.sources import open_source

DAY = pd.Timedelta(days=1)


class Cases(NamedTuple):
    """A process log, with each row's `case` and time `at`, whether it is the `end`, and the days `left`."""

    name: str
    log: pd.DataFrame
    state: str

    @classmethod
    def of(cls, name: str, log: pd.DataFrame, state: str) -> Self:
        log = log[["case", "at", *state.split(",")]].sort_values(["case", "at"], kind="stable")
        left = (log.groupby("case")["at"].transform("max") - log["at"]) / DAY
        return cls(name, log.assign(end=~log.duplicated("case", keep="last"), left=left), state)

    def fit(self, day: pd.Timestamp) -> vf.Fit:
        columns = {"episode": "case", "time": "at", "time_to_go": "days", "terminal": "end"}
        return vf.fit(self.log, **columns, state=self.state, as_of=day)

    def open_on(self, day: pd.Timestamp) -> pd.DataFrame:
        """The latest row of each case that is open then, with the days `idle`, and `left` from then."""
        known = self.log[self.log["at"] <= day]
        latest = known[~known.duplicated("case", keep="last") & ~known.end]
        return latest.assign(idle=(idle := (day - latest["at"]) / DAY), left=latest.left - idle)


def helpdesk_cases(data: Path) -> Cases:
    log = pd.read_csv(data / "helpdesk.csv")
    log = log.assign(case=log["Case ID"], at=pd.to_datetime(log["Complete Timestamp"]))
    return Cases.of("helpdesk", log, "Activity,Resource,workgroup,product,service_level,seriousness_2")


def loan_cases(data: Path) -> Cases:
    with open_source(data / "BPI_Challenge_2012.xes.gz", Spelling(), (), None) as source:
        (part,) = source.parts
        log = source.connection.sql(f"FROM {part.scan(range(len(part.titles)))}").df()
    log.columns = part.titles
    log["at"] = pd.to_datetime(log["time:timestamp"], utc=True, format="ISO8601").dt.tz_localize(None)
    log["case"], log["amount"] = log["case:concept:name"], log["case:AMOUNT_REQ"].astype(float)
    return Cases.of("loans", log, "concept:name,lifecycle:transition,org:resource,amount")


def backtest(cases: Cases, shares: list[float], bound: float) -> Iterator[Figure]:
    """As of the days by which these shares of the cases had begun."""
    found = []
    for day in cases.log.groupby("case")["at"].min().quantile(shares).dt.floor("D"):
        model = cases.fit(day).model
        own = model.predict(cases.log, as_of=day), model.quantiles(cases.log, as_of=day)
        found.append(np.column_stack([cases.open_on(day).left, *own]))
    left, values, *quantiles = np.vstack(found).T
    yield (
        f"{cases.name}, MAE of q50 in days on {len(left):,} open cases",
        np.abs(quantiles[1] - left).mean(),
        0,
        bound,
    )
    yield "  MAE of the mean", np.abs(values - left).mean(), 0, np.inf
    for level, each in zip((0.1, 0.5, 0.9), quantiles, strict=True):
        yield f"  share under q{100 * level:g}", np.mean(left < each), level - 0.05, level + 0.05


def helpdesk(data: Path) -> Iterator[Figure]:
    return backtest(helpdesk_cases(data), [0.3, 0.45, 0.6, 0.75, 0.9], 5.9)


def loans(data: Path) -> Iterator[Figure]:
    return backtest(loan_cases(data), [0.25, 0.5, 0.7], 7.3)


def purchases(data: Path) -> Iterator[Figure]:
    path, day = data / "CDNOW_master.txt.gz", "1997-09-30"
    columns = {"episode": "customer_id", "time": "date", "state": "number_of_cds", "reward": "dollar_value"}
    model = vf.fit(path, **columns, as_of=day, horizon="39weeks")
    scores = vf.evaluate_log(model, path, as_of=day)
    yield f"purchases in 39 weeks, RMSE in dollars on {scores.scored_rows:,} customers", scores.rmse, 0, 105
    yield "  predicted total over the true one", scores.predicted_total / scores.observed_total, 0.8, 1.2
    for level, share in zip(scores.quantiles["levels"], scores.quantiles["coverage"], strict=True):
        yield f"  share under q{100 * level:g}", share, 0, 1
    yield "  least value", model.predict(path, as_of=day).min(), 0, np.inf


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    warnings.simplefilter("ignore", vf.UnfamiliarRows)
    return show(figure for problem in (helpdesk, loans, purchases) for figure in problem(data))


if __name__ == "__main__":
    raise SystemExit(main())
