"""What each part adds to DQN's defaults for vectors, and what it costs.

A score is the mean return while learning, where each environment's worst run is 0 and its best is 1.
"""

import argparse
import time

import pandas as pd

import valuefn as vf

ENVS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
PARTS = [
    "dqn",
    "dqn:sampler=prioritised",
    "dqn:tau=0.125",
    "dqn:weight_decay=0.1",
    "dqn:exploration=softmax",
    "dqn:head=quantile",
    "dqn:backup=munchausen",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--steps", type=int, default=50_000)
    args, started = parser.parse_args(), {}

    def seconds(now: vf.Moment) -> dict[str, float]:
        """Of the processor, since the run's second thousand steps, by when it has compiled."""
        if now.steps <= 1000:
            started["at"] = time.process_time()
        return {"seconds": time.process_time() - started["at"]}

    study = vf.sweep(
        ENVS[0], {"env": ENVS, "method": PARTS}, runs=args.runs, steps=args.steps, callback=seconds
    )
    runs = pd.DataFrame(study.runs())
    table = pd.DataFrame(study.iqm()).set_index("method")
    table = table.join(runs.pivot_table("value", "method", "env")).join(runs.groupby("method").seconds.mean())
    print(table.round(2).to_string())
    print(pd.DataFrame(study.differences()).drop(columns="baseline").round(1).to_string())


if __name__ == "__main__":
    main()
