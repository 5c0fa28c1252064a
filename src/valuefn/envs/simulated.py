"""A simulator's compiled twin, which is checked against the Python functions for as long as it runs."""

import ctypes
import threading
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from valuefn.compiled import call_host, constant, diagnosis, host, marks, part, tracing
from valuefn.compiled.numpy_internals import split_mix
from valuefn.compiled.pointers import call_at
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.envs import novelty
from valuefn.envs.program import BEFORE, COUNTDOWN, DONE, DUE, FAILED, REWARD, TERMINATED, Program
from valuefn.envs.replaying import RESET, Answer, Replayer, Request
from valuefn.envs.simulator import Simulator
from valuefn.envs.world import DURATION, Observation, StepResult, blank_observation
from valuefn.errors import Mismatch, NotCompiled
from valuefn.features import spaces
from valuefn.features.actions import Actions

_TRIAL_STEPS = 200
_MOST_NUMBERS = 30_000
"""In a state. Two copies of it lie on the stack, of which Windows has 1 MB."""
_GROWTH, _LONGEST_GAP = 1.02, 100_000
"""The mean number of steps between two routine checks grows by this factor with each, up to this limit."""
_MOST_LOST_BYTES = 2**27
"""Numba does not free the arrays of a step that it abandons. Beyond this estimate, Python takes over."""
_ENTRY = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 7)
_STATUS, _ACTION, _BITS, _ADDRESSES = range(4)
"""Places in a ticket."""


@part
class Simulated(NamedTuple):
    """A `Twin` that calls a `Program`. A request that fails or is due goes to Python, with a `ticket`."""

    seen: Observation
    state: Floats
    rng: Rng
    seed: int
    entry: int
    work: Floats
    named: Floats
    """The end of `work`."""
    duration: int
    """Its place among those, or −1."""
    numbers: Floats
    tally: Floats
    bit_generator: Array
    bypassed: Bools
    """Whether Python takes every step."""
    ticket: Array
    """What came of the request, its action, the generator's state before it, and where its results lie."""
    handle: int
    calls: Ints

    def reset(self, episode: int) -> None:
        self.rng.reseed(self.seed, episode)
        self.ask(RESET)

    def step(self, action: int) -> StepResult:
        self.calls[0] += 1
        self.ask(action)
        return self.result()

    def result(self) -> StepResult:
        """Of the latest step."""
        duration = 1.0 if self.duration < 0 else self.named[self.duration]
        return StepResult(self.work[REWARD], duration, 1.0, self.work[TERMINATED] > 0, False)

    def unchecked(self, action: int) -> bool:
        """Make a request with no help from Python. False if it fails."""
        self.calls[0] += 1
        return self.call(action) != FAILED

    def call(self, action: int) -> int:
        results = self.state, self.seen.observation, self.seen.mask, self.work
        given = self.numbers, self.tally, self.bit_generator
        return FAILED if self.bypassed[0] else call_at(self.entry, action, results + given)

    def ask(self, action: int) -> None:
        bits, ticket = self.rng.state[0], self.ticket
        status = self.call(action)
        if status != DONE:
            ticket[_STATUS], ticket[_ACTION], ticket[_BITS] = status, action, bits
            call_host(self.handle, ticket.ctypes.data)


class _Results(NamedTuple):
    """The arrays of a twin that a request changes."""

    state: Floats
    observation: Floats
    mask: Bools
    work: Floats
    bits: Array

    @classmethod
    def of(cls, twin: Simulated) -> "_Results":
        return cls(twin.state, twin.seen.observation, twin.seen.mask, twin.work, twin.rng.state)

    @property
    def before(self) -> Floats:
        """The state from which a request that is due began."""
        return self.work[BEFORE:][: len(self.state)]

    @property
    def named(self) -> Floats:
        return self.work[BEFORE + len(self.state) :]

    def answer(self) -> Answer:
        reward, terminated = self.work[REWARD], bool(self.work[TERMINATED])
        return Answer(reward, terminated, self.state, self.named, self.observation, self.mask)

    def write(self, answer: Answer, bits: int) -> None:
        self.work[REWARD], self.work[TERMINATED] = answer.reward, answer.terminated
        self.state[:], self.bits[0] = answer.state, bits
        self.named[:] = answer.named
        if not answer.terminated:
            self.observation[:], self.mask[:] = answer.observation, answer.mask


