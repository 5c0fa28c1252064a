"""Backtests of the defaults as of past days, on five public logs, beside a LightGBM hazard.

    python benchmarks/calendar_logs.py --data FOLDER

It needs lightgbm. The folder holds:

- `helpdesk.csv`, deposited by Mirko Polato (2017).
- `BPI_Challenge_2012.xes.gz`, loan applications deposited by Boudewijn van Dongen (2012).
- `bpi_challenge_2013_incidents.xes.gz`, incidents at Volvo IT deposited by Ward Steeman (2013).
- `CDNOW_master.txt.gz`, the purchases studied by Fader and Hardie (2001).
- `grocery.csv.gz`, the orders studied by Platzer and Reutterer (2016).

In the first three, a case's last row in the whole file is marked as its end.
Exits with status 1 if a figure misses its bound.
"""

import argparse
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from real_logs import Figure, rmse, show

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


def events(path: Path) -> pd.DataFrame:
    with open_source(path, Spelling(), (), None) as source:
        (part,) = source.parts
        log = source.connection.sql(f"FROM {part.scan(range(len(part.titles)))}").df()
    log.columns = part.titles
    at = pd.to_datetime(log["time:timestamp"], utc=True, format="ISO8601").dt.tz_localize(None)
    return log.assign(at=at, case=log["case:concept:name"])


def loan_cases(data: Path) -> Cases:
    log = events(data / "BPI_Challenge_2012.xes.gz")
    log["amount"] = log["case:AMOUNT_REQ"].astype(float)
    return Cases.of("loans", log, "concept:name,lifecycle:transition,org:resource,amount")


def incident_cases(data: Path) -> Cases:
    log = events(data / "bpi_challenge_2013_incidents.xes.gz")
    return Cases.of("incidents", log, "lifecycle:transition,impact,organization involved,org:role")


def days_by(cases: Cases, shares: list[float]) -> list[pd.Timestamp]:
    """The days by which these shares of the cases had begun."""
    return list(cases.log.groupby("case")["at"].min().quantile(shares).dt.floor("D"))


def backtest(cases: Cases, days: list[pd.Timestamp], cap: float) -> Generator[Figure, None, float]:
    """The days left count up to `cap` in the pinball loss. Returns that loss over the peer's."""
    import hazard_peer

    found = []
    for day in days:
        model, state = cases.fit(day).model, cases.state.split(",")
        ours = model.quantiles(cases.log, hazard_peer.DECILES, as_of=day)
        found.append((cases.open_on(day).left, ours, hazard_peer.deciles(cases.log, state, day, cap)))
    left, ours, theirs = map(np.concatenate, zip(*found, strict=True))
    left_capped = left.clip(max=cap)
    loss, peer = (hazard_peer.pinball(each.clip(max=cap), left_capped) for each in (ours, theirs))
    yield (
        f"{cases.name}, {len(left):,} open cases: pinball loss {loss:.3f} over {peer:.3f}",
        loss / peer,
        0,
        1.02,
    )
    yield "  MAE of q50 in days", np.abs(ours[:, 4].clip(max=left.max()) - left).mean(), 0, np.inf
    for level, each in zip((10, 50, 90), ours.T[::4], strict=True):
        yield f"  share under q{level}", np.mean(left < each), 0, 1
    return loss / peer


def open_cases(data: Path) -> Iterator[Figure]:
    tickets, loans, incidents = helpdesk_cases(data), loan_cases(data), incident_cases(data)
    ratios = [
        (yield from backtest(tickets, days_by(tickets, [0.3, 0.45, 0.6, 0.75, 0.9]), cap=60)),
        (yield from backtest(loans, days_by(loans, [0.25, 0.5, 0.7]), cap=35)),
        (yield from backtest(incidents, list(pd.date_range("2012-05-08", periods=3, freq="2D")), cap=9)),
    ]
    yield "geometric mean of the three ratios", np.prod(ratios) ** (1 / 3), 0, 0.95


def purchases(data: Path) -> Iterator[Figure]:
    """The bounds are the errors of BG/NBD, from the package `lifetimes`."""
    cds = pd.read_csv(data / "CDNOW_master.txt.gz", sep=r"\s+")
    cds = cds.assign(id=cds.customer_id, at=pd.to_datetime(cds.date.astype(str)), paid=cds.dollar_value)
    orders = pd.read_csv(data / "grocery.csv.gz").set_axis(["id", "at"], axis=1)
    orders = orders.assign(at=pd.to_datetime(orders["at"]), paid=1)
    for name, log, state, day, days, bound in (
        ("CDNOW, dollars in 39 weeks", cds, "number_of_cds", pd.Timestamp("1997-10-01"), 273, 92.8),
        ("grocery, orders in 364 days", orders, None, pd.Timestamp("2007-01-01"), 364, 3.14),
    ):
        fit = vf.fit(log, episode="id", time="at", state=state, reward="paid", as_of=day, horizon=days)
        found, later = (
            vf.predict(fit, log, as_of=day),
            log[(log["at"] >= day) & (log["at"] < day + days * DAY)],
        )
        spent = later.groupby("id").paid.sum().reindex(found.id, fill_value=0).to_numpy()
        yield f"{name}: RMSE on {len(found):,} customers", rmse(found.value - spent), 0, bound
        yield "  predicted total over the true one", found.value.sum() / spent.sum(), 0.8, 1.2
        yield "  share up to q90", np.mean(spent <= found.q90), 0.85, 0.95


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    warnings.simplefilter("ignore", vf.UnfamiliarRows)
    return show(figure for problem in (open_cases, purchases) for figure in problem(data))


if __name__ == "__main__":
    raise SystemExit(main())
