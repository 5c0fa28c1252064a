"""The default fit beside early-stopped LightGBM, on five public logs, with the same state columns.

    python benchmarks/against_lightgbm.py --data FOLDER [--validation]

It needs lightgbm, and the folder of `real_logs.py` and `calendar_logs.py`. LightGBM has its default settings,
is regressed on the returns of finished episodes, and stops on a fifth of them. With `--validation`, the
test episodes are left out and the others are split in the same way, which is how settings are chosen.
Exits with status 1 if a figure misses its bound.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from calendar_logs import DAY, Cases, helpdesk_cases, loan_cases
from real_logs import Figure, rmse, show

import valuefn as vf


def boosted(train: pd.DataFrame, asked: pd.DataFrame, state: list[str], loss: str = "l2") -> np.ndarray:
    """LightGBM's forecasts of the column `left`."""
    x = pd.concat([train[state], asked[state]]).set_axis(range(len(state)), axis=1)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    codes, episodes = pd.factorize(train.case)
    held = (np.random.default_rng(0).permutation(len(episodes)) % 5 == 0)[codes]
    fitted, stopping = (lightgbm.Dataset(x[: len(train)][own], train.left[own]) for own in (~held, held))
    stop = lightgbm.early_stopping(50, verbose=False)
    model = lightgbm.train({"objective": loss, "verbose": -1}, fitted, 2000, [stopping], callbacks=[stop])
    return model.predict(x[len(train) :])


