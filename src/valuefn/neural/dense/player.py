"""A perceptron acting in compiled code, for many steps in one call."""

import math
from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import constant, copy_into, inline, part, stepping_kernel
from valuefn.compiled.simd import LANES
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.schedules import Ramp, as_schedule
from valuefn.envs.compiled_vector import RESULTS, Copies, copies_of, outcome_of, read_result
from valuefn.envs.vector import Observations, Outcome
from valuefn.envs.world import discount_of
from valuefn.errors import InputError
from valuefn.features.masks import SeenMasks
from valuefn.neural.batches import Batch
from valuefn.neural.dense.descent import DenseOptimiser, greedy
from valuefn.neural.dense.perceptron import ROWS, Perceptron, forward
from valuefn.neural.dense.stream import Stream, StreamLearner
from valuefn.neural.explorer import Holding
from valuefn.neural.inputs import LINEAR_RANGE, VECTOR
from valuefn.neural.player import Player

_MOST_NUMBERS = 2**20
"""How many numbers of states and masks one call records, unless a single step has more."""


@part
class Scales(NamedTuple):
    """`NetworkInputs.state`, of one observation. Categories have so many `levels`, and numbers none."""

    centre: Floats
    unit: Floats
    levels: Ints
    bend: bool

    def scale(self, observation: Floats, state: Array) -> bool:
        """False if the observation is not sound."""
        sound = True
        for j in range(len(observation)):
            x = (observation[j] - self.centre[j]) / self.unit[j]
            if self.levels[j]:
                sound &= 0 <= x < self.levels[j]
            elif self.bend:
                size = abs(x) / LINEAR_RANGE
                x = math.copysign(LINEAR_RANGE * math.log(size + math.sqrt(size * size + 1)), x)
            state[j] = x
            sound &= math.isfinite(state[j])
        return sound


@part
class _Actor(NamedTuple):
    net: Perceptron
    weights: Array
    holding: Holding
    epsilon: Ramp
    masks: SeenMasks
    control: bool

    def choose(self, states: Array, observations: Floats, allowed: Bools, time: int, actions: Ints) -> None:
        if not self.control:
            return
        for k in range(len(actions)):
            self.masks.note(observations[k], allowed[k])
        some_greedy = self.holding.draw(allowed, self.epsilon.at(time))
        for k in range(len(actions)):
            if some_greedy and k % ROWS == 0:
                forward(self.net, self.weights, states[k : k + ROWS])
            at = self.net.outputs(k % ROWS)
            best = greedy(self.net.active[at : at + self.net.actions], allowed[k])
            actions[k] = self.holding.held[k] if self.holding.left[k] else best


class _Record(NamedTuple):
    """Room for steps, by time and copy. `state` has one more time."""

    state: Array
    action: Ints
    explored: Bools
    next_state: Array
    allowed: Bools
    results: Floats


@stepping_kernel
def _play(
    actor: _Actor,
    stream: Stream | None,
    scales: Scales,
    copies: Copies,
    record: _Record,
    time: int,
    steps: int,
    episodes: int,
) -> int:
    """Take the record's first actions and go on, or with 0 `steps` just choose them. −1 only checks states.

    It returns how many steps were taken, or −1 at an observation that is not sound.
    """
    now, count, sound = copies.now, len(copies.now.actions), True
    for k in range(count):
        sound &= scales.scale(now.observations[k], record.state[0, k])
    for t in range(steps or 1):
        if not sound:
            return -1
        if t or not steps:
            actor.choose(record.state[t], now.observations, now.masks, time + t * count, record.action[t])
        if not steps:
            return 0
        copy_into(now.actions, record.action[t])
        copies.advance()
        for k in range(count):
            for j in range(RESULTS):
                record.results[j, t, k] = now.results[j, k]
            record.explored[t, k] = actor.holding.left[k] > 0
            copy_into(record.allowed[t, k], now.reached_masks[k])
            sound &= scales.scale(now.reached[k], record.next_state[t, k])
            copy_into(record.state[t + 1, k], record.next_state[t, k])
            if stream is not None and sound:
                _stream(stream, record, t)
            step = read_result(now.results, k)
            if step.terminated or step.truncated:
                sound &= scales.scale(now.observations[k], record.state[t + 1, k])
                actor.holding.release(k)
                episodes -= 1
        if episodes <= 0 and sound:
            return t + 1
    return max(steps, 0) if sound else -1


