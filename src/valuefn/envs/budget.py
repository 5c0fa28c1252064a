"""How many steps probes and evaluations may take in Python, where each step is dear."""

from valuefn.core.arrays import NEVER
from valuefn.envs.source import Source


def affordable(steps: int | None) -> int:
    """The steps that a probe may take, in a run of this length. A run makes at most three."""
    return 150 + steps // 20 if steps else NEVER


def allowance(period: int) -> int:
    """The steps that one evaluation may take, when evaluations come `period` steps apart."""
    return period // 6 + 1


def spaced(period: int, source: Source) -> int:
    """The steps between evaluations: `period`, or enough for each to hold two whole episodes."""
    return max(period, 12 * (source.limit or 0))
