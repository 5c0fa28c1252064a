"""Values in calendar time on simulated exports, whose truth is known.

    python benchmarks/calendar_simulated.py [waits] [customers] [size] --logs 100

Exits with status 1 if a figure misses its bound.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from real_logs import Figure, show

import valuefn as vf

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import exports


def waits(logs: int, seed: int) -> Iterator[Figure]:
    """2,000 cases each, with Weibull waits whose mean is 30 days."""
    for shape in (0.6, 1, 2):
        for means in (2, 4, 12):
            found = []
            for each in range(logs):
                log = exports.waits(2000, 30 * means, shape, seed=[seed, means, each])
                result = vf.fit(exports.until(log, 30 * means), **exports.CASES)
                low, high = result.start_interval
                found.append((result.start_value / 30, low <= 30 <= high, result.forecast["determined"]))
            ratio, covered, determined = np.mean(found, axis=0)
            name = f"shape {shape}, a log of {means} mean waits, {determined:.0%} determined"
            yield f"{name}: value over truth", ratio, 0.95, 1.05
            yield "  share of the intervals that cover it", covered, 0.9, 1


def customers(logs: int, seed: int) -> Iterator[Figure]:
    """10,000 each, watched for 540 days and valued for the next 180."""
    for joining in (90, 540):
        for life in (200, 2000):
            log, day = exports.customers(10_000, 720, joining, life, seed), exports.day(540)
            scores = vf.evaluate_log(vf.fit(log, **exports.SHOP, as_of=day, horizon=180), log, as_of=day)
            name = f"customers who join within {joining} days and stay for {life}: total over truth"
            yield name, scores.predicted_total / scores.observed_total, 0.9, 1.1


def size(logs: int, seed: int) -> Iterator[Figure]:
    """About 20,000 rows and 2M, over two years. Each fit has a process of its own, and compiles nothing."""
    for rows, bound in ((20_000, 5), (2_000_000, 20)):
        cases = exports.until(exports.waits(int(rows / 1.95), 730, 0.8, seed=seed), 730), exports.CASES
        shop = exports.customers(int(rows / 10.3), 730, 365, seed=seed), exports.SHOP | {"horizon": 180}
        for name, (log, options) in (("cases", cases), ("purchases", shop)):
            vf.fit(log[log.id < 1000], **options)
            with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
                log.to_csv(path := Path(folder, "log.csv"), index=False)
                seconds, gigabytes = pool.submit(measured, path, options).result()
            yield f"{len(log):,} rows of {name}: seconds", seconds, 0, bound
            yield "  GB", gigabytes, 0, 2


def measured(path: Path, options: dict) -> tuple[float, float]:
    start = time.perf_counter()
    vf.fit(path, **options)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return time.perf_counter() - start, int(peak[1]) / 1e6


def main() -> int:
    problems = {each.__name__: each for each in (waits, customers, size)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("problems", nargs="*", default=list(problems))
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=100)
    args = parser.parse_args()
    return show(figure for name in args.problems for figure in problems[name](args.logs, args.seed))


if __name__ == "__main__":
    raise SystemExit(main())
