"""Accuracy with the defaults on three public logs.

    python benchmarks/real_logs.py --data FOLDER

The folder holds:

- `plays_2016.csv.gz`, from `retro2016` in beanumber/abdwr3edata. The information used here was obtained free
  of charge from and is copyrighted by Retrosheet. Interested parties may contact Retrosheet at
  "www.retrosheet.org".
- `helpdesk.csv`, deposited by Mirko Polato (2017).
- `turbofan/` with `train_FD001.txt`, `test_FD001.txt` and `RUL_FD001.txt`, from NASA's C-MAPSS (Saxena,
  Goebel, Simon and Eklund, 2008).

Exits with status 1 if a figure misses its bound.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from valuefn import InputError
from valuefn.api.fit import fit

RUN_EXPECTANCY = {
    "000": (0.498, 0.268, 0.106),
    "100": (0.858, 0.512, 0.220),
    "010": (1.133, 0.673, 0.312),
    "001": (1.347, 0.937, 0.372),
    "110": (1.445, 0.921, 0.414),
    "101": (1.723, 1.196, 0.478),
    "011": (1.929, 1.358, 0.548),
    "111": (2.106, 1.537, 0.695),
}
"""By bases and outs, as in Analyzing Baseball Data with R."""

Figure = tuple[str, float, float, float]
"""A name, a value, and the bounds that it should lie between."""


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def baseball(data: Path) -> Iterator[Figure]:
    plays = pd.read_csv(data / "plays_2016.csv.gz", dtype={"bases": str})
    columns = {"episode": "half_inning", "time": "event_id", "state": "bases,outs_ct", "reward": "runs"}
    cells = [(bases, outs) for bases in RUN_EXPECTANCY for outs in range(3)]
    values = fit(plays.query("complete == 1 and changed == 1"), "mc", **columns).predict(cells)
    yield (
        "run expectancy, cells right to 3 decimals",
        (values.round(3) == np.ravel([*RUN_EXPECTANCY.values()])).sum(),
        24,
        24,
    )

    plays["over"] = plays.outs_ct + plays.event_outs_ct >= 3
    place = plays.groupby("half_inning").cumcount()
    seven = fit(plays[place < 7], terminal="over", **columns)
    yield "innings cut after 7 rows, runs at the start", seven.predict(cells)[0], 0.45, 0.52
    five = fit(plays[place < 5], terminal="over", **columns)
    yield "innings cut after 5 rows, runs at the start", five.predict(cells)[0], 0.45, 0.52
    yield "  largest value", five.predict(cells).max(), 0, 3
    yield "  states named as undetermined", len(five.undetermined), 1, 24


def helpdesk(data: Path) -> Iterator[Figure]:
    """Fit on the first 80% of tickets, and score the others on all but their first and last rows."""
    log = pd.read_csv(data / "helpdesk.csv")
    at = pd.to_datetime(log["Complete Timestamp"])
    tickets = at.groupby(log["Case ID"]).min().sort_values(kind="stable").index
    early = log["Case ID"].isin(tickets[: int(0.8 * len(tickets))])
    state = "Activity,Resource,workgroup,product,service_level,seriousness_2,@elapsed,@step"
    model = fit(log[early], episode="Case ID", time="Complete Timestamp", state=state, time_to_go="days")
    late = log[~early].assign(at=at).sort_values(["Case ID", "at"], kind="stable")
    own = late.groupby("Case ID")
    scored = (own.cumcount() > 0) & (own.cumcount(ascending=False) > 0)
    errors = (model.predict(late) - (own["at"].transform("max") - late["at"]).dt.total_seconds() / 86400)[
        scored
    ]
    yield f"helpdesk, MAE in days on {len(errors):,} rows", errors.abs().mean(), 0, 6.0
    yield "helpdesk, RMSE in days", rmse(errors), 0, np.inf


def turbofan(data: Path) -> Iterator[Figure]:
    """Score the last row of each test engine."""
    paths = [data / "turbofan" / f"{name}_FD001.txt" for name in ("train", "test", "RUL")]
    train, test = (pd.DataFrame(np.loadtxt(path)).add_prefix("c") for path in paths[:2])
    truth, last = np.loadtxt(paths[2]), ~test.c0.duplicated(keep="last")
    columns = {"episode": 1, "time": 2, "state": "2-26", "time_to_go": "cycles"}
    values = fit(paths[0], **columns).predict(paths[1])[last]
    yield "turbofan, RMSE in cycles", rmse(values - truth), 0, 26.0
    yield (
        "turbofan, RMSE with both capped at 125",
        rmse(values.clip(max=125) - truth.clip(max=125)),
        0,
        np.inf,
    )

    for engines in (train, test):
        sensors = engines.columns[2:]
        engines[sensors] = engines.groupby("c0")[sensors].transform(
            lambda x: x.rolling(10, min_periods=1).mean()
        )
    cut = train.assign(failed=~train.c0.duplicated(keep="last")).query("c1 <= 180")
    for name, options in (
        ("defaults", {}),
        ("λ = 0", {"lam": 0}),
        ("λ = 0.9", {"lam": 0.9}),
        ("mc", {"method": "mc"}),
    ):
        values = fit(cut, terminal="failed", **columns, **options).predict(test)[last]
        yield f"turbofan smoothed and cut at cycle 180, {name}: RMSE", rmse(values - truth), 0, truth.std()
    try:
        fit(cut, terminal="failed", lam=0, ridge=0.01, **columns)
        refused = False
    except InputError as error:
        refused = "nearly singular" in str(error)
    yield "  with λ = 0 and the ridge held at 0.01: refused", refused, 1, 1


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    data, missed = parser.parse_args().data, 0
    for problem in (baseball, helpdesk, turbofan):
        for name, value, low, high in problem(data):
            missed += not low <= value <= high
            print(
                f"{name:<70}{value:>8.4g}{'' if low <= value <= high else f'   not in [{low:g}, {high:g}]'}"
            )
    return int(missed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
