"""Telling from a moment's random play that a simulator has too many states to list."""

import numpy as np

from valuefn.compiled.rng import fingerprints
from valuefn.core.seeds import derive, generator
from valuefn.envs.compiled_vector import TERMINATED
from valuefn.envs.snapshots import rows_of
from valuefn.envs.source import Source
from valuefn.envs.world import Twin
from valuefn.features.spaces import axes_of
from valuefn.online.starts import explored
from valuefn.scoring.arenas import TwinArena
from valuefn.scoring.policies import any_allowed

_CLIMBERS, _CLIMB = 64, 2000


def expected_states(twin: Twin, source: Source) -> int:
    """Chao's (1984) estimate, from the states that were met once and twice. It is seldom too high."""
    met = explored(TwinArena(twin, source.limit))
    counts = np.unique(fingerprints(met.states), return_counts=True)[1]
    once, twice = int(np.sum(counts == 1)), int(np.sum(counts == 2))
    return len(counts) + once * (once - 1) // (2 * twice + 2)


def grows_without_bound(twin: Twin, source: Source) -> bool:
    """Whether a number with no declared bound can be pushed ever further, as a queue or a stock can.

    Some copies each take a random step, and all move to where the furthest one has got.
    """
    unbounded = [j for j, axis in enumerate(axes_of(source.observation_space)) if not axis.bounded]
    if not unbounded:
        return False
    arena, rng = TwinArena(twin, None), generator(0, "climb")
    rows = np.arange(min(_CLIMBERS, arena.width))
    arena.start(derive(0, "climb"), 0, len(rows))
    origin, heights = arena.observations[0, unbounded], [0.0]
    for _ in range(_CLIMB):
        ended = arena.step(rows, any_allowed(arena.masks[rows], rng))[TERMINATED] > 0
        if ended.all():
            return False
        distances = np.abs(arena.observations[rows][:, unbounded] - origin).sum(axis=1)
        furthest = np.where(ended, -1, distances).argmax()
        arena.place(rows_of(arena.copies, np.full(len(rows), furthest)))
        heights.append(max(heights[-1], distances[furthest]))
    return heights[-1] > 1.5 * heights[_CLIMB // 2]
