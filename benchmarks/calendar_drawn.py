"""The default fit on drawn exports, scored on what their open episodes went on to do.

    python benchmarks/calendar_drawn.py [--exports 200] [--first 1000]

The defaults were chosen on the seeds below 100. Exits with status 1 if a figure misses its bound.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from real_logs import Figure, show

import valuefn as vf

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from drawn_exports import export, judged


def figures(results: pd.DataFrame) -> Iterator[Figure]:
    yield "exports whose total is within 10%", results.total.between(0.9, 1.1).mean(), 0.9, 1
    yield (
        "exports whose claimed error is within a factor of 1.5",
        results.claim.between(1 / 1.5, 1.5).mean(),
        0.9,
        1,
    )
    yield "outcomes in the 80% range", results.held.mean(), 0.75, 0.85
    for name, own in results.explode("features").groupby("features"):
        yield f"  with {name}: {len(own)} exports, mean total {own.total.mean():.2f}", own.held.mean(), 0.7, 1


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--exports", type=int, default=200)
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    args = parser.parse_args()
    warnings.simplefilter("ignore", vf.UnfamiliarRows)
    return show(figures(pd.DataFrame(judged(export(args.first + k)) for k in range(args.exports))))


if __name__ == "__main__":
    raise SystemExit(main())
