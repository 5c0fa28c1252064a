"""Policies that run in Python: uniform, a table, a function, or a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from valuefn.compiled.rng import draw_position
from valuefn.core.arrays import Floats
from valuefn.core.seeds import derive, generator
from valuefn.envs.checks import distributions, policy_table
from valuefn.envs.protocol import as_reward, begin, kept, mask_in
from valuefn.envs.source import LONGEST_EPISODE
from valuefn.envs.world import DURATION, NUMBERS, RATIO, StepResult
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.inputs import count_states
from valuefn.features.table import numbering


def runs_in_python(policy: Any) -> bool:
    return callable(policy) or hasattr(policy, "act")


def as_table(name: str, policy: Any, space: gym.Space[Any], actions: Actions) -> Floats:
    if not (states := count_states(spaces.axes_of(space))):
        raise InputError(f"A {name} that is a table needs discrete states. Give a function or a saved model.")
    return policy_table(name, policy, states, len(actions))


class Actor:
    """Follows a policy, and with probability `epsilon` takes any allowed action instead.

    The policy is None for uniform, a table, a model, or a function of the observation that gives an action
    or, for a `Discrete` space, the probability of each.
    """

    def __init__(self, policy: Any, space: gym.Space[Any], actions: Actions, epsilon: float = 0.0) -> None:
        self.policy, self.actions, self.epsilon = policy, actions, 1.0 if policy is None else epsilon
        self._is_model = hasattr(policy, "act")  # ours, or any object of the user's with `act` and `reset`
        if policy is not None and not runs_in_python(policy):
            table, flatten = as_table("policy", policy, space, actions), spaces.flattener(space)
            states = numbering(spaces.axes_of(space))
            self.policy = lambda observation: _Distribution(table[states.number(flatten([observation])[0])])

    def reset(self) -> None:
        if self._is_model:
            self.policy.reset()

    def choose(
        self, observation: Any, mask: Any, reward: float, rng: np.random.Generator
    ) -> tuple[Any, float]:
        """An action, and the probability that it had. That is NaN for a continuous one."""
        choice = self._ask(observation, mask, reward)
        if self.actions.continuous and not isinstance(choice, _Distribution):
            if rng.random() < self.epsilon:
                ends = [(a.low, a.high + bool(a.levels), a.levels) for a in self.actions.axes]
                drawn = [np.floor(rng.uniform(a, b)) if whole else rng.uniform(a, b) for a, b, whole in ends]
                choice = spaces.unflatten(self.actions.space, np.array(drawn))
            return choice, np.nan
        if not self.epsilon and self._is_model:
            return choice, 1.0
        pi = self._with_epsilon(choice, mask)
        position = draw_position(pi, rng)
        return self.actions.fresh(position), float(pi[position])

    def probabilities(self, observation: Any, mask: Any, reward: float) -> Floats:
        """The probability of each action."""
        return self._with_epsilon(self._ask(observation, mask, reward), mask)

    def _ask(self, observation: Any, mask: Any, reward: float) -> Any:
        """The policy's own action or distribution."""
        if self._is_model:
            action, space = self.policy.act(observation, mask=mask, reward=reward), self.actions.space
            bare = space.shape and np.isscalar(action)  # from a log, which does not keep shapes
            return np.full(space.shape or (), action, space.dtype) if bare else action
        choice = self.policy and self.policy(observation)
        if isinstance(self.actions.space, gym.spaces.Discrete) and np.ndim(choice):
            return _Distribution(distributions("what the policy gave", choice, (len(self.actions),)))
        return choice

    def _with_epsilon(self, choice: Any, mask: Any) -> Floats:
        allowed = self.actions.allowed(mask)
        pi = allowed * (self.epsilon / np.count_nonzero(allowed))
        if isinstance(choice, _Distribution):
            pi += (1 - self.epsilon) * choice.pi
        elif self.policy is not None:
            pi[self.actions.index(choice)] += 1 - self.epsilon
        return pi


@dataclass(frozen=True)
class _Distribution:
    pi: Floats


@dataclass(frozen=True, slots=True)
class Transition:
    observation: Any
    action: Any
    propensity: float
    result: StepResult
    next_observation: Any
    mask: Any
    next_mask: Any


def episode(env: gym.Env[Any, Any], actor: Actor, seed: int, limit: int | None) -> Iterator[Transition]:
    """Play one episode, which the seed decides."""
    rng, reward = generator(seed, "actions"), 0.0
    observation, info = begin(env, derive(seed, "reset"))
    observation, mask = kept(observation), kept(mask_in(info))
    actor.reset()
    for left in range(limit or LONGEST_EPISODE, 0, -1):
        action, propensity = actor.choose(observation, mask, reward, rng)
        arrived, earned, terminated, truncated, info = env.step(kept(action))
        arrived, reward, next_mask = kept(arrived), as_reward(earned), kept(mask_in(info))
        duration = info.get(NUMBERS, {}).get(DURATION, 1.0)
        result = StepResult(reward, duration, 1.0, bool(terminated), bool(truncated or left == 1))
        yield Transition(observation, action, propensity, result, arrived, mask, next_mask)
        if result.ended:
            return
        observation, mask = arrived, next_mask


class Following(gym.Wrapper[Any, int, Any, Any]):
    """An environment that acts by itself, so that the agent has a single action: carry on.

    With a `behaviour`, that chooses the actions, and each step's `info` gives their importance ratio.
    """

    def __init__(self, env: gym.Env[Any, Any], policy: Actor, behaviour: Actor | None) -> None:
        super().__init__(env)
        self.action_space: Any = gym.spaces.Discrete(1)
        self.policy, self.behaviour = policy, behaviour

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._rng = generator(seed or 0, "actions")
        for actor in filter(None, (self.policy, self.behaviour)):
            actor.reset()
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = observation, mask_in(info), 0.0
        return observation, {}

    def step(self, _: int) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self.behaviour:
            pi, mu = self.policy.probabilities(*self._last), self.behaviour.probabilities(*self._last)
            if pi[mu == 0].any():
                state = self._last[0]
                raise InputError(f"At {state!r} the policy takes an action that the behaviour never does.")
            position = self._rng.choice(len(mu), p=mu)
            action, ratio = self.policy.actions.fresh(position), pi[position] / mu[position]
        else:
            action, ratio = self.policy.choose(*self._last, self._rng)[0], 1.0
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._last = observation, mask_in(info), as_reward(reward)
        return observation, reward, terminated, truncated, {RATIO: ratio, NUMBERS: info.get(NUMBERS, {})}
