"""The steady state of a task that never ends: its rate, and the warm-up before it.

The runs are independent, and each is summed in blocks. This is the method of replication and deletion (Law,
2015, chapter 9), with a paired test in place of reading Welch's plot.
"""

import numpy as np
from scipy.special import stdtrit

from valuefn.core.arrays import Floats

BLOCKS = 32
_WARM_UPS = (2, 4, 8, 16)
"""In blocks."""
_BY_CHANCE = 0.005
_NEGLIGIBLE = 1e-3
"""A drift of this share of the rate is ignored, however sure it is."""


def rates(rewards: Floats, durations: Floats) -> Floats:
    """A number for each run, whose mean is Σ rewards / Σ durations, and whose spread is that ratio's.

    They are the linear terms of the delta method.
    """
    if not (usual := durations.mean()):
        return np.full(len(rewards), np.nan)
    rate = rewards.mean() / usual
    return rate + (rewards - rate * durations) / usual


def warm_up(rewards: Floats, durations: Floats) -> tuple[int, bool]:
    """How many blocks to leave out, and whether the rest is steady. Both arrays are by run and by block.

    A warm-up is long enough if its second half cannot be told from the second half of the whole run.
    """

    def rates_of(blocks: slice) -> Floats:
        return rates(rewards[:, blocks].sum(axis=1), durations[:, blocks].sum(axis=1))

    late = rates_of(slice(BLOCKS // 2, None))
    drifting = [each for each in _WARM_UPS if _differ(rates_of(slice(each // 2, each)), late)]
    longest = max(drifting, default=1)
    return min(2 * longest, _WARM_UPS[-1]), longest < _WARM_UPS[-1]


def _differ(early: Floats, late: Floats) -> bool:
    if (count := len(early)) < 2:
        return False
    gaps = early - late
    margin = stdtrit(count - 1, 1 - _BY_CHANCE) * gaps.std(ddof=1) / np.sqrt(count)
    return bool(abs(gaps.mean()) > max(margin, _NEGLIGIBLE * abs(late.mean())))
