"""Functions that are fitted by regression once for each fold, and the default's trial of boosted trees."""

import numpy as np

from valuefn.batch.boosting import Boosted
from valuefn.batch.fitted import fitted_iteration
from valuefn.batch.lstd import LinearFit
from valuefn.batch.platt import Platt
from valuefn.core.arrays import Floats
from valuefn.core.predictor import Blend, Ensemble, Predictor
from valuefn.core.returns import Bounds
from valuefn.core.seeds import derive
from valuefn.core.transitions import Transitions
from valuefn.core.validation import FOLDS, Folds, Scores, blend_share, in_threads, losses
from valuefn.features.base import Features
from valuefn.features.columns.table import SMALL_TABLE, WELL_FILLED
from valuefn.methods.fitting import FitPlan

_STEPS, _TRIED_CELLS = 1_000_000, 2_000_000
"""The most steps that one function learns from, and the most cells where trees are only tried."""
_TRIED_SWEEPS = 6
_LEAST_LAM = 0.8
_LEAST_EPISODES = 30
_NEARLY_ALL = 0.9


def fitted_values(
    features: Features, data: Transitions, lam: float, bounds: Bounds, plan: FitPlan, fold: int
) -> Predictor:
    """Fitted value iteration on λ-returns, beginning from the whole returns."""
    data = data.take_about(np.arange(data.episodes), _STEPS).compact()
    values = np.full(len(data.states), data.pooled_value)
    values[data.state] = data.returns(values[data.next_state])
    return _iterated(features, data, values, features.sweeps, lam, bounds, plan, fold)


def chosen(
    linear: Predictor, found: LinearFit, folds: Folds, bounds: Bounds, plan: FitPlan
) -> tuple[Predictor, Scores | None]:
    """The linear function, boosted trees or their blend, by their held-out loss, with its scores."""
    data, tabular, chance = folds.data, found.basis.tabular, bounds == (0, 1)
    labels = len(data.states.columns) == 1 and data.states.variables[0].labels is not None
    if (
        labels
        or not found.held
        or data.episodes < _LEAST_EPISODES
        or (tabular and _suffices(linear.size, data))
    ):
        return linear, found.scores
    validation, unclipped, returns = found.held
    base, values, returns = linear, unclipped[: len(returns)].clip(*bounds), returns.clip(*bounds)
    if validation.error(values, returns) <= 1e-6 * np.abs(returns).mean():
        return linear, found.scores
    if chance and not tabular:
        scaled = (platt := Platt.of(linear, own := unclipped[: len(returns)], returns)).scaled(own)
        if platt.slope > 0 and losses(scaled, returns, chance).sum() < losses(values, returns, chance).sum():
            base, values = platt, scaled

    def learn(fold: int, forward: bool) -> Predictor:
        others, steps = np.arange(data.episodes) % FOLDS, _TRIED_CELLS // len(data.states.columns)
        own = data.take_about(folds.order[others < fold if forward else others != fold], steps).compact()
        start, lam = linear.values(own.states[:])[:, 0].clip(*bounds), max(found.settings["lam"], _LEAST_LAM)
        return _iterated(Boosted(), own, start, _TRIED_SWEEPS, lam, bounds, plan, fold)

    members, (trees,) = validation.cross_validate(lambda fold: learn(fold, folds.forward), threads=True)
    trees = trees[: len(returns)].clip(*bounds)
    if not (share := blend_share(values, trees, returns, validation.episodes, chance)):
        return base, validation.scores(values, returns)
    ensemble = Ensemble(in_threads(lambda k: learn(k, False), range(FOLDS)) if folds.forward else members)
    if share >= _NEARLY_ALL:
        return ensemble, validation.scores(trees, returns)
    return Blend(base, ensemble, share), validation.scores(values + share * (trees - values), returns)


def _suffices(cells: int, data: Transitions) -> bool:
    """Whether a table leaves nothing for trees to pool: it is small or well filled, or has one column."""
    return cells <= SMALL_TABLE or len(data) >= WELL_FILLED * cells or len(data.states.columns) == 1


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
    if not data.discount.any() or (lam == 1 and not data.censored.any()):  # nothing bootstraps
        sweeps = 1
    regressor = features.regressor(data, sweeps, plan.steps, None, derive(plan.seed, "member", fold))
    return regressor.predictor(
        fitted_iteration(regressor, lambda q: q[:, 0].clip(*bounds), values, sweeps, lam)
    )
