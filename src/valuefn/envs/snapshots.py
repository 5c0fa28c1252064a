"""Saving a compiled simulation in the middle of an episode, and going back to it."""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import copy_into, part
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.envs.world import Twin

PRACTICE_STEPS = 16
"""The most steps that are played from an exploring start."""


@part
class Snapshots(NamedTuple):
    """Moments of a twin, one a row."""

    states: Array
    observations: Floats
    masks: Bools
    bits: Array
    """The state of the generator."""
    lengths: Ints
    """The steps that the episode has taken, which the caller counts."""

    def save(self, row: int, twin: Twin) -> None:
        copy_into(self.states[row], twin.state)
        copy_into(self.observations[row], twin.seen.observation)
        copy_into(self.masks[row], twin.seen.mask)
        self.bits[row] = twin.rng.state[0]

    def restore(self, row: int, twin: Twin) -> None:
        """The same actions then lead to the same steps as they did after `save`."""
        self.place(row, twin)
        twin.rng.state[0] = self.bits[row]

    def place(self, row: int, twin: Twin) -> None:
        """Put the twin in a saved state, and let it keep its own draws."""
        copy_into(twin.state, self.states[row])
        copy_into(twin.seen.observation, self.observations[row])
        copy_into(twin.seen.mask, self.masks[row])

    def place_any(self, twin: Twin) -> int:
        """`place` a row that the twin draws. Returns the length of its episode."""
        row = twin.rng.below(len(self.lengths))
        self.place(row, twin)
        return self.lengths[row]


def blank_snapshots(twin: Twin, count: int) -> Snapshots:
    return Snapshots(
        states=np.zeros((count, len(twin.state)), twin.state.dtype),
        observations=np.zeros((count, len(twin.seen.observation))),
        masks=np.ones((count, len(twin.seen.mask)), bool),
        bits=np.zeros(count, np.uint64),
        lengths=np.zeros(count, np.int64),
    )


def rows_of(snapshots: Snapshots, rows: Ints) -> Snapshots:
    return Snapshots._make(column[rows] for column in snapshots)
