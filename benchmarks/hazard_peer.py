"""The peer for open cases: a discrete-time hazard by LightGBM, as a good analyst would write it."""

import lightgbm
import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
DECILES = np.arange(1, 10) / 10


def open_cases(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    """The latest row of each case that is open, with its `age`, `idle` time and number of `rows`."""
    known = log[log["at"] <= day]
    own = known.groupby("case")["at"]
    known = known.assign(age=(day - own.transform("min")) / DAY, rows=own.transform("size"))
    latest = known[~known.duplicated("case", keep="last") & ~known.end]
    idle = (day - latest["at"]) / DAY
    return latest.assign(idle=idle, left=latest.left - idle)


def deciles(log: pd.DataFrame, state: list[str], day: pd.Timestamp, cap: float) -> np.ndarray:
    """Of the days left, up to `cap`, for the cases open on `day`. Only outcomes seen by then are used."""
    log = log.rename(columns={name: f"x{k}" for k, name in enumerate(state)})  # as LightGBM needs them
    state = [f"x{k}" for k in range(len(state))]
    log = log.astype({name: "category" for name in state if not pd.api.types.is_numeric_dtype(log[name])})
    edges, inputs = np.append(0, np.geomspace(cap / 60, cap, 9)), [*state, "age", "idle", "rows", "span"]
    rows = []
    for moment in pd.date_range(log["at"][log.end].min(), day, periods=61)[:-1]:
        cases, watched = open_cases(log, moment), (day - moment) / DAY
        for span in np.flatnonzero(edges[1:] <= watched):
            own = cases[cases.left > edges[span]]
            rows.append(own.assign(span=span, ended=own.left <= edges[span + 1]))
    table = pd.concat(rows)
    settings = {"objective": "binary", "num_leaves": 15, "learning_rate": 0.05, "min_data_in_leaf": 100}
    model = lightgbm.train(settings | {"verbose": -1}, lightgbm.Dataset(table[inputs], table.ended), 150)
    cases = open_cases(log, day)
    hazards = np.column_stack([model.predict(cases.assign(span=span)[inputs]) for span in range(9)])
    ended = np.column_stack([np.zeros(len(cases)), 1 - np.cumprod(1 - hazards, axis=1)])
    return np.array([np.interp(DECILES, each, edges) for each in ended])


def pinball(quantiles: np.ndarray, outcomes: np.ndarray) -> float:
    errors = outcomes[:, None] - quantiles
    return float(np.mean(errors * (DECILES - (errors < 0))))
