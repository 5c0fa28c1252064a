"""Values up to a horizon: for each row, a target whose mean is what comes within that time."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.returns import Bounds
from valuefn.core.seeds import generator
from valuefn.logs.log import Log
from valuefn.logs.timeline import Timeline
from valuefn.logs.watch import Watch
from valuefn.survival.attrition import Attrition
from valuefn.survival.kaplan_meier import KaplanMeier
from valuefn.survival.outcomes import within_horizon
from valuefn.survival.outlook import Outlook
from valuefn.survival.payoff import Payoff
from valuefn.survival.strata import Strata

_LEAST_AT_RISK = 20
_FADED, _CLEAR = 0.05, 3.0
"""Rows have grown rarer if they have by this share, and by so many standard errors."""


def half_the_log(timeline: Timeline, watch: Watch) -> float:
    """The default horizon where no episode ends: half the time for which the longest was watched."""
    return _rounded(float((watch.until - timeline.began).max()) / 2)


def longest_seen(log: Log) -> float:
    """The default horizon for a time to go: as long as episodes are seen to end, while enough are at risk."""
    assert log.timeline
    lengths = log.timeline.between(log.timeline.last, log.watch.until).elapsed()
    watched = np.sort(lengths)[-min(_LEAST_AT_RISK, 1 + len(lengths) // 4)]
    return _rounded(float(min(watched, lengths[log.watch.finished].max())) or float(lengths.max()))


def fades(log: Log) -> bool:
    """Whether most episodes are open and their rows grow rarer, as if some had left without a word."""
    if not (line := log.timeline) or log.watch.moment is None or 2 * log.unfinished < log.count:
        return False
    first = line.began
    middle = (first + log.watch.until) / 2
    counted = (line.times > first[line.episode]) & ~log.watch.finished[line.episode]
    fewer = np.bincount(line.episode, counted * np.sign(middle[line.episode] - line.times))
    return bool(fewer.sum() > max(_FADED * counted.sum() / 2, _CLEAR * np.linalg.norm(fewer)))


def _rounded(span: float) -> float:
    """Down to two significant digits."""
    size = 10 ** (np.floor(np.log10(span or 1.0)) - 1)
    return float(f"{np.floor(span / size + 1e-9) * size:.2g}") or 1.0


def targets(log: Log, strata: Strata, payoff: Payoff, seed: int) -> tuple[Floats, Bounds, Outlook]:
    """Each step's target, the range of the returns that those stand for, and the outlook that was fitted."""
    line, data = log.timeline, log.data
    assert line
    now = line.at_states(data.state)
    if payoff.earned != "time":
        assert line.rewards is not None
        attrition = Attrition.of(
            line.between(line.last, log.watch.until), log.watch.finished, generator(seed, "attrition")
        )
        bounds = (0.0 if line.rewards.min() >= 0 else -np.inf, 0.0 if line.rewards.max() <= 0 else np.inf)
        return within_horizon(now, log.watch, payoff, attrition), bounds, Outlook(payoff, attrition=attrition)
    entries = np.zeros(len(data)) if (late := log.entries(data)) is None else late
    left = payoff.accrued(log.watch.until[now.episodes] - now.times + entries)
    ended, groups, values = (
        log.watch.finished[now.episodes],
        strata(data.states[data.state]),
        np.empty(len(data)),
    )
    for group in np.unique(groups):
        own = groups == group
        curve = KaplanMeier.of(left[own], ended[own], entries[own])
        values[own] = curve.pseudo_values(left[own], entries[own], payoff.limit)
    return values, (0.0, payoff.limit), Outlook(payoff)
