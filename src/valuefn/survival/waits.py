"""What silence is worth: how a state's value changes as its wait for the next row goes on.

In each stratum the waits have a Kaplan–Meier distribution, and each ending brings its own next state. That
gives m(u), the mean value to come after a silence of u, as in a Markov renewal process.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Transitions
from valuefn.survival.kaplan_meier import KaplanMeier
from valuefn.survival.payoff import Payoff
from valuefn.survival.strata import Strata

_KNOTS = 48
_TAIL_POINTS = -np.log(1 - (np.arange(32) + 0.5) / 32)
_TAIL_POINTS /= _TAIL_POINTS.mean()
"""Equally likely lengths of an exponential wait with mean 1."""
_TAIL_ENDINGS = 30
"""So many of the longest waits that ended show what follows a longer one."""
_SOME_TAIL, _LONGER = 0.02, 1.3
"""If this share of a stratum's waits outlasts its watch, it borrows from any watched so much longer."""


class Stratum(NamedTuple):
    steps: Ints
    waits: KaplanMeier


def stratified(
    data: Transitions, strata: Ints, entries: Floats | None = None
) -> Iterator[tuple[int, Stratum]]:
    """The distribution of waits in each stratum that has any."""
    order = np.argsort(strata, kind="stable")
    for steps in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        yield int(strata[steps[0]]), _stratum(data, steps, entries)


def _stratum(data: Transitions, steps: Ints, entries: Floats | None) -> Stratum:
    assert data.duration is not None
    late = None if entries is None else entries[steps]
    return Stratum(steps, KaplanMeier.of(data.duration[steps], ~data.silent[steps], late))


@dataclass(frozen=True)
class Waits:
    strata: Strata
    idle: Floats
    worth: Floats
    """This and `idle` have a row a stratum: m(u), and the points u at which it is known."""
    paid: Floats
    """The mean reward on leaving a row, which a row's value holds and a later moment's does not."""

    @classmethod
    def of(
        cls,
        strata: Strata,
        data: Transitions,
        next_values: Floats,
        payoff: Payoff,
        entries: Floats | None = None,
    ) -> Self:
        """From a log's undiscounted steps, and the value of the state that each leads to."""
        onward = payoff.row_discount * data.discount * next_values + data.reward * (
            payoff.earned == "arrival"
        )
        groups, ended = strata(data.states[data.state]), ~data.silent
        found = dict(stratified(data, groups, entries))

        @cache
        def pooled(members: tuple[int, ...]) -> Stratum:
            return _stratum(data, np.flatnonzero(np.isin(groups, members)), entries)

        def extended(group: int) -> Stratum:
            """The waits of a new kind of state are all young, and older kinds show how such waits go on."""
            assert data.duration is not None
            steps, waits = found.get(group) or pooled(tuple(range(strata.count)))
            for others, longer in (
                pooled(tuple(each)) for each in strata.relatives(group) if waits.tail > _SOME_TAIL
            ):
                if longer.limit > _LONGER * waits.limit:
                    return Stratum(np.append(steps, others), waits.extended(longer, data.duration[steps]))
            return Stratum(steps, waits)

        usual = float(onward[ended].mean()) if ended.any() else 0.0
        own = [extended(group) for group in range(strata.count)]
        idle, worth = zip(
            *(_curve(each.waits, onward[each.steps], usual, payoff) for each in own), strict=True
        )
        paid = np.array([data.reward[found.get(k, each).steps].mean() for k, each in enumerate(own)])
        return cls(strata, np.array(idle), np.array(worth), paid * (payoff.earned == "leaving"))

    def after(self, states: Floats, values: Floats, idle: Floats) -> Floats:
        """These states' values, once their rows' own rewards are paid and they have been idle so long."""
        groups = self.strata(states)
        first, now, rest = self.worth[groups, 0], self._at(groups, idle), values - self.paid[groups]
        share, extra = _split(first, now)
        return (
            share * rest + extra + (1 - share) * np.sign(first) * (np.abs(rest) - np.abs(first)).clip(min=0)
        )

    def completed(self, data: Transitions, payoff: Payoff, entries: Floats | None = None) -> Transitions:
        """A log's steps, discounted, in which each silence bootstraps from its state by what it has shown.

        A wait that was entered late is made to stand for a whole one.
        """
        assert data.duration is not None
        silent, steps = np.flatnonzero(data.silent), payoff.discounted(data)
        groups, reward, discount = (
            self.strata(data.states[data.state[silent]]),
            steps.reward.copy(),
            steps.discount.copy(),
        )
        share, extra = _split(self.worth[groups, 0], self._at(groups, data.duration[silent]))
        reward[silent] += discount[silent] * (
            extra - share * data.reward[silent] * (payoff.earned == "leaving")
        )
        discount[silent] *= share
        if entries is not None:
            groups = self.strata(data.states[data.state])
            reward += self.worth[groups, 0] - self._at(groups, entries) - entries
        return replace(steps, reward=reward, discount=discount)

    def _at(self, groups: Ints, idle: Floats) -> Floats:
        values = np.empty(len(idle))
        for group in np.unique(groups):
            own = groups == group
            values[own] = np.interp(idle[own], self.idle[group], self.worth[group])
        return values

    def bundle(self) -> Bundle:
        return Bundle({}, {"idle": self.idle, "worth": self.worth, "paid": self.paid}).joined(
            strata=self.strata.bundle()
        )

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(
            Strata.open(bundle.part("strata")), *(bundle.arrays[name] for name in ("idle", "worth", "paid"))
        )


