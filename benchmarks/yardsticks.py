"""The problems by which operations research measures itself, each with a scorer in plain NumPy.

A scorer takes a model, and asks it for nothing but `best_actions`. Scores are as published.
"""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy import sparse, stats

import valuefn as vf

# Lost sales (Zipkin, 2008)


class Shop(NamedTuple):
    penalty: float = 9.0
    geometric: bool = False
    lead: int = 4


def open_shop(rng, shop):
    return np.full(shop.lead, 5.0)


def sell(state, order, rng, shop):
    """The state is the stock, and the orders under way."""
    demand = rng.geometric(1 / 6) - 1 if shop.geometric else rng.poisson(5.0)
    left, lost = max(state[0] - demand, 0), max(demand - state[0], 0)
    state[:-1] = state[1:]
    state[-1] = order
    state[0] += left
    return state, -(left + shop.penalty * lost), False, {"lost": lost}


def demand_of(shop):
    return stats.geom(1 / 6, loc=-1) if shop.geometric else stats.poisson(5.0)


def largest_order(shop):
    """An optimal order is at most the newsvendor's for one period (Morton, 1971)."""
    return int(demand_of(shop).ppf(shop.penalty / (shop.penalty + 1)))


def lost_sales(shop):
    orders = spaces.Discrete(largest_order(shop) + 1)
    return vf.Simulator(open_shop, sell, spaces.Box(0, np.inf, (shop.lead,)), orders, params=shop)


def simulated_cost(model, shop, steps=2500, copies=8000):
    """Each step is charged its expected cost, which leaves out much of the noise."""
    rng, states, total = np.random.default_rng(0), np.full((copies, shop.lead), 5.0), 0.0
    costs = expected_costs(shop, 2000)
    for step in range(-100, steps):
        orders = model.best_actions(states)
        total += (step >= 0) * costs[states[:, 0].astype(int).clip(max=1999)].mean()
        demands = rng.geometric(1 / 6, copies) - 1 if shop.geometric else rng.poisson(5.0, copies)
        left = np.maximum(states[:, 0] - demands, 0)
        states = np.column_stack([states[:, 1:], orders])
        states[:, 0] += left
    return total / steps


def expected_costs(shop, stocks):
    """Of a step, by the stock."""
    left = np.append(0, demand_of(shop).cdf(np.arange(stocks - 1)).cumsum())
    return left + shop.penalty * (5 - np.arange(stocks) + left)


def exact_cost(shop, model=None):
    """Of the model's policy, or else of the best, by relative value iteration."""
    demand, orders = demand_of(shop), largest_order(shop) + 1
    stocks = 40 + 3 * orders
    shape, levels = (stocks, *[orders] * (shop.lead - 1)), np.arange(stocks)
    left = demand.pmf(levels[:, None] - levels)  # by the stock, and what is left of it
    left[:, 0] = demand.sf(levels - 1)
    arrived = np.minimum(levels[:, None] + np.arange(orders), stocks - 1)
    costs = expected_costs(shop, stocks).reshape(-1, *[1] * (shop.lead - 1))
    if model:
        chosen = model.best_actions(np.indices(shape).reshape(shop.lead, -1).T).reshape(*shape, 1)
    values, shares = np.zeros(shape), np.zeros(shape)
    for sweep in range(3000):
        ahead = np.tensordot(left, values[arrived], 1)
        new = costs + (np.take_along_axis(ahead, chosen, -1)[..., 0] if model else ahead.min(axis=-1))
        shares, before = (new - values)[(5,) * shop.lead], shares
        values += 0.9 * (new - values - shares)
        if sweep > 50 and abs(shares - before) < 1e-8:
            break
    return shares


ZIPKIN = [Shop(p, kind, lead) for kind in (False, True) for p in (4.0, 9.0, 19.0, 39.0) for lead in (2, 3, 4)]
PUBLISHED = {
    Shop(p, False, lead): cost
    for p, costs in {
        4.0: (4.872, 4.951, 5.024),
        9.0: (7.229, 7.491, 7.676),
        19.0: (9.648, 10.175, 10.574),
        39.0: (11.948, 12.811, 13.487),
    }.items()
    for lead, cost in zip((6, 8, 10), costs, strict=True)
}
"""By Deep Controlled Learning (Temizöz and others), from its authors' logs."""

