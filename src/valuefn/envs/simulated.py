"""A simulator's compiled twin, which is used only once it has matched the Python functions draw for draw."""

import ctypes
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from valuefn.compiled import call_host, constant, copy_into, diagnosis, host, part
from valuefn.compiled.numpy_internals import as_generator, split_mix
from valuefn.compiled.pointers import call_at
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.envs.program import RESET, Program
from valuefn.envs.protocol import mask_in
from valuefn.envs.simulator import Simulator
from valuefn.envs.world import Observation, blank_observation
from valuefn.errors import InputError, NotCompiled
from valuefn.features import spaces
from valuefn.features.actions import Actions

_TRIAL_STEPS = 200
_MOST_NUMBERS = 30_000
"""In a state. Two copies of it lie on the stack, of which Windows has 1 MB."""
_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)


@part
class Simulated(NamedTuple):
    """A `Twin` that calls a `Program`. After a failure, `work` holds what is needed to repeat it."""

    seen: Observation
    state: Floats
    rng: Rng
    seed: int
    entry: int
    work: Floats
    numbers: Floats
    bit_generator: Array
    handle: int
    calls: Ints

    def reset(self, episode: int) -> None:
        self.rng.reseed(self.seed, episode)
        self.ask(RESET)

    def step(self, action: int) -> tuple[float, bool, bool]:
        self.calls[0] += 1
        self.ask(action)
        return self.work[0], self.work[1] > 0, False

    def ask(self, request: int) -> None:
        before, seen = self.rng.state[0], self.seen
        arrays = self.state, seen.observation, seen.mask, self.work, self.numbers, self.bit_generator
        if call_at(self.entry, request, arrays):
            self.work[0], self.work[1], self.work[2] = request, before >> _HALF, before & _LOW_HALF
            copy_into(self.work[3:], self.state)
            call_host(self.handle, self.work.ctypes.data)


@dataclass(eq=False)
class CompiledSimulator:
    """A simulator's machine code, at its parameters."""

    simulator: Simulator
    actions: Actions
    start: Array
    """A state, for its shape and its kind of number."""
    entry: Any
    numbers: Floats

    def __post_init__(self) -> None:
        self.handle = host(self)

    def twin(self, calls: Ints, seed: int) -> Simulated:
        seen = blank_observation(spaces.size_of(self.simulator.observation_space), len(self.actions))
        rng, state, work = make_rng(seed), np.zeros(self.start.size), np.zeros(3 + self.start.size)
        numbers = constant(self.numbers)
        return Simulated(
            seen, state, rng, seed, self.entry.address, work, numbers, split_mix(rng), self.handle, calls
        )

    def difference(self) -> str | None:
        """How compiled code departs from Python in some random play, if it does."""
        twin, random, request = self._spare(), np.random.default_rng(0), RESET
        arrays = twin.state, *twin.seen[:2], twin.work, twin.numbers, twin.bit_generator
        call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 6)(twin.entry)
        addresses, python = [array.ctypes.data for array in arrays], self._in_python(twin)
        for _ in range(_TRIAL_STEPS):
            before, state = twin.rng.state.copy(), twin.state.copy()
            expected = self._ask(python, twin, request)
            twin.rng.state[:] = before
            failed = call(request, *addresses)
            found = np.concatenate([twin.work[:2], twin.state, *twin.seen[: 0 if expected[1] else 2]])
            if failed or not np.allclose(found, expected, rtol=1e-5, atol=1e-6):
                where = (
                    "reset"
                    if request == RESET
                    else f"step, from {state} with {self.actions.choices[request]}"
                )
                return f"{where}, gives another result when compiled.\nUse simpler NumPy calls, or loops."
            request = RESET if expected[1] else int(random.choice(np.flatnonzero(twin.seen.mask)))
        return None

    def _spare(self) -> Simulated:
        return self.twin(np.zeros(1, np.int64), 0)

    def _in_python(self, twin: Simulated) -> Simulator:
        python = self.simulator.replace()
        python.np_random = as_generator(twin.bit_generator)
        return python

    def _ask(self, python: Simulator, twin: Simulated, request: int) -> Floats:
        """What Python answers to a request in the twin's state, laid out as `difference` compares it."""
        if request == RESET:
            (observation, info), reward, terminated = python.reset(), 0.0, False
        else:
            python.state = twin.state.astype(self.start.dtype).reshape(self.start.shape)
            observation, reward, terminated, _, info = python.step(self.actions.fresh(request))
        answer: list[Any] = [[reward, terminated], np.ravel(python.state)]  # type: ignore[arg-type]
        if not terminated:
            answer += [
                *spaces.flatten(python.observation_space, [observation]),
                self.actions.allowed(mask_in(info)),
            ]
        return np.concatenate(answer)

    def __call__(self, work_at: int) -> float:
        """Raise the error of a request that failed, by making it again in Python, which knows the line."""
        twin = self._spare()
        ctypes.memmove(twin.work.ctypes.data, work_at, twin.work.nbytes)
        request, high, low = map(int, twin.work[:3])
        before, twin.state[:] = high << 32 | low, twin.work[3 : 3 + len(twin.state)]
        for arithmetic in ("raise", "ignore"):
            twin.rng.state[:] = before
            with np.errstate(all=arithmetic, under="ignore"):
                self._ask(self._in_python(twin), twin, request)
        raise InputError(
            f"The compiled simulator failed on leaving the state {twin.state}, where Python does not. "
            "It may divide by zero. With --set twin=false it runs in Python."
        )


_known: dict[tuple[str, bytes], CompiledSimulator | str] = {}
"""By a program's key and its parameters: the simulator compiled, or why it is not."""


def compile_simulator(simulator: Simulator, actions: Actions) -> CompiledSimulator:
    """The simulator as its functions now stand. It raises `NotCompiled` if only Python can run them."""
    python = simulator.replace()
    allowed = actions.allowed(mask_in(python.reset(seed=0)[1]))
    python.step(actions.fresh(int(allowed.argmax())))  # a plain mistake is reported as one
    assert python.state is not None
    if python.state.size > _MOST_NUMBERS:
        raise NotCompiled(f"its state has {python.state.size:,} numbers, and the limit is {_MOST_NUMBERS:,}.")
    if isinstance(actions.space, gym.spaces.Dict | gym.spaces.Tuple):
        raise NotCompiled("its actions are a Dict or a Tuple.\nUse Discrete, MultiDiscrete or Box.")
    program = Program(simulator, actions, python.state)
    if (key := (program.key, program.numbers.tobytes())) not in _known:
        try:
            with warnings.catch_warnings(action="ignore"):
                entry = program.compile()
        except Exception as error:  # Numba's errors have no one base class
            _known[key] = diagnosis.not_compiled(error, program.files)
        else:
            compiled = CompiledSimulator(simulator, actions, python.state, entry, program.numbers)
            _known[key] = compiled.difference() or compiled
    if isinstance(found := _known[key], str):
        raise NotCompiled(found)
    return found
