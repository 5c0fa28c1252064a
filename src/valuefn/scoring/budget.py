"""How much a score may play."""

import math
from dataclasses import dataclass

from valuefn.core.arrays import NEVER, Ints

PRECISION = 0.005
"""Half the width of a settled score's interval, as a share of the score. It resolves a difference of 1%."""
_ENOUGH = 20
"""Episodes, for which `spare` steps are worth taking."""


@dataclass(frozen=True)
class Budget:
    """Episodes are played until `steps` are used, but for `least` and `most` episodes."""

    steps: int
    least: int = 1
    most: int = NEVER
    spare: int = 0
    """Play goes on to this many steps while the episodes are few."""
    runs: int = 1
    """In a task that never ends, the runs that share the steps."""
    strict: bool = False
    """Whether `steps` is never passed, even to finish an episode."""
    ceiling: int = 0
    """Play goes on to this many steps while the score is not settled."""

    def wanted(self, lengths: Ints, limit: int) -> int:
        """How many more episodes to play, after some of these `lengths`, if none passes `limit`."""
        done, taken = len(lengths), int(lengths.sum())
        if self.strict:
            safe = min(limit, 2 * int(lengths.max())) if done else limit
            more = (self.steps - taken) // safe
        else:
            typical = taken / done if done else limit
            more = math.ceil((self.steps - taken) / typical)
            more = max(more, min(_ENOUGH - done, math.ceil((self.spare - taken) / typical)))
        return max(min(max(more, self.least - done), self.most - done), 0)


def settled(quick: bool, episodes: int | None = None) -> Budget:
    """Enough play in a compiled simulator to settle a difference of 1%, or else this many episodes or runs.

    A policy that is not `quick` takes some microseconds a step, and gets a sixteenth of the steps.
    """
    ceiling = 2**24 if quick else 2**20
    if episodes:
        return Budget(4096 * episodes, least=episodes, most=episodes, runs=episodes, ceiling=ceiling)
    return Budget(ceiling // 32, least=32, most=2**18, runs=256 if quick else 32, ceiling=ceiling)