# Seats on a network (Topaloglu, 2009)

AIRLINES = {"4_1.0_4.0": 20_018, "4_1.6_8.0": 28_381, "6_1.2_4.0": 19_156}


class Network(NamedTuple):
    seats: np.ndarray
    fares: np.ndarray
    uses: np.ndarray
    """By product and leg."""
    chances: np.ndarray
    """By period, the running sum over the products."""


def read_network(folder, name):
    with gzip.open(Path(folder, "airline", f"rm_200_{name}.txt.gz"), "rt") as file:
        rows = [line.replace("[", "").replace("]", "").split() for line in file if line.strip("\n ")]
    rows = [np.array(row, float) for row in rows if row[0] != "#"]
    legs, products = (np.array([row for row in rows if len(row) == size]) for size in (3, 4))
    uses = [
        [(a == start and not b) or (b == end and not a) for a, b, _ in legs] for start, end, *_ in products
    ]
    chances = np.array([row[4::4] for row in rows if len(row) > 4]).cumsum(axis=1)
    return Network(legs[:, 2], products[:, 3], np.array(uses, float), chances / chances[:, -1:])


def airline(network):
    """The state is the seats left, the period and the product that is asked for."""
    seats, fares, uses, chances = network
    legs, periods = len(seats), len(chances)

    def reset(rng):
        return np.append(seats, [0, np.searchsorted(chances[0], rng.random())])

    def step(state, accept, rng):
        product = int(state[-1])
        for leg in range(legs):
            state[leg] -= accept * uses[product, leg]
        state[-2] += 1
        state[-1] = np.searchsorted(chances[int(state[-2]) % periods], rng.random())
        return state, accept * fares[product], state[-2] == periods

    def mask(state):
        fits = True
        for leg in range(legs):
            fits &= state[leg] >= uses[int(state[-1]), leg]
        return True, fits

    def observe(state):
        product = int(state[-1])
        return np.concatenate((state[:-1], fares[product : product + 1], uses[product]))

    space = spaces.Box(0, np.inf, (2 * legs + 2,))
    return vf.Simulator(reset, step, space, spaces.Discrete(2), mask=mask, observe=observe)


def revenue(model, network, copies=20_000):
    rng, seats, total = np.random.default_rng(0), np.tile(network.seats, (copies, 1)), 0.0
    for period, chances in enumerate(network.chances):
        products = np.searchsorted(chances, rng.random(copies))
        fares, uses = network.fares[products], network.uses[products]
        accepted = model.best_actions(np.column_stack([seats, np.full(copies, period), fares, uses]))
        accepted = accepted * (seats >= uses).all(axis=1)
        seats -= accepted[:, None] * uses
        total += accepted @ fares / copies
    return total


# Queues (Dai and Gluzman, 2022). A step is one event of the uniformised chain.


class Queues(NamedTuple):
    arrivals: np.ndarray
    rates: np.ndarray
    after: np.ndarray
    """The class that a job becomes, or −1."""
    served: np.ndarray
    """By action, whether each class is worked on."""


def queues(arrivals, rates, after, stations):
    choices = np.indices([len(each) for each in stations]).reshape(len(stations), -1).T
    served = np.zeros((len(choices), len(rates)))
    for row, choice in zip(served, choices, strict=True):
        row[[station[k] for station, k in zip(stations, choice, strict=True)]] = 1
    return Queues(np.array(arrivals, float), np.array(rates, float), np.array(after), served)


def criss_cross(rate):
    """Server 1 works on the jobs that go on to server 2, or on those that then leave."""
    return queues([0.9, 0, 0.9], [2, rate, 2], [1, -1, -1], [(0, 2), (1,)])


REENTRANT = queues(
    [9 / 140, 0, 9 / 140, 0, 0, 0],
    [1 / 8, 1 / 2, 1 / 4, 1 / 6, 1 / 7, 1],
    [3, 4, 5, 1, -1, -1],
    [(0, 1, 2), (3, 4, 5)],
)


