"""Exploring starts: states that a simulator can reach, whether or not a good policy goes there."""

import numpy as np

from valuefn.compiled.rng import fingerprints
from valuefn.core.arrays import Floats, Ints
from valuefn.core.seeds import derive
from valuefn.envs.snapshots import PRACTICE_STEPS, Snapshots, rows_of
from valuefn.envs.source import Source
from valuefn.envs.world import Twin
from valuefn.errors import InputError, Mismatch
from valuefn.features.inputs import Axes
from valuefn.features.spaces import axes_of
from valuefn.scoring.arenas import Arena, TwinArena
from valuefn.scoring.play import rounds
from valuefn.scoring.policies import Policy, any_allowed

_STEPS, _LENGTH = 200_000, 250
"""Of the search in all, and of each of its episodes."""
_HOLDS = np.array([1, 4, 16, 64, np.inf])
"""The copies repeat each action this many times on average."""
_EARLY = 20
"""An unbounded input keeps to the range that it has in an episode's first steps."""
_CELLS = 16
"""Along each continuous input. Each cell gives one start."""
_MOST_NUMBERS = 2**23


class _Persistent(Policy):
    """Random actions, which each copy repeats for a time of its own."""

    def begin(self, seed: int, first: int, count: int) -> None:
        super().begin(seed, first, count)
        self._held = np.full(count, -1)

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Ints:
        held, masks = self._held[rows], arena.masks[rows]
        kept = self.rng.random(len(rows)) * _HOLDS[rows % len(_HOLDS)] >= 1
        kept &= (held >= 0) & masks[np.arange(len(rows)), held]
        self._held[rows] = np.where(kept, held, any_allowed(masks, self.rng))
        return self._held[rows]


class _Noting(_Persistent):
    def __init__(self) -> None:
        self.met: list[Snapshots] = []

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Ints:
        assert isinstance(arena, TwinArena)
        self.met.append(rows_of(arena.copies, rows))
        return super().choose(arena, rows, rewards)


def reachable(twin: Twin, source: Source) -> Snapshots | None:
    """One state from each cell that random play reaches.

    None if play from them breaks the simulator, as when a queue outgrows its space.
    """
    arena = TwinArena(twin, source.limit)
    try:
        met = explored(arena)
        axes = axes_of(source.observation_space)
        starts = rows_of(
            met, _one_in_each_cell(met.observations, axes, met.observations[met.lengths < _EARLY])
        )
        for first in range(0, _STEPS // PRACTICE_STEPS, arena.width):
            wave = range(first, first + arena.width)
            placed = rows_of(starts, np.array(wave) % len(starts.lengths))
            for _ in rounds(_Persistent(), arena, derive(0, "trial"), wave, PRACTICE_STEPS, starts=placed):
                pass
    except Mismatch:
        raise
    except InputError:
        return None
    return starts


def explored(arena: TwinArena) -> Snapshots:
    """The states in which persistent random play took its actions."""
    size = sum(column[0].size for column in arena.copies)
    steps = min(_STEPS, _MOST_NUMBERS // size)
    width = int(np.clip(steps // _LENGTH, 1, arena.width))
    policy, first, taken = _Noting(), 0, 0
    while taken < steps:
        played = rounds(policy, arena, derive(0, "starts"), range(first, first + width), _LENGTH)
        taken += sum(len(each.rows) for each in played)
        first += width
    return Snapshots._make(map(np.concatenate, zip(*policy.met, strict=True)))


def _one_in_each_cell(observations: Floats, axes: Axes, early: Floats) -> Ints:
    """The row of the first observation in each cell of the space."""
    bounded, levels = np.array([(axis.bounded, axis.levels) for axis in axes]).T
    low = np.where(bounded, [axis.low for axis in axes], early.min(axis=0))
    high = np.where(bounded, [axis.high for axis in axes], early.max(axis=0))
    inside = ((low <= observations) & (observations <= high)).all(axis=1)
    rows = np.flatnonzero(inside) if inside.any() else np.arange(len(observations))
    widths = np.where((levels > 0) | (high == low), 1.0, (high - low) / _CELLS)
    return rows[np.unique(fingerprints((observations[rows] - low) // widths), return_index=True)[1]]
