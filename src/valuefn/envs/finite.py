"""A finite MDP as a Gymnasium environment, and as a compiled twin."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from valuefn.compiled import constant, part
from valuefn.compiled.rng import Rng, draw_position, make_rng
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.world import Observation, StepResult, blank_observation, plain_step
from valuefn.errors import InputError
from valuefn.features.masks import MASK_KEYS


class FiniteEnv(gym.Env[int, int]):
    def __init__(self, mdp: FiniteMDP) -> None:
        self.mdp = mdp
        self.observation_space: Any = gym.spaces.Discrete(mdp.states, start=mdp.first_state)
        self.action_space: Any = gym.spaces.Discrete(mdp.actions)
        self.state = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        return self._arrive(draw_position(self.mdp.start, self.np_random))

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        mdp, pair = self.mdp, self.state * self.mdp.actions + int(action)
        first, stop = mdp.first[pair], mdp.first[pair + 1]
        if first == stop:
            raise InputError(f"State {self.state} forbids action {action}, which has no outcomes.")
        k = first + draw_position(mdp.probability[first:stop], self.np_random)
        observation, info = self._arrive(int(mdp.successor[k]))
        return observation, float(mdp.reward[k]), bool(mdp.terminal[k]), False, info

    def _arrive(self, state: int) -> tuple[int, dict[str, Any]]:
        self.state = state
        info = {} if self.mdp.mask is None else {MASK_KEYS[0]: self.mdp.mask[state].astype(np.int8)}
        return state + self.mdp.first_state, info


@part
class Finite(NamedTuple):
    """An MDP's twin. `start` and `outcome` are cumulative probabilities, the second within each pair."""

    seen: Observation
    state: Ints
    rng: Rng
    seed: int
    start: Floats
    first: Ints
    outcome: Floats
    successor: Ints
    reward: Floats
    terminal: Bools
    allowed: Bools
    first_state: int
    calls: Ints
    named: Floats

    def reset(self, episode: int) -> None:
        self.rng.reseed(self.seed, episode)
        self.arrive(self.rng.among(self.start, 0, len(self.start)))

    def step(self, action: int) -> StepResult:
        self.calls[0] += 1
        pair = self.state[0] * self.allowed.shape[1] + action
        k = self.rng.among(self.outcome, self.first[pair], self.first[pair + 1])
        self.arrive(self.successor[k])
        return plain_step(self.reward[k], self.terminal[k], False)

    def arrive(self, state: int) -> None:
        self.state[0] = state
        self.seen.observation[0] = state + self.first_state
        for action in range(self.allowed.shape[1]):
            self.seen.mask[action] = self.allowed[state, action]


def finite_twin(mdp: FiniteMDP, calls: Ints, seed: int) -> Finite:
    # Each pair's probabilities sum to 1, so taking 1 off at the start of each restarts the running sum.
    steps = mdp.probability.copy()
    steps[1:] -= np.diff(mdp.pair) > 0
    tables = mdp.start.cumsum(), mdp.first, steps.cumsum(), mdp.successor, mdp.reward, mdp.terminal
    fields: list[Any] = [*map(constant, tables), constant(mdp.allowed), mdp.first_state, calls, np.zeros(0)]
    return Finite(blank_observation(1, mdp.actions), np.zeros(1, np.int64), make_rng(seed), seed, *fields)
