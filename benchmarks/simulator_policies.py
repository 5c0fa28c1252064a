"""`train` with no settings on simulators, beside the best of each one's usual rules, on the same seeds.

A policy is scored in Python over about 1M steps. The first four tuned the defaults, on seeds from 100.
"""

import argparse
import time
from functools import partial

import simulators as own

import valuefn as vf

RULES = {
    "stock": [partial(own.capped_base_stock, level=s, cap=cap) for s in range(55, 60) for cap in (5, 6)],
    "routing": [own.shortest_expected_delay],
    "wear": [partial(own.replace_when_worn, limit=limit) for limit in (0.8, 0.85, 0.9)],
    "seats": [partial(own.fixed_price, price=price) for price in (5, 6, 7)],
    "milk": [partial(own.base_stock, level=level) for level in range(6, 16)],
    "junction": [partial(own.empty_then_longest, least=least) for least in range(1, 5)],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(RULES)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
    parser.add_argument("--steps", type=int, default=1_000_000, help="for each score")
    args = parser.parse_args()
    for name in args.names or RULES:
        simulator, length = getattr(own, name), 60 if name == "seats" else 10_000

        def score(policy, steps, simulator=simulator, length=length):
            return vf.evaluate(policy, max(steps // length, 1), env=simulator).headline

        rule = max(RULES[name], key=partial(score, steps=args.steps // 20))
        print(
            f"{name}: the rule {getattr(rule, 'keywords', '')} has {score(rule, args.steps):.4g}", flush=True
        )
        vf.train(simulator, steps=5000)  # which compiles
        for seed in args.seeds:
            began = time.perf_counter()
            run = vf.train(simulator, seed=seed)
            took = time.perf_counter() - began
            print(
                f"  seed {seed}: {score(run, args.steps):.4g} in {took:.1f} s, {run.plan.summary}", flush=True
            )


if __name__ == "__main__":
    main()
