"""DQN's defaults on Atari without sticky actions, against human scores.

Each run is scored on fresh games twice: by its best policy, which is what a user gets, and by its last.
`--set` changes a setting, for an ablation. With `--until`, a run stops at an evaluation above that score.
"""

import argparse
from dataclasses import replace

import numpy as np

import valuefn as vf
from valuefn.core.settings import parse_pairs

HUMAN = {"Pong": 14.6, "Boxing": 12.1, "Freeway": 29.6, "Breakout": 30.5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game")
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--until", type=float, default=np.inf)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", help="keep each run in a folder here, named after the game and the seed")
    args, scores = parser.parse_args(), []

    def follow(now: vf.Moment) -> None:
        if "evaluation" in now.row:
            print(f"  step {now.steps:,}: {now.row['evaluation']:.1f}", flush=True)
            if now.row["evaluation"] > args.until:
                now.stop()

    for seed in args.seeds:
        run = vf.train(
            f"ALE/{args.game}-v5",
            env_args={"repeat_action_probability": 0},
            steps=args.steps,
            seed=seed,
            score=False,
            callback=follow,
            out=args.out and f"{args.out}/{args.game}-{seed}",
            **parse_pairs(args.set),
        )
        last = replace(run, model=replace(run.model, best=None))
        scores.append([vf.evaluate(each, args.episodes).mean_return for each in (run, last)])
        print(
            f"seed {seed}: {scores[-1][0]:.1f} from step {run.best_step:,}, and {scores[-1][1]:.1f} from "
            f"{run.steps:,}; {run.seconds:.0f} s of learning; {run.env_steps:,} steps with all evaluations",
            flush=True,
        )
    best, final = np.mean(scores, axis=0)
    print(f"{args.game}: best {best:.1f}, last {final:.1f}; a human scores {HUMAN.get(args.game, '?')}")


if __name__ == "__main__":
    main()