def split(log: pd.DataFrame, validation: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first 80% of the episodes, and the others."""
    order = log.groupby("case")["at"].min().sort_values(kind="stable").index
    early = log.case.isin(order[: int(0.8 * len(order))])
    return split(log[early], False) if validation else (log[early], log[~early])


def ratio(name: str, ours: np.ndarray, theirs: np.ndarray, truth: pd.Series, most: float = 1.02) -> Figure:
    ours, theirs = rmse(ours - truth), rmse(theirs - truth)
    return f"{name}: RMSE {ours:.4g} over LightGBM's {theirs:.4g}", ours / theirs, 0, most


def with_clocks(log: pd.DataFrame) -> pd.DataFrame:
    own = log.groupby("case")
    return log.assign(elapsed=(log["at"] - own["at"].transform("min")) / DAY, step=own.cumcount())


def by_rows(cases: Cases, validation: bool, bound: float) -> Iterator[Figure]:
    """Later cases are scored on all but their first and last rows."""
    (early, late), began = split(with_clocks(cases.log), validation), time.perf_counter()
    fit = vf.fit(early, episode="case", time="at", state=f"{cases.state},@elapsed,@step", time_to_go="days")
    yield f"{cases.name}, seconds to fit", time.perf_counter() - began, 0, np.inf
    scored, state = ((late.step > 0) & ~late.end).to_numpy(), [*cases.state.split(","), "elapsed", "step"]
    means, medians = (boosted(early[~early.end], late[scored], state, loss) for loss in ("l2", "l1"))
    left, theirs = late.left[scored], np.abs(medians - late.left[scored]).mean()
    yield ratio(f"  on {scored.sum():,} rows", fit.predict(late)[scored], means, left)
    error = np.abs(fit.model.quantiles(late, [0.5])[scored, 0] - left).mean()
    yield (
        f"  MAE of q50, beside LightGBM's {theirs:.3g} under absolute loss",
        error,
        0,
        np.inf if validation else bound,
    )


def exported(cases: Cases, validation: bool) -> Iterator[Figure]:
    """On the last day when a third of the cases so far were open, or for validation, two fifths."""
    log, state = with_clocks(cases.log), [*cases.state.split(","), "elapsed", "step"]
    first, last = (np.sort(log.groupby("case")["at"].agg(edge)) for edge in ("min", "max"))
    days = pd.date_range(pd.Timestamp(first[0]).ceil("D"), first[-1])
    share = 1 - last.searchsorted(days, "right") / first.searchsorted(days, "right")
    day = days[share >= (0.4 if validation else 1 / 3)][-1]
    fit = cases._replace(state=f"{cases.state},@elapsed,@step").fit(day)
    finished = log[(log["at"] + log.left * DAY <= day) & ~log.end]
    name, still = (
        f"  as of {day.date()}, {fit.unfinished:,} of {fit.episodes:,} open",
        cases._replace(log=log).open_on(day),
    )
    theirs = (boosted(finished, still, state) - still.idle).clip(lower=0)
    yield ratio(f"{name}; those", fit.predict(cases.log, as_of=day), theirs, still.left, 0.95)
    later = log[(log["at"] - log.elapsed * DAY).between(day, day + 60 * DAY)]
    ours, theirs = fit.predict(later)[~later.end], boosted(finished, later[~later.end], state)
    yield ratio("    rows of the next 60 days' cases", ours, theirs, later.left[~later.end], 0.95)


def baseball(data: Path, validation: bool) -> Iterator[Figure]:
    log = pd.read_csv(data / "plays_2016.csv.gz", dtype={"bases": str}).query("complete == 1")
    log = log.assign(case=log.half_inning, at=log.event_id).sort_values(["case", "at"])
    early, late = split(log.assign(left=log[::-1].groupby("case").runs.cumsum()), validation)
    fit = vf.fit(early, episode="case", time="at", state="bases,outs_ct", reward="runs")
    yield ratio("runs to come", fit.predict(late), boosted(early, late, ["bases", "outs_ct"]), late.left)


def turbofan(data: Path, validation: bool) -> Iterator[Figure]:
    """The test engines' last rows or, for validation, all rows of a fifth of the others."""
    paths = [data / "turbofan" / f"{name}_FD001.txt" for name in ("train", "test", "RUL")]
    train, test = (pd.DataFrame(np.loadtxt(path)).add_prefix("c").eval("case = c0") for path in paths[:2])
    train["left"], state = (
        train.groupby("case").c1.transform("max") - train.c1,
        [f"c{i}" for i in range(1, 26)],
    )
    test = test[~test.case.duplicated(keep="last")].assign(left=np.loadtxt(paths[2]))
    train, test = (train[train.case % 5 > 0], train[train.case % 5 == 0]) if validation else (train, test)
    fit = vf.fit(train, episode="case", time="c1", state=state, time_to_go="cycles")
    yield ratio("turbofan", fit.predict(test), boosted(train, test, state), test.left)


def purchases(data: Path, validation: bool) -> Iterator[Figure]:
    """Spend in the next 13 weeks. LightGBM learns it from recency, frequency and spend 13 weeks before."""
    log, span = pd.read_csv(data / "CDNOW_master.txt.gz", sep=r"\s+"), 91 * DAY
    log = log.assign(case=log.customer_id, at=pd.to_datetime(log.date.astype(str), format="%Y%m%d"))
    day = pd.Timestamp("1997-09-30" if validation else "1997-12-31")

    def customers(day: pd.Timestamp) -> pd.DataFrame:
        own = log[log["at"] <= day].groupby("case")
        ages = {edge: (day - own["at"].agg(edge)) / DAY for edge in ("min", "max")}
        left = log[log["at"].between(day + DAY, day + span)].groupby("case").dollar_value.sum()
        rows = pd.DataFrame(ages | {"count": own.size(), "spent": own.dollar_value.sum()})
        return rows.assign(left=left).fillna(0).reset_index()

    columns = {"episode": "case", "time": "at", "state": "number_of_cds", "reward": "dollar_value"}
    ours = vf.fit(log, **columns, as_of=day + DAY, horizon="13weeks").predict(log, as_of=day + DAY)
    now = customers(day)
    yield ratio(
        "purchases", ours, boosted(customers(day - span), now, ["min", "max", "count", "spent"]), now.left
    )


def figures(data: Path, validation: bool) -> Iterator[Figure]:
    for cases, bound in ((helpdesk_cases(data), 5.15), (loan_cases(data), 5.6)):
        yield from by_rows(cases, validation, bound)
        yield from exported(cases, validation)
    for problem in (baseball, turbofan, purchases):
        yield from problem(data, validation)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--validation", action="store_true")
    warnings.simplefilter("ignore", vf.UnfamiliarRows)
    return show(figures(**vars(parser.parse_args())))


if __name__ == "__main__":
    raise SystemExit(main())
