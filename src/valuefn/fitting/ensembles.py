"""Functions that are fitted by regression once for each fold, and the default's trial of boosted trees."""

from typing import Any

import numpy as np

from valuefn.batch.boosting import Boosted
from valuefn.batch.fitted import fitted_iteration
from valuefn.batch.lstd import LinearFit
from valuefn.core.arrays import Floats
from valuefn.core.predictor import Blend, Ensemble, Predictor
from valuefn.core.returns import Bounds
from valuefn.core.seeds import derive
from valuefn.core.transitions import Transitions
from valuefn.core.validation import FOLDS, Folds, blend_share, in_threads
from valuefn.features.base import Features
from valuefn.methods.fitting import FitPlan

_STEPS, _TRIED_CELLS = 1_000_000, 2_000_000
"""The most steps that one function learns from, and the most cells where trees are only tried."""
_SWEEPS, _TRIED_SWEEPS = 60, 6
_LEAST_LAM = 0.8
_LEAST_EPISODES = 30
_PLENTY = 100
"""With so many steps a state, nothing can better a table."""
_NEARLY_ALL = 0.9


def fitted_values(
    features: Features, data: Transitions, lam: float, bounds: Bounds, plan: FitPlan, fold: int
) -> Predictor:
    """Fitted value iteration on λ-returns, beginning from the whole returns."""
    data = data.take_about(np.arange(data.episodes), _STEPS).compact()
    values = np.full(len(data.states), data.pooled_value)
    values[data.state] = data.returns(values[data.next_state])
    settled = not data.discount.any() or (lam == 1 and not data.censored.any())
    return _iterated(features, data, values, 1 if settled else _SWEEPS, lam, bounds, plan, fold)


def with_trees(
    linear: Predictor, found: LinearFit, folds: Folds, bounds: Bounds, plan: FitPlan
) -> tuple[Predictor, dict[str, Any] | None]:
    """The linear function, boosted trees or their blend, by the error on held-out episodes, with its scores."""
    data, held = folds.data, found.held
    if (
        not held
        or data.episodes < _LEAST_EPISODES
        or (found.basis.tabular and len(data) >= _PLENTY * linear.size)
    ):
        return linear, found.scores
    lam, steps = max(found.settings["lam"], _LEAST_LAM), _TRIED_CELLS // len(data.states.columns)
    validation, values, returns = held.validation, held.values.clip(*bounds), held.returns
    if validation.error(values, returns) <= 1e-6 * np.abs(returns).mean():
        return linear, found.scores

    def learn(fold: int, forward: bool) -> Predictor:
        others = np.arange(data.episodes) % FOLDS
        own = data.take_about(folds.order[others < fold if forward else others != fold], steps).compact()
        settled = not own.discount.any() or (lam == 1 and not own.censored.any())
        start = linear.values(own.states[:])[:, 0].clip(*bounds)
        return _iterated(Boosted(), own, start, 1 if settled else _TRIED_SWEEPS, lam, bounds, plan, fold)

    members, (trees,) = validation.cross_validate(lambda fold: learn(fold, folds.forward), threads=True)
    count, trees = len(returns), trees.clip(*bounds)
    share = blend_share(values[:count], trees[:count], returns, validation.episodes, bounds == (0, 1))
    if not share:
        return linear, found.scores
    ensemble = Ensemble(
        in_threads(lambda fold: learn(fold, False), range(FOLDS)) if folds.forward else members
    )
    if share >= _NEARLY_ALL:
        return ensemble, validation.scores(trees, returns)
    return Blend(linear, ensemble, share), validation.scores(values + share * (trees - values), returns)


def _iterated(
    features: Features,
    data: Transitions,
    values: Floats,
    sweeps: int,
    lam: float,
    bounds: Bounds,
    plan: FitPlan,
    fold: int,
) -> Predictor:
    regressor = features.regressor(data, sweeps, plan.steps, None, derive(plan.seed, "member", fold))
    return regressor.predictor(
        fitted_iteration(regressor, lambda q: q[:, 0].clip(*bounds), values, sweeps, lam)
    )
