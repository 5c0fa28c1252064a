"""Compiled twins of Gymnasium's MountainCar, CartPole and Acrobot.

Each keeps its state in double precision and rounds what it shows to single precision, as Gymnasium does.
"""

import math
from typing import NamedTuple

import numpy as np

from valuefn.compiled import inline, part
from valuefn.compiled.rng import Rng
from valuefn.core.arrays import Floats
from valuefn.envs.world import Observation

_TILT = 12 * 2 * math.pi / 360
Four = tuple[float, float, float, float]


@inline
def _show(state: Floats, seen: Observation) -> None:
    for j in range(len(state)):
        seen.observation[j] = np.float32(state[j])


@inline
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@part
class MountainCar(NamedTuple):
    seen: Observation
    state: Floats
    rng: Rng
    seed: int

    def reset(self, episode: int) -> None:
        self.rng.reseed(self.seed, episode)
        self.state[0], self.state[1] = -0.6 + 0.2 * self.rng.uniform(), 0.0
        _show(self.state, self.seen)

    def step(self, action: int) -> tuple[float, bool, bool]:
        push = (action - 1) * 0.001 - 0.0025 * math.cos(3 * self.state[0])
        speed = _clip(self.state[1] + push, -0.07, 0.07)
        place = _clip(self.state[0] + speed, -1.2, 0.6)
        if place == -1.2 and speed < 0:
            speed = 0.0
        self.state[0], self.state[1] = place, speed
        _show(self.state, self.seen)
        return -1.0, place >= 0.5 and speed >= 0, False


@part
class CartPole(NamedTuple):
    seen: Observation
    state: Floats
    rng: Rng
    seed: int

    def reset(self, episode: int) -> None:
        self.rng.reseed(self.seed, episode)
        for j in range(4):
            self.state[j] = 0.1 * self.rng.uniform() - 0.05
        _show(self.state, self.seen)

    def step(self, action: int) -> tuple[float, bool, bool]:
        s = self.state
        cos, sin = math.cos(s[2]), math.sin(s[2])
        thrust = ((10.0 if action == 1 else -10.0) + 0.05 * s[3] ** 2 * sin) / 1.1
        tipping = (9.8 * sin - cos * thrust) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        sliding = thrust - 0.05 * tipping * cos / 1.1
        s[0], s[1] = s[0] + 0.02 * s[1], s[1] + 0.02 * sliding
        s[2], s[3] = s[2] + 0.02 * s[3], s[3] + 0.02 * tipping
        _show(s, self.seen)
        return 1.0, abs(s[0]) > 2.4 or abs(s[2]) > _TILT, False


@inline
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


@inline
def _moved(s: Four, rate: Four, time: float) -> Four:
    return s[0] + time * rate[0], s[1] + time * rate[1], s[2] + time * rate[2], s[3] + time * rate[3]


@inline
def _wrapped(angle: float) -> float:
    while abs(angle) > math.pi:
        angle -= math.copysign(2 * math.pi, angle)
    return angle


@part
class Acrobot(NamedTuple):
    seen: Observation
    state: Floats
    rng: Rng
    seed: int

    def reset(self, episode: int) -> None:
        self.rng.reseed(self.seed, episode)
        for j in range(4):
            self.state[j] = np.float32(0.2 * self.rng.uniform() - 0.1)
        self.show()

    def step(self, action: int) -> tuple[float, bool, bool]:
        s, torque = self.state, action - 1.0
        before = s[0], s[1], s[2], s[3]
        k1 = _swing(before, torque)
        k2 = _swing(_moved(before, k1, 0.1), torque)
        k3 = _swing(_moved(before, k2, 0.1), torque)
        k4 = _swing(_moved(before, k3, 0.2), torque)
        for j in range(4):
            s[j] += 0.2 / 6 * (k1[j] + 2 * k2[j] + 2 * k3[j] + k4[j])
        s[0], s[1] = _wrapped(s[0]), _wrapped(s[1])
        s[2], s[3] = _clip(s[2], -4 * math.pi, 4 * math.pi), _clip(s[3], -9 * math.pi, 9 * math.pi)
        self.show()
        up = -math.cos(s[0]) - math.cos(s[0] + s[1]) > 1
        return 0.0 if up else -1.0, up, False

    def show(self) -> None:
        for link in range(2):
            self.seen.observation[2 * link] = np.float32(math.cos(self.state[link]))
            self.seen.observation[2 * link + 1] = np.float32(math.sin(self.state[link]))
            self.seen.observation[4 + link] = np.float32(self.state[2 + link])
