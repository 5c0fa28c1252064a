"""What would otherwise be set by hand for each problem: the horizon, the scales and the size of a round.

Each follows a statistic of the latest rounds. The constants were tuned on stock, queues, seats and options.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.neural.dense.perceptron import ROWS
from valuefn.rollout.lanes import PAIRS, SIGNS, Lanes
from valuefn.rollout.method import Rollout
from valuefn.rollout.networks import Rescalable
from valuefn.rollout.play import Task

PERIOD = 8
"""In rounds."""
_LEAST_BLEND = 0.05
"""A scale moves at least this share of the way to its statistic in each period, and more at first."""
_MOST_FACTOR = 4.0
_CLOSE = 0.5
"""A choice is close if its gap is this share of the usual gap between the best two actions."""
_HORIZONS = 4, 16
_APART = 0.5
"""The share of the pairs that should still be far apart at the shortest horizon."""
_HORIZON_STEP = 0.15
_LEAST_TICKS = 4
"""In a shorter round, the update takes longer than the play."""
_FIRST_LIFE = 16
_LONGEST_LIFE = 0.4
"""As a share of the ticks so far. A walker that an early, bad policy led astray must not stay there."""


@dataclass(frozen=True)
class Pacer:
    method: Rollout
    lanes: Lanes
    task: Task
    policy: Rescalable
    critic: Rescalable
    centred: bool
    """Whether the steady rate is taken from the rewards."""

    def begin(self, reward: float, length: float | None) -> None:
        """From the size of a typical reward, and the length of an episode if the task ends."""
        pace = self.task.pace[0]
        pace["unit"] = pace["critic_unit"] = reward
        pace["close"] = 1.0
        pace["reach"] = pace["ticks"] = 2 * _HORIZONS[0]
        pace["horizon"] = self.method.n or pace["ticks"]
        pace["whole"] = length is not None
        pace["life"] = length or _FIRST_LIFE
        pace["spread"] = 1 if length else 4

    def retune(self) -> None:
        pace, lanes = self.task.pace[0], self.lanes
        signs = {name: lanes.signs[name].sum() for name in SIGNS.names or ()}
        blend = max(_LEAST_BLEND, 1 / (1 + pace["rounds"] / PERIOD**2))
        self._set_units(signs, blend)
        self._set_horizon(signs)
        self._set_inputs(signs["weights"], blend)
        if self.centred and signs["time"]:
            pace["rate"] += blend * (signs["reward"] / signs["time"] - pace["rate"])
        if not pace["whole"]:
            ticks = lanes.counts["steps"].sum() / (ROWS * len(lanes.states))
            pace["spread"] = max(4, _LONGEST_LIFE * ticks / _FIRST_LIFE)
        lanes.signs[:] = 0
        lanes.moments[:] = 0

    def _set_units(self, signs: dict[str, float], blend: float) -> None:
        """A typical lead is 1 to the policy. To the critic, it is the distance between the two states."""
        pace = self.task.pace[0]
        if signs["choices"]:
            usual_gap = np.exp(signs["log_gaps"] / signs["choices"])
            pace["close"] *= (_CLOSE * usual_gap / pace["close"]) ** blend
        if signs["sizes"]:
            factor = _towards(signs["sizes"] / signs["learned"], blend)
            pace["unit"] *= factor
            pace["close"] /= factor
            self.policy.divide_outputs(factor)
            pace["loss"] = signs["loss"] / signs["learned"]
        if signs["critic_sizes"] and signs["distances"]:
            factor = _towards(signs["critic_sizes"] / signs["distances"], blend)
            pace["critic_unit"] *= factor
            self.critic.divide_outputs(factor)

    def _set_horizon(self, signs: dict[str, float]) -> None:
        """A round is as many ticks as finish a batch of pairs."""
        pace = self.task.pace[0]
        if signs["parted"]:
            surplus = np.clip(signs["apart"] / signs["parted"] / _APART - 1, -1, 1)
            pace["reach"] = np.clip(pace["reach"] * 2 ** (_HORIZON_STEP * surplus), *_HORIZONS)
        pace["horizon"] = self.method.n or round(pace["reach"])
        if signs["pairs"]:
            finishing = PAIRS * len(self.lanes.states) * signs["pairs"] / signs["ages"]
            pace["ticks"] = np.clip(
                round((self.method.batch or 1) / finishing), _LEAST_TICKS, 4 * pace["horizon"]
            )

    def _set_inputs(self, weight: float, blend: float) -> None:
        """They are standardised over the states from which the networks learn."""
        if not weight:
            return
        lanes, scales = self.lanes, self.task.scales
        mean, squares = lanes.moments.sum(axis=0) / weight
        spread, is_number = np.sqrt(np.maximum(squares - mean**2, 0)), scales.levels == 0
        shift = blend * mean * is_number
        factor = np.where(is_number & (spread > 1e-3), _towards(spread, blend), 1.0)
        for network in (self.policy, self.critic):
            network.follow_inputs(shift, factor)
        for inputs in (lanes.inputs, lanes.roots, lanes.middles):
            inputs[...] = (inputs - shift) / factor
        scales.centre[:] += shift * scales.unit
        scales.unit[:] *= factor


def _towards(size: Any, blend: float) -> Any:
    """The factor by which a unit moves, if what it measures has this size."""
    return np.clip(size, 1 / _MOST_FACTOR, _MOST_FACTOR) ** blend
