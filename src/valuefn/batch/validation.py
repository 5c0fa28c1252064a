"""Held-out error over whole episodes, some of which are unfinished.

An unfinished episode has no observed return, and scoring only the finished ones would favour models that
think everything ends soon. So each return is completed with the held-out values of one reference model.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from valuefn.batch.encoding import Encoder, chunk_size, design
from valuefn.batch.equations import FOLDS, Shuffled
from valuefn.batch.returns import Bounds, observed_returns, range_of
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.logs.episodes import chunks

_SCORED_VISITS = 100_000
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Probe:
    """The visits on which models are scored."""

    states: Floats
    """Those of the visits, then those at which their runs end."""
    folds: Ints
    """One for each of `states`."""
    ends: Ints
    """For each visit, where in `states` its run ends."""
    earned: Floats
    discounts: Floats
    bounds: Bounds

    @classmethod
    def of(cls, log: Shuffled, gamma: float) -> Self:
        log = log.sample(5 * _SCORED_VISITS)
        episodes = log.episodes
        earned, discounts = observed_returns(episodes.rewards, episodes.fates, gamma)
        visits = np.flatnonzero(episodes.steps)
        if len(visits) > _SCORED_VISITS:
            visits = np.sort(np.random.default_rng(0).choice(visits, _SCORED_VISITS, replace=False))
        last, ends = np.unique(episodes.run_ends()[visits], return_inverse=True)
        both = np.concatenate([visits, last])
        folds = np.argsort(log.order)[np.searchsorted(episodes.starts, both, side="right") - 1] % FOLDS
        states, bounds = episodes.states(both), range_of(episodes, gamma)
        return cls(states, folds, len(visits) + ends, earned[visits], discounts[visits], bounds)

    def held_out(self, encoder: Encoder, weights: Floats) -> Array:
        """One row a model, from `weights[fold, model]`, which have not seen that fold."""
        values = np.empty((weights.shape[1], len(self.states)))
        for fold, own in enumerate(weights):
            rows = np.flatnonzero(self.folds == fold)
            values[:, rows] = evaluate(encoder, own.T, self.states[rows]).T
        return values

    def returns(self, values: Floats) -> Floats:
        """The visits' returns, completed with these values of `states`."""
        return self.earned + self.discounts * values[self.ends]

    def error(self, values: Floats, returns: Floats) -> float:
        """The root mean square, which is infinite for a model that could not be solved."""
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.nan_to_num(np.sqrt(np.mean((values[: len(returns)] - returns) ** 2)), nan=np.inf))

    def own_error(self, values: Floats) -> float:
        """The error against returns that the model itself completes. Wild values cannot hide from it."""
        with np.errstate(invalid="ignore"):
            return self.error(values, self.returns(values))

    def scores(self, values: Floats, returns: Floats) -> dict[str, Any]:
        """The errors of held-out values, those of constants from the other folds, and calibration."""
        folds = self.folds[: len(returns)]
        mean, median = np.zeros(len(returns)), np.zeros(len(returns))
        for fold in np.unique(folds):
            others = returns[folds != fold] if (folds != fold).any() else returns
            mean[folds == fold], median[folds == fold] = others.mean(), np.median(others)
        return compare(values[: len(returns)].clip(*self.bounds), returns, mean, median)


def evaluate(encoder: Encoder, weights: Floats, states: Floats) -> Floats:
    values = np.empty((len(states), *weights.shape[1:]))
    weights = np.ascontiguousarray(weights)
    for part in chunks(len(states), chunk_size(encoder)):
        values[part] = design(encoder, states[part]) @ weights
    return values


def compare(values: Floats, returns: Floats, mean: Floats | float, median: Floats | float) -> dict[str, Any]:
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1]))
    bins = np.searchsorted(edges, values)
    return {
        "rmse": float(np.sqrt(np.mean((values - returns) ** 2))),
        "mae": float(np.mean(np.abs(values - returns))),
        "baseline_rmse": float(np.sqrt(np.mean((mean - returns) ** 2))),
        "baseline_mae": float(np.mean(np.abs(median - returns))),
        "scored_rows": len(returns),
        "calibration": [
            {
                "predicted": float(values[own].mean()),
                "observed": float(returns[own].mean()),
                "rows": int(own.sum()),
            }
            for own in (bins == each for each in np.unique(bins))
        ],
    }
