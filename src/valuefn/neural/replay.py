"""The replay buffer."""

import math

import numpy as np

from valuefn.core.arrays import Arrays, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.sum_tree import SumTree
from valuefn.errors import InputError
from valuefn.methods.parts.samplers import Kept, Sampler, Uniform
from valuefn.neural.batches import Batch
from valuefn.neural.frames import Frames, bytes_a_step
from valuefn.neural.inputs import VECTOR, NetworkInputs

_LARGEST_RAW = 1024
"""Images of up to this many bytes are not worth compressing."""


class ReplayBuffer:
    """A ring of the latest transitions, to which each copy of the environment adds in turn.

    Each keeps both of its own states, so none borrows from another episode or across the write position.
    For large images, those states are only the numbers of frames, which are shared.
    """

    def __init__(
        self,
        inputs: NetworkInputs,
        actions: int,
        envs: int,
        capacity: int,
        weighted: bool = False,
        masked: bool = False,
        sampler: Sampler = Uniform(),
    ) -> None:
        """It keeps the steps' weights only if `weighted`, and their first states' masks only if `masked`."""
        self._envs, self._capacity, self._added = envs, -(-capacity // envs) * envs, 0
        self._frames = {name: Frames(inputs.images[name], envs) for name in _compressed(inputs)}
        weight = np.zeros(self._capacity, np.float32) if weighted else None
        allowed = np.zeros((self._capacity, actions), bool) if masked else None
        self._ring = _zeros(inputs, actions, self._capacity)._replace(weight=weight, allowed_now=allowed)
        self._sampler, self._highest = sampler, 1.0
        self._priorities = SumTree(self._capacity if sampler.prioritises else 0)

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, step: Batch) -> None:
        """Add steps in which the copies take turns: with large images, just one of each."""
        ring, rows = self._ring, np.arange(self._added, self._added + len(step.action)) % self._capacity
        for stored, state in ((ring.state, step.state), (ring.next_state, step.next_state)):
            for name, value in state.items():
                stored[name][rows] = self._frames[name].put(value) if name in self._frames else value
        ring.action[rows], ring.reward[rows], ring.discount[rows] = step.action, step.reward, step.discount
        ring.allowed[rows], ring.explored[rows], ring.ended[rows] = step.allowed, step.explored, step.ended
        if ring.weight is not None:
            ring.weight[rows] = step.weight
        if ring.allowed_now is not None:
            ring.allowed_now[rows] = step.allowed_now
        if self._sampler.prioritises:
            self._priorities[rows] = self._highest
        self._added += len(rows)
        oldest = (self._added - len(self)) % self._capacity
        for name, frames in self._frames.items():
            frames.forget_before(int(ring.state[name][oldest : oldest + self._envs].min()))

    def cut(self, copies: Bools) -> None:
        """Mark a boundary after the latest step of these copies."""
        if self._added:
            self._ring.ended[(self._added - self._envs + np.flatnonzero(copies)) % self._capacity] = True

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[Ints, Floats | None]:
        """The serial numbers of the transitions that the sampler chooses, and any weights for them."""
        kept = Kept(self._added - len(self), self._added, self._priorities)
        numbers, weights = self._sampler(kept, shape, self._added, rng)
        if np.shape(numbers) != shape or not kept.first <= numbers.min() <= numbers.max() < kept.stop:
            raise InputError(
                f"The sampler should give {shape} serial numbers from kept.first to kept.stop - 1."
            )
        return numbers, weights

    def prioritise(self, numbers: Ints, errors: Floats) -> None:
        """Errors that are not finite are left to end the run."""
        if np.isfinite(priorities := self._sampler.priorities(errors.astype(float))).all():
            self._priorities[numbers], self._highest = priorities, max(self._highest, priorities.max())

    def latest(self, count: int, lag: int) -> Ints:
        """The serial numbers of the newest transitions that are followed by `lag` more in their copies."""
        stop = self._added - lag * self._envs
        return np.arange(stop - count, stop)

    def read(self, numbers: Ints, n: int = 1, greedy_only: bool = False) -> Batch:
        """These transitions, each folded with those that follow it into a return of up to `n` steps.

        A return stops at a boundary, at the newest step, and with `greedy_only` before an exploratory action.
        """
        ring, first = self._ring, numbers % self._capacity
        last, reward, discount = first, ring.reward[first], ring.discount[first]
        going = np.ones(numbers.shape, dtype=bool)
        for ahead in range(self._envs, n * self._envs, self._envs):
            following = (first + ahead) % self._capacity
            going &= ~ring.ended[last] & (numbers + ahead < self._added)
            if greedy_only:
                going &= ~ring.explored[following]
            reward = np.where(going, reward + discount * ring.reward[following], reward)
            discount = np.where(going, discount * ring.discount[following], discount)
            last = np.where(going, following, last)
        state, next_state = {}, {}
        for name in ring.state:
            both, frames = (
                (ring.state[name].take(first, 0), ring.next_state[name].take(last, 0)),
                self._frames.get(name),
            )
            state[name], next_state[name] = frames.get(np.stack(both)) if frames else both
        steps = state, ring.action[first], reward, discount, ring.allowed.take(last, 0)
        weight, allowed = (None if x is None else x[first] for x in (ring.weight, ring.allowed_now))
        return Batch(*steps, weight=weight, allowed_now=allowed, next_state=next_state)

    def save(self) -> Bundle:
        """Its contents, uncopied: write them out before adding more."""
        frames = {name: frames.save() for name, frames in self._frames.items()}
        ring = Bundle({}, self._contents())
        own: Arrays = {"added": np.array(self._added)}
        if self._sampler.prioritises:
            own |= {"priorities": self._priorities[np.arange(len(self))], "highest": np.array(self._highest)}
        return Bundle({}, own).joined(ring=ring, **frames)

    def restore(self, saved: Bundle) -> None:
        self._added, stored = int(saved.arrays["added"]), saved.part("ring").arrays
        for name, column in self._contents().items():
            column[:] = stored[name]
        for name, frames in self._frames.items():
            frames.restore(saved.part(name))
        if self._sampler.prioritises:
            self._priorities[np.arange(len(self))] = saved.arrays["priorities"]
            self._highest = float(saved.arrays["highest"])

    def _contents(self) -> Arrays:
        return {name: column[: len(self)] for name, column in self._ring.arrays().items()}


def bytes_a_transition(inputs: NetworkInputs, actions: int, sample: Arrays) -> float:
    """What a replay buffer needs for each transition, judged from a few states."""
    fixed = sum(column.nbytes for column in _zeros(inputs, actions, 1).arrays().values())
    return fixed + sum(bytes_a_step(inputs.images[name], sample[name]) for name in _compressed(inputs))


def _compressed(inputs: NetworkInputs) -> list[str]:
    return [name for name, x in inputs.images.items() if math.prod(x.shape) * x.dtype.itemsize > _LARGEST_RAW]


def _zeros(inputs: NetworkInputs, actions: int, rows: int) -> Batch:
    """Room for so many transitions."""
    state = {name: np.empty(image.shape, image.dtype) for name, image in inputs.images.items()}
    state |= {name: np.empty(inputs.images[name].planes, np.int64) for name in _compressed(inputs)}
    state |= {VECTOR: np.empty(len(inputs.axes), np.float32)} if inputs.axes else {}
    number, flag = np.float32(0), np.False_
    one = Batch(state, np.int32(0), number, number, np.empty(actions, bool), flag, flag, next_state=state)
    return one.map(lambda x: np.zeros((rows, *x.shape), x.dtype))
