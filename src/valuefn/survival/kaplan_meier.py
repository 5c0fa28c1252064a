"""The Kaplan–Meier estimate of a duration's distribution, from right-censored and left-truncated samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints

_LEAST_AT_RISK = 5
_LEAST_EVENTS = 30
_PRIOR_EVENTS = 3.0
"""A ratio of hazards is shrunk toward 1 as if by so many endings."""
_LONGEST_TAIL = 3.0
"""The tail's mean is at most this many times the longest duration watched."""
_CHANGE, _CLEAR = 0.1, 2.7
"""A hazard has changed if it differs by this share, and by so many standard errors."""


@dataclass(frozen=True)
class KaplanMeier:
    """Beyond `limit`, where too few were watched to say more, the hazard is constant."""

    events: Ints
    """The samples that ended by `limit`, in order of their durations."""
    times: Floats
    masses: Floats
    """This and `times` have an entry for each of `events`."""
    at_risk: Floats
    limit: float
    tail: float
    """The chance of lasting beyond `limit`."""
    tail_mean: float
    """The mean time left there."""

    @classmethod
    def of(cls, durations: Floats, ended: Bools, entries: Floats | None = None) -> Self:
        """A sample is at risk from just after its entry to its duration."""
        entries = np.zeros(len(durations)) if entries is None else entries
        order = np.lexsort((~ended, durations))
        ranked, late = durations[order], np.sort(entries[entries > 0])
        at_risk = len(order) - np.arange(len(order)) - (len(late) - np.searchsorted(late, ranked, "left"))
        censored_late = not ended[order[-_LEAST_AT_RISK:]].all()
        limit = float(ranked[max(len(order) - _LEAST_AT_RISK, len(order) // 2) if censored_late else -1])
        kept = ended[order] & (ranked <= limit)
        at_risk = np.maximum(
            at_risk[kept],
            1.0 if not len(late) else np.minimum(_LEAST_AT_RISK, (len(order) - np.arange(len(order)))[kept]),
        )
        surviving = np.append(1.0, np.cumprod(1 - 1 / at_risk))
        tail = _tail(durations, ended, entries) if surviving[-1] > 0 else 0.0
        return cls(order[kept], ranked[kept], -np.diff(surviving), at_risk, limit, float(surviving[-1]), tail)

    def extended(self, other: Self, durations: Floats) -> Self:
        """Beyond `limit`, with the hazard of other samples that were watched for longer, in proportion.

        The ratio is that of the endings among these `durations`, in the later half of their range, to those
        that the other's hazard gives. The other's `events` are numbered on from these samples.
        """
        risks, later = np.append(0.0, np.cumsum(1 / other.at_risk)), other.times > self.limit
        until, since = (
            risks[np.searchsorted(other.times, t, "right")]
            for t in (durations.clip(max=self.limit), self.limit / 2)
        )
        expected = (until - since).clip(min=0).sum()
        ratio = (np.count_nonzero(self.times > self.limit / 2) + _PRIOR_EVENTS) / (expected + _PRIOR_EVENTS)
        surviving = self.tail * np.append(1.0, np.cumprod((1 - 1 / other.at_risk[later]) ** ratio))
        return type(self)(
            np.append(self.events, len(durations) + other.events[later]),
            np.append(self.times, other.times[later]),
            np.append(self.masses, -np.diff(surviving)),
            np.append(self.at_risk, other.at_risk[later]),
            other.limit,
            float(surviving[-1]),
            min(other.tail_mean / ratio, _LONGEST_TAIL * other.limit),
        )

    def survival(self, times: Floats) -> Floats:
        """The chance of lasting longer than each of these."""
        steps = np.append(np.cumsum(self.masses[::-1])[::-1], 0.0)[
            np.searchsorted(self.times, times, "right")
        ]
        return steps + self.tail * np.exp(-(times - self.limit).clip(min=0) / (self.tail_mean or 1.0))

    def mean(self) -> float:
        return float(self.restricted_mean(np.array(1e300)))

    def restricted_mean(self, horizon: Floats) -> Floats:
        """The mean of the duration or the horizon, whichever is less: the area under the curve up to it."""
        count = np.searchsorted(self.times, horizon, "right")
        ended, lasting = (
            np.append(0, np.cumsum(self.masses * self.times))[count],
            np.append(0, np.cumsum(self.masses))[count],
        )
        beyond = -self.tail_mean * np.expm1(-(horizon - self.limit).clip(min=0) / (self.tail_mean or 1.0))
        return ended + (1 - lasting).clip(min=0) * np.minimum(horizon, self.limit) + self.tail * beyond


def _tail(durations: Floats, ended: Bools, entries: Floats) -> float:
    """The mean time left in the tail.

    It is the time at risk for each ending, since the last quarter of the endings began or, if the hazard is
    changing, since the last few did.
    """
    ends, longest = np.sort(durations[ended]), _LONGEST_TAIL * float(durations.max())
    if len(ends) < 2:
        return longest

    def exposure(events: int) -> tuple[float, int]:
        start = ends[-events - 1] if events < len(ends) else 0.0
        return float((durations - np.maximum(entries, start)).clip(min=0).sum()), max(
            int((ends > start).sum()), 1
        )

    def differs(events: int) -> float:
        """The log ratio of the last quarter's hazard to that of so many before, if it is clear."""
        both, counts = exposure(quarter + events)
        ratio = (
            np.log((both - late) * count / (late * (counts - count)))
            if both > late > 0 and counts > count
            else 0.0
        )
        return float(
            ratio * (abs(ratio) > max(_CHANGE, _CLEAR * np.sqrt(1 / count + 1 / max(counts - count, 1))))
        )

    late, count = exposure(quarter := max(_LEAST_EVENTS, len(ends) // 4))
    change = differs(quarter) or differs(len(ends))
    late, count = exposure(max(_LEAST_EVENTS, len(ends) // 30)) if change else (late, count)
    return min(late / count, longest)
