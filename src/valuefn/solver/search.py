"""Breadth-first search of a simulator's states, which writes each action's outcomes as a sparse row."""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import copy_into, inline, part, scalars, stepping, stepping_kernel
from valuefn.compiled.rng import mixed, scramble
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.envs.replaying import RESET
from valuefn.envs.simulated import Simulated
from valuefn.envs.snapshots import Snapshots, blank_snapshots
from valuefn.envs.world import discount_of
from valuefn.solver.outcomes import CONTINUOUS, CUT, FAILED, SOUND, Odometer, outcome

FULL = FAILED + 1
"""A status: there are more states than there is room for."""
_MOST_BOXES = 2**20
"""Of one step. A step with more outcomes is sampled."""
_PROBES, _FIRST_ROWS = 2**19, 64
"""Row k gets `_PROBES` / (k + `_FIRST_ROWS`) probes: many at first, while the cuts are still unknown."""
_KEPT_CUTS = 12
"""A step that needs a new cut forgets the old ones if they are more: its thresholds depend on the state."""
_CHUNK = 2**21
"""About how many steps one call takes."""


@part
class Found(NamedTuple):
    """The states so far, numbered in the order in which they were met."""

    states: Snapshots
    keys: Array
    numbers: Array
    """A hash table with open addressing: each slot's hash, and 1 more than its state's number."""
    size: Ints

    def number(self, twin: Simulated) -> int:
        """Of the twin's state, which is added if it is new. −1 if there is no room."""
        key = np.uint64(0)
        for each in twin.state:
            key = mixed(key, each)
        last = np.uint64(len(self.keys) - 1)
        slot = key & last
        while self.numbers[slot] and self.keys[slot] != key:
            slot = (slot + np.uint64(1)) & last
        if not self.numbers[slot] and self.size[0] < len(self.states.lengths):
            self.states.save(self.size[0], twin)
            self.size[0] += 1
            self.keys[slot], self.numbers[slot] = key, self.size[0]
        return self.numbers[slot] - 1


class Rows(NamedTuple):
    """Row 0 is the start. After it, each state has a row for each action."""

    lengths: Array
    means: Floats
    """By row: the reward, the duration, and each named number."""
    successors: Array
    chances: Floats
    """The entries of the latest rows, which the caller takes away."""
    places: Array
    """By state, its place among those entries, if it is in the present row."""
    now: Array
    """The present `row`, its `first` entry, and the number of `entries`."""


def blank_search(twin: Simulated, most: int) -> tuple[Found, Rows]:
    """With room for this many states."""
    slots, rows = 2 ** (2 * most).bit_length(), 1 + most * len(twin.seen.mask)
    found = Found(
        states=blank_snapshots(twin, most),
        keys=np.zeros(slots, np.uint64),
        numbers=np.zeros(slots, np.int32),
        size=np.zeros(1, np.int64),
    )
    return found, Rows(
        lengths=np.zeros(rows, np.int32),
        means=np.zeros((rows, 2 + len(twin.named))),
        successors=np.zeros(_CHUNK + most, np.int32),
        chances=np.zeros(_CHUNK + most),
        places=np.zeros(most, np.int32),
        now=scalars(row=np.int64, first=np.int64, entries=np.int64),
    )


@stepping_kernel
def search(odometer: Odometer, found: Found, rows: Rows, gamma: float, samples: int) -> int:
    """Write some more rows, from this many `samples` of each step or, with none, from all its outcomes."""
    twin, now, status = odometer.twin, rows.now[0], odometer.now[0]
    actions, pause = len(twin.seen.mask), twin.calls[0] + _CHUNK
    now["entries"] = status["status"] = 0
    while now["row"] <= found.size[0] * actions and twin.calls[0] < pause and status["status"] == SOUND:
        origin, request = divmod(now["row"] - 1, actions) if now["row"] else (0, RESET)
        now["first"] = now["entries"]
        if request == RESET or found.states.masks[origin, request]:
            discount = 1.0 if request == RESET else gamma
            if samples:
                _sample(odometer, found, rows, origin, request, discount, samples)
            else:
                _enumerate(odometer, found, rows, origin, request, discount)
        rows.lengths[now["row"]] = now["entries"] - now["first"]
        now["row"] += 1
    return int(status["status"])


@stepping
def _sample(
    odometer: Odometer, found: Found, rows: Rows, origin: int, request: int, gamma: float, samples: int
) -> None:
    """A state's actions share their draws."""
    twin = odometer.twin
    for sample in range(samples):
        twin.rng.state[0] = scramble(np.uint64((origin + (request != RESET)) * samples + sample))
        copy_into(twin.state, found.states.states[origin])
        if twin.unchecked(request):
            _add(odometer, found, rows, 1 / samples, gamma)
        else:
            odometer.now[0]["status"] = FAILED
            return


@stepping
def _enumerate(odometer: Odometer, found: Found, rows: Rows, origin: int, request: int, gamma: float) -> None:
    now, status = rows.now[0], odometer.now[0]
    probes, boxes, fresh = max(_PROBES / (now["row"] + _FIRST_ROWS), 1.0), 0, False
    odometer.begin()
    while True:
        chance = outcome(odometer, found.states.states[origin], request, probes)
        boxes += 1
        if status["status"] == CUT:
            if not fresh and odometer.counts.sum() > _KEPT_CUTS:
                odometer.forget_cuts()
            fresh = True
            now["entries"] = now["first"]
            rows.means[now["row"]] = 0.0
            odometer.begin()
            continue
        if boxes > _MOST_BOXES:
            status["status"] = CONTINUOUS
        if status["status"] == SOUND:
            _add(odometer, found, rows, chance, gamma)
        if status["status"] != SOUND or not odometer.turn():
            return


@inline
def _add(odometer: Odometer, found: Found, rows: Rows, chance: float, gamma: float) -> None:
    """Add the twin's outcome to the present row."""
    twin, now = odometer.twin, rows.now[0]
    step, means = twin.result(), rows.means[now["row"]]
    means[0] += chance * step.reward
    means[1] += chance * step.duration
    for j in range(len(twin.named)):
        means[2 + j] += chance * twin.named[j]
    if step.terminated:
        return
    successor = found.number(twin)
    if successor < 0:
        odometer.now[0]["status"] = FULL
        return
    place = rows.places[successor]
    if not (now["first"] <= place < now["entries"] and rows.successors[place] == successor):
        place = rows.places[successor] = now["entries"]
        rows.successors[place], rows.chances[place] = successor, 0.0
        now["entries"] += 1
    rows.chances[place] += chance * discount_of(step, gamma)
