"""When customers who may leave unannounced will buy again.

Each customer buys at gamma-distributed gaps, with a rate and a regularity of their own, and after each
purchase leaves with a chance of their own. This is the MBG/CNBD-k model (Reutterer, Platzer and Schröder,
2021), with a mixture on a grid in place of its priors. As in Pareto/NBD, what is independent of the rate is
the hazard of leaving in time.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln

from valuefn.compiled import inline, threaded_kernel
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.bundle import Bundle

_SHAPES = np.array([0.6, 1.0, 2.0, 4.0, 12.0, 100.0])
"""Of the gaps: 1 is Poisson's process, and 100 a monthly bill."""
_ODDS = np.array([1e-4, 0.002, 0.005, 0.012, 0.03, 0.06, 0.11, 0.2, 0.35, 0.6, 1.2, 3.0])
"""Of leaving after a purchase."""
_LEAVING = _ODDS / (1 + _ODDS)
_RATES, _ROUNDS = 40, 120
_STEPS, _GAPS = 16, 8
"""The renewal function is tabulated in this many steps a mean gap, for this many gaps."""


_Posterior = tuple[Array, Floats, Floats, Ints, Floats, Floats, Floats, Floats]


class Pasts(NamedTuple):
    """What each of some customers has bought so far, in operational time."""

    repeats: Floats
    span: Floats
    """From the first purchase to the latest."""
    log_gaps: Floats
    """The sum of the logs of the gaps."""
    idle: Floats

    def take(self, rows: Ints | slice) -> "Pasts":
        return Pasts(*(each[rows] for each in self))


