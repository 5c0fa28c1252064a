"""A smooth curve through the latest endings of a life table: Weibull's, with a share that never ends."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats

_ENDINGS = (120, 400)
"""The tail holds the last third of the endings, within these numbers."""
AT_RISK = 3.0
"""A lag counts as watched if this many episodes reached it."""
_SHAPES = np.array([1.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1.25, 1.6, 2.0, 3.0])
_CURES = np.array([0.0, 0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.83, 0.9, 0.95, 0.98])
_RATES = np.geomspace(2e-3, 2.0, 36)
_SHAPE_COST, _CURE_COST = 1.5, 3.0
"""The gain in log likelihood for which the hazard may change, and for which a share may never end."""


@dataclass(frozen=True)
class Tail:
    hazards: Floats
    """Over each cell. Before the tail, the hazard is the one at its start."""
    start: float
    watched: float
    cures: bool

    @classmethod
    def of(cls, knots: Floats, endings: Floats, at_risk: Floats) -> Self:
        """The likeliest curve on a grid. Beyond the lags that were watched, the hazard does not rise.

        Nor does it fall so low that the mean time left would exceed the longest of those lags.
        """
        at_risk = np.maximum(at_risk, endings)
        later = np.cumsum(endings[::-1])[::-1]
        first = max(0, int(np.sum(later >= np.clip(later[0] / 3, *_ENDINGS))) - 1)
        stop = 1 + int(np.flatnonzero(at_risk > 1e-9).max(initial=first))
        watched = int(np.flatnonzero(at_risk >= min(AT_RISK, at_risk.max())).max())
        middle = knots[min(int(np.sum(later > later[first] / 2)), stop) or 1]
        ended, lasted = endings[first:stop], (at_risk - endings)[first:stop]

        def curve(edges: Floats, shape: Floats, cure: Floats, rate: Floats) -> Floats:
            start = knots[first] ** shape
            passed = rate * (edges**shape - start) / (middle**shape - start).clip(min=1e-300)
            with np.errstate(divide="ignore"):
                return -np.diff(np.logaddexp(np.log(cure), np.log1p(-cure) - passed)).clip(max=-1e-300)

        grid = _SHAPES[:, None, None, None], _CURES[:, None, None], _RATES[:, None]
        tried = curve(knots[first : stop + 1], *grid)
        likelihoods = np.log(-np.expm1(-tried)) @ ended - tried @ lasted
        likelihoods[1:] -= _SHAPE_COST
        likelihoods[:, 1:] -= _CURE_COST
        shape, cure, rate = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
        best = curve(knots[first:], _SHAPES[shape], _CURES[cure], _RATES[rate])
        best *= ended.sum() / (best[: stop - first] @ (lasted + ended / 2)) if ended.any() else 1.0
        rates = np.append(np.zeros(first), best) / np.diff(knots)
        rates[:first] = rates[first]
        least = 0.0 if cure else min(rates[watched], 1 / knots[watched + 1])
        rates[watched:] = rates[watched:].clip(least, rates[watched])
        return cls(rates * np.diff(knots), float(knots[first]), float(knots[watched + 1]), bool(cure))
