"""Simulators as users write them, with the rules of thumb that are usual for each."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

import valuefn as vf

CAR = spaces.Box(np.float32([-1.2, -0.07]), np.float32([0.6, 0.07])), spaces.Discrete(3), 200


def car_reset(rng):
    return np.array([rng.uniform(-0.6, -0.4), 0.0])


def car_step(state, action, rng):
    position, velocity = state
    velocity = np.clip(velocity + (action - 1) * 0.001 - 0.0025 * np.cos(3 * position), -0.07, 0.07)
    position = np.clip(position + velocity, -1.2, 0.6)
    if position == -1.2 and velocity < 0:
        velocity = 0
    return np.array([position, velocity]), -1, position >= 0.5


def car_step_in_place(state, action, rng):
    state[1] = np.clip(state[1] + (action - 1) * 0.001 - 0.0025 * np.cos(3 * state[0]), -0.07, 0.07)
    state[0] = np.clip(state[0] + state[1], -1.2, 0.6)
    if state[0] == -1.2 and state[1] < 0:
        state[1] = 0
    return state, -1, state[0] >= 0.5


car = vf.Simulator(car_reset, car_step, *CAR)
car_in_place = vf.Simulator(car_reset, car_step_in_place, *CAR)


class Costs(NamedTuple):
    demand: float = 5.0
    holding: float = 1.0
    lost_sale: float = 9.0


def stock_reset(rng, costs):
    return np.full(10, 5.0)


def stock_step(state, order, rng, costs):
    """Lost sales. The state is the stock and the nine orders under way."""
    demand = rng.poisson(costs.demand)
    left, lost = max(state[0] - demand, 0), max(demand - state[0], 0)
    state[:-1] = state[1:]
    state[0] += left
    state[-1] = order
    return state, -(costs.holding * left + costs.lost_sale * lost), False


stock = vf.Simulator(
    stock_reset, stock_step, spaces.Box(0, np.inf, (10,)), spaces.Discrete(11), params=Costs()
)


def capped_base_stock(state, level=57, cap=5):
    return int(np.clip(level - state.sum(), 0, cap))


SPEEDS = np.array([0.6, 0.25, 0.1, 0.05])


def routing_reset(rng):
    return np.zeros(4)


def routing_step(queues, server, rng):
    """Each arrival joins one of four queues, whose servers differ in speed. Every job present costs 1."""
    queues[server] += 1
    gap = rng.exponential(1 / 0.8)
    queues = np.maximum(queues - rng.poisson(SPEEDS * gap), 0)
    return queues, -queues.sum(), False


routing = vf.Simulator(routing_reset, routing_step, spaces.Box(0, np.inf, (4,)), spaces.Discrete(4))


def shortest_expected_delay(queues):
    return int(np.argmin((queues + 1) / SPEEDS))


def wear_reset(rng):
    return np.zeros(3)


def wear_step(wear, action, rng):
    """Three parts last about 250 steps. The action's bits say which to replace, for one call-out fee."""
    cost = 0.0
    for part in range(3):
        if wear[part] >= 1:
            cost, wear[part] = cost + 300, 0
        elif action >> part & 1:
            cost, wear[part] = cost + 20, 0
        wear[part] += rng.gamma(0.1, 0.04)
    return wear, -(cost + 50 * (cost > 0)), False


wear = vf.Simulator(wear_reset, wear_step, spaces.Box(0, 1.5, (3,)), spaces.Discrete(8))


def replace_when_worn(wear, limit=0.87):
    return int((wear > limit) @ [1, 2, 4])


PRICES = np.linspace(20, 120, 11)


def seats_reset(rng):
    return np.array([50.0, 60.0])


def seats_step(state, price, rng):
    """Fifty seats to sell in sixty days, to buyers who will pay more as the day nears."""
    seats, days = state
    sold = min(seats, rng.poisson(5 * np.exp(-PRICES[price] / (60 - days / 2))))
    return np.array([seats - sold, days - 1]), sold * PRICES[price], sold == seats or days == 1


seats = vf.Simulator(seats_reset, seats_step, spaces.Box(0, 60, (2,)), spaces.Discrete(11))


def fixed_price(state, price=6):
    return price


# Those below were written after the defaults were fixed.


def milk_reset(rng):
    return np.zeros(5)


def milk_step(state, order, rng):
    """Stock by age, oldest first, and two orders under way. It keeps three days. The oldest sells first."""
    demand = rng.negative_binomial(4, 0.5)
    for age in range(3):
        sold = min(state[age], demand)
        state[age], demand = state[age] - sold, demand - sold
    cost = 3 * order + 5 * demand + 7 * state[0] + state[1:3].sum()
    return np.append(state[1:], order), -cost, False


milk = vf.Simulator(milk_reset, milk_step, spaces.Box(0, 10, (5,)), spaces.Discrete(11))


def base_stock(state, level):
    return int(np.clip(level - state.sum(), 0, 10))


TRAFFIC = np.array([0.3, 0.15, 0.08])


def junction_reset(rng):
    return np.zeros(5)


def junction_step(state, road, rng):
    """Three queues, the road that has green, and the steps of amber left. A change of road loses three."""
    if road != state[3] and state[4] == 0:
        state[3], state[4] = road, 3
    if state[4] > 0:
        state[4] -= 1
    else:
        state[int(state[3])] = max(state[int(state[3])] - 1, 0)
    state[:3] += rng.poisson(TRAFFIC)
    return state, -state[:3].sum(), False


junction = vf.Simulator(junction_reset, junction_step, spaces.Box(0, np.inf, (5,)), spaces.Discrete(3))


def empty_then_longest(state, least):
    """Keep green until its queue is empty, and another has at least so many."""
    green = int(state[3])
    return int(state[:3].argmax()) if state[green] == 0 and state[:3].max() >= least else green


def battery_reset(rng):
    return np.array([2.0, 0.0, 0.0])


def battery_step(state, action, rng):
    """Sell, hold or buy a unit, with room for six. The price has a daily cycle, and a noise that lingers."""
    charge, noise, hour = state
    moved = np.clip(charge + action - 1, 0, 6) - charge
    earned = -moved * price_of(state) * (1 if moved > 0 else 0.85)
    return np.array([charge + moved, 0.9 * noise + rng.normal(0, 4), (hour + 1) % 24]), earned, False


def price_of(state):
    return 50 + 15 * np.sin(2 * np.pi * state[2] / 24) + state[1]


battery = vf.Simulator(
    battery_reset,
    battery_step,
    spaces.Box(np.float32([0, -99, 0]), np.float32([6, 99, 23])),
    spaces.Discrete(3),
)


def buy_low_sell_high(state, gap):
    return 2 if price_of(state) < 50 - gap else int(price_of(state) <= 50 + gap)
