"""A small lost-sales shop, with its transitions written out apart from the simulator."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy import optimize, stats

import valuefn as vf

ROOM, ORDERS = 20, 9


class Shop(NamedTuple):
    penalty: float = 9.0


def sell(state, order, rng, shop):
    demand = rng.poisson(4.0)
    left, lost = max(state[0] - demand, 0), max(demand - state[0], 0)
    return (
        np.array([left + state[1], order]),
        -left - shop.penalty * lost,
        False,
        {"lost": lost, "held": left},
    )


def fits(state, shop):
    return state.sum() + np.arange(ORDERS) <= ROOM


shop = vf.Simulator(
    lambda rng, shop: np.zeros(2),
    sell,
    spaces.Box(0, np.inf, (2,)),
    spaces.Discrete(ORDERS),
    mask=fits,
    params=Shop(),
    names=["stock", "due"],
)
STATES = [(stock, due) for stock in range(ROOM + 1) for due in range(ORDERS) if stock + due <= ROOM]
ALLOWED = np.array([fits(np.array(state), None) for state in STATES])
P, LOST, HELD = np.zeros((len(STATES), ORDERS, len(STATES))), *np.zeros((2, len(STATES)))
for s, (stock, due) in enumerate(STATES):
    for demand, chance in enumerate(stats.poisson(4.0).pmf(np.arange(40))):
        left = max(stock - demand, 0)
        LOST[s] += chance * max(demand - stock, 0)
        HELD[s] += chance * left
        for order in np.flatnonzero(ALLOWED[s]):
            P[s, order, STATES.index((left + due, order))] += chance


def best_rate(penalty=9.0, most_lost=np.inf):
    """By the linear program over the shares of the states and actions."""
    s, a = np.nonzero(ALLOWED)
    balance = np.vstack([np.eye(len(STATES))[s].T - P[s, a].T, np.ones(len(s))])
    totals = np.append(np.zeros(len(STATES)), 1)
    return -optimize.linprog((HELD + penalty * LOST)[s], [LOST[s]], [min(most_lost, 99)], balance, totals).fun


def rate_and_lost(model, penalty=9.0):
    moves = P[np.arange(len(STATES)), model.best_actions(STATES, ALLOWED)]
    shares = np.linalg.matrix_power((moves + np.eye(len(STATES))) / 2, 4096)[0]
    return -shares @ (HELD + penalty * LOST), shares @ LOST


def best_values(gamma, steps):
    values = np.zeros(len(STATES))
    for _ in range(steps):
        values = -HELD - 9 * LOST + gamma * np.where(ALLOWED, P @ values, -np.inf).max(axis=1)
    return values
