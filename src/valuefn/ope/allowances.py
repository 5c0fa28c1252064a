"""What widens a policy's interval beyond the spread of its episodes. Each is tested on its own."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.intervals import Estimate


def unseen_outcome(span: float, episodes: float) -> float:
    """The variance from an outcome too rare to have been seen, which could move a mean by span / episodes.

    It puts about two such outcomes within the interval, as Agresti and Coull (1998) do for a proportion.
    """
    return (span / episodes) ** 2


def remaining_bias(corrected: Estimate, plain: float, rival: float) -> float:
    """The size of a doubly robust correction, or the gap to the estimate by other values if that is more.

    The correction is the values' bias to first order. What remains is a product of the errors in the values
    and in the weights (Kallus and Uehara, 2020), so it is smaller if the weights are right by half or more.
    Other values leave another remainder. They may be the worse ones, so their gap counts for at most two
    standard errors.
    """
    gap = min(abs(corrected.value - rival), 2 * np.sqrt(corrected.variance))
    return float(max(abs(corrected.value - plain), gap))


def shared_training(gain: Estimate) -> float:
    """The variance that cross-fitting hides, as each episode also shaped the policies that others judge.

    Where actions hardly differ, a pair of episodes counts twice, once in each role, and the variance is
    double what single episodes show (Bengio and Grandvalet, 2004).
    """
    return float(gain.influences @ gain.influences)


def beyond_the_log(visits: float, values: Floats) -> float:
    """The most that so many visits to unknown ground could move a value, within the range that values have.

    It is Manski's (1990) bound: the chance of getting there, times that range.
    """
    return min(visits, 1.0) * float(np.ptp(values))
