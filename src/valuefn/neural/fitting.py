"""Training a network on a log's episodes, and stopping when its held-out error stops falling."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from valuefn.core.predictor import Predictor
from valuefn.core.seeds import derive, generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import FOLDS, Folds, completed_returns
from valuefn.errors import Diverged
from valuefn.features.columns.scalers import Quantile
from valuefn.methods.base import Method
from valuefn.methods.fitting import FitPlan
from valuefn.neural import defaults
from valuefn.neural.batches import Batch, minibatches
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import HIDDEN, VECTOR, NetworkInputs
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import optimiser_for
from valuefn.neural.predictor import FittedNetwork, inputs_of
from valuefn.neural.returns import returns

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
"""Values have diverged when they are this many times what all the rewards add up to."""


class LogLearner:
    """Fits a network to each fold, in rounds: draw episodes, find their returns, and learn them shuffled.

    `reference` completes the returns of censored episodes, for scoring alone.
    """

    def __init__(self, method: Method, plan: FitPlan, folds: Folds, reference: Predictor | None) -> None:
        self._folds, self._reference, self._seed, rows = folds, reference, plan.seed, len(folds.data)
        sample = folds.sample(_SAMPLED).data
        scaler = Quantile.of(sample.states.variables, sample.states[sample.path().rows])
        self._steps, self._stops = plan.steps or defaults.steps_for_log(rows), list[int]()
        recipe = defaults.recipe_for_log(rows, self._steps, plan.features)
        self._method = method.fill(**recipe)
        hp = Hyperparameters.of(self._method)
        self._hp = replace(hp, batch=min(hp.batch, defaults.TRACES_ON_A_LOG)) if hp.trace else hp
        inputs = inputs_of(scaler.size)
        self._spec = defaults.network_for(plan.features, recipe, inputs)
        function, typical = self._function(inputs, 0), completed_returns(sample, reference)
        unit = float(max(typical.std(), 0.01 * np.abs(typical).mean())) or 1.0
        self._network = FittedNetwork(function, function.initial, scaler, float(typical.mean()), unit)
        self._optimiser = optimiser_for(function, self._hp)

    def settings(self) -> dict[str, Any]:
        hp, lam, steps = self._hp, self._method.values().get("lam"), round(np.mean(self._stops))
        return {"lam": lam and lam.end, "alpha": str(hp.alpha), "steps": steps, "batch": hp.batch}

    def learn(self, fold: int) -> Predictor:
        """The network with the least error on this fold or, if none can be held out, the last."""
        folds, random = self._folds, generator(self._seed, "batches", fold)
        held = folds.data.take_about(folds.order[fold::FOLDS], _HELD_OUT)
        data = folds.without(fold) if len(folds) else folds.data
        scored, places = self._visits(held), held.path().places
        power = 1 if self._hp.loss.name == "absolute" else 2
        targets = (completed_returns(held, self._reference) - self._network.centre) / self._network.unit
        self._optimiser.begin(self._function(self._network.function.inputs, fold).initial)
        wild = _WILD * (1 + np.abs(data.reward).sum() / self._network.unit)
        best, stop, least, time, checks, waited = self._network, 0, math.inf, 0, 0, 0
        for drawn in self._rounds(data.cut(_ROUND), random):
            time += self._learn(self._visits(drawn), time, random)
            loss, largest = self._optimiser.latest()
            if not (math.isfinite(loss) and largest < wild):
                raise Diverged(self._hp.divergence)
            if time * _CHECKS // self._steps > checks:
                checks, waited = time * _CHECKS // self._steps, waited + 1
                network = replace(self._network, weights=self._network.function.hold(self._optimiser.weights))
                values = network.read(scored.state[VECTOR], scored.first)[0][places, 0]
                if (error := np.sum(np.abs(values - targets) ** power) if len(folds) else -time) < least:
                    best, stop, least, waited = network, time, error, 0
                if time >= self._steps or waited >= _PATIENCE:
                    break
        self._stops.append(stop)
        return best

    def _function(self, inputs: NetworkInputs, fold: int) -> QNetwork:
        return QNetwork(self._spec, inputs, 1, False, derive(self._seed, "member", fold))

    def _rounds(self, data: Transitions, random: np.random.Generator) -> Iterator[Transitions]:
        least = _FUSED * max(self._hp.batch, self._network.function.span)
        size = max(min(len(data), _ROUND, self._steps // _CHECKS), least)
        passes = math.ceil(4 * size / len(data))
        while True:
            order = np.concatenate([random.permutation(data.episodes) for _ in range(passes)])
            ends, start = np.cumsum([0, *data.lengths[order]]), 0
            while (stop := int(ends.searchsorted(ends[start] + size))) < len(ends):
                yield data.take(order[start:stop])
                start = stop

    def _learn(self, steps: Batch, time: int, random: np.random.Generator) -> int:
        hp, inputs, span = self._hp, steps.state[VECTOR], self._network.function.span
        if hp.trace or hp.residual:
            steps = steps._replace(next_state={VECTOR: np.roll(inputs, -1, 0)})
        else:
            values, memory = replace(self._network, weights=self._optimiser.weights).read(inputs, steps.first)
            targets = returns(hp, time, steps._replace(next_value=np.roll(values.ravel(), -1)))
            state = steps.state | ({} if memory is None else {HIDDEN: memory})
            steps = steps._replace(state=state, reward=targets)
        if hp.trace:
            steps = steps._replace(carry=steps.carry * np.roll(steps.discount, 1))
            fixed, batches = (hp.lam.at(time), 0.0), _as_rollout(steps, hp.batch)
        else:
            # Pieces begin somewhere else each time, so that every step is sometimes far into one.
            steps = steps.map(partial(np.roll, shift=-int(random.integers(span)), axis=0))
            fixed, batches = None, minibatches(steps, span, hp.batch, hp.epochs, random)
        for start in range(0, len(batches.action) - _FUSED + 1, _FUSED):
            some = batches.map(itemgetter(slice(start, start + _FUSED)))
            self._optimiser.descend(fixed, some, hp.alpha.at(time))
        return len(inputs)

    def _visits(self, data: Transitions) -> Batch:
        """The data's path as a rollout, with rewards that lead to values in the network's own scale."""
        network, path = self._network, data.path()
        return Batch(
            state={VECTOR: network.scaler(data.states[path.rows]).astype(np.float32)},
            action=np.zeros(len(path.rows), np.int32),
            reward=path.spread((data.reward + (data.discount - 1) * network.centre) / network.unit),
            discount=path.spread(data.discount),
            first=path.spread(data.times == 0),
            carry=path.spread(1.0 * ~np.roll(data.boundary, 1)),
            weight=path.spread(np.ones(len(data))),
        )


def _as_rollout(steps: Batch, traces: int) -> Batch:
    """The steps indexed by time and trace, with a stretch of them for each trace."""
    length = -(-len(steps.action) // (traces * _FUSED)) * _FUSED
    rows = np.arange(traces * length).reshape(traces, length).T
    rollout = steps.map(lambda column: column.take(rows, axis=0, mode="wrap"))
    rollout.carry[0] = 0
    return rollout
