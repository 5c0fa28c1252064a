"""Rewards to come from episodes that may stop without a word, as customers do.

Each episode has rows at a Poisson rate of its own, until it drops out at a hazard of its own. That is the
Pareto/NBD model (Schmittlein, Morrison and Colombo, 1987), with a mixture on a grid in place of its gammas.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.logs.timeline import Moments
from valuefn.survival.payoff import Payoff

_RATES, _HAZARDS = 20, 28
_ROUNDS, _GROUPS = 1200, 5
_SAMPLE = 20_000
_CREDIBILITIES = (0.1, 0.3, 1.0, 3.0, 10.0, 1e6)


@dataclass(frozen=True)
class Attrition:
    rates: Floats
    hazards: Floats
    shares: Floats
    """Of each rate and hazard: for all the episodes, and then with each group of them left out."""
    amounts: Floats
    """The mean reward of a row that is not its episode's first, for each of `shares`."""
    credibility: float
    """So many rows of that mean count beside an episode's own (Bühlmann, 1967)."""

    @classmethod
    def of(cls, last: Moments, finished: Bools, rng: np.random.Generator) -> Self:
        """From the moment at which each episode was last watched."""
        line, some = last.timeline, np.sort(rng.permutation(len(last))[:_SAMPLE])
        repeats, age, span = _repeats(last), last.elapsed(), float(last.elapsed().max()) or 1.0
        fastest = np.max((repeats + 1) / (age - last.idle() + span / 100))
        rates, hazards = np.geomspace(0.02 / span, fastest, _RATES), np.geomspace(0.02, 100, _HAZARDS) / span
        alive, gone = _likelihoods(rates, hazards, repeats[some], age[some], last.idle()[some])
        likelihoods = alive * ~finished[some, None, None] + gone
        shares = [_mixture(likelihoods, np.ones((_RATES, _HAZARDS)), _ROUNDS)]
        for group in range(_GROUPS if len(some) >= _GROUPS else 0):
            shares.append(
                _mixture(np.delete(likelihoods, np.s_[group::_GROUPS], 0), shares[0], _ROUNDS // 10)
            )

        places = np.union1d(np.flatnonzero(np.diff(line.times)), line.last)  # the last row at each time
        days = line.between(places, line.times[places])
        totals, counts = days.total(), _repeats(days)
        later = np.flatnonzero(counts > 0) if counts.any() else np.arange(len(counts))
        paid, before = (totals - np.roll(totals, 1) * (counts > 0))[later], np.roll(totals, 1)[later]
        groups = days.episodes[later] % _GROUPS
        amounts = np.array(
            [paid[groups != k].sum() / max(1, (groups != k).sum()) for k in range(-1, len(shares) - 1)]
        )
        errors = [
            np.mean((paid - (before + k * amounts[0]) / (counts[later] + k)) ** 2) for k in _CREDIBILITIES
        ]
        return cls(rates, hazards, np.array(shares), amounts, _CREDIBILITIES[int(np.argmin(errors))])

    def intensities(self, now: Moments) -> Floats:
        """The expected reward a unit of time, by moment, set of `shares`, and hazard at which it fades."""
        found = np.empty((len(now), len(self.shares), len(self.hazards)))
        for part, (alive, gone) in self._chunks(now):
            evidence = np.tensordot(alive + gone, self.shares, ((1, 2), (1, 2))) + 1e-300
            found[part] = (
                np.einsum("mrh,srh->msh", alive, self.shares * self.rates[:, None], optimize=True)
                / evidence[..., None]
            )
        return found * self._amounts(now)[..., None]

    def draws(
        self, now: Moments, which: Ints, spans: Floats, payoff: Payoff, rng: np.random.Generator
    ) -> Floats:
        """A draw of the reward in each of these spans, after the moment that `which` gives for it.

        A row's reward is taken to be gamma distributed, as widely about its mean as those of the log are.
        """
        cells = np.empty(len(now), int)
        for part, likelihoods in self._chunks(now):
            both = np.stack(likelihoods, 1)
            odds = np.cumsum((both * self.shares[0]).reshape(len(both), -1), axis=1)
            cells[part] = np.sum(odds < odds[:, -1:] * rng.random((len(odds), 1)), axis=1)
        gone, rate, hazard = np.unravel_index(cells[which], (2, *self.shares[0].shape))
        active = np.minimum(rng.exponential(1 / self.hazards[hazard]), spans)
        rewards, rows = now.timeline.rewards, rng.poisson(self.rates[rate] * active * (1 - gone))
        assert rewards is not None
        shape = np.clip(rewards.mean() ** 2 / (rewards.var() or 1e-300), 0.05, 1e9)
        discount = replace(payoff, earned="time").accrued(active) / active.clip(min=1e-300)
        return discount * self._amounts(now)[which, 0] * rng.gamma(shape * rows) / shape

    def _chunks(self, now: Moments) -> Iterator[tuple[slice, tuple[Floats, Floats]]]:
        """Some of the moments at a time, with their `_likelihoods`."""
        repeats, age, idle = _repeats(now), now.elapsed(), now.idle()
        for part in chunks(len(now), 4096):
            yield part, _likelihoods(self.rates, self.hazards, repeats[part], age[part], idle[part])

    def _amounts(self, now: Moments) -> Floats:
        """The expected reward of a row, by moment and set of `shares`."""
        weights = _repeats(now)[:, None] + 1 + self.credibility
        return (now.total()[:, None] + self.credibility * self.amounts) / weights

    def exposures(self, spans: Floats, payoff: Payoff) -> Floats:
        """For each span and hazard, the expected discounted time before dropping out."""
        fading = self.hazards - (np.log(payoff.gamma) / payoff.per if payoff.per else 0.0)
        return -np.expm1(-fading * spans[:, None]) / fading

    def forecast(self, now: Moments, payoff: Payoff) -> Floats:
        """The reward within the horizon after each moment, with a column for each set of `shares`."""
        return self.intensities(now) @ self.exposures(np.array([payoff.horizon or np.inf]), payoff)[0]

    def bundle(self) -> Bundle:
        arrays = {"rates": self.rates, "hazards": self.hazards, "shares": self.shares}
        return Bundle({"credibility": self.credibility}, arrays | {"amounts": self.amounts})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(**bundle.arrays, credibility=bundle.data["credibility"])


def _mixture(likelihoods: Floats, shares: Floats, rounds: int) -> Floats:
    """The likeliest shares of rates and of hazards, taken to be independent, by expectation-maximisation."""
    flat = likelihoods.reshape(len(likelihoods), -1)
    flat = (flat / flat.max(axis=1, keepdims=True).clip(min=1e-300)).clip(min=1e-20).astype(np.float32)
    for _ in range(rounds):
        evidence = flat @ (shares.ravel() + 1e-12).astype(np.float32)
        shares = shares * (1 / evidence @ flat).reshape(shares.shape)
        shares = np.outer(shares.sum(axis=1), shares.sum(axis=0)) / shares.sum() ** 2
    return shares


def _repeats(now: Moments) -> Floats:
    """How many times, after its first, each episode has had rows."""
    line = now.timeline
    return now.count((np.diff(line.times, prepend=0) > 0) & (np.diff(line.episode, prepend=-1) == 0))


def _likelihoods(
    rates: Floats, hazards: Floats, repeats: Floats, age: Floats, idle: Floats
) -> tuple[Floats, Floats]:
    """Of each history with its episode still alive, and with it gone, by rate and hazard, up to a factor."""
    either = rates[:, None] + hazards
    logs = repeats[:, None, None] * np.log(rates)[:, None] - either * (age - idle)[:, None, None]
    until_last, lasting = (
        np.exp(logs - logs.max(axis=(1, 2), keepdims=True)),
        np.exp(-either * idle[:, None, None]),
    )
    return until_last * lasting, until_last * hazards / either * (1 - lasting)
