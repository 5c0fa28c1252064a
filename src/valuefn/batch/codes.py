"""Finding the columns of numbers that are really labels, such as the codes of stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from valuefn.batch import lstd
from valuefn.core.arrays import Floats, Ints, is_whole
from valuefn.core.validation import FOLDS, Folds, ValidationSet
from valuefn.features.columns.splines import LEVELS_IN_ALL, Splines

_SAMPLE_VISITS = 100_000
_CLEAR = 4.0
"""The z-score that shows codes. Each pair of episodes counts twice in it, so this is 2.8 standard errors."""
_BETTER = 0.995
"""The share of the error to which levels must bring it. On the turbofan log's cycles they gain less."""
_UNORDERED = 1.0
"""Half of von Neumann's ratio for effects in a random order, which is 2. A smooth trend has nearly 0."""


@dataclass(frozen=True)
class Codes:
    """Columns of numbers in which each value gets a level."""

    columns: Sequence[int] = ()
    unordered: Sequence[int] = ()
    """Those of them that need no spline beside the levels."""


def find_codes(folds: Folds, build: Callable[[Codes], Splines]) -> Codes:
    """The columns whose levels lower the held-out error of the features that `build` makes.

    Those are tried in which what a spline misses at each value is missed again in held-out episodes.
    """
    folds = replace(folds, forward=False).sample(_SAMPLE_VISITS)
    data, variables = folds.data, folds.data.states.variables
    repeating = [
        place
        for place, variable in enumerate(variables)
        if variable.labels is None and _repeats(data.states.columns[place][data.state[:_SAMPLE_VISITS]])
    ]
    if not repeating or data.episodes < FOLDS:
        return Codes()
    validation, splines = ValidationSet.of(folds), build(Codes())
    weights = lstd.pilot(folds, validation, splines)
    returns = validation.returns(values := lstd.held_out_values(validation, splines, weights))
    residuals = returns - splines.times(validation.states[: len(returns)], weights.T).T
    columns, unordered = [], []
    for place in repeating:
        points, codes, counts = np.unique(
            validation.states[: len(returns), place], return_inverse=True, return_counts=True
        )
        if _score(validation, codes, residuals) > _CLEAR:
            columns.append(place)
            states = np.where(np.arange(len(variables)) == place, points[:, None], validation.states[0])
            effects = splines.times(states, weights[0]) + np.bincount(codes, residuals[0]) / counts
            gaps = np.isnan(points).any()  # only a spline tells a gap from an unseen code
            if not gaps and np.mean(np.diff(effects) ** 2) > _UNORDERED * effects.var():
                unordered.append(place)
    if not columns:
        return Codes()
    levels = build(found := Codes(columns, unordered))
    tried = lstd.held_out_values(validation, levels, lstd.pilot(folds, validation, levels))
    return (
        found if validation.error(tried, returns) < _BETTER * validation.error(values, returns) else Codes()
    )


def _repeats(column: Floats) -> bool:
    """Whether the values could be codes: each is seen twice on average, and they are whole or few."""
    points = np.unique(column[~np.isnan(column)])
    return 2 < len(points) <= len(column) / 2 and (len(points) <= LEVELS_IN_ALL or is_whole(points))


def _score(validation: ValidationSet, codes: Ints, residuals: Floats) -> float:
    """The z-score, over episodes, of each held-out residual times its code's mean residual in training.

    `residuals` has a row for each fold left out.
    """
    products = np.zeros(len(codes))
    for fold, own in enumerate(residuals):
        held = validation.folds[: len(codes)] == fold
        means = np.bincount(codes, own * ~held) / np.bincount(codes, ~held).clip(min=1)
        products[held] = (own * means[codes])[held]
    products = np.bincount(validation.ends, products).astype(float)
    return float(products.sum() / (np.linalg.norm(products) or np.inf))