@inline
def _stream(stream: Stream, record: _Record, t: int) -> None:
    """Learn from the only copy's step. As in Watkins's Q(λ), a random action cuts the trace."""
    step = read_result(record.results[:, t], 0)
    if record.explored[t, 0]:
        stream.cut(False)
    stream.learn(
        record.state[t, 0],
        record.action[t, 0],
        step.reward,
        discount_of(step, stream.gamma),
        record.next_state[t, 0],
        record.allowed[t, 0],
    )
    if step.terminated or step.truncated:
        stream.cut(True)


class DensePlayer(Player):
    """A `Player` for a network that a `DenseOptimiser` or a `StreamLearner` trains."""

    def __post_init__(self) -> None:
        super().__post_init__()
        network, optimiser = self.network, self.optimiser
        assert network.layout and isinstance(optimiser, DenseOptimiser | StreamLearner)
        self._stream = optimiser.stream if isinstance(optimiser, StreamLearner) else None
        exploring = self.explorer.holding, (self.epsilon or as_schedule(0)).ramp(), self.masks
        self._actor = _Actor(network.layout.network(), optimiser.flat, *exploring, bool(self.epsilon))
        self._host = copies_of(self.envs)
        self._most = max(
            _MOST_NUMBERS // (self.count * (len(network.inputs.axes) + network.actions + LANES)), 1
        )

    def start(self, seed: int) -> None:
        super().start(seed)
        self._run(self._record(1), 0, -1, 1)  # checks the first states and compiles, before any clock runs

    def begin(self, copies: Bools) -> None:
        inputs = self.network.inputs
        centre, unit = (constant(inputs.scales[f"{VECTOR}/{name}"], float) for name in ("centre", "unit"))
        levels = constant([axis.levels * axis.category for axis in inputs.axes], np.int64)
        self._scales = Scales(centre, unit, levels, bool(inputs.scales["bend"]))
        self._host.refresh()
        self.explorer.release(copies)

    def choose(self, time: int) -> Ints:
        record = self._record(1)
        self._run(record, time, 0, 1)
        return record.action[0]

    def play(self, actions: Ints, time: int, steps: int, episodes: int) -> tuple[Batch, Outcome]:
        record = self._record(steps := min(steps, self._most))
        record.action[0] = actions
        taken = self._run(record, time, steps, episodes)
        columns: list[Any] = [x[:taken].reshape(-1, *x.shape[2:]) for x in record[:-1]]
        state, action, explored, next_state, allowed = columns
        moves = Batch({VECTOR: state}, action, None, explored=explored, next_state={VECTOR: next_state})
        return moves, outcome_of(Observations([], allowed), record.results[:, :taken].reshape(RESULTS, -1))

    def _record(self, steps: int) -> _Record:
        shape, inputs = (steps, self.count), len(self._scales.unit)
        states = np.empty((steps + 1, self.count, inputs), np.float32), np.empty((*shape, inputs), np.float32)
        allowed, results = np.empty((*shape, self.network.actions), bool), np.empty((RESULTS, *shape))
        return _Record(
            states[0], np.zeros(shape, np.int64), np.empty(shape, bool), states[1], allowed, results
        )

    def _run(self, record: _Record, time: int, steps: int, episodes: int) -> int:
        copies = self._host.copies
        taken = _play(
            self._actor,
            self._stream,
            self._scales,
            copies,
            record,
            time,
            steps,
            episodes,
        )
        if taken < 0:
            for flat in (copies.now.reached, copies.now.observations):
                self.network.inputs.state_of_flat(flat)  # which names the fault
            raise InputError("An observation holds a number that is too large. Check the environment.")
        return taken
