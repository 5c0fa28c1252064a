"""Steps that lead from moment to moment of an episode, so that the time between rows has states too."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.transitions import States, Transitions, Variable, no_actions
from valuefn.survival.payoff import Payoff

AT_ROW = -1.0
"""The idle time that stands for a row's own moment, at which its reward may be still to come."""


def subdivided(
    data: Transitions, payoff: Payoff, entries: Floats | None, count: int, rng: np.random.Generator
) -> Transitions:
    """A log's undiscounted steps, discounted and cut at so many moments drawn evenly from all its waits.

    Each state of the result is a row of the log's states, and how long that has been idle.
    """
    duration = np.zeros(len(data)) if data.duration is None else data.duration
    begins = np.zeros(len(data)) if entries is None else entries
    watched = np.cumsum(duration - begins)
    points = (np.arange(count) + rng.random(count))[: count * (watched[-1] > 0)] * watched[-1] / max(count, 1)
    inner = np.searchsorted(watched, points).clip(max=len(data) - 1)
    step = np.insert(np.arange(len(data)), inner + 1, inner)
    idle = np.insert(begins, inner + 1, (duration[inner] - (watched[inner] - points)).clip(min=0))
    last = np.roll(first := np.diff(step, prepend=-1) > 0, -1)
    lengths = (np.where(last, duration[step], np.roll(idle, -1)) - idle).clip(min=0)
    timed = payoff.earned == "time" and data.duration is not None
    reward = lengths if timed else data.reward[step] * (last if payoff.earned == "arrival" else first)
    silent = data.silent[step] & (data.duration is not None)
    boundary, discount = last & data.boundary[step], np.where(last, data.discount[step], 1.0)
    stops, following = np.flatnonzero(boundary & (discount > 0)), np.arange(len(step)) + ~boundary
    following[stops] = len(step) + np.arange(len(stops))
    rows = np.append(data.state[step], data.next_state[step[stops]])
    idle = np.append(
        np.where(first & (idle == 0), AT_ROW, idle), np.where(silent, duration[step], AT_ROW)[stops]
    )
    steps = Transitions(
        States((Variable("row"), Variable("@idle")), [rows, idle]),
        np.arange(len(step)),
        following,
        reward,
        discount,
        boundary,
        np.searchsorted(step, data.starts),
        no_actions(len(step)),
        duration=None if data.duration is None else lengths,
    )
    steps = payoff.by_time().discounted(steps)
    return steps.discounted(np.where(last & ~silent, payoff.row_discount, 1.0))