@dataclass(frozen=True)
class Purchases:
    shapes: Ints
    rates: Floats
    """This and `shapes`, which are places in the grid of shapes, have an entry for each kind of buyer."""
    shares: Floats
    """The prior, by kind of buyer and chance of leaving."""
    once: float
    """The share of customers who leave after their first purchase, besides."""

    @classmethod
    def own_average(cls, pasts: Pasts) -> Self:
        """The model under which each customer goes on for ever at their own past rate."""
        rates = _rate_grid(pasts)
        shares = np.outer(np.gradient(np.log(rates)), _ODDS[0] == _ODDS)
        return cls(np.ones(len(rates), np.int64), rates, shares / shares.sum(), 0.0)

    @classmethod
    def of(cls, pasts: Pasts) -> Self:
        """The likeliest mixture. A short search over all the shapes finds the few that matter."""
        rates = _rate_grid(pasts)
        first = cls._searched(pasts.take(slice(1000)), np.arange(len(_SHAPES)), rates, _ROUNDS // 6)
        shares = np.bincount(first.shapes, first.shares.sum(axis=1))
        return cls._searched(pasts, np.flatnonzero(shares > shares.max() / 4), rates, _ROUNDS)

    @classmethod
    def _searched(cls, pasts: Pasts, shapes: Ints, rates: Floats, rounds: int) -> Self:
        """Expectation-maximisation, with the steps of the slow parts lengthened."""
        size = len(shapes), len(rates), len(_ODDS)
        model = cls(np.repeat(shapes, len(rates)), np.tile(rates, len(shapes)), np.empty(0), 0.05)
        bought, waited, stayed = model._likelihoods(pasts)
        left, single = stayed * _ODDS.astype(np.float32), pasts.repeats == 0
        hazard = np.log2(np.outer(rates, _ODDS)).round().astype(np.int64)
        hazard -= hazard.min()
        by_shape, by_rate = np.ones(len(shapes)), np.gradient(np.log(rates)) + 0.02
        by_hazard, once = np.ones(hazard.max() + 1), model.once
        for _ in range(rounds):
            leaving = by_hazard[hazard] / by_hazard[hazard].sum(axis=1, keepdims=True)
            shares = (by_shape[:, None, None] * by_rate[:, None] * leaving).reshape(-1, len(_ODDS))
            shares = (shares / shares.sum() + 1e-12).astype(np.float32)
            evidence = np.einsum("mp,mp->m", waited @ shares, stayed)
            evidence += np.einsum("mp,mp->m", bought @ shares, left)
            weights = (1 / (evidence + single * once / (1 - once) + 1e-25)).astype(np.float32)[:, None]
            counts = (shares * (waited.T @ (stayed * weights) + bought.T @ (left * weights))).reshape(size)
            once = float(np.clip(once / (1 - once) * weights[single].sum() / len(single), 1e-9, 0.999))
            by_shape, found = counts.sum(axis=(1, 2), dtype=float), counts.sum(axis=0, dtype=float) + 1e-30
            by_rate = found.sum(axis=1)
            due = np.bincount(hazard.ravel(), (by_rate[:, None] * leaving).ravel()) + 1e-300
            by_hazard = by_hazard * (np.bincount(hazard.ravel(), found.ravel()) / due).clip(0.5, 2) ** 2
            by_hazard = (by_hazard / by_hazard.max()).clip(min=1e-9)
        return replace(model, shares=shares.astype(float), once=once)

    def expected(self, pasts: Pasts, lags: Floats) -> tuple[Floats, Floats]:
        """The purchases expected by each of the lags, and the chance of being a customer still."""
        counts = np.zeros((len(pasts.idle), len(lags)))
        about = self._posterior(pasts)
        _expected(*about, lags, counts)
        return counts, np.einsum("mp,mp->m", about[0] @ self.shares, about[1])

    def draws(self, pasts: Pasts, lags: Floats, count: int, seed: int) -> Floats:
        """Numbers of purchases by each customer's lag. All customers get the same random numbers."""
        drawn = np.zeros((len(lags), count))
        _draw(*self._posterior(pasts), lags, np.random.default_rng(seed).random((2, count)), drawn)
        return drawn

    def _posterior(self, pasts: Pasts) -> _Posterior:
        """The kernels' arguments. The chance of being alive in a class is a product of the first three."""
        bought, waited, stayed = self._likelihoods(pasts)
        evidence = np.einsum("mp,mp->m", waited @ self.shares, stayed)
        evidence += np.einsum("mp,mp->m", bought @ self.shares, stayed * _ODDS)
        evidence += (pasts.repeats == 0) * self.once / (1 - self.once)
        fading = _SHAPES[:, None] * (1 - (1 - _LEAVING) ** (1 / _SHAPES[:, None]))
        stayed = stayed / evidence[:, None].clip(min=1e-300)
        return waited, stayed, self.shares, self.shapes, self.rates, fading, _renewals(), pasts.idle.copy()

    def _likelihoods(self, pasts: Pasts) -> tuple[Array, Array, Array]:
        """Of the gaps, of those and the silence since, and of staying after each purchase, up to a factor."""
        shapes, rates = _SHAPES[self.shapes], self.rates
        terms = [shapes * np.log(shapes * rates) - gammaln(shapes), -shapes * rates, shapes - 1]
        logs = np.column_stack(pasts[:3]) @ np.array(terms)
        logs = (logs - logs.max(axis=1, keepdims=True)).astype(np.float32)
        phases = np.outer(pasts.idle * _STEPS, rates).astype(np.float32)
        cells = phases.clip(max=_STEPS * _GAPS - 1).astype(np.int32)
        places, silence = cells + self.shapes * (_STEPS * _GAPS + 1), _log_survival().ravel()
        waited = logs + silence[places] + np.diff(silence)[places] * (phases - cells.astype(np.float32))
        stayed = (pasts.repeats[:, None] + 1) * np.log1p(-_LEAVING)
        return tuple(np.exp(each.clip(min=-35), dtype=np.float32) for each in (logs, waited, stayed))

    def bundle(self) -> Bundle:
        arrays = {"shapes": self.shapes, "rates": self.rates, "shares": self.shares}
        return Bundle({"once": self.once}, arrays)

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(once=bundle.data["once"], **bundle.arrays)


def _rate_grid(pasts: Pasts) -> Floats:
    """Evenly spaced logs, and the commonest rates, which regular buyers need to have exactly."""
    longest = float((pasts.span + pasts.idle).max()) or 1.0
    fastest = np.max((pasts.repeats + 2) / (pasts.span + longest / 20))
    repeating = pasts.repeats > 0
    own = pasts.repeats[repeating] / pasts.span[repeating]
    common = np.quantile(own, np.linspace(0.1, 0.9, 7)) if len(own) else own
    return np.union1d(np.geomspace(0.1 / longest, 1.5 * fastest, _RATES), common)


@cache
def _log_survival() -> Array:
    """By shape, the log chance that a gap of mean 1 is longer than each step of the table."""
    gaps = np.arange(_STEPS * _GAPS + 1) / _STEPS
    return np.log(gammaincc(_SHAPES[:, None], np.outer(_SHAPES, gaps))).astype(np.float32)


@cache
def _renewals() -> Floats:
    """The mean number of renewals, by shape, time since the last one and time ahead."""
    steps, tables = np.arange(_STEPS * _GAPS + 1), []
    for shape in _SHAPES:
        middles = shape * (steps[:-1] + 0.5) / _STEPS
        further = 1 + gammainc(shape * np.arange(1, 6 * _GAPS)[:, None], middles).sum(axis=0)
        lasting = gammaincc(shape, shape * (steps[:, None] + steps) / _STEPS).clip(min=1e-320)
        first = -np.diff(lasting, axis=1) / lasting[:, :1]
        tables.append([np.append(0.0, np.convolve(each, further)[: len(each)]) for each in first])
    return np.array(tables)


@inline
def _ahead(renewals: Floats, shape: int, idle: float, lag: float) -> float:
    """The table's entry, with both times in mean gaps."""
    phase, place = int(min(idle, _GAPS) * _STEPS + 0.5), min(lag, _GAPS) * _STEPS
    cell = min(int(place), _STEPS * _GAPS - 1)
    low, high = renewals[shape, phase, cell], renewals[shape, phase, cell + 1]
    return float(low + (high - low) * (place - cell) + max(lag - _GAPS, 0.0))


@threaded_kernel
def _expected(
    waited: Array,
    stayed: Floats,
    shares: Floats,
    shapes: Ints,
    rates: Floats,
    fading: Floats,
    renewals: Floats,
    idle: Floats,
    lags: Floats,
    counts: Floats,
) -> None:
    """The unlikely classes are left out, and the others stand for them."""
    chances, ahead = np.empty(shares.shape), np.empty(len(lags))
    for row in range(len(idle)):
        own, alive, kept = counts[row], 0.0, 0.0
        for kind in range(len(rates)):
            for p in range(len(_ODDS)):
                chances[kind, p] = waited[row, kind] * shares[kind, p] * stayed[row, p] * rates[kind]
                alive += chances[kind, p]
        for kind, rate in enumerate(rates):
            known = False
            for p in range(len(_ODDS)):
                if chances[kind, p] <= 2e-3 * alive:
                    continue
                for k in range(len(lags) * (not known)):
                    ahead[k] = _ahead(renewals, shapes[kind], rate * idle[row], rate * lags[k])
                known, kept = True, kept + chances[kind, p]
                most, rate_of_fading = chances[kind, p] / rate / _LEAVING[p], fading[shapes[kind], p]
                for k in range(len(lags)):
                    x = rate_of_fading * ahead[k]
                    grown = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 27 + x / 70))))  # eˣ − 1
                    own[k] += most * grown / (1 + grown)
        for k in range(len(lags)):
            own[k] *= alive / kept if kept else 0.0


