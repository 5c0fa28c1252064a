"""Four problems that played no part in tuning `rollout`, each with dynamic programming in plain NumPy.

A scorer gives the score of a model's policy or, with no model, the optimum.
"""

import numpy as np
from gymnasium import spaces
from scipy import stats

import valuefn as vf


def steady_rate(lows, highs, choices, outcomes, model):
    """By relative value iteration over a box of states. `outcomes` yields a chance, states and a reward."""
    shape = np.subtract(highs, lows) + 1
    states = np.indices(shape).reshape(len(shape), -1).T + lows
    policies = [model.best_actions(states)] if model else [np.array([each] * len(states)) for each in choices]
    tables = [
        [
            (chance, np.ravel_multi_index((after - lows).T, shape, "clip"), reward)
            for chance, after, reward in outcomes(states, policy)
        ]
        for policy in policies
    ]
    values, start = np.zeros(len(states)), np.ravel_multi_index(-np.array(lows), shape)
    for _ in range(6000):
        new = np.max([sum(p * (reward + values[after]) for p, after, reward in each) for each in tables], 0)
        rate = (new - values)[start]
        values += 0.9 * (new - values - rate)
    return rate


# Dual sourcing: a cheap supplier takes three days, and a dear one delivers at once. Demand waits.


def source(state, orders, rng):
    left = state[0] + orders[0] - rng.integers(5)
    return (
        np.array([left + state[1], state[2], orders[1]]),
        -10 * orders[0] - max(5 * left, -495 * left),
        False,
    )


dual_sourcing = vf.Simulator(
    lambda rng: np.zeros(3), source, spaces.Box(-np.inf, np.inf, (3,)), spaces.MultiDiscrete([5, 5])
)


def sourcing_rate(model=None):
    def outcomes(states, orders):
        for demand in range(5):
            left = states[:, 0] + orders[:, 0] - demand
            after = np.column_stack([left + states[:, 1], states[:, 2], orders[:, 1]])
            yield 0.2, after, -10 * orders[:, 0] - np.maximum(5 * left, -495 * left)

    return steady_rate([-10, 0, 0], [25, 4, 4], list(np.ndindex(5, 5)), outcomes, model)


# Polling: one server for two queues, with a cost for each move between them


def poll(state, queue, rng):
    cost, event = 2 * state[0] + state[1] + 20 * (queue != state[2]), rng.random()
    state[2] = queue
    if event < 0.4:
        state[int(event < 0.25)] += 1
    elif state[queue] > 0:
        state[queue] -= 1
    return state, -cost, False


polling = vf.Simulator(lambda rng: np.zeros(3), poll, spaces.Box(0, np.inf, (3,)), spaces.Discrete(2))


def polling_rate(model=None):
    def outcomes(states, queue):
        reward = -(states[:, :2] @ [2, 1]) - 20 * (queue != states[:, 2])
        for chance, change in ((0.15, [1, 0]), (0.25, [0, 1]), (0.6, -np.eye(2, dtype=int)[queue])):
            yield chance, np.column_stack([states[:, :2] + change, queue]), reward

    return steady_rate([0, 0, 0], [40, 40, 1], [0, 1], outcomes, model)


# A dam: a year of weekly releases, with wet springs and dear autumns

WEEKS, FULL = 52, 100.0
INFLOW = 6 + 5 * np.sin(2 * np.pi * np.arange(WEEKS) / WEEKS)
PRICE = 10 - 4 * np.sin(2 * np.pi * np.arange(WEEKS) / WEEKS)


def release(state, gate, rng):
    water, week = state[0], int(state[1])
    flow = min(1.5 * gate, water)
    water = min(water - flow + INFLOW[week] * rng.exponential(), FULL)
    return np.array([water, week + 1]), PRICE[week] * np.sqrt(flow), week + 1 == WEEKS


dam = vf.Simulator(
    lambda rng: np.array([FULL / 2, 0]), release, spaces.Box(0, np.inf, (2,)), spaces.Discrete(11)
)


def dam_total(model=None):
    water, luck = np.linspace(0, FULL, 1001), stats.expon.ppf((np.arange(2000) + 0.5) / 2000)
    values, flows = 0 * water, np.minimum(1.5 * np.arange(11), water[:, None])
    for week in reversed(range(WEEKS)):
        kept = np.interp(water[:, None] + INFLOW[week] * luck, water, values).mean(axis=1)
        q = PRICE[week] * np.sqrt(flows) + np.interp(water[:, None] - flows, water, kept)
        gates = model.best_actions(np.column_stack([water, 0 * water + week])) if model else q.argmax(axis=1)
        values = q[np.arange(len(water)), gates]
    return values[len(water) // 2]


# A knapsack: items come one at a time, each with a weight and a value, and must be taken or left

ITEMS, ROOM = 30, 4.0


def pack(state, take, rng):
    room, left, weight, value = state
    taken = take * (weight <= room)
    return (
        np.array([room - taken * weight, left - 1, rng.random(), rng.exponential()]),
        taken * value,
        left == 1,
    )


knapsack = vf.Simulator(
    lambda rng: np.array([ROOM, ITEMS, rng.random(), rng.exponential()]),
    pack,
    spaces.Box(0, np.inf, (4,)),
    spaces.Discrete(2),
)


def knapsack_total(model=None, copies=200_000):
    """Either policy plays the same draws."""
    rooms, weights = np.linspace(0, ROOM, 801), (np.arange(400) + 0.5) / 400
    values = [0 * rooms]
    for _ in range(ITEMS):
        prices = values[-1][:, None] - np.interp(rooms[:, None] - weights, rooms, values[-1], left=-np.inf)
        values.append(values[-1] + np.exp(-prices).mean(axis=1))
    rng, room, total = np.random.default_rng(0), np.full(copies, ROOM), 0.0
    for left in range(ITEMS, 0, -1):
        weight, value = rng.random(copies), rng.exponential(size=copies)
        price = np.interp(room, rooms, values[left - 1]) - np.interp(room - weight, rooms, values[left - 1])
        states = np.column_stack([room, np.full(copies, left), weight, value])
        taken = (model.best_actions(states) if model else value > price) * (weight <= room)
        room, total = room - taken * weight, total + taken @ value / copies
    return total


PROBLEMS = {
    "dual-sourcing": (dual_sourcing, sourcing_rate),
    "polling": (polling, polling_rate),
    "dam": (dam, dam_total),
    "knapsack": (knapsack, knapsack_total),
}
