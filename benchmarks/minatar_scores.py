"""PQN on MinAtar's own five games, against the best variant for each in "Revisiting Rainbow" after 10M steps.

Those scores are read from the plots of Obando-Ceron and Castro (2021). It needs `pip install minatar`.
"""

import argparse

import numpy as np

import valuefn as vf

RAINBOW = {"Asterix": 53, "Breakout": 14.5, "Freeway": 61, "Seaquest": 34, "SpaceInvaders": 99}


def training_score(run: vf.Run) -> float:
    """The mean return of the episodes that ended in the last tenth of the run."""
    ended = np.diff(run.curve["episodes"], prepend=0) * (run.curve["step"] > 0.9 * run.steps)
    return float(np.nansum(ended * run.curve["mean_return"]) / ended.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=list(RAINBOW), choices=list(RAINBOW))
    parser.add_argument("--seeds", nargs="+", type=int, default=[21])
    parser.add_argument("--steps", type=int, default=5_000_000)
    parser.add_argument("--method", default="pqn")
    parser.add_argument("--features")
    args = parser.parse_args()
    for game in args.games:
        for seed in args.seeds:
            given = {"steps": args.steps, "seed": seed, "score": False}
            run = vf.train(f"MinAtar/{game}-v0", args.method, args.features, **given)
            print(
                f"{game}, seed {seed}: {vf.evaluate(run, 100).mean_return:.1f} greedy, "
                f"{training_score(run):.1f} in training, against {RAINBOW[game]}; {run.seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
