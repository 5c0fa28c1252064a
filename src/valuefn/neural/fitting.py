"""Training one network on a log's episodes, and stopping when its held-out error stops falling."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.core.arrays import Arrays, Bools, Floats
from valuefn.errors import Diverged
from valuefn.logs.episodes import GOES_ON, STOPS, Episodes
from valuefn.neural import forward
from valuefn.neural.committee import Committee
from valuefn.neural.descent import copy
from valuefn.neural.function import Weights
from valuefn.neural.inputs import VECTOR
from valuefn.neural.layers import HIDDEN
from valuefn.neural.returns import lam_of, returns
from valuefn.neural.traces import Tracing
from valuefn.neural.trainer import blown_up

_ROUND = 8192
"""About the most steps whose returns are found at once. A longer episode is cut there, and bootstraps."""
_FUSED = 8
"""Updates in one compiled call."""
_CHECKS = 50
_PATIENCE = 15
"""So many checks in a row that find no lower error stop the training."""
_WILD = 1e3


def firsts(starts: Any) -> Bools:
    """Which rows begin an episode, given where each begins and the last ends."""
    return np.isin(np.arange(starts[-1]), starts)


class Fitter:
    """A round draws some episodes, finds their returns by the present weights, and learns them shuffled."""

    def __init__(self, method: Any, committee: Committee, gamma: float, steps: int) -> None:
        self._method, self._committee, self._gamma, self._steps = method, committee, gamma, steps
        self._function, self._traced = committee.function, bool(getattr(method, "trace", None))
        self._descent = (
            Tracing(method, self._function, method.batch)
            if self._traced
            else forward.regression(method, self._function)
        )

    def fit(
        self,
        weights: Weights,
        episodes: Episodes,
        error: Callable[[Weights], float] | None,
        random: np.random.Generator,
    ) -> tuple[Weights, int]:
        """The weights with the least `error`, or without one the last, and the steps that led to them."""
        self._descent.begin(weights)
        wild = _WILD * (1 + np.abs(episodes.rewards).sum() / self._committee.unit)
        best, least, time, checks, waited = (weights, 0), math.inf, 0, 0, 0
        for drawn in self._rounds(_shortened(episodes), random):
            time += self._learn(drawn, time, random)
            loss, largest = self._descent.latest()
            if not (math.isfinite(loss) and largest < wild):
                raise Diverged(blown_up(self._method))
            if time * _CHECKS // self._steps > checks:
                checks, waited = time * _CHECKS // self._steps, waited + 1
                if (now := error(self._descent.weights) if error else -time) < least:
                    best, least, waited = (copy(self._descent.weights), time), now, 0
                if time >= self._steps or waited >= _PATIENCE:
                    break
        return best

    def _rounds(self, episodes: Episodes, random: np.random.Generator) -> Iterator[Episodes]:
        least = _FUSED * max(self._method.batch, self._function.span)
        size = max(min(len(episodes.rows), _ROUND, self._steps // _CHECKS), least)
        lengths, repeats = np.diff(episodes.starts), -(-4 * size // len(episodes.rows))
        while True:
            order = np.concatenate([random.permutation(len(episodes)) for _ in range(repeats)])
            ends, start = np.cumsum([0, *lengths[order]]), 0
            while (stop := int(ends.searchsorted(ends[start] + size))) < len(ends):
                yield episodes.take(order[start:stop])
                start = stop

    def _learn(self, episodes: Episodes, time: int, random: np.random.Generator) -> int:
        method, steps = self._method, self._steps_of(episodes)
        inputs, count = steps[f"before/{VECTOR}"], len(episodes.rows)
        fixed: Any = None
        if self._traced or method.residual:
            steps |= {f"after/{VECTOR}": np.roll(inputs, -1, 0), "target": steps["reward"]}
        else:
            values, memory = self._committee.read(self._descent.weights, inputs, steps["first"])
            steps |= {} if memory is None else {f"before/{HIDDEN}": memory}
            steps["target"] = returns(
                method, time, steps["reward"], steps["discount"], np.roll(values, -1), steps["carry"]
            )
        if self._traced:
            fixed, batches = (self._gamma * lam_of(method, time), 0.0), _in_lanes(steps, method.batch)
        else:
            # Pieces begin somewhere else each time, so that every step is sometimes far into one.
            skip = int(random.integers(self._function.span))
            steps = {name: np.roll(column, -skip, 0) for name, column in steps.items()}
            batches = forward.deal(steps, self._function.span, method.batch, method.epochs, random)
        for start in range(0, len(batches["action"]) - _FUSED + 1, _FUSED):
            some = {name: column[start : start + _FUSED] for name, column in batches.items()}
            self._descent.descend(fixed, some, method.alpha.at(time))
        return count

    def _steps_of(self, episodes: Episodes) -> Arrays:
        """The visits as steps, with rewards that lead to values in the network's own scale."""
        committee, going, count = self._committee, episodes.fates == GOES_ON, len(episodes.rows)
        discount: Floats = self._gamma * going
        return {
            f"before/{VECTOR}": committee.coding.encode(episodes.states()),
            "first": firsts(episodes.starts),
            "action": np.zeros(count, np.int32),
            "reward": (episodes.rewards + (discount - 1) * committee.centre) / committee.unit,
            "discount": discount,
            "carry": 1.0 * (np.roll(going, 1) & episodes.steps),
            "weight": 1.0 * episodes.steps,
        }


def _in_lanes(steps: Arrays, lanes: int) -> Arrays:
    """The steps as a rollout, with a stretch of them in each lane."""
    length = -(-len(steps["action"]) // (lanes * _FUSED)) * _FUSED
    rows = np.arange(lanes * length).reshape(lanes, length).T
    rollout = {name: column.take(rows, axis=0, mode="wrap") for name, column in steps.items()}
    rollout["carry"][0] = 0
    return rollout


def _shortened(episodes: Episodes) -> Episodes:
    """Long episodes as several, each of which stops at the state where the next begins."""
    place = np.arange(len(episodes.rows)) - np.repeat(episodes.starts[:-1], np.diff(episodes.starts))
    cuts = np.flatnonzero((place > 0) & (place % _ROUND == 0))
    starts = np.union1d(episodes.starts, cuts)
    return replace(
        episodes,
        rows=np.insert(episodes.rows, cuts, episodes.rows[cuts]),
        rewards=np.insert(episodes.rewards, cuts, 0.0),
        fates=np.insert(episodes.fates, cuts, STOPS),
        starts=starts + cuts.searchsorted(starts, side="right"),
    )
