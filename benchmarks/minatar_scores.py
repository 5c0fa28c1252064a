"""PQN with its defaults on MinAtar's own games, against the scores of its authors' DQN after 5M steps.

It needs `pip install minatar`. Exits with status 1 if a mean over the seeds falls short.
"""

import argparse

import numpy as np

import valuefn as vf

PUBLISHED = {"Breakout": 10, "SpaceInvaders": 44}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=list(PUBLISHED), choices=list(PUBLISHED))
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23])
    parser.add_argument("--steps", type=int, default=1_000_000)
    args, missed = parser.parse_args(), False
    for game in args.games:
        scores = []
        for seed in args.seeds:
            run = vf.train(f"MinAtar/{game}-v0", "pqn", steps=args.steps, seed=seed, score=False)
            scores.append(vf.evaluate(run, 100).mean_return)
            exploring = run.curve["mean_return"][-1]
            print(
                f"  seed {seed}: {scores[-1]:.1f}; {exploring:.1f} while learning; {run.seconds:.0f} s",
                flush=True,
            )
        print(
            f"{game}: {np.mean(scores):.1f} after {args.steps:,} steps, against {PUBLISHED[game]}", flush=True
        )
        missed |= np.mean(scores) <= PUBLISHED[game]
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