def queueing(line):
    arrivals, rates, after, served = line
    classes, chances = len(rates), np.append(arrivals, rates).cumsum() / (arrivals.sum() + rates.sum())

    def step(jobs, action, rng):
        event, cost = np.searchsorted(chances, rng.random()), jobs.sum()
        if event < classes:
            jobs[event] += 1
        elif served[action, event - classes] and jobs[event - classes] > 0:
            jobs[event - classes] -= 1
            if after[event - classes] >= 0:
                jobs[after[event - classes]] += 1
        return jobs, -cost, False

    space = spaces.Box(0, np.inf, (classes,))
    return vf.Simulator(lambda rng: np.zeros(classes), step, space, spaces.Discrete(len(served)))


def simulated_jobs(model, line, steps=30_000, copies=1000):
    classes, rng, total = len(line.rates), np.random.default_rng(0), 0.0
    chances = np.append(line.arrivals, line.rates).cumsum() / (line.arrivals.sum() + line.rates.sum())
    units = np.eye(classes + 1)[:, :classes]
    changes, jobs, rows = (
        np.vstack([units[:-1], units[line.after] - units[:-1]]),
        np.zeros((copies, classes)),
        np.arange(copies),
    )
    for step in range(-steps // 2, steps):
        events = np.searchsorted(chances, rng.random(copies))
        kinds = events % classes
        possible = (events < classes) | (
            (line.served[model.best_actions(jobs), kinds] > 0) & (jobs[rows, kinds] > 0)
        )
        jobs += changes[events] * possible[:, None]
        total += (step >= 0) * jobs.sum() / copies
    return total / steps


def exact_jobs(model, line, room=90):
    """The mean number in a criss-cross network, from its stationary distribution. A full queue stays so."""
    jobs = np.indices((room,) * 3).reshape(3, -1).T
    served = line.served[model.best_actions(jobs)] * (jobs > 0) * line.rates
    rates = np.column_stack([np.tile(line.arrivals, (len(jobs), 1)), served]) / (
        line.arrivals.sum() + line.rates.sum()
    )
    units = np.eye(4, dtype=int)[:, :3]
    moves = [
        np.ravel_multi_index((jobs + change).T, (room,) * 3, "clip")
        for change in (*units[:3], *(units[line.after] - units[:3]))
    ]
    sources = np.tile(np.arange(len(jobs)), 7)
    chances = np.append(rates.T, 1 - rates.sum(axis=1))
    chain = sparse.csr_array((chances, (np.append(moves, sources[: len(jobs)]), sources)))
    shares = 0.8 ** jobs.sum(axis=1)
    shares /= shares.sum()
    for _ in range(8000):
        shares = chain @ shares
    return shares @ jobs.sum(axis=1)


# A Bermudan call on the dearest of five assets

ASSETS, DATES, STEP = 5, 9, 1 / 3
DRIFT, SPREAD = (0.05 - 0.1 - 0.2**2 / 2) * STEP, 0.2 * STEP**0.5


def call_or_wait(state, exercise, rng):
    date = state[-1]
    if exercise or date == DATES:
        return state, max(state[:-1].max() - 100, 0) * np.exp(-0.05 * STEP * date), True
    for asset in range(ASSETS):
        state[asset] *= np.exp(DRIFT + SPREAD * rng.normal())
    state[-1] += 1
    return state, 0.0, False


max_call = vf.Simulator(
    lambda rng: np.append(np.full(ASSETS, 100.0), 0),
    call_or_wait,
    spaces.Box(0, np.inf, (ASSETS + 1,)),
    spaces.Discrete(2),
)


def worth_of_call(model, paths=2_000_000):
    rng, prices, total = np.random.default_rng(0), np.full((paths, ASSETS), 100.0), 0.0
    alive = np.ones(paths, bool)
    for date in range(DATES + 1):
        exercised = alive.copy()
        if date < DATES:
            exercised[alive] = model.best_actions(
                np.column_stack([prices[alive], np.full(alive.sum(), date)])
            )
        total += np.maximum(prices[exercised].max(axis=1) - 100, 0).sum() * np.exp(-0.05 * STEP * date)
        alive &= ~exercised
        prices *= np.exp(DRIFT + SPREAD * rng.normal(size=prices.shape))
    return total / paths