@threaded_kernel
def _draw(
    waited: Array,
    stayed: Floats,
    shares: Floats,
    shapes: Ints,
    rates: Floats,
    fading: Floats,
    renewals: Floats,
    idle: Floats,
    lags: Floats,
    uniforms: Floats,
    drawn: Floats,
) -> None:
    """The classes are sampled systematically. Gaps of shape k are every k-th event of a Poisson process."""
    count = drawn.shape[1]
    for row in range(len(idle)):
        np.random.seed(int(uniforms[0, 0] * 2**31))  # noqa: NPY002
        passed, draw = 0.0, 0
        for kind, rate in enumerate(rates):
            shape = _SHAPES[shapes[kind]]
            for p in range(len(_ODDS)):
                passed += waited[row, kind] * shares[kind, p] * stayed[row, p] * count
                while draw < count and draw + uniforms[0, 0] < passed:
                    mean = _ahead(renewals, shapes[kind], rate * idle[row], rate * lags[row])
                    chances = np.floor(np.random.poisson(shape * mean) / shape + uniforms[0, draw])  # noqa: NPY002
                    stays = np.floor(np.log(uniforms[1, draw]) / np.log1p(-_LEAVING[p]))
                    drawn[row, draw], draw = min(chances, 1 + stays), draw + 1
