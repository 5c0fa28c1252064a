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

import numpy as np
import pandas as pd
from real_logs import Figure, show

import valuefn as vf
from valuefn.logs.settings import Spelling
from valuefn.logs.sources import open_source


def backtest(name: str, log: pd.DataFrame, state: str, shares: list[float], bound: float) -> Iterator[Figure]:
    """As of the days by which these shares of the cases had begun."""
    log = log.sort_values(["case", "at"], kind="stable")
    log["end"], found = ~log.duplicated("case", keep="last"), []
    for day in log.groupby("case")["at"].min().quantile(shares).dt.floor("D"):
        model = vf.fit(
            log, episode="case", time="at", state=state, time_to_go="days", terminal="end", as_of=day
        )
        scores = vf.evaluate_log(model, log, as_of=day)
        found.append((scores.mae, scores.scored_rows))
    errors, cases = np.array(found).T
    yield f"{name}, MAE in days on {cases.sum():,.0f} open cases", errors @ cases / cases.sum(), 0, bound


def helpdesk(data: Path) -> Iterator[Figure]:
    log = pd.read_csv(data / "helpdesk.csv")
    log = log.assign(case=log["Case ID"], at=pd.to_datetime(log["Complete Timestamp"]))
    state = "Activity,Resource,workgroup,product,service_level,seriousness_2"
    return backtest("helpdesk", log, state, [0.3, 0.45, 0.6, 0.75, 0.9], 6.3)


def loans(data: Path) -> Iterator[Figure]:
    with open_source(data / "BPI_Challenge_2012.xes.gz", Spelling(), (), None) as source:
        (part,) = source.parts
        log = source.connection.sql(f"FROM {part.scan(range(len(part.titles)))}").df()
    log.columns = part.titles
    log["at"] = pd.to_datetime(log["time:timestamp"], utc=True, format="ISO8601").dt.tz_localize(None)
    state = "concept:name,lifecycle:transition,org:resource,case:AMOUNT_REQ"
    return backtest("loans", log.assign(case=log["case:concept:name"]), state, [0.25, 0.5, 0.7], 7.9)


def purchases(data: Path) -> Iterator[Figure]:
    path, day = data / "CDNOW_master.txt.gz", "1997-09-30"
    columns = {"episode": "customer_id", "time": "date", "state": "number_of_cds", "reward": "dollar_value"}
    model = vf.fit(path, **columns, as_of=day, horizon="39weeks")
    scores = vf.evaluate_log(model, path, as_of=day)
    yield f"purchases in 39 weeks, RMSE in dollars on {scores.scored_rows:,} customers", scores.rmse, 0, 105
    yield "  predicted total over the true one", scores.predicted_total / scores.observed_total, 0.8, 1.2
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
