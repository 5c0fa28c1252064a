"""Policies fitted to logs of random play: Lagoudakis and Parr's chain and pendulum, and CartPole."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import valuefn as vf

CHAIN, PENDULUM = "valuefn/Chain-v0", "valuefn/Pendulum-v0"
PAPER = {"caution": 0, "holdout": 0}
BUMPS = vf.RBF(centres=3, low=(-np.pi / 4, -1), high=(np.pi / 4, 1), width=(4 / np.pi, 1))


def fits(env, seeds, amount, **options):
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds:
            vf.record(env, log := Path(scratch, f"{seed}.parquet"), seed=seed, **amount)
            yield vf.fit(log, action="action", propensity="propensity", **options)


def chain(seeds):
    for name, options in {"defaults": {}, "the paper's": PAPER | {"features": "polynomial:degree=4"}}.items():
        found = [
            fit.model.best_actions(range(1, 21))
            for fit in fits(CHAIN, seeds, {"steps": 5000}, gamma=0.9, **options)
        ]
        wrong = (np.array(found) != np.arange(20) // 10).sum(axis=1)
        print(f"Chain, {name}: optimal on {np.sum(wrong == 0)} of {len(wrong)} logs; wrong states {wrong}")


def pendulum(seeds):
    for name, options in {"defaults": {}, "the paper's": PAPER | {"features": BUMPS, "gamma": 0.95}}.items():
        steps = []
        with tempfile.TemporaryDirectory() as scratch:
            for seed, fit in zip(seeds, fits(PENDULUM, seeds, {"episodes": 1000}, **options), strict=True):
                played = vf.record(
                    PENDULUM, Path(scratch, f"{seed}.csv"), policy=fit.model, episodes=5, seed=seed + 10**6
                )
                steps.append(played.rows // played.episodes)
        print(f"Pendulum, {name}: {np.mean(steps):,.0f} of 3,000 steps; {steps}")


def cartpole(seeds):
    found = [
        (vf.evaluate(fit, 30, env="CartPole-v1").mean_return, fit)
        for fit in fits("CartPole-v1", seeds, {"episodes": 1000})
    ]
    scores, better = np.array([score for score, _ in found]), sum(fit.verdict == "better" for _, fit in found)
    print(f"CartPole: 475 or more on {np.sum(scores >= 475)} of {len(scores)} logs; least {scores.min():.0f}")
    print(f"  Called better: {better}. A fit takes {np.median([fit.seconds for _, fit in found]):.1f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["chain", "pendulum", "cartpole"])
    parser.add_argument("--logs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    args = parser.parse_args()
    for name in args.problems:
        globals()[name](range(args.first_seed, args.first_seed + args.logs))


if __name__ == "__main__":
    main()
