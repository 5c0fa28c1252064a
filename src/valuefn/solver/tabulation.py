"""A compiled simulator as a table of states, chances and mean rewards."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from valuefn.compiled import marks
from valuefn.compiled.rng import fingerprints
from valuefn.core.arrays import Array, Floats
from valuefn.core.seeds import derive, generator
from valuefn.envs.compiled_vector import TERMINATED
from valuefn.envs.simulated import Simulated
from valuefn.envs.snapshots import Snapshots, rows_of
from valuefn.errors import InputError
from valuefn.scoring.arenas import TwinArena
from valuefn.solver.outcomes import CONTINUOUS, FAILED, SOUND, odometer
from valuefn.solver.search import FULL, blank_search, search

MOST_STATES = 1_000_000
_MOST_NUMBERS = 2**24
"""In the states, and in the table of their action values."""
_MOST_OUTCOMES = 2**26
_LEAST_SAMPLES, _MOST_SAMPLES = 10_000, 2**20
_CHECKED_WAVES = 32


class NotSmall(InputError):
    """A simulator cannot be solved exactly, for this reason."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The simulator cannot be solved exactly: {reason}. Use train, with no --method.")


class _Continuous(Exception):
    """The outcomes of a step cannot be listed."""


def most_states(twin: Simulated) -> int:
    widest = max(len(twin.state), len(twin.seen.observation), len(twin.seen.mask))
    return min(MOST_STATES, _MOST_NUMBERS // widest)


@dataclass(frozen=True)
class Tabulation:
    states: Snapshots
    """All that can be reached."""
    start: Floats
    moves: csr_array
    """By state and action, the chance of each next state, times any discount."""
    means: Floats
    """By state and action: the reward, the duration, and each named number."""
    samples: int
    """Of each step. 0 if its outcomes were enumerated."""
    steps: int
    """Of the simulator, that it took to make."""

    @property
    def ends(self) -> bool:
        """Whether any step can terminate. The table must hold no discount."""
        return bool((self.moves.sum(axis=1)[self.states.masks.ravel()] < 1 - 1e-10).any())

    @classmethod
    def of(cls, twin: Simulated, gamma: float, most_steps: int, expected: int) -> Self:
        """`expected` is about how many states there are, which decides how often a step can be sampled."""
        try:
            listed = cls._searched(twin, gamma, most_steps, samples=0)
            if listed._agrees_with(twin):
                return listed
        except _Continuous:
            pass
        samples = min(most_steps // (4 * expected * len(twin.seen.mask)), _MOST_SAMPLES)
        if samples < _LEAST_SAMPLES:
            raise NotSmall("its draws are continuous, and it has too many states to sample each")
        sampled = cls._searched(twin, gamma, most_steps, samples)
        sampled._agrees_with(twin)  # a rare outcome may be missing, but compiled code must match the Python
        return sampled

    @classmethod
    def _searched(cls, twin: Simulated, gamma: float, most_steps: int, samples: int) -> Self:
        most, actions, began = most_states(twin), len(twin.seen.mask), int(twin.calls[0])
        lister, (found, rows) = odometer(twin), blank_search(twin, most)
        if samples:
            lister = lister._replace(twin=lister.twin._replace(bit_generator=twin.bit_generator))
        now, successors, chances = rows.now[0], list[Array](), list[Floats]()
        try:
            while now["row"] <= found.size[0] * actions:
                _check(search(lister, found, rows, float(gamma), samples), most)
                successors.append(rows.successors[: now["entries"]].copy())
                chances.append(rows.chances[: now["entries"]].copy())
                if twin.calls[0] - began > most_steps or sum(map(len, chances)) > _MOST_OUTCOMES:
                    raise NotSmall(f"its {found.size[0]:,} or more states have too many outcomes")
        finally:
            marks.forget_branches()  # Python has not checked those that the search took first
        count = int(found.size[0])
        ends = rows.lengths[: now["row"]].cumsum(dtype=np.int32)
        targets, weights, first = _joined(successors), _joined(chances), ends[0]
        return cls(
            states=rows_of(found.states, np.arange(count)),
            start=np.bincount(targets[:first], weights[:first], count).astype(float),
            moves=csr_array((weights[first:], targets[first:], ends - first), shape=(count * actions, count)),
            means=rows.means[1 : now["row"]].reshape(count, actions, -1),
            samples=samples,
            steps=int(twin.calls[0]) - began,
        )

    def _agrees_with(self, twin: Simulated) -> bool:
        """Whether ordinary steps, which Python checks, reach only the states that are listed for them."""
        arena, rng, agrees = TwinArena(twin, None), generator(0, "tabulation"), True
        keys, pairs = fingerprints(self.states.states), np.flatnonzero(self.states.masks)
        for wave in range(_CHECKED_WAVES):
            drawn = rng.choice(pairs, arena.width)
            origins, actions = np.divmod(drawn, self.states.masks.shape[1])
            arena.start(derive(0, "tabulation", wave), 0, arena.width)
            arena.place(rows_of(self.states, origins))
            ended = arena.step(np.arange(arena.width), actions)[TERMINATED] > 0
            listed = self.moves[drawn].tocoo()
            met = keys[listed.col] == fingerprints(arena.copies.states)[listed.row]
            agrees &= bool((ended | (np.bincount(listed.row, met, arena.width) > 0)).all())
        return agrees


def _check(status: int, most: int) -> None:
    if status == CONTINUOUS:
        raise _Continuous
    if status == FULL:
        raise NotSmall(f"it can reach over {most:,} states")
    if status == FAILED:
        raise NotSmall("a step fails, or needs Python, in some state that it can reach")
    assert status == SOUND


def _joined(parts: list[Array]) -> Array:
    """The parts end to end. Each is dropped once it is copied, which halves the memory."""
    whole, end = np.empty(sum(map(len, parts)), parts[0].dtype), 0
    while parts:
        part = parts.pop(0)
        whole[end : end + len(part)] = part
        end += len(part)
    return whole