def imputed(data: Transitions, strata: Ints, payoff: Payoff, rng: np.random.Generator) -> Transitions:
    """A log's undiscounted steps, in which each silence ends as a longer wait of its stratum did.

    With actions a silence cannot bootstrap from its own state, where the policy would choose again.
    """
    assert data.duration is not None
    duration, discount, reward = data.duration.copy(), data.discount.copy(), data.reward.copy()
    next_state = data.next_state.copy()
    for _, (steps, waits) in stratified(data, strata):
        silent, donors = steps[data.silent[steps]], steps[waits.events]
        idle, donors = duration[silent], donors if len(donors) else np.flatnonzero(~data.silent)
        lasting = waits.survival(idle).clip(min=1e-300)
        drawn = np.searchsorted(np.cumsum(waits.masses), 1 - lasting * rng.random(len(silent)))
        late = len(donors) - 1 - rng.integers(min(_TAIL_ENDINGS, len(donors)), size=len(silent))
        donor = donors[np.where(drawn < len(waits.events), drawn, late)]
        left = (waits.mean() - waits.restricted_mean(idle)) / lasting
        duration[silent] += np.where(idle < waits.limit, left, waits.tail_mean)
        next_state[silent], discount[silent] = data.next_state[donor], data.discount[donor]
        reward[silent] = {"time": duration[silent], "arrival": reward[donor]}.get(
            payoff.earned, reward[silent]
        )
    return replace(data, duration=duration, next_state=next_state, discount=discount, reward=reward)


def _curve(waits: KaplanMeier, onward: Floats, usual: float, payoff: Payoff) -> tuple[Floats, Floats]:
    """Some lengths of silence, and m at each."""
    onward, edge = onward[waits.events], waits.limit if waits.tail else waits.limit * (1 - 1e-9)
    quantiles = np.interp(np.linspace(0, 1, _KNOTS // 2), np.cumsum([0, *waits.masses]), [0, *waits.times])
    idle = np.sort(np.concatenate([quantiles, np.linspace(0, edge, _KNOTS // 2)]).clip(max=edge))
    late, worth = np.array(onward[-_TAIL_ENDINGS:].mean() if len(onward) else usual), []
    for u in idle.tolist():
        first = np.searchsorted(waits.times, u, "right") if u else 0
        ending = waits.masses[first:] @ payoff.worth(waits.times[first:] - u, onward[first:])
        lasting = payoff.worth(waits.limit - u + waits.tail_mean * _TAIL_POINTS, late).mean()
        worth.append((ending + waits.tail * lasting) / (waits.masses[first:].sum() + waits.tail or 1.0))
    return idle, np.array(worth)


def _split(first: Floats, now: Floats) -> tuple[Floats, Floats]:
    """m(u) as a share of m(0), at most 1, and what is left over."""
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.where((now * first > 0) & (np.abs(now) < np.abs(first)), now / first, 1.0)
    return share, now - share * first
