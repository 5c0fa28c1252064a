"""`train --require` on lost sales with no penalty, beside the optimum of a linear program over all states."""

import argparse
import time

import numpy as np
import yardsticks as y
from gymnasium import spaces
from scipy import sparse
from scipy.optimize import linprog

import valuefn as vf

STOCKS, ORDERS = 40, 11


def table(shop):
    """The states; and by state and order, the next states' chances, the stock left and the sales lost."""
    shape, demands = (STOCKS, *[ORDERS] * (shop.lead - 1)), np.arange(40)
    rows = np.indices((*shape, ORDERS)).reshape(shop.lead + 1, -1).T
    chances = y.demand_of(shop).pmf(demands)
    left = np.maximum(rows[:, :1] - demands, 0)
    after = np.ravel_multi_index((left + rows[:, 1:2], *rows[:, 2:, None].swapaxes(0, 1)), shape, "clip")
    places = np.arange(len(rows)).repeat(len(demands)), after.ravel()
    moves = sparse.csr_array((np.tile(chances, len(rows)), places))
    return rows[::ORDERS, :-1], moves, left @ chances, np.maximum(demands - rows[:, :1], 0) @ chances


def least_cost(shop, limit):
    states, moves, left, lost = table(shop)
    leaving = sparse.kron(sparse.eye(len(states)), np.ones((1, ORDERS)))
    balance = sparse.vstack([(leaving - moves.T).tocsr()[1:], np.ones((1, len(left)))])
    return linprog(left, [lost], [limit], balance, np.arange(len(states)) == len(states) - 1).fun


def cost_and_lost(shop, model):
    states, moves, left, lost = table(shop)
    rows = np.arange(len(states)) * ORDERS + model.best_actions(states)
    chain, shares = moves[rows].T, (states == 5).all(axis=1) * 1.0
    for _ in range(1000):
        shares = chain @ shares
    return shares @ left[rows], shares @ lost[rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    args = parser.parse_args()
    for lead, limit in ((2, 0.1), (2, 0.25), (2, 0.5)):
        shop = y.Shop(penalty=0.0, lead=lead)
        space, best = spaces.Box(0, np.inf, (lead,)), least_cost(shop, limit)
        simulator = vf.Simulator(y.open_shop, y.sell, space, spaces.Discrete(ORDERS), params=shop)
        for seed in args.seeds:
            began = time.perf_counter()
            run = vf.train(simulator, require=f"lost<={limit}", seed=seed)
            took, (cost, lost) = time.perf_counter() - began, cost_and_lost(shop, run.model)
            [verdict] = [each["verdict"] for each in run.to_json()["requirements"].values()]
            print(
                f"L{lead} seed {seed}: loses {lost:.4f} of {limit} ({verdict}), at a cost of {cost:.4f}, "
                f"{cost / best - 1:+.2%} beside {best:.4f}, in {took:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
