"""A forecast: the distribution of what is to come after a landmark, as a mixture of its members'."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.intervals import jackknife_margin
from valuefn.core.validation import in_threads
from valuefn.forecast.ahead import Ahead
from valuefn.forecast.design import Design
from valuefn.forecast.landmarks import Landmarks
from valuefn.forecast.member import Member
from valuefn.survival.payoff import Payoff

_CHUNK = 1024
_DETERMINED = 0.25
"""A mean is determined if at most this share of it is extrapolated, and half this share never ends."""


class Summary(NamedTuple):
    """Some numbers for each landmark."""

    means: Floats
    """One column a member. Each left out a fold of the episodes, so the jackknife gives an interval."""
    never: Floats
    """The chance that the episode never ends."""
    outlasting: Floats
    """The chance that it lasts beyond the horizon or, if there is none, for ever."""
    extrapolated: Floats
    """The share of the time left that lies beyond any that the log watched."""

    def margins(self) -> Floats:
        """Half the width of each mean's 95% interval. Its extrapolated part may be off by half besides."""
        return np.hypot(jackknife_margin(self.means), self.extrapolated * self.means.mean(axis=1) / 2)

    def pooled(self) -> "Summary":
        """Of the mean over the landmarks."""
        return Summary(*(each.mean(axis=0, keepdims=True) for each in self))

    def determined(self, payoff: Payoff) -> Bools:
        """Whether the log determines each mean time left."""
        limited = bool(payoff.horizon or payoff.per)
        return (self.extrapolated <= _DETERMINED) & (limited | (self.never <= _DETERMINED / 2))

    def whole(self, payoff: Payoff) -> Bools:
        """Whether each mean is determined, and neither discounted nor cut short by the horizon."""
        cut = self.outlasting > _DETERMINED / 10 if payoff.horizon else bool(payoff.per)
        return self.determined(payoff) & np.logical_not(cut)


@dataclass(frozen=True)
class Forecast:
    design: Design
    members: Sequence[Member]

    @property
    def cures(self) -> bool:
        """Whether some episodes never end, although others do."""
        return any(each.table and each.table.cures for each in self.members)

    def within(self, horizon: float) -> Self:
        """The same forecast, for what comes within another time."""
        return replace(self, design=replace(self.design, payoff=replace(self.design.payoff, horizon=horizon)))

    def summary(self, at: Landmarks) -> Summary:
        def of(ahead: Ahead, _: slice) -> Floats:
            return np.column_stack(
                [ahead.means, ahead.alive[:, -1], ahead.outlasting(), ahead.extrapolated()]
            )

        found = self.read(at, of)
        return Summary(found[:, :-3], *found[:, -3:].T)

    def means(self, at: Landmarks) -> Floats:
        return self.read(at, lambda ahead, _: ahead.means).mean(axis=1)

    def quantiles(self, at: Landmarks, levels: Floats, means: Floats | None = None) -> Floats:
        """One column a level. Each landmark may have levels of its own, and a mean unless that is NaN."""
        levels = np.broadcast_to(levels, (len(at), levels.shape[-1]))
        return self.read(at, lambda ahead, part: ahead.quantiles(levels[part], _part(means, part)))

    def chances(self, at: Landmarks, span: float, means: Floats | None = None) -> Floats:
        """The chance of ending within a span of time."""
        return self.read(at, lambda ahead, part: ahead.chances(span, _part(means, part)))

    def read(self, at: Landmarks, reading: Callable[[Ahead, slice], Floats]) -> Floats:
        """What `reading` makes of each chunk of the landmarks."""

        def of(part: slice) -> Floats:
            return reading(Ahead(self.design, self.members, at.take(part)), part)

        parts = list(chunks(len(at) or 1, _CHUNK))
        return np.concatenate(in_threads(of, parts)) if parts[1:] else of(parts[0])

    def bundle(self) -> Bundle:
        members = {f"member{k}": member.bundle() for k, member in enumerate(self.members)}
        return Bundle({"members": len(members)}).joined(design=self.design.bundle(), **members)

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        members = [Member.open(bundle.part(f"member{k}")) for k in range(bundle.data["members"])]
        return cls(Design.open(bundle.part("design")), members)


def _part(values: Floats | None, part: slice) -> Floats | None:
    return None if values is None else values[part]