class CompiledSimulator:
    """A simulator's machine code at its parameters, and the host that checks it."""

    def __init__(self, python: Replayer, program: Program) -> None:
        self.python, self._program, self._entry = python, program, program.compile()
        self.refusal: str | None = None
        """Why it must not be used, once that is known."""
        self.bypassed = np.zeros(1, bool)
        self._tally, self._handle = novelty.blank_tally(python.start.size), host(self)
        self._gap, self._doubts = 1.0, 0
        self._random, self._lock = np.random.default_rng(0), threading.Lock()
        self._spare = self.twin(np.zeros(1, np.int64), 0)
        marks.forget_branches()

    def twin(self, calls: Ints, seed: int) -> Simulated:
        python, rng = self.python, make_rng(seed)
        work = np.zeros(BEFORE + python.start.size + len(python.names))
        twin = Simulated(
            seen=blank_observation(spaces.size_of(python.simulator.observation_space), len(python.actions)),
            state=np.zeros(python.start.size),
            rng=rng,
            seed=seed,
            entry=self._entry.address,
            work=work,
            named=work[BEFORE + python.start.size :],
            duration=python.names.index(DURATION) if DURATION in python.names else -1,
            numbers=constant(self._program.numbers),
            tally=self._tally,
            bit_generator=split_mix(rng),
            bypassed=self.bypassed,
            ticket=np.zeros(_ADDRESSES + len(_Results._fields), np.int64),
            handle=self._handle,
            calls=calls,
        )
        twin.ticket[_ADDRESSES:] = [array.ctypes.data for array in _Results.of(twin)]
        return twin

    def try_out(self) -> None:
        """Check every step of some random play, and note a `refusal` if it is wrong or mostly in doubt."""
        twin, action = self.twin(np.zeros(1, np.int64), 0), RESET
        results = _Results.of(twin)
        with suppress(Mismatch):
            for _ in range(_TRIAL_STEPS):
                bits, twin.work[COUNTDOWN] = int(twin.rng.state[0]), 0
                self._settle(results, _call(twin.entry, twin, action), action, bits)
                allowed = np.flatnonzero(twin.seen.mask)
                action = RESET if twin.work[TERMINATED] else int(self._random.choice(allowed))
            if self._doubts > _TRIAL_STEPS / 4:
                self.refusal = self._doubt()
        self._gap = 10.0

    def follow_changes(self) -> bool:
        """Whether a constant has changed since it was compiled. If so, Python takes every further step."""
        python = self.python
        now = Program(python.simulator, python.actions, python.start, python.names)
        changed = now.key != self._program.key or not np.array_equal(now.numbers, self._program.numbers)
        if changed:
            self._bypass("a global value that it reads has changed.\nKeep what changes in the state.")
        return changed

    def __call__(self, ticket_at: int) -> float:
        ticket = _view(ticket_at, self._spare.ticket)
        results = _Results(*map(_view, ticket[_ADDRESSES:].tolist(), _Results.of(self._spare)))
        with self._lock:
            self._settle(results, int(ticket[_STATUS]), int(ticket[_ACTION]), int(ticket[_BITS]) % 2**64)
        return 0.0

    def _settle(self, results: _Results, status: int, action: int, bits: int) -> None:
        """Make a request again in Python: to check it if it is due, and otherwise to answer it."""
        request = Request((results.before if status == DUE else results.state).copy(), action, bits)
        answer = self.python.answer(request)
        if status == FAILED:
            if not self.bypassed[0]:
                self._count_doubt()
            results.write(answer, self.python.bits)
        elif not answer.agrees_with(results.answer()):
            if not self.follow_changes():
                self.refusal = self._mismatch(request)
                raise Mismatch(f"The simulator cannot be compiled: {self.refusal}")
            results.write(answer, self.python.bits)
        novelty.note_checked(self._tally, results.state)
        if results.work[COUNTDOWN] < 0:
            self._gap = min(self._gap * _GROWTH, _LONGEST_GAP)
            results.work[COUNTDOWN] = self._random.uniform(0, 2 * self._gap)

    def _count_doubt(self) -> None:
        self._doubts += 1
        if self._doubts * (1000 + 4 * self.python.start.nbytes) > _MOST_LOST_BYTES:
            self.refusal = self._doubt()
            self._bypass(f"it cannot be compiled: {self.refusal}")

    def _bypass(self, reason: str) -> None:
        if not self.bypassed[0]:
            self.bypassed[0] = True
            warn_of_python(reason)

    def _doubt(self) -> str:
        if doubt := marks.last_doubt():
            return f"{self._program.translation.quoted(doubt[0])}\n{marks.ADVICE[doubt[1]]}"
        return "it fails where Python does not.\nIt may divide by zero."

    def _mismatch(self, request: Request) -> str:
        """Name the line at which compiled code departs from Python, by running a copy that reports."""
        python, twin = self.python, self._spare
        traced = Program(python.simulator, python.actions, python.start, python.names, traced=True)
        twin.state[:], twin.rng.state[0] = request.state, request.bits
        site = tracing.departure(
            compiled=lambda: _call(traced.compile().address, twin, request.action),
            python=lambda: python.answer(request),
            codes=traced.translation.codes,
        )
        place = traced.translation.quoted(site or marks.Site(0, 0))
        return (
            f"{place}\nThis gives another result when compiled, {python.describe(request)}. "
            "Use simpler NumPy calls, or loops."
        )


