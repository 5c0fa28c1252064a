"""95% intervals."""

import numpy as np
from scipy.special import stdtrit

from valuefn.arrays import Floats


def of_mean(values: Floats) -> tuple[float, float]:
    """Student's interval for the mean of independent values. One value says nothing about its spread."""
    if len(values) < 2:
        return -np.inf, np.inf
    margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean() - margin), float(values.mean() + margin)
