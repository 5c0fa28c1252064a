"""The replay memory."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Array, Arrays, Bools, Ints
from valuefn.core.bundle import nest, under
from valuefn.neural.frames import Frames, bytes_a_step
from valuefn.neural.inputs import VECTOR, Inputs

_LARGEST_RAW = 1024
"""Images of up to this many bytes are not worth compressing."""


class Transitions(NamedTuple):
    """Steps, or runs of steps folded into one. Each field has a row for each."""

    before: Mapping[str, Any]
    action: Any
    reward: Any
    discount: Any
    """What the value of `after` is worth. It is zero at termination, and only there."""
    after: Mapping[str, Any]
    allowed: Any
    """The actions open in `after`."""


class Replay:
    """A ring of the latest transitions, added one a lane at a time.

    Each keeps both of its own states, so none borrows from another episode or across the write position.
    For large images, those states are only the numbers of frames, which are shared.
    """

    def __init__(self, inputs: Inputs, actions: int, lanes: int, capacity: int) -> None:
        self._lanes, self._capacity = lanes, -(-capacity // lanes) * lanes
        self._added = 0
        self._frames = {name: Frames(inputs.pictures[name], lanes) for name in _compressed(inputs)}
        fields = _fields(inputs, actions)
        self._ring = {
            name: np.zeros((self._capacity, *shape), kind) for name, (shape, kind) in fields.items()
        }
        self._states = list(under("before", self._ring))

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    @property
    def nbytes(self) -> int:
        """The memory that its contents take."""
        frames = sum(frames.nbytes for frames in self._frames.values())
        return frames + sum(column[: len(self)].nbytes for column in self._ring.values())

    def add(self, step: Transitions, explored: Bools, ended: Bools) -> None:
        """Keep one step of every lane. `ended` marks a boundary between episodes, whatever the discount."""
        ring, start = self._ring, self._added % self._capacity
        rows = slice(start, start + self._lanes)
        for side, state in (("before", step.before), ("after", step.after)):
            for name, value in state.items():
                ring[f"{side}/{name}"][rows] = (
                    self._frames[name].put(value) if name in self._frames else value
                )
        ring["action"][rows], ring["reward"][rows], ring["discount"][rows] = step[1:4]
        ring["allowed"][rows], ring["explored"][rows], ring["ended"][rows] = step.allowed, explored, ended
        self._added += self._lanes
        oldest = (self._added - len(self)) % self._capacity
        for name, frames in self._frames.items():
            frames.forget_before(int(ring[f"before/{name}"][oldest : oldest + self._lanes].min()))

    def cut(self, lanes: Bools) -> None:
        """Mark a boundary after the latest step of these lanes."""
        if self._added:
            self._ring["ended"][(self._added - self._lanes + np.flatnonzero(lanes)) % self._capacity] = True

    def draw(self, random: np.random.Generator, shape: tuple[int, ...]) -> Ints:
        """The serial numbers of transitions chosen uniformly."""
        return random.integers(self._added - len(self), self._added, shape)

    def latest(self, count: int, lag: int) -> Ints:
        """The serial numbers of the newest transitions that are followed by `lag` more in their lanes."""
        stop = self._added - lag * self._lanes
        return np.arange(stop - count, stop)

    def read(self, numbers: Ints, n: int = 1, greedy_only: bool = False) -> Transitions:
        """These transitions, each folded with those that follow it into a return of up to `n` steps.

        A return stops at a boundary, at the newest step, and with `greedy_only` before an exploratory action.
        """
        ring, first = self._ring, numbers % self._capacity
        last, reward, discount = first, ring["reward"][first], ring["discount"][first]
        going = np.ones(numbers.shape, dtype=bool)
        for ahead in range(self._lanes, n * self._lanes, self._lanes):
            following = (first + ahead) % self._capacity
            going &= ~ring["ended"][last] & (numbers + ahead < self._added)
            if greedy_only:
                going &= ~ring["explored"][following]
            reward = np.where(going, reward + discount * ring["reward"][following], reward)
            discount = np.where(going, discount * ring["discount"][following], discount)
            last = np.where(going, following, last)
        before, after = {}, {}
        for name in self._states:
            both = ring[f"before/{name}"][first], ring[f"after/{name}"][last]
            before[name], after[name] = (
                self._frames[name].get(np.stack(both)) if name in self._frames else both
            )
        return Transitions(before, ring["action"][first], reward, discount, after, ring["allowed"][last])

    def save(self) -> Arrays:
        """Its contents, uncopied: write them out before adding more."""
        ring = {name: column[: len(self)] for name, column in self._ring.items()}
        frames = {name: frames.save() for name, frames in self._frames.items()}
        return {"added": np.array(self._added), **nest(ring=ring, **frames)}

    def restore(self, saved: Arrays) -> None:
        self._added = int(saved["added"])
        for name, column in under("ring", saved).items():
            self._ring[name][: len(self)] = column
        for name, frames in self._frames.items():
            frames.restore(under(name, saved))


def bytes_a_transition(inputs: Inputs, actions: int, sample: Mapping[str, Array]) -> float:
    """What a replay memory needs for each transition, judged from a few states."""
    fixed = sum(
        math.prod(shape) * np.dtype(kind).itemsize for shape, kind in _fields(inputs, actions).values()
    )
    return fixed + sum(bytes_a_step(inputs.pictures[name], sample[name]) for name in _compressed(inputs))


def _compressed(inputs: Inputs) -> list[str]:
    return [
        name for name, p in inputs.pictures.items() if math.prod(p.shape) * p.dtype.itemsize > _LARGEST_RAW
    ]


def _fields(inputs: Inputs, actions: int) -> dict[str, tuple[tuple[int, ...], Any]]:
    state: dict[str, Any] = {
        name: (picture.shape, picture.dtype) for name, picture in inputs.pictures.items()
    }
    state |= {name: ((inputs.pictures[name].planes,), np.int64) for name in _compressed(inputs)}
    if inputs.axes:
        state[VECTOR] = ((len(inputs.axes),), np.float32)
    return {
        **nest(before=state, after=state),
        "action": ((), np.int32),
        "reward": ((), np.float32),
        "discount": ((), np.float32),
        "allowed": ((actions,), bool),
        "explored": ((), bool),
        "ended": ((), bool),
    }
