"""The streaming learner, for people who own their loop."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from valuefn.compiled import copy_into, stepping_kernel
from valuefn.core.arrays import Floats
from valuefn.envs.protocol import as_reward
from valuefn.envs.world import Observation, blank_observation
from valuefn.errors import Diverged, InputError
from valuefn.features.actions import Actions
from valuefn.features.masks import mask_key
from valuefn.features.memory import Memory, agent_states
from valuefn.features.spaces import axes_of, flattener, size_of
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel
from valuefn.online import assembly, defaults
from valuefn.online.agent import Agent
from valuefn.online.experience import UNIFORM
from valuefn.online.loop import cut
from valuefn.online.predictor import linear_model
from valuefn.online.weights import Frozen

_NOTHING: Any = object()


@stepping_kernel
def _begin(agent: Agent) -> None:
    agent.begin()


@stepping_kernel
def _learn(
    agent: Agent, action: int, reward: float, seen: Observation, terminated: bool, cut: bool, following: int
) -> None:
    if action != agent.clock[0]["action"]:
        agent.take(action, agent.x)
    copy_into(agent.context.seen.observation, seen.observation)
    copy_into(agent.context.seen.mask, seen.mask)
    agent.advance(reward, terminated, cut, following)


class Learner:
    """Learns from one transition at a time, with the same compiled rules as `train`.

    Unbounded observations need a `sample` of typical ones, or features with `low` and `high`. With
    `off_policy`, `update` takes importance ratios. Other keywords are settings of the method, such as
    `alpha`.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        method: Any = None,
        features: Any = None,
        *,
        gamma: float | None = None,
        seed: int = 0,
        memory: Any = None,
        form: Any = None,
        candidates: int | None = None,
        sample: Any = None,
        off_policy: bool = False,
        **settings: Any,
    ) -> None:
        plan = Plan(method=method, features=features, gamma=gamma, seed=seed, memory=memory, form=form)
        named = assembly.linear_method(plan)
        self._flatten = flattener(observation_space)
        self._actions = actions = Actions(action_space, candidates)

        def explore(memory: Memory) -> Floats | None:
            if sample is None or not len(sample):
                return None
            recent = memory.build(axes_of(observation_space), len(actions))
            taken = np.array([-1] + [0] * (len(sample) - 1))
            return agent_states(recent, self._flatten(sample), taken, np.zeros(len(sample)))

        control = named is None or named.control
        if control and off_policy:
            raise InputError("Importance ratios are for prediction. For control from others' actions, use q.")
        self._design = design = assembly.make_design(plan, observation_space, actions, control, None, explore)
        chosen = (named or defaults.control_method(design)).replace(**settings)
        task = assembly.make_task(plan.replace(method=chosen), design, None, UNIFORM)
        self._task = replace(task, off_policy=off_policy)
        self.method = defaults.method(chosen, design, self._task, defaults.steps(design, chosen, False))
        self._seen = blank_observation(size_of(observation_space), len(actions))
        self._arrived = blank_observation(size_of(observation_space), len(actions))
        self._agent = assembly.make_agent(self.method, design, self._task, self._seen, UNIFORM, seed)
        self._mask_key = mask_key(observation_space, action_space)
        self._acted_on = self._arrived_at = _NOTHING
        """The caller's own objects for the state that the agent stands in, which may be overwritten."""
        allowed = self._agent.masks.allowed
        self._live = linear_model(design, self._agent.w, allowed=allowed if len(allowed) else None)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The action to take: ε-greedy for control, and uniform for prediction."""
        self._stand_at(observation, mask)
        self._acted_on = observation
        return self._actions.fresh(self._agent.clock[0]["action"])

    def update(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        *,
        next_mask: Any = None,
        next_action: Any = None,
        ratio: float = 1.0,
    ) -> None:
        """Learn from one transition. One that does not start where the last one ended begins a new episode.

        Sarsa learns from `next_action`. Without it, the learner picks one, which `act` then gives. For
        prediction, `action` may be None. The environment may have overwritten `observation` since `act`.
        """
        reward = as_reward(reward)
        if any(np.size(each) != 1 for each in (terminated, truncated, ratio) if hasattr(each, "__len__")):
            raise InputError("update takes one transition of one environment. Call it once for each.")
        if not 0 <= ratio < math.inf or (ratio != 1 and not self._task.off_policy):
            raise InputError(f"The ratio {ratio!r} must be at least 0, and needs off_policy=True.")
        taken = 0 if action is None and not self.method.control else self._actions.index(action)
        following = -1 if next_action is None else self._actions.index(next_action)
        if not terminated:
            self._arrived.observation[:] = self._flatten([next_observation])[0]
            self._arrived.mask[:] = self._actions.allowed(self._mask(next_observation, next_mask))
        if observation is not self._acted_on:
            self._check_intact(observation, terminated)
            self._stand_at(observation, None)
        self._seen.ratio[0], self._acted_on = ratio, _NOTHING
        self._arrived_at = _NOTHING if terminated or truncated else next_observation
        _learn(self._agent, taken, reward, self._arrived, bool(terminated), bool(truncated), following)
        now = self._agent.clock[0]
        if now["diverged"]:
            raise Diverged(assembly.divergence(self.method, self._task, now["steps"]))

    def _mask(self, observation: Any, mask: Any) -> Any:
        return observation[self._mask_key] if mask is None and self._mask_key else mask

    def _check_intact(self, observation: Any, terminated: bool) -> None:
        """Refuse the last `next_observation` if it has since become the new one.

        Without `act`, the first state of each episode would be lost before the learner saw it.
        """
        if observation is self._arrived_at and not terminated:
            state = self._flatten([observation])[0]
            if (state != self._seen.observation).any() and (state == self._arrived.observation).all():
                raise InputError(
                    "The environment has overwritten this observation with the next one. "
                    "Copy it before each step, or show it to `act` first."
                )

    def _stand_at(self, observation: Any, mask: Any) -> None:
        state, seen, playing = self._flatten([observation])[0], self._seen, self._agent.clock[0]["playing"]
        allowed = self._actions.allowed(self._mask(observation, mask))
        if playing and (state == seen.observation).all():
            if mask is not None and (allowed != seen.mask).any():
                raise InputError("This mask differs from the state's last one. Give `update` the next_mask.")
            return
        if playing:
            cut(self._agent)
        seen.observation[:], seen.mask[:] = state, allowed
        _begin(self._agent)

    @property
    def model(self) -> EnvModel:
        """A copy of what has been learned so far."""
        return linear_model(
            self._design,
            Frozen(assembly.weights_of(self._agent, self._design)),
            allowed=self._agent.masks.kept(),
        )

    def predict(self, observations: Any, **options: Any) -> Floats:
        """One value a state, as the model's `predict` gives."""
        centred = self.method.values().get("centring")
        return (self.model if centred else self._live).predict(observations, **options)
