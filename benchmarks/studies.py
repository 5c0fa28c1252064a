"""The n-step Sarsa study on one core and on two, or with --ray, the cost of scheduling a task."""

import argparse
import operator
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from valuefn.parallel.pool import open_pool

STUDY = (
    "sweep MountainCar-v0 --method sarsa --features tiles:tilings=8,tiles=8 --epsilon 0 --gamma 1 "
    "--env-arg max_episode_steps=-1 --episodes 50 --vary n=1,2,4,8,16 --vary alpha=0.15..1.5:10"
)


def study(runs, workers):
    """The whole command's seconds, its table, and its last word on the best setting."""
    with tempfile.TemporaryDirectory() as out:
        flags = "--runs", str(runs), "--workers", str(workers), "--out", out
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "valuefn", *STUDY.split(), *flags],
            check=True,
            capture_output=True,
            text=True,
        )
        return time.perf_counter() - began, Path(out, "results.csv").read_text(), done.stdout.splitlines()[-2]


def scheduling(tasks=3000):
    for name, where in (("processes", {"workers": 2}), ("Ray", {"ray": "local"})):
        with open_pool(**where) as pool:
            list(pool.map(lambda a, b: operator.add(a, b), 0, range(100)))
            began, own = time.perf_counter(), time.process_time()
            list(pool.map(lambda a, b: operator.add(a, b), 0, range(tasks)))
            wall, own = (
                1000 * seconds / tasks for seconds in (time.perf_counter() - began, time.process_time() - own)
            )
        print(f"{name}: {wall:.2f} ms an empty task, of which {own:.2f} ms is the scheduling process's own")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true")
    if parser.parse_args().ray:
        return scheduling()
    study(1, 1)  # fills the compile cache
    (one, alone, best), (two, shared, _) = study(100, 1), study(100, 2)
    print(f"One core {one:.1f} s, two {two:.1f} s: {one / two:.2f}×. Same results: {alone == shared}. {best}")


if __name__ == "__main__":
    main()
