"""Gymnasium's MountainCar, CartPole and Acrobot, as the functions of a `Simulator`."""

import math

import numpy as np
from numpy.random import Generator

from valuefn.core.arrays import Floats

_TILT = 12 * 2 * math.pi / 360
Four = tuple[float, float, float, float]
Outcome = tuple[Floats, float, bool]


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _car_reset(rng: Generator) -> tuple[float, float]:
    return -0.6 + 0.2 * rng.random(), 0.0


def _car_step(state: Floats, action: int, rng: Generator) -> Outcome:
    push = (action - 1) * 0.001 - 0.0025 * math.cos(3 * state[0])
    speed = _clip(state[1] + push, -0.07, 0.07)
    place = _clip(state[0] + speed, -1.2, 0.6)
    if place == -1.2 and speed < 0:
        speed = 0.0
    state[0], state[1] = place, speed
    return state, -1.0, place >= 0.5 and speed >= 0


def _pole_reset(rng: Generator) -> Floats:
    return rng.uniform(-0.05, 0.05, 4)


def _pole_step(s: Floats, action: int, rng: Generator) -> Outcome:
    cos, sin = math.cos(s[2]), math.sin(s[2])
    thrust = ((10.0 if action == 1 else -10.0) + 0.05 * s[3] ** 2 * sin) / 1.1
    tipping = (9.8 * sin - cos * thrust) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    sliding = thrust - 0.05 * tipping * cos / 1.1
    s[0], s[1] = s[0] + 0.02 * s[1], s[1] + 0.02 * sliding
    s[2], s[3] = s[2] + 0.02 * s[3], s[3] + 0.02 * tipping
    return s, 1.0, abs(s[0]) > 2.4 or abs(s[2]) > _TILT


def _swing(s: Four, torque: float) -> Four:
    """How fast the two angles and their speeds change, for links of unit mass, length and inertia."""
    upper, lower, upper_speed, lower_speed = s
    cos, sin = math.cos(lower), math.sin(lower)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    lower_pull = 4.9 * math.cos(upper + lower - math.pi / 2)
    whirl = (0.5 * lower_speed + upper_speed) * lower_speed * sin
    upper_pull = 14.7 * math.cos(upper - math.pi / 2) + lower_pull - whirl
    drive = torque + coupling / inertia * upper_pull - 0.5 * upper_speed**2 * sin - lower_pull
    lower_turn = drive / (1.25 - coupling**2 / inertia)
    return upper_speed, lower_speed, -(coupling * lower_turn + upper_pull) / inertia, lower_turn


def _moved(s: Four, rate: Four, time: float) -> Four:
    return s[0] + time * rate[0], s[1] + time * rate[1], s[2] + time * rate[2], s[3] + time * rate[3]


def _wrapped(angle: float) -> float:
    while abs(angle) > math.pi:
        angle -= math.copysign(2 * math.pi, angle)
    return angle


def _acrobot_reset(rng: Generator) -> Floats:
    return rng.uniform(-0.1, 0.1, 4).astype(np.float32)


def _acrobot_step(s: Floats, action: int, rng: Generator) -> Outcome:
    before, torque = (s[0], s[1], s[2], s[3]), action - 1.0
    k1 = _swing(before, torque)
    k2 = _swing(_moved(before, k1, 0.1), torque)
    k3 = _swing(_moved(before, k2, 0.1), torque)
    k4 = _swing(_moved(before, k3, 0.2), torque)
    for j in range(4):
        s[j] += 0.2 / 6 * (k1[j] + 2 * k2[j] + 2 * k3[j] + k4[j])
    s[0], s[1] = _wrapped(s[0]), _wrapped(s[1])
    s[2], s[3] = _clip(s[2], -4 * math.pi, 4 * math.pi), _clip(s[3], -9 * math.pi, 9 * math.pi)
    up = -math.cos(s[0]) - math.cos(s[0] + s[1]) > 1
    return s, 0.0 if up else -1.0, up


def _acrobot_observe(s: Floats) -> tuple[float, ...]:
    return math.cos(s[0]), math.sin(s[0]), math.cos(s[1]), math.sin(s[1]), s[2], s[3]


MOUNTAIN_CAR = {"reset": _car_reset, "step": _car_step}
CART_POLE = {"reset": _pole_reset, "step": _pole_step}
ACROBOT = {"reset": _acrobot_reset, "step": _acrobot_step, "observe": _acrobot_observe}
