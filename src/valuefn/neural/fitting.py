"""Training a network on a log's episodes, and stopping when its held-out error stops falling."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.core.arrays import Arrays
from valuefn.core.predictor import Predictor
from valuefn.core.seeds import derive, generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import FOLDS, Folds, completed_returns
from valuefn.errors import Diverged
from valuefn.features.columns.scalers import Quantile
from valuefn.methods.fitting import FitPlan
from valuefn.neural import defaults, forward
from valuefn.neural.descent import copy
from valuefn.neural.function import Function
from valuefn.neural.inputs import VECTOR
from valuefn.neural.layers import HIDDEN
from valuefn.neural.predictor import FittedNetwork, inputs_of
from valuefn.neural.returns import lam_of, returns
from valuefn.neural.traces import Tracing
from valuefn.neural.trainer import blown_up

_SAMPLED = 100_000
_HELD_OUT = 20_000
"""The most steps in a fold that decide when to stop."""
_ROUND = 8192
"""About the most steps whose returns are found at once. A longer episode is cut there, and bootstraps."""
_FUSED = 8
"""Updates in one compiled call."""
_CHECKS = 50
_PATIENCE = 15
"""So many checks in a row that find no lower error stop the training."""
_WILD = 1e3


class LogLearner:
    """A round draws some episodes, finds their returns by the present weights, and learns them shuffled.

    `reference` completes the returns of censored episodes, for scoring alone.
    """

    def __init__(self, method: Any, plan: FitPlan, folds: Folds, reference: Predictor | None) -> None:
        self._folds, self._reference, self._seed, rows = folds, reference, plan.seed, len(folds.data)
        sample = folds.sample(_SAMPLED).data
        scaler = Quantile.of(sample.states.variables, sample.states[sample.path().rows])
        self._steps, self._stops = plan.steps or defaults.steps_for_log(rows), list[int]()
        recipe = defaults.recipe_for_log(rows, self._steps, plan.features)
        method, self._traced = method.fill(**recipe.method), bool(method.values().get("trace"))
        self._method = (
            method.replace(batch=min(method.batch, defaults.TRACES_ON_A_LOG)) if self._traced else method
        )
        self._spec = defaults.network_for(plan.features, recipe, inputs_of(scaler))
        function, typical = self._function(inputs_of(scaler), 0), completed_returns(sample, reference)
        unit = float(max(typical.std(), 0.01 * np.abs(typical).mean())) or 1.0
        self._network = FittedNetwork(function, function.initial, scaler, float(typical.mean()), unit)
        self._descent = (
            Tracing(self._method, function, self._method.batch)
            if self._traced
            else forward.regression(method, function)
        )

    def settings(self) -> dict[str, Any]:
        method, lam = self._method, self._method.values().get("lam")
        return {
            "lam": lam and lam.end,
            "alpha": str(method.alpha),
            "steps": round(np.mean(self._stops)),
            "batch": method.batch,
        }

    def learn(self, fold: int) -> Predictor:
        """The network with the least error on this fold or, if none can be held out, the last."""
        folds, random = self._folds, generator(self._seed, "batches", fold)
        held = folds.data.take_about(folds.order[fold::FOLDS], _HELD_OUT)
        data = folds.without(fold) if len(folds) else folds.data
        scored, places, power = (
            self._visits(held),
            held.path().places,
            1 if self._method.loss == "absolute" else 2,
        )
        targets = (completed_returns(held, self._reference) - self._network.centre) / self._network.unit
        self._descent.begin(self._function(self._network.function.inputs, fold).initial)
        wild = _WILD * (1 + np.abs(data.reward).sum() / self._network.unit)
        best, stop, least, time, checks, waited = self._network, 0, math.inf, 0, 0, 0
        for drawn in self._rounds(data.cut(_ROUND), random):
            time += self._learn(self._visits(drawn), time, random)
            loss, largest = self._descent.latest()
            if not (math.isfinite(loss) and largest < wild):
                raise Diverged(blown_up(self._method))
            if time * _CHECKS // self._steps > checks:
                checks, waited = time * _CHECKS // self._steps, waited + 1
                network = replace(self._network, weights=copy(self._descent.weights))
                values = network.read(scored[f"before/{VECTOR}"], scored["first"])[0][places, 0]
                if (error := np.sum(np.abs(values - targets) ** power) if len(folds) else -time) < least:
                    best, stop, least, waited = network, time, error, 0
                if time >= self._steps or waited >= _PATIENCE:
                    break
        self._stops.append(stop)
        return best

    def _function(self, inputs: Any, fold: int) -> Function:
        return Function(self._spec, inputs, 1, False, derive(self._seed, "member", fold))

    def _rounds(self, data: Transitions, random: np.random.Generator) -> Iterator[Transitions]:
        least = _FUSED * max(self._method.batch, self._network.function.span)
        size = max(min(len(data), _ROUND, self._steps // _CHECKS), least)
        while True:
            order = np.concatenate(
                [random.permutation(data.episodes) for _ in range(-(-4 * size // len(data)))]
            )
            ends, start = np.cumsum([0, *data.lengths[order]]), 0
            while (stop := int(ends.searchsorted(ends[start] + size))) < len(ends):
                yield data.take(order[start:stop])
                start = stop

    def _learn(self, steps: Arrays, time: int, random: np.random.Generator) -> int:
        method, inputs, span = self._method, steps[f"before/{VECTOR}"], self._network.function.span
        fixed: Any = None
        if self._traced or method.residual:
            steps |= {f"after/{VECTOR}": np.roll(inputs, -1, 0), "target": steps["reward"]}
        else:
            values, memory = replace(self._network, weights=self._descent.weights).read(
                inputs, steps["first"]
            )
            steps |= {} if memory is None else {f"before/{HIDDEN}": memory}
            onward = steps["reward"], steps["discount"], np.roll(values[:, 0], -1), steps["carry"]
            steps["target"] = returns(method, time, *onward)
        if self._traced:
            steps["carry"] *= np.roll(steps["discount"], 1)
            fixed, batches = (lam_of(method, time), 0.0), _in_lanes(steps, method.batch)
        else:
            # Pieces begin somewhere else each time, so that every step is sometimes far into one.
            skip = int(random.integers(span))
            steps = {name: np.roll(column, -skip, 0) for name, column in steps.items()}
            batches = forward.deal(steps, span, method.batch, method.epochs, random)
        for start in range(0, len(batches["action"]) - _FUSED + 1, _FUSED):
            some = {name: column[start : start + _FUSED] for name, column in batches.items()}
            self._descent.descend(fixed, some, method.alpha.at(time))
        return len(inputs)

    def _visits(self, data: Transitions) -> Arrays:
        """The data's path as a rollout, with rewards that lead to values in the network's own scale."""
        network, path = self._network, data.path()
        return {
            f"before/{VECTOR}": network.scaler(data.states[path.rows]).astype(np.float32),
            "first": path.spread(data.times == 0),
            "action": np.zeros(len(path.rows), np.int32),
            "reward": path.spread((data.reward + (data.discount - 1) * network.centre) / network.unit),
            "discount": path.spread(data.discount),
            "carry": path.spread(1.0 * ~np.roll(data.boundary, 1)),
            "weight": path.spread(np.ones(len(data))),
        }


def _in_lanes(steps: Arrays, lanes: int) -> Arrays:
    """The steps as a rollout, with a stretch of them in each lane."""
    length = -(-len(steps["action"]) // (lanes * _FUSED)) * _FUSED
    rows = np.arange(lanes * length).reshape(lanes, length).T
    rollout = {name: column.take(rows, axis=0, mode="wrap") for name, column in steps.items()}
    rollout["carry"][0] = 0
    return rollout
