"""A simulated trial of messages to 350 users for 30 days: the verdict, and whether the gain is covered."""

import argparse

import numpy as np
from policy_problems import messages

import valuefn as vf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    args, rows = parser.parse_args(), []
    for seed in range(args.first_seed, args.first_seed + args.logs):
        log, state = messages(seed)
        fit = vf.fit(log, state=state, action="action", seed=seed)
        (low, high), always = fit.effects[1]["interval"], [rule["action"] for rule in fit.rules] == [1]
        rows.append(
            (
                fit.verdict == "better",
                always,
                low <= 0.09 <= high,
                fit.interval[0] <= 3.78 <= fit.interval[1],
                fit.seconds,
            )
        )
    better, always, effect, worth = np.sum(rows, axis=0)[:4]
    print(f"Of {args.logs} logs: better {better:.0f}, always send {always:.0f}, effect covered {effect:.0f},")
    print(f"worth of always sending covered {worth:.0f}. A fit takes {np.median(rows, axis=0)[4]:.1f} s.")


if __name__ == "__main__":
    main()
