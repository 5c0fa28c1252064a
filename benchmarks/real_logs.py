"""Accuracy with the defaults on three public logs, and with `--networks`, of the best neural fit on two.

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
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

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


def split_tickets(log: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first 80% of the tickets, and the others."""
    tickets = log.groupby("Case ID")["at"].min().sort_values(kind="stable").index
    early = log["Case ID"].isin(tickets[: int(0.8 * len(tickets))])
    return log[early], log[~early].sort_values(["Case ID", "at"], kind="stable")


def read_tickets(data: Path) -> pd.DataFrame:
    log = pd.read_csv(data / "helpdesk.csv")
    return log.assign(at=pd.to_datetime(log["Complete Timestamp"]))


def ticket_errors(log: pd.DataFrame, **options: Any) -> np.ndarray:
    """Fit on the early tickets, and score the others on all but their first and last rows."""
    early, late = split_tickets(log)
    state = "Activity,Resource,workgroup,product,service_level,seriousness_2,@elapsed,@step"
    model = fit(
        early, episode="Case ID", time="Complete Timestamp", state=state, time_to_go="days", **options
    )
    own = late.groupby("Case ID")
    scored = (own.cumcount() > 0) & (own.cumcount(ascending=False) > 0)
    return (model.predict(late) - (own["at"].transform("max") - late["at"]).dt.total_seconds() / 86400)[
        scored
    ]


def helpdesk(data: Path) -> Iterator[Figure]:
    errors = ticket_errors(read_tickets(data))
    yield f"helpdesk, MAE in days on {len(errors):,} rows", errors.abs().mean(), 0, np.inf
    yield "helpdesk, RMSE in days", rmse(errors), 0, np.inf


def helpdesk_networks(data: Path) -> Iterator[Figure]:
    """The fit is chosen by splitting the early tickets in the same way again."""
    log = read_tickets(data)
    candidates = [{"method": m, "features": f} for f in ("mlp", "gru") for m in ("td", "mc:loss=absolute")]
    best = yield from choose(
        candidates, lambda **each: ticket_errors(split_tickets(log)[0], **each).abs().mean()
    )
    linear = ticket_errors(log).abs().mean()
    yield "helpdesk, MAE of the default", linear, 0, np.inf
    yield f"helpdesk, MAE of {spelled(best)}", ticket_errors(log, **best).abs().mean(), 0, linear


def turbofan_networks(data: Path) -> Iterator[Figure]:
    """The fit is chosen on every fifth training engine. With `capped`, only the last 125 cycles count."""
    paths = [data / "turbofan" / f"{name}_FD001.txt" for name in ("train", "test", "RUL")]
    train, test = (pd.DataFrame(np.loadtxt(path)).add_prefix("c") for path in paths[:2])
    left = train.groupby("c0").c1.transform("max") - train.c1
    train, held = train.assign(counted=left.between(1, 125).astype(int)), train.c0 % 5 == 0

    def errors(
        log: pd.DataFrame, rows: pd.DataFrame, truth: Any, capped: bool = False, **options: Any
    ) -> Any:
        target = {"reward": "counted"} if capped else {"time_to_go": "cycles"}
        values = fit(log, episode=1, time=2, state="2-26", **target, **options).predict(rows)
        return values.clip(max=125) - np.minimum(truth, 125)

    def tested(**options: Any) -> float:
        truth = np.loadtxt(paths[2])[test.c0.astype(int) - 1]
        return rmse(errors(train, test, truth, **options)[~test.c0.duplicated(keep="last")])

    candidates = [{"method": "td", "features": f, "capped": c} for f in ("mlp", "gru") for c in (False, True)]
    best = yield from choose(
        candidates, lambda **each: rmse(errors(train[~held], train[held], left[held], **each))
    )
    linear = tested()
    yield "turbofan, capped RMSE of the default", linear, 0, np.inf
    yield "  and of the same on the capped target", tested(capped=True), 0, np.inf
    yield f"turbofan, capped RMSE of {spelled(best)}", tested(**best), 0, linear


def choose(candidates: list[dict[str, Any]], error: Callable[..., float]) -> Generator[Figure, None, Any]:
    errors = []
    for each in candidates:
        errors.append(error(**each))
        yield f"  on rows held out from training: {spelled(each)}", errors[-1], 0, np.inf
    return candidates[np.argmin(errors)]


def spelled(options: dict[str, Any]) -> str:
    return f"{options['method']} with {options['features']}" + ", capped" * options.get("capped", False)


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


def show(figures: Iterator[Figure]) -> int:
    """Print each, and return 1 if any misses its bounds."""
    missed = False
    for name, value, low, high in figures:
        missed |= (outside := not low <= value <= high)
        print(f"{name:<76}{value:>8.4g}" + f"   not in [{low:g}, {high:g}]" * outside, flush=True)
    return int(missed)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--networks", action="store_true", help="takes some minutes")
    args = parser.parse_args()
    problems = (helpdesk_networks, turbofan_networks) if args.networks else (baseball, helpdesk, turbofan)
    return show(figure for problem in problems for figure in problem(args.data))


if __name__ == "__main__":
    raise SystemExit(main())
