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
