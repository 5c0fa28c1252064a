"""The speed of `rollout` and `exact` on lost-sales stock, and the time to reach DynaPlex's cost."""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import yardsticks as y
from gymnasium import spaces

import valuefn as vf

SHOP = y.Shop(lead=10)
STOCK = y.lost_sales(SHOP)


def steps_a_second():
    run = vf.train(STOCK, "rollout", steps=10_000_000, eval_every=10**12, score=False)
    return run.steps / run.seconds


def sell_within(state, order, rng, shop):
    state, reward, ended, _ = y.sell(state, order, rng, shop)
    state[0] = min(state[0], 15)
    return state, reward, ended


def solved(lead):
    """The states of a shop with room for 15 units, and the seconds that it takes to solve."""
    space, orders = spaces.Box(0, 15, (lead,)), spaces.Discrete(8)
    simulator = vf.Simulator(y.open_shop, sell_within, space, orders, params=y.Shop(lead=lead))
    vf.train(simulator, "rollout", steps=1, score=False)  # which compiles it
    began = time.perf_counter()
    return len(vf.train(simulator, "exact", score=False).model.acting.states), time.perf_counter() - began


def seconds_to(cost):
    """Of the shortest run that costs no more, among lengths that double."""
    for steps in 5_000_000 * 2 ** np.arange(5):
        began = time.perf_counter()
        model = vf.train(STOCK, "rollout", steps=int(steps), seed=1, score=False).model
        took = time.perf_counter() - began
        if y.simulated_cost(model, SHOP) <= cost:
            return took
    return np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    parser.add_argument("--generations", default="3")
    args = parser.parse_args()
    cores = psutil.Process().cpu_affinity()
    for some in (cores[:1], cores):
        psutil.Process().cpu_affinity(some)
        print(f"rollout, {len(some)} core(s): {max(steps_a_second() for _ in range(3)):,.0f} steps a second")
    solved(2)
    print("exact: {:,} states in {:.1f} s".format(*solved(6)), flush=True)
    if args.peer_python:
        command = [args.peer_python, Path(__file__).with_name("dynaplex_peer.py"), args.generations]
        peers = [*map(json.loads, subprocess.check_output(command, text=True).splitlines())]
        for generation, peer in enumerate(peers, 1):
            own = seconds_to(peer["cost"])
            print(
                f"DynaPlex's generation {generation} costs {peer['cost']:.3f} after {peer['seconds']:.0f} s. "
                f"valuefn takes {own:.1f} s: {peer['seconds'] / own:.0f}×"
            )


if __name__ == "__main__":
    main()