def _call(entry: int, twin: Simulated, action: int) -> int:
    """Call a program from Python, as `Simulated.ask` does."""
    arrays = *_Results.of(twin)[:-1], twin.numbers, twin.tally, twin.bit_generator
    return int(_ENTRY(entry)(action, *(array.ctypes.data for array in arrays)))


def _view(address: int, like: Array) -> Array:
    memory: Any = (ctypes.c_char * like.nbytes).from_address(address)
    return np.frombuffer(memory, like.dtype)


def warn_of_python(reason: str) -> None:
    warnings.warn(
        f"The simulator runs in Python, many times slower, since {reason}", NotCompiled, stacklevel=1
    )


_known: dict[tuple[str, bytes], CompiledSimulator | str] = {}
"""By a program's key and its parameters: the simulator compiled, or why it is not."""


def compile_simulator(simulator: Simulator, actions: Actions) -> CompiledSimulator:
    """The simulator as its functions now stand. It raises `NotCompiled` if only Python can run them."""
    python = Replayer(simulator, actions)
    if python.start.size > _MOST_NUMBERS:
        raise NotCompiled(f"its state has {python.start.size:,} numbers, and the limit is {_MOST_NUMBERS:,}.")
    if isinstance(actions.space, gym.spaces.Dict | gym.spaces.Tuple):
        raise NotCompiled("its actions are a Dict or a Tuple.\nUse Discrete, MultiDiscrete or Box.")
    program = Program(simulator, actions, python.start, python.names)
    if (key := (program.key, program.numbers.tobytes())) not in _known:
        try:
            compiled = CompiledSimulator(python, program)
        except Exception as error:  # Numba's errors have no one base class
            _known[key] = diagnosis.not_compiled(error, program.files)
        else:
            compiled.try_out()
            _known[key] = compiled
    found = _known[key]
    if isinstance(found, str) or found.refusal:
        raise NotCompiled(found if isinstance(found, str) else found.refusal)
    found.python, found.bypassed[0] = python, False  # an equal simulator may have other globals to follow
    return found
