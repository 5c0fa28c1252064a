"""The true survival under policies fitted to logs of ICU-Sepsis, beside what the fit says of them.

python benchmarks/policy_icu.py --data FOLDER    (which holds icu_sepsis/dynamics.npz)
"""

import argparse

import numpy as np
from policy_problems import icu_sepsis

import valuefn as vf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--logs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--caution", type=float)
    args = parser.parse_args()
    problem = icu_sepsis(args.data)
    print(f"The clinicians: {problem.worth(problem.behaviour):.4f}")
    for episodes in (2_000, 20_000, 100_000):
        rows = []
        for seed in range(args.first_seed, args.first_seed + args.logs):
            log = problem.log(episodes, seed)
            fit = vf.fit(log, action="action", propensity="propensity", caution=args.caution)
            truth, (low, high) = problem.true_value(fit.model), fit.interval
            rows.append(
                (truth, fit.estimate, high - low, low <= truth <= high, fit.verdict == "better", fit.seconds)
            )
        truth, estimate, width, covered, better, seconds = np.array(rows).T
        print(
            f"{episodes:>7,} episodes: true {truth.mean():.4f} (least {truth.min():.4f}), "
            f"estimate {estimate.mean():.4f}, width {width.mean():.3f} (most {width.max():.3f}), "
            f"covered {covered.sum():.0f} and better {better.sum():.0f} of {args.logs}, "
            f"{np.median(seconds):.1f} s"
        )


if __name__ == "__main__":
    main()
