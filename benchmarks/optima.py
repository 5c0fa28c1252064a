"""`train` with no settings on `yardsticks.py` and `untuned.py`, beside the best score that is known.

Each line gives the score by a scorer in plain NumPy, its shortfall from the yardstick, and the run's seconds.
The defaults were tuned on seeds from 100.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import known_optima
import numpy as np
import simulators
import untuned
import yardsticks as y

import valuefn as vf


def cost(scorer):
    return lambda model: -scorer(model)


def label(shop):
    return f"{'geometric' if shop.geometric else 'poisson'}-p{shop.penalty:g}-L{shop.lead}"


def stock(data):
    shop = y.Shop(lead=10)
    yield "stock", simulators.stock, cost(partial(y.simulated_cost, shop=shop)), -y.PUBLISHED[shop]


def published(data):
    for shop, best in y.PUBLISHED.items():
        yield label(shop), y.lost_sales(shop), cost(partial(y.simulated_cost, shop=shop)), -best


def zipkin(data):
    for shop in y.ZIPKIN:
        yield (
            label(shop),
            y.lost_sales(shop),
            cost(partial(y.exact_cost, shop)),
            lambda s=shop: -y.exact_cost(s),
        )


def airlines(data):
    for name, best in y.AIRLINES.items() if data else ():
        network = y.read_network(data, name)
        yield f"airline-{name}", y.airline(network), partial(y.revenue, network=network), best


def queues(data):
    for rate, best in ((1.5, 9.970), (1.0, 15.228)):
        line = y.criss_cross(rate)
        yield f"criss-cross-{rate:g}", y.queueing(line), cost(partial(y.exact_jobs, line=line)), -best
    yield "re-entrant", y.queueing(y.REENTRANT), cost(partial(y.simulated_jobs, line=y.REENTRANT)), -14.13


def options(data):
    yield "put", known_optima.put, known_optima.worth_of_put, known_optima.BEST_PUT
    yield "max-call", y.max_call, y.worth_of_call, 26.14


def fresh(data):
    for name, (simulator, scorer) in untuned.PROBLEMS.items():
        yield name, simulator, scorer, scorer


GROUPS = {each.__name__: each for each in (stock, published, zipkin, airlines, queues, options, fresh)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"problems, or any of the groups {', '.join(GROUPS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--data", type=Path, help="the folder that holds airline/rm_200_*.txt.gz")
    parser.add_argument("--steps", type=int, help="in place of the default")
    args = parser.parse_args()
    for group, problems in GROUPS.items():
        shortfalls = []
        for name, simulator, scorer, best in problems(args.data):
            if args.names and not {group, name} & {*args.names}:
                continue
            best = best() if callable(best) else best
            vf.train(simulator, "rollout", steps=10_000, score=False)  # which compiles
            for seed in args.seeds:
                began = time.perf_counter()
                run = vf.train(
                    simulator, "rollout" if group == "zipkin" else None, seed=seed, steps=args.steps
                )
                took, score = time.perf_counter() - began, scorer(run.model)
                shortfalls.append((best - score) / abs(best))
                line = f"{name:<22} seed {seed}: {score:.5g}, {shortfalls[-1]:+.3%} in {took:.0f} s"
                print(f"{line}, by {run.plan.summary} in {run.steps:,} steps", flush=True)
        if len(shortfalls) > 1:
            print(f"{group}: mean {np.mean(shortfalls):+.3%}, worst {max(shortfalls):+.3%}", flush=True)


if __name__ == "__main__":
    main()
