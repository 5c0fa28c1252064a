"""Gradient-boosted trees as the function of a fit. scikit-learn grows them.

Fitted iteration regresses many times over. Growing trees is slow, so that is done only now and then, and in
between their splits stay fixed while their leaves are fitted again.
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.special import logit
from threadpoolctl import threadpool_limits

from valuefn.batch.levels import Levels
from valuefn.batch.sklearn_internals import cross_entropy, trees_of
from valuefn.batch.trees import BoostedTrees, with_action
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Floats
from valuefn.core.predictor import Regressor
from valuefn.core.returns import seen_range
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.errors import InputError
from valuefn.features.base import Features

_PATIENCE, _HELD = 10, 6
"""Growth stops after so many rounds without gain, on one episode in so many."""
_MOST_CELLS, _MOST_GROWN = 4_000_000, 100_000
"""The splits are found on at most so many cells and steps."""
_LEAF_ROWS, _LEAF_EPISODES = 20, 0.5
"""A leaf holds at least so many rows, and as many as so many episodes have on average."""
_PRIOR_EPISODES = 2.0
"""A leaf's weight is shrunk toward 0 as if by so many episodes."""
_LEAST_EPISODES = 30
"""With fewer, stretches of steps stand for episodes."""


class Boosted(Features):
    """Gradient-boosted trees."""

    name: ClassVar[str] = "trees"
    linear: ClassVar[bool] = False
    fit_methods: ClassVar[tuple[str, str]] = ("td", "fitted-q")

    leaves: Annotated[int, Field(ge=2, le=64)] = 24
    rounds: Annotated[int, Field(ge=1, le=1000)] = 200
    """The most trees. Growth stops sooner when held-out episodes show no more gain."""
    rate: Annotated[float, Field(gt=0, le=1)] = 0.12

    def regressor(
        self, data: Transitions, fits: int, updates: int | None, alpha: float | None, seed: int
    ) -> Regressor[Any]:
        if updates or alpha:
            raise InputError("Trees take no --steps or --alpha. Set --features trees:rounds=N,rate=X.")
        return TreeRegressor(self, data, fits, seed)


class TreeRegressor(Regressor[BoostedTrees]):
    """Targets are held to the range of a return, so that bootstrapping cannot run away.

    Values that are chances get a logistic link.
    """

    def __init__(self, settings: Boosted, data: Transitions, fits: int, seed: int) -> None:
        self.data, self._settings, self._rng = data, settings, generator(seed, "trees")
        self._growths, self._count = range(0, 1 + 2 * fits // 3, max(3, fits // 10)), 0
        self._bounds, self._logistic = seen_range(data.reward, data.discount), data.bounds == (0, 1)
        few = data.episodes < _LEAST_EPISODES
        self._units = units = data.cut(1 + len(data) // (2 * _LEAST_EPISODES)) if few else data
        self._held = np.repeat(self._rng.permutation(units.episodes) % _HELD == 0, units.lengths)

    def fit(self, targets: Floats) -> BoostedTrees:
        targets = targets.clip(*self._bounds)
        if self._count in self._growths:
            self._grow(targets)
        self._count += 1
        mean = float(targets.mean())
        constant = float(logit(np.clip(mean, 1e-9, 1 - 1e-9))) if self._logistic else mean
        weights, sums = np.zeros(self._function.size), np.full(len(targets), constant)
        curvatures = weights + self._prior(targets, self._units.episodes)
        _fit_leaves(self._taken, targets, self._logistic, self._settings.rate, sums, weights, curvatures)
        return replace(self._function, weights=weights, constant=constant)

    def predictor(self, fitted: BoostedTrees) -> BoostedTrees:
        return fitted

    def q(self, fitted: BoostedTrees) -> Floats:
        """For the latest fit."""
        return np.column_stack([fitted.sums(leaves) for leaves in self._leaves])

    def _prior(self, targets: Floats, episodes: int) -> float:
        curvature = targets.mean() * (1 - targets.mean()) if self._logistic else 1.0
        return float(_PRIOR_EPISODES * len(targets) / episodes * curvature + 1e-9)

    def _grow(self, targets: Floats) -> None:
        from sklearn.ensemble import HistGradientBoostingRegressor

        data, settings, episodes = self.data, self._settings, self._units.episodes
        levels, x = Levels.fit(data, targets)
        steps = np.sort(self._rng.permutation(len(data))[: min(_MOST_GROWN, _MOST_CELLS // len(x))])
        steps = np.resize(steps, max(len(steps), 2))
        held, y = self._held[steps], targets[steps]
        held = held if 0 < held.mean() < 1 else np.arange(len(steps)) % 2 == 0
        rows = with_action(x[:, data.state[steps]], data.action[steps], data.actions).T
        rows[:, np.isnan(rows[~held]).all(axis=0)] = 0.0
        logistic = self._logistic and 0 < y[~held].mean() < 1
        y = y if logistic else (y - y.mean()) / (y.std() or 1.0)
        model = HistGradientBoostingRegressor(
            loss=cross_entropy() if logistic else "squared_error",
            learning_rate=settings.rate,
            max_iter=settings.rounds,
            max_leaf_nodes=settings.leaves,
            min_samples_leaf=max(
                1, min(len(y) // 50, max(_LEAF_ROWS, int(_LEAF_EPISODES * len(y) / episodes)))
            ),
            l2_regularization=self._prior(targets[steps], episodes),
            max_features=0.6 if len(x) > 4 and data.actions == 1 else 1.0,
            early_stopping=True,
            n_iter_no_change=_PATIENCE,
            tol=1e-5 * float(y.var()),
            random_state=int(self._rng.integers(2**31)),
        )
        with threadpool_limits(1, "openmp"):  # several are grown side by side
            model.fit(rows[~held], y[~held], X_val=rows[held], y_val=y[held])
        trees = trees_of(model, max(1, int(np.argmax(model.validation_score_))))
        self._function = BoostedTrees(levels, trees, np.zeros(trees.size), 0.0, self._logistic, data.actions)
        self._leaves = [trees.leaves(with_action(x, a, data.actions)) for a in range(data.actions)]
        self._taken = self._leaves[0].take(data.state, axis=1)
        for action in range(1, data.actions):
            np.copyto(self._taken, self._leaves[action].take(data.state, axis=1), where=data.action == action)


@threaded_kernel
def _fit_leaves(
    leaves: Array,
    targets: Floats,
    logistic: bool,
    rate: float,
    sums: Floats,
    weights: Floats,
    curvatures: Floats,
) -> None:
    """Boosting with given splits: each tree in turn takes a short Newton step on what the others left."""
    done = 0
    for own in leaves:
        last = 0
        for row, leaf in enumerate(own):
            value = 1 / (1 + np.exp(-sums[row])) if logistic else sums[row]
            weights[leaf], last = weights[leaf] + targets[row] - value, max(last, int(leaf))
            curvatures[leaf] += value * (1 - value) if logistic else 1.0
        for leaf in range(done, last + 1):
            weights[leaf] *= rate / curvatures[leaf]
        done = last + 1
        for row, leaf in enumerate(own):
            sums[row] += weights[leaf]
