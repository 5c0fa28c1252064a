"""From file to model: `valuefn fit` at a fixed λ against pandas with scikit-learn's gradient boosting.

    python benchmarks/log_speed.py --peer-python PYTHON [--rows N] [--format csv] [--shuffled]

The peer's environment needs pandas, pyarrow and scikit-learn. The log has 7 columns of numbers and 3 of
labels. Each program runs in a process of its own, and its time includes starting up. valuefn's compiled
code is cached by a first, small run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STATE = [*(f"x{i}" for i in range(7)), *(f"c{i}" for i in range(3))]
PEER = f"""
import sys
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

log = pd.read_csv(sys.argv[1]) if sys.argv[1].endswith(".csv") else pd.read_parquet(sys.argv[1])
log = log.sort_values(["episode", "step"], ascending=[True, False])
returns = log.groupby("episode")["reward"].cumsum()
states = log[{STATE}].astype(dict.fromkeys({STATE[7:]}, "category"))
HistGradientBoostingRegressor(random_state=0).fit(states, returns)
"""
WRITER = """
import sys
import duckdb
import numpy as np
import pyarrow as pa

path, rows, shuffled = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
rng = np.random.default_rng(0)
first = rng.random(rows) < 1 / 20
episode = np.cumsum(first)
log = {"episode": episode, "step": np.arange(rows) - np.maximum.accumulate(np.arange(rows) * first)}
for i in range(7):
    log[f"x{i}"] = (rng.normal(size=episode[-1] + 1)[episode] + rng.normal(size=rows) / 2).round(3)
for i in range(3):
    log[f"c{i}"] = rng.integers(10, size=rows)
log["reward"] = (np.sin(log["x0"]) + log["x1"] ** 2 / 4 + log["c0"] / 10 + rng.normal(size=rows)).round(3)
log = pa.table(log).take(rng.permutation(rows) if shuffled else np.arange(rows))
duckdb.sql("SET enable_progress_bar=false")
labels = ", ".join(f"'k' || c{i} AS c{i}" for i in range(3))
duckdb.sql(f"COPY (SELECT * REPLACE ({labels}) FROM log) TO '{path}'")
"""


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{command[:4]} failed")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peer-python")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet")
    parser.add_argument("--shuffled", action="store_true", help="write the rows in a random order")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, f"log.{options.format}"))
        fit = [sys.executable, "-m", "valuefn", "fit", path, "--out", str(Path(folder, "run")), "--overwrite"]
        fit += ["--episode", "episode", "--time", "step", "--state", ",".join(STATE), "--lam", "0.9"]
        seconds = []
        for rows in (10_000, options.rows // 10, options.rows):
            subprocess.run([sys.executable, "-c", WRITER, path, str(rows), str(options.shuffled)], check=True)
            taken, peak = measure(fit)
            seconds.append(taken)
            if len(seconds) > 1:
                print(f"valuefn, {rows:>10,} rows: {taken:5.1f} s, {peak:.2f} GB")
        print(f"Ten times the rows take {seconds[2] / seconds[1]:.1f} times as long.")
        if options.peer_python:
            taken, peak = measure([options.peer_python, "-c", PEER, path])
            print(f"peer,    {options.rows:>10,} rows: {taken:5.1f} s, {peak:.2f} GB")
            print(f"valuefn is {taken / seconds[2]:.1f} times as fast.")


if __name__ == "__main__":
    main()
