"""95% intervals."""

import numpy as np
from scipy.special import stdtrit

from valuefn.core.arrays import Floats
from valuefn.core.seeds import generator

_RESAMPLES = 1000


def of_mean(values: Floats) -> tuple[float, float]:
    """Student's interval for the mean of independent values. One value says nothing about its spread."""
    if len(values) < 2:
        return -np.inf, np.inf
    margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean() - margin), float(values.mean() + margin)


def resampled(values: Floats) -> tuple[Floats, Floats]:
    """The bootstrap interval for the mean of independent rows, widened as Student's is when they are few."""
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], -np.inf), np.full(values.shape[1:], np.inf)
    weights = generator(0, "bootstrap").multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count
    mean, widening = values.mean(axis=0), stdtrit(count - 1, 0.975) / 1.96 * np.sqrt(count / (count - 1))
    low, high = mean + widening * np.quantile(weights @ (values - mean), [0.025, 0.975], axis=0)
    return low, high
