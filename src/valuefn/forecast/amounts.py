"""What a customer's next purchase will come to, given the earlier ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats

_WILD = 30.0
"""An amount that is more than this many times the expected one counts only by its log."""


@dataclass(frozen=True)
class Amounts:
    """Bühlmann's credibility on a log scale, with a heavy-tailed prior, so that a wholesaler stays one."""

    credibility: float
    """The common level counts as this many purchases beside a customer's own."""
    own: float
    common: float
    """This and `own` are logs that are added to the customer's level and that stand for the common one."""
    tail: float
    """The distance in logs from the common level at which its credibility has halved."""
    floor: float
    """It is added to a customer's mean before its log is taken, where many purchases come to 0."""
    first: float
    """The mean first purchase."""
    variance: float = 0.0
    """Of an amount, over the square of the expected one."""
    paying: float = 1.0
    """The share of purchases whose amount is above 0."""

    @classmethod
    def own_average(cls, amounts: Floats) -> Self:
        mean = float(amounts.mean()) or 1e-300
        variance = float(np.var(amounts / mean))
        return cls(
            1e-9,
            0.0,
            float(np.log(mean)),
            tail=1.0,
            floor=1e-9 * mean,
            first=mean,
            variance=variance,
            paying=float(np.mean(amounts > 0)),
        )

    @classmethod
    def of(cls, totals: Floats, counts: Floats, amounts: Floats) -> Self:
        """From some purchases and the customer's earlier ones, by the gamma quasi-likelihood."""
        from scipy.optimize import minimize

        later = counts > 0
        if not amounts[later].any() or not amounts.any():
            return cls.own_average(amounts)
        first = float(amounts[~later].mean()) if not later.all() else float(amounts.mean())
        totals, counts, amounts = totals[later], counts[later], amounts[later]
        paying = amounts > 0
        usual, wild = np.median(amounts[paying]) * paying.mean(), _WILD / paying.mean()

        floor = usual * (1.001 - paying.mean())

        def model(x: Floats) -> "Amounts":
            return cls(np.exp(x[0]), x[1], x[2] + np.log(usual), np.exp(x[3]), floor, first)

        def loss(x: Floats) -> float:
            means = model(x)(totals, counts)
            ratios = amounts / means
            tamed = ratios.clip(max=wild) + wild * np.log(ratios.clip(min=wild) / wild)
            return float(np.mean(tamed + np.log(means / usual)))

        bounds = (-5, 7), (-2, 2), (-3, 3), (-0.5, 3)
        found = model(minimize(loss, np.array([0.0, 0.0, 0.0, 1.0]), bounds=bounds, tol=1e-6).x)
        variance = np.var(found.ratios(totals, counts, amounts))
        return cls(
            **{
                name: float(x)
                for name, x in (vars(found) | {"variance": variance, "paying": paying.mean()}).items()
            }
        )

    def __call__(self, totals: Floats, counts: Floats) -> Floats:
        """The expected amount of a repeat purchase."""
        own = np.log(totals.clip(min=0) / counts.clip(min=1) + self.floor) + self.own
        weights = counts / (counts + self.credibility / (1 + ((own - self.common) / self.tail) ** 2))
        return np.exp(weights * own + (1 - weights) * self.common)

    def ratios(self, totals: Floats, counts: Floats, amounts: Floats) -> Floats:
        """Of some amounts to the expected ones, with the wild ones cut."""
        return (amounts / self(totals, counts)).clip(max=_WILD / max(float(np.mean(amounts > 0)), 1e-9))

    def scaled(self, factor: float) -> Self:
        shift = float(np.log(factor))
        return replace(self, own=self.own + shift, common=self.common + shift)

    def log_variances(self, counts: Floats, purchases: Floats) -> Floats:
        """Of the mean of some future amounts above 0. Part of it is doubt about the customer's level."""
        doubt = 1 / (1 + self.credibility + counts)
        return np.log1p(
            max((1 + self.variance) * self.paying - 1, 0.0) * (doubt + (1 - doubt) / purchases.clip(min=1))
        )
