"""A regression that is as flexible as held-out steps can justify, and otherwise nearly constant.

Several candidates are fitted without each fold. Their weights come from Bayesian averaging over the subsets
of them, on the values that they give to held-out steps (Wolpert, 1992; George and McCulloch, 1993).
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from valuefn.core.arrays import Floats
from valuefn.core.validation import FOLDS
from valuefn.uplift.boosting import boosted_fit
from valuefn.uplift.problem import CrossFit, Problem
from valuefn.uplift.ridge import smooth_fits, table_fit

_CONSTANT = 0.8
"""The prior chance that the state makes no difference."""
_SPREAD = 0.5
"""The prior's standard deviation of the sum of a subset's weights, whose mean is 1."""
_ROUNDING = 1e-20


def regress(problem: Problem, seed: int, offered: Sequence[CrossFit] = ()) -> CrossFit:
    """`offered` are further candidates, each at about the scale that it would have."""
    mean, count = problem.mean(), len(problem.scores)
    fit, centred = CrossFit.zero(count).shifted(np.full(FOLDS, mean)), problem.less(mean)
    if centred.squares <= _ROUNDING * problem.squares or not centred.dispersion:
        return fit
    candidates = [*smooth_fits(centred), boosted_fit(centred, seed), *offered]
    if table := problem.inputs.table:
        candidates.append(table_fit(centred, table))
    shares = problem.information / problem.information.sum()
    candidates = [each.shifted(-each.values @ shares) for each in candidates]
    for candidate, weights in zip(candidates, _weights(centred, candidates).T, strict=True):
        fit = fit.plus(candidate.times(weights))
    return fit


def _weights(problem: Problem, candidates: list[CrossFit]) -> Floats:
    """By member and candidate. A member's come from the folds that it saw, so its own fold stays held out."""
    folds, units = problem.inputs.folds, problem.inputs.units
    x = np.array([each.held_out(folds) for each in candidates])
    grams = np.array([(x * (problem.information * (folds == fold))) @ x.T for fold in range(FOLDS)])
    sums = np.array([x @ (problem.scores * (folds == fold)) for fold in range(FOLDS)])
    gram = grams.sum(axis=0)
    if not gram.any():
        return np.zeros(sums.shape)
    left = problem.less(np.linalg.lstsq(gram, sums.sum(axis=0), rcond=1e-9)[0] @ x).scores
    sandwich = sum(np.sum(np.bincount(units, left * each) ** 2) for each in x) / np.trace(gram)
    noise = max(sandwich, 1e-9 * problem.dispersion)
    pairs = zip(gram - grams, sums.sum(axis=0) - sums, strict=True)
    return np.array([_posterior_mean(own_gram / noise, own_sums / noise) for own_gram, own_sums in pairs])


def _posterior_mean(gram: Floats, sums: Floats) -> Floats:
    """Of weights b whose log likelihood is b·sums − b·gram·b / 2. None of them is negative."""
    count = len(sums)
    means, evidence = [np.zeros(count)], [np.log(_CONSTANT)]
    for size in range(1, count + 1):
        prior = np.full(size, 1 / size)
        precision = size / _SPREAD**2
        for subset in map(list, itertools.combinations(range(count), size)):
            curvature = gram[np.ix_(subset, subset)] + precision * np.eye(size)
            pull = sums[subset] + precision * prior
            weights = np.linalg.solve(curvature, pull)
            if weights.min() > 0:
                fit = pull @ weights - precision * prior @ prior - np.linalg.slogdet(curvature / precision)[1]
                evidence.append(np.log((1 - _CONSTANT) / (2**count - 1)) + fit / 2)
                means.append(np.zeros(count))
                means[-1][subset] = weights
    return softmax(evidence) @ np.array(means)
