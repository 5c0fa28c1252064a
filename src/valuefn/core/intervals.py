"""95% intervals."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from valuefn.core.arrays import Floats, Ints
from valuefn.core.seeds import generator
from valuefn.errors import InputError

_BY_CHANCE = 0.005
_RESAMPLES, _GROUPS = 1000, 200


def of_mean(values: Floats) -> tuple[float, float]:
    """Student's interval for the mean of independent values. One value says nothing about its spread."""
    if len(values) < 2:
        return -np.inf, np.inf
    margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean() - margin), float(values.mean() + margin)


def clearly_above(these: Floats, those: Floats) -> bool:
    """Whether one mean is above another, by Welch's test or `_far_dearer`, at one chance in 200."""
    if min(len(these), len(those)) < 2:
        return False
    if _far_dearer(-those, -these):
        return True
    gap, (a, b) = these.mean() - those.mean(), (x.var(ddof=1) / len(x) for x in (these, those))
    if not a + b:
        return bool(gap > 0)
    freedom = (a + b) ** 2 / (a**2 / (len(these) - 1) + b**2 / (len(those) - 1))
    return bool(gap > stdtrit(freedom, 1 - _BY_CHANCE) * np.sqrt(a + b))


def _far_dearer(costs: Floats, others: Floats) -> bool:
    """Whether positive costs are clearly above the greatest of some others, however few and spread they are.

    If their mean were at most c, the product of cost / c would have a mean of at most 1. By Markov's
    inequality, it would then exceed 1 / p with a chance of at most p.
    """
    if min(costs.min(), others.min()) <= 0:
        return False
    return bool(np.log(costs / others.max()).sum() > -np.log(_BY_CHANCE))


def resampled(values: Floats) -> tuple[Floats, Floats]:
    """The bootstrap interval for the mean of independent rows, widened as Student's is when they are few."""
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], -np.inf), np.full(values.shape[1:], np.inf)
    mean = values.mean(axis=0)
    low, high = mean + _widening(count) * np.quantile(
        _resamples(count) @ (values - mean), [0.025, 0.975], axis=0
    )
    return low, high


@lru_cache(maxsize=1)
def _resamples(count: int) -> Floats:
    """One row of weights for each."""
    return generator(0, "bootstrap").multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count


def iqm(*tasks: ArrayLike) -> tuple[float, float, float]:
    """The interquartile mean of the scores of some runs on each task, and the ends of its 95% interval.

    The bootstrap is stratified: runs are drawn anew within each task (Agarwal et al., 2021).
    """
    strata, rng = [np.asarray(scores, float) for scores in tasks], generator(0, "bootstrap")
    if not strata or not all(each.ndim == 1 and len(each) and np.isfinite(each).all() for each in strata):
        raise InputError("Give each task's scores as an argument of its own: finite numbers, one a run.")
    value, fewest = float(_middle_mean(np.concatenate(strata))), min(map(len, strata))
    if fewest < 2:
        return value, -np.inf, np.inf
    drawn = _middle_mean(np.hstack([rng.choice(each, (_RESAMPLES, len(each))) for each in strata]))
    low, high = value + _widening(fewest, len(strata)) * (np.quantile(drawn, [0.025, 0.975]) - value)
    return value, float(low), float(high)


def _middle_mean(scores: Floats) -> Floats:
    """Along the last axis, without the lowest and the highest quarter."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(axis=-1)


def _widening(count: int, strata: int = 1) -> float:
    """How much wider Student's interval is than the bootstrap's, with so many values in each stratum."""
    return float(stdtrit(strata * (count - 1), 0.975) / 1.96 * np.sqrt(count / (count - 1)))


def jackknife_margin(replicates: Floats) -> Floats:
    """Half the width of the jackknife interval, from estimates that each leave out one group."""
    groups = replicates.shape[-1]
    if groups < 2:
        return np.full(replicates.shape[:-1], np.nan)
    return stdtrit(groups - 1, 0.975) * np.sqrt(groups - 1) * replicates.std(axis=-1)


def half_sample_margin(estimates: Floats) -> Floats:
    """Half the width of the interval for the mean of estimates that are each from half of the data.

    They vary about it as it varies about the truth (McCarthy, 1969). Each half comes with its complement.
    """
    return stdtrit(estimates.shape[-1] // 2, 0.975) * estimates.std(axis=-1)


@dataclass(frozen=True)
class Estimate:
    """A number from a log, with its influence function: to first order, how it depends on each episode."""

    value: float
    influences: Floats
    """What each episode adds to it. They sum to about 0."""
    hidden: float = 0.0
    """The variance that residuals cannot show, as where an action was seen only once."""
    bias: float = 0.0
    """An allowance for bias, which widens the interval at both ends."""

    def __add__(self, other: Self) -> Self:
        widths = (self.hidden + other.hidden, self.bias + other.bias)
        return type(self)(self.value + other.value, self.influences + other.influences, *widths)

    def __sub__(self, other: Self) -> Self:
        return self + type(self)(-other.value, -other.influences, other.hidden, other.bias)

    @classmethod
    def of_mean(cls, values: Floats) -> Self:
        """The mean of one value an episode."""
        return cls(float(values.mean()), (values - values.mean()) / len(values))

    @property
    def variance(self) -> float:
        return float(self.influences @ self.influences + self.hidden)

    def pooled(self, units: Ints) -> Self:
        """With one influence for each unit, given the unit of each episode."""
        return replace(self, influences=np.bincount(units, self.influences).astype(float))

    def widened(self, variance: float = 0.0, bias: float = 0.0) -> Self:
        return replace(self, hidden=self.hidden + variance, bias=self.bias + bias)

    def interval(self) -> list[float]:
        """The bootstrap interval over the episodes, or over groups of them where they are many."""
        groups = min(len(self.influences), _GROUPS)
        sums = np.bincount(np.arange(len(self.influences)) % groups, self.influences).astype(float)
        sums -= sums.mean()
        sums *= np.linalg.norm(self.influences) / (np.linalg.norm(sums) or 1.0)  # grouping adds no noise
        below, above = np.hypot(resampled(groups * sums), 1.96 * np.sqrt(self.hidden))
        reach = np.nan_to_num([below + self.bias, above + self.bias], nan=np.inf, posinf=np.inf)
        return [self.value - float(reach[0]), self.value + float(reach[1])]


def student_margin(estimate: Estimate) -> float:
    """Half the width of Student's interval, which is quicker to find than the bootstrap's."""
    return 1.96 * _widening(len(estimate.influences)) * float(np.sqrt(estimate.variance)) + estimate.bias
