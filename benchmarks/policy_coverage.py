"""How often a fitted policy's 95% interval covers its true value, and how often the verdict is "better".

Each log is from a new problem. Half of them are fitted without their propensities.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from policy_problems import random_drift, random_mdp

import valuefn as vf

PROBLEMS = {
    "5 states, 60 episodes": (60, partial(random_mdp, 5, 2, ending=0.2)),
    "20 states, 500 episodes": (500, partial(random_mdp, 20, 4, ending=0.1)),
    "200 states, 1,000 episodes": (1000, partial(random_mdp, 200, 5, ending=0.15)),
    "no end, 100 cut episodes": (100, partial(random_mdp, 10, 3, ending=0, gamma=0.9, limit=20)),
    "one step, 1,000 episodes": (1000, partial(random_mdp, 10, 5, ending=1)),
    "2 numbers, 1,000 short episodes": (1000, partial(random_drift, 2, 3, ending=0.4)),
    "2 numbers, 500 long episodes": (500, partial(random_drift, 2, 3, ending=0.1)),
    "6 numbers, 1,000 long episodes": (1000, partial(random_drift, 6, 2, ending=0.1)),
}


def trial(name, effect, seed):
    episodes, make = PROBLEMS[name]
    problem = make(np.random.default_rng([seed, 1]), effect)
    options = {"propensity": "propensity" if seed % 2 else "none", "gamma": problem.gamma % 1 or None}
    fit = vf.fit(problem.log(episodes, seed), action="action", **options)
    truth, (low, high) = problem.true_value(fit.model), fit.interval
    return low <= truth <= high, fit.verdict == "better", high - low, truth - fit.logged_return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=50, help="for each problem, with and without an effect")
    parser.add_argument("--first-seed", type=int, default=1000)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.logs)
    for effect in (True, False):
        print("Actions matter" if effect else "Actions have no effect")
        with ProcessPoolExecutor() as pool:
            found = {name: list(pool.map(partial(trial, name, effect), seeds)) for name in PROBLEMS}
        for name, rows in (found | {"all": np.vstack([*found.values()])}).items():
            (covered, better, _, gain), width = np.mean(rows, axis=0), np.median(rows, axis=0)[2]
            print(
                f"  {name:<32} covered {covered:.1%}, better {better:.1%}, width {width:.2f}, gain {gain:.2f}"
            )


if __name__ == "__main__":
    main()
