"""How often off-policy evaluation's interval covers a policy's true value, and its verdict is right.

    python benchmarks/ope_coverage.py [--logs N] [FAMILY ...]

Each log comes with a new policy, and every other one is judged without its propensities. A width is the
interval's, as a share of the logged return. A gain is clear if it is over a fifth of that return.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from ope_families import FAMILIES, LATER

import valuefn as vf


def trial(make, seed):
    family = make(rng := np.random.default_rng(seed))
    log = family.log(rng)
    states = [
        np.column_stack([x for k, x in log.items() if k.startswith(stem)]) for stem in ("state", "next_state")
    ]
    actions = {
        tuple(s): int(a) for each in states for s, a in zip(each.tolist(), family.policy(each), strict=True)
    }
    options = {"gamma": family.gamma, "propensity": "none" if seed % 2 else None}
    found = vf.evaluate_log(lambda state: actions[tuple(np.ravel(state).tolist())], log, **options)
    truth, logged, (low, high) = family.worth(family.policy), family.worth(family.behaviour), found.interval
    right, clear = (
        "better" if truth > logged else "worse",
        abs(truth - logged) > abs(logged) / 5 and family.covered,
    )
    wrong = found.verdict not in (right, "cannot tell")
    shares = np.array([high - low, found.estimate - truth]) / abs(logged)
    return low <= truth <= high, wrong, clear, clear and found.verdict == right, *shares


def report(name, rows):
    covered, wrong, clear, right, width, error = np.array(rows, float).T
    print(
        f"{name:<16} covered {covered.mean():6.1%}, wrong {wrong.mean():5.1%}, right {right.sum():3.0f} of "
        f"{clear.sum():3.0f} clear, median width {np.median(width):6.1%} and error {np.median(error):+.1%}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--logs", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.logs)
    with ProcessPoolExecutor() as pool:
        for group, families in (("all of those", FAMILIES), ("all later ones", LATER)):
            every = []
            for make in (each for each in families if each.__name__ in (args.names or [each.__name__])):
                report(make.__name__, rows := list(pool.map(trial, [make] * args.logs, seeds)))
                every += rows
            if every:
                report(group, every)


if __name__ == "__main__":
    main()
