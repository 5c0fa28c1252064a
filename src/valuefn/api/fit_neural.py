"""`fit` with a network: one is trained for each fold of the episodes, and the model is their mean."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.api.neural_log_model import NeuralLogModel, Opinions
from valuefn.batch.equations import FOLDS, Shuffled
from valuefn.batch.learn import Learned, learn
from valuefn.batch.least_squares import LEAST_EPISODES, Solution
from valuefn.batch.returns import Bounds, lambda_returns, range_of
from valuefn.batch.validation import compare
from valuefn.core import seeds
from valuefn.core.arrays import Floats
from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.logs.episodes import Episodes
from valuefn.logs.read import Log
from valuefn.neural import defaults, support
from valuefn.neural.committee import Committee
from valuefn.neural.fitting import Fitter, firsts
from valuefn.neural.function import Function, Weights
from valuefn.neural.tabular import Coding
from valuefn.online.methods import LSTD

_SAMPLED = 100_000
_HELD_OUT = 20_000
"""The most visits in a fold that are scored."""


def fit_network(
    log: Log, method: Any, features: Features, gamma: float, seed: int, steps: int | None
) -> Learned:
    support.check(method, features)
    if features.name == "cnn":
        raise InputError("A log's rows are no images, so cnn cannot read them. Use --features mlp or gru.")
    for name in ("envs", "every", "clip_reward", "reward_unit"):
        if getattr(method, name) is not None:
            raise InputError(f"{name} is a setting of train, and fit has no use for it. Leave it out.")
    episodes = log.episodes
    shuffled = Shuffled(episodes, seeds.generator(seed, "folds").permutation(len(episodes)))
    sample = shuffled.sample(_SAMPLED).episodes
    coding = Coding.of(episodes.variables, sample.states())
    steps = steps or defaults.steps_for_log(len(episodes.rows))
    recipe = defaults.recipe_for_log(len(episodes.rows), steps, features)
    method, network = method.fill(**recipe.method), defaults.network_for(features, recipe, coding.inputs)
    if getattr(method, "trace", None):
        method = method.replace(batch=min(method.batch, defaults.TRACES_ON_A_LOG))

    def function(fold: int) -> Function:
        return Function(network, coding.inputs, 1, False, seeds.derive(seed, "member", fold))

    returns = _returns(log, gamma, seed)
    typical = returns(sample)
    committee = Committee(function(0), coding, float(typical.mean()), _spread(typical))
    fitter, judged = Fitter(method, committee, gamma, steps), len(episodes) >= LEAST_EPISODES
    members, stops, scored = [], [], []
    for fold in range(min(FOLDS, len(episodes)) if judged else 1):
        held = episodes.first(shuffled.order[fold::FOLDS], _HELD_OUT)
        judge = _Judge(committee, held, returns(held), 1 if method.loss == "absolute" else 2)
        own = episodes.take(np.delete(shuffled.order, np.s_[fold::FOLDS])) if judged else episodes
        random = seeds.generator(seed, "batches", fold)
        weights, stop = fitter.fit(function(fold).initial, own, judge.error if judged else None, random)
        members.append(weights)
        stops.append(stop)
        scored.append((judge.values(weights), judge.returns))
    opinions = Opinions(replace(committee, members=tuple(members)))
    model = NeuralLogModel.of(log.schema, gamma, opinions, range_of(episodes, gamma))
    chosen = {"alpha": str(method.alpha), "steps": round(np.mean(stops)), "batch": method.batch}
    lam = getattr(method, "lam", None)
    solution = Solution(
        opinions,
        model.weights,
        lam and lam.end,
        None,
        model.resampled,
        model.lost,
        _scores(scored, model.bounds) if judged else None,
        chosen=chosen,
    )
    return Learned(model, solution, shuffled)


def _returns(log: Log, gamma: float, seed: int) -> Callable[[Episodes], Floats]:
    """The returns of some episodes' steps. One linear fit completes those that are unfinished."""
    reference = None if log.episodes.steps.all() else learn(log, LSTD(), None, gamma, seed).model

    def returns(episodes: Episodes) -> Floats:
        values, stops = np.zeros(len(episodes.rows)), ~episodes.steps
        if reference and stops.any():
            values[stops] = reference.values(episodes.states(stops))
        return lambda_returns(episodes.rewards, episodes.fates, values, gamma, 1.0)[~stops]

    return returns


def _spread(returns: Floats) -> float:
    return float(max(returns.std(), 0.01 * np.abs(returns).mean())) or 1.0


class _Judge:
    """Scores a network on episodes that it does not learn from."""

    def __init__(self, committee: Committee, held: Episodes, returns: Floats, power: int) -> None:
        self._committee, self._steps, self.returns, self._power = committee, held.steps, returns, power
        self._inputs, self._first = committee.coding.encode(held.states()), firsts(held.starts)

    def values(self, weights: Weights) -> Floats:
        committee = self._committee
        outputs = committee.read(weights, self._inputs, self._first)[0]
        return committee.centre + committee.unit * outputs[self._steps]

    def error(self, weights: Weights) -> float:
        """With nothing to score, it is always 0."""
        return float(np.sum(np.abs(self.values(weights) - self.returns) ** self._power))


def _scores(folds: list[tuple[Floats, Floats]], bounds: Bounds) -> dict[str, Any]:
    """Each fold's values against its returns, and against constants from the other folds."""
    values, returns = map(np.concatenate, zip(*folds, strict=True))
    fold = np.repeat(np.arange(len(folds)), [len(each) for each, _ in folds])
    others = [returns[fold != k] if (fold != k).any() else returns for k in range(len(folds))]
    mean, median = (np.array(list(map(middle, others)))[fold] for middle in (np.mean, np.median))
    return compare(values.clip(*bounds), returns, mean, median)
