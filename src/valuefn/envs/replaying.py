"""Taking one step of a compiled simulator again in Python, from the same state and on the same draws."""

from typing import NamedTuple

import numpy as np

from valuefn.compiled.numpy_internals import as_generator, split_mix
from valuefn.compiled.rng import make_rng
from valuefn.core.arrays import Array, Bools, Floats
from valuefn.envs.protocol import mask_in
from valuefn.envs.simulator import Simulator
from valuefn.envs.world import NUMBERS
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions

RESET = -1
"""The request that begins an episode. Any other is an action's position."""


class Request(NamedTuple):
    state: Floats
    action: int
    """Its position, or `RESET`."""
    bits: int
    """The state of the generator."""


class Answer(NamedTuple):
    reward: float
    terminated: bool
    state: Floats
    named: Floats
    observation: Floats
    mask: Bools
    """Nothing reads this or the observation once the episode has terminated."""

    def agrees_with(self, other: "Answer") -> bool:
        """Whether the two differ by no more than rounding in single precision."""
        if self.terminated != other.terminated:
            return False
        ours, theirs = self._numbers(), other._numbers()
        return bool((ours == theirs).all()) or np.allclose(ours, theirs, rtol=1e-5, atol=1e-7)

    def _numbers(self) -> Floats:
        seen = [] if self.terminated else [self.observation, self.mask]
        return np.concatenate([[self.reward], self.state, self.named, *seen])


class Replayer:
    """A simulator's Python functions, on a generator that draws what compiled code does."""

    def __init__(self, simulator: Simulator, actions: Actions) -> None:
        self.simulator, self.actions = simulator, actions
        self._python = python = simulator.replace()
        allowed = actions.allowed(mask_in(python.reset(seed=0)[1]))
        info = python.step(actions.fresh(int(allowed.argmax())))[-1]  # a plain mistake is reported as one
        self.names = tuple(info.get(NUMBERS, ()))
        """Of the numbers that a step returns."""
        assert python.state is not None
        self.start: Array = python.state
        """A state, for its shape and its kind of number."""
        self._rng = make_rng(0)
        python.np_random = as_generator(split_mix(self._rng))

    @property
    def bits(self) -> int:
        """The state of the generator after the last answer."""
        return int(self._rng.state[0])

    def answer(self, request: Request) -> Answer:
        """What Python gives. If that is an error, it names the line where a bad number arose, if any did."""
        try:
            with np.errstate(all="ignore"):
                return self._answer(request)
        except InputError:
            with np.errstate(all="raise", under="ignore"):
                self._answer(request)
            raise

    def describe(self, request: Request) -> str:
        if request.action == RESET:
            return "at the start of an episode"
        return f"from the state {request.state} with the action {self.actions.choices[request.action]}"

    def _answer(self, request: Request) -> Answer:
        python, self._rng.state[0] = self._python, request.bits
        python.params = self.simulator.params
        if request.action == RESET:
            (observation, info), reward, terminated = python.reset(), 0.0, False
        else:
            python.state = request.state.astype(self.start.dtype).reshape(self.start.shape)
            observation, reward, terminated, _, info = python.step(self.actions.fresh(request.action))
        assert python.state is not None
        seen = np.empty(0) if terminated else spaces.flatten(python.observation_space, [observation])[0]
        named = np.array([info.get(NUMBERS, {}).get(name, 0.0) for name in self.names])
        mask = self.actions.allowed(mask_in(info))
        return Answer(reward, terminated, python.state.ravel(), named, seen, mask)
