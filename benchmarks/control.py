"""`train` with no settings on seven standard problems, scored in Gymnasium's own environments."""

import argparse
import time

import valuefn as vf

GOALS = {
    "MountainCar-v0": (-110, 1_000),
    "CartPole-v1": (475, 1_000),
    "Acrobot-v1": (-100, 1_000),
    "Taxi-v4": (7, 1_000),
    "FrozenLake-v1": (0.70, 10_000),
    "Pendulum-v1": (-300, 100),
    "Blackjack-v1": (-0.06, 100_000),
}
"""The score to reach, and over how many episodes."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(GOALS), choices=list(GOALS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10), help="tuning used 100 and up")
    args = parser.parse_args()
    for env in args.envs:
        (goal, episodes), scores, seconds = GOALS[env], [], []
        for seed in args.seeds:
            began = time.process_time()
            run = vf.train(env, seed=seed)
            seconds.append(time.process_time() - began)
            scores.append(vf.evaluate(run, episodes, seed=seed).mean_return)
        reached = sum(score >= goal for score in scores)
        print(
            f"{env:<15} {reached} of {len(scores)} reach {goal}; {min(scores):.4g} to {max(scores):.4g};",
            f"{min(seconds):.1f} to {max(seconds):.1f} processor seconds a run",
            flush=True,
        )


if __name__ == "__main__":
    main()
