"""The default fit on drawn exports, scored on what their open episodes went on to do.

    python benchmarks/calendar_drawn.py [--exports 200] [--first 1000]

The defaults were chosen on the seeds below 100. Exits with status 1 if a figure misses its bound.
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from drawn_exports import Export, export
from real_logs import Figure, show

import valuefn as vf

LEVELS = (np.arange(50) + 0.5) / 50


def judged(drawn: Export) -> dict:
    """The total, the coverage of the 80% ranges, and the later error over the one that the fit claimed."""
    fit = vf.fit(drawn.log, **drawn.options)
    found = vf.predict(fit, drawn.log, as_of=drawn.options["as_of"], quantiles=list(LEVELS))
    outcomes = drawn.outcomes[found.id].to_numpy()
    assert len(found) == len(drawn.outcomes)
    errors = found.value.to_numpy() - outcomes
    return {
        "features": drawn.features,
        "total": found.value.sum() / outcomes.sum(),
        "held": held(found.filter(regex=r"^q\d").to_numpy(), outcomes),
        "claim": np.sqrt(np.mean(errors**2)) / fit.open_backtest["rmse"],
        "chosen": fit.forecast["chosen"],
    }


def held(quantiles: np.ndarray, outcomes: np.ndarray) -> float:
    """The share of outcomes between the 10% and 90% quantiles. One that ties is spread over its tie."""
    ties = np.isclose(quantiles, outcomes[:, None])
    low = np.mean((quantiles < outcomes[:, None]) & ~ties, axis=1) - 0.5 / len(LEVELS)
    high = low + ties.mean(axis=1) + 1 / len(LEVELS)
    return float(np.mean((high.clip(0.1, 0.9) - low.clip(0.1, 0.9)) / (high - low)))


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
