"""`train` with no settings on simulators, beside the best of each one's usual rules, on the same seeds.

A policy is scored over 1M steps. The first four tuned the defaults, on seeds from 100.
"""

import argparse
import time
from functools import partial

import numpy as np
import simulators as own

import valuefn as vf
from valuefn.core.arrays import NEVER
from valuefn.envs.compiled_vector import CompiledVectorEnv
from valuefn.envs.source import Source
from valuefn.envs.world import TimeLimit
from valuefn.features.actions import Actions

RULES = {
    "stock": [partial(own.capped_base_stock, level=s, cap=cap) for s in range(55, 60) for cap in (5, 6)],
    "routing": [own.shortest_expected_delay],
    "wear": [partial(own.replace_when_worn, limit=limit) for limit in (0.8, 0.85, 0.9)],
    "seats": [partial(own.fixed_price, price=price) for price in (5, 6, 7)],
    "milk": [partial(own.base_stock, level=level) for level in range(6, 16)],
    "junction": [partial(own.empty_then_longest, least=least) for least in range(1, 5)],
    "battery": [partial(own.buy_low_sell_high, gap=gap) for gap in (4, 6, 8, 10, 12)],
}


def by_rule(rule):
    return lambda states: np.array([rule(state) for state in states])


def by_model(model):
    return model.best_actions


def score(simulator, policy, steps, seed=0, copies=100):
    """The reward a step or, where episodes end, an episode."""
    twin = Source(simulator).twins(Actions(simulator.action_space))(0)
    envs = CompiledVectorEnv(
        twin, simulator.observation_space, TimeLimit(NEVER, False), np.full(copies, NEVER)
    )
    envs.start(seed)
    returns, under_way = [], np.zeros(copies)
    for _ in range(steps // copies):
        outcome = envs.step(policy(envs.current.leaves[0])).result
        under_way += outcome.reward
        returns += [*under_way[outcome.ended]]
        under_way[outcome.ended] = 0
    return np.mean(returns) if returns else under_way.sum() / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(RULES)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
    parser.add_argument("--steps", type=int, default=1_000_000, help="for each score")
    args = parser.parse_args()
    for name in args.names or RULES:
        simulator = getattr(own, name)
        rule = max(RULES[name], key=lambda rule: score(simulator, by_rule(rule), args.steps // 10, seed=1))
        found = score(simulator, by_rule(rule), args.steps)
        print(f"{name}: the rule {getattr(rule, 'keywords', '')} has {found:.4g}", flush=True)
        vf.train(simulator, steps=5000)  # which compiles
        for seed in args.seeds:
            began = time.perf_counter()
            run = vf.train(simulator, seed=seed)
            took = time.perf_counter() - began
            found = score(simulator, by_model(run.model), args.steps)
            print(f"  seed {seed}: {found:.4g} in {took:.1f} s, {run.plan.summary}", flush=True)


if __name__ == "__main__":
    main()
