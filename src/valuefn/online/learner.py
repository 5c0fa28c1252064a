"""The streaming learner, for people who own their loop."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from valuefn.compiled import copy_into, stepping_kernel
from valuefn.core.arrays import Floats
from valuefn.core.settings import Count, convert
from valuefn.envs.checks import numbers
from valuefn.envs.protocol import as_duration, as_reward
from valuefn.envs.world import Observation, StepResult, blank_observation, discount_of
from valuefn.errors import Diverged, InputError
from valuefn.features.actions import Actions
from valuefn.features.base import check_size
from valuefn.features.masks import mask_key, masks_for
from valuefn.features.memory import Memory, agent_states
from valuefn.features.spaces import axes_of, flattener, size_of
from valuefn.features.sparse import sparse
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel
from valuefn.online import assembly, defaults
from valuefn.online.agent import Agent
from valuefn.online.design import MOST_WEIGHTS
from valuefn.online.experience import UNIFORM
from valuefn.online.loop import cut
from valuefn.online.many import Many, many, predict_many
from valuefn.online.predictor import linear_model
from valuefn.online.weights import Frozen

_NOTHING: Any = object()


@stepping_kernel
def _begin(agent: Agent) -> None:
    agent.begin()


@stepping_kernel
def _learn(
    agent: Agent,
    action: int,
    result: StepResult,
    gamma: float,
    seen: Observation,
    following: int,
) -> None:
    if action != agent.clock[0]["action"]:
        agent.take(action, agent.x)
    copy_into(agent.context.seen.observation, seen.observation)
    copy_into(agent.context.seen.mask, seen.mask)
    agent.advance(result, gamma, following)


class LinearLearner:
    """Learns from one transition at a time, with the same compiled rules as `train`.

    Unbounded observations need a `sample` of typical ones, or features with `low` and `high`. With
    `off_policy`, `update` takes importance ratios. With `predictions`, so many values are learned at
    once over the same features, and each may have its own `gamma`. Other keywords are settings of the
    method, such as `alpha`.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        method: Any = None,
        features: Any = None,
        *,
        gamma: Any = None,
        seed: int = 0,
        memory: Any = None,
        form: Any = None,
        candidates: int | None = None,
        sample: Any = None,
        off_policy: bool = False,
        predictions: int | None = None,
        **settings: Any,
    ) -> None:
        self._count = count = convert("predictions", predictions, Count | None)
        self._gammas = None if gamma is None or not count else self._each("gamma", gamma, 0, 1)
        gamma = gamma if self._gammas is None else float(self._gammas.max())
        method = "td" if count and method is None else method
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
        if count and (control or plan.memory):
            raise InputError("Many predictions at once need a prediction method, such as td, and no memory.")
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
        if count:
            check_size(count * design.size, MOST_WEIGHTS, "Use fewer predictions, or fewer features")
            self._agent = self._agent._replace(rule=many(self._agent.rule, self._agent.w, count), gamma=1.0)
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
        reward: Any,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        *,
        next_mask: Any = None,
        next_action: Any = None,
        ratio: Any = 1.0,
        discount: Any = None,
        duration: float = 1.0,
    ) -> None:
        """Learn from one transition. One that does not start where the last one ended begins a new episode.

        Sarsa learns from `next_action`. Without it, the learner picks one, which `act` then gives. For
        prediction, `action` may be None. The environment may have overwritten `observation` since `act`.
        `discount` replaces γ for this step. It, `reward` and `ratio` may have a number for each prediction.
        With a `duration`, γ is for a unit of time.
        """
        duration = as_duration(duration)
        if isinstance(rule := self._agent.rule, Many):
            self._hand_out(rule, reward, ratio, discount, duration)
            reward, ratio, discount = np.abs(rule.reward).max(), 1.0, 1.0
        reward = as_reward(reward)
        if discount is not None and not (np.ndim(discount) == 0 and 0 <= discount <= 1):
            raise InputError(f"A discount must be one number from 0 to 1, not {discount!r}.")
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
        result = StepResult(reward, duration, 1.0, bool(terminated), bool(truncated))
        gamma = float(self._task.gamma if discount is None else discount)
        _learn(self._agent, taken, result, gamma, self._arrived, following)
        now = self._agent.clock[0]
        if now["diverged"] or (isinstance(rule, Many) and not np.abs(rule.bootstrap).max() <= 1e100):
            raise Diverged(assembly.divergence(self.method, self._task, now["steps"]))

    def _each(self, name: str, given: Any, low: float = -math.inf, high: float = math.inf) -> Floats:
        """A number for each prediction, from one or from as many."""
        values = numbers(name, given, (self._count or 1,) if np.ndim(given) else ())
        if not low <= values.min() <= values.max() <= high:
            raise InputError(f"{name} must lie between {low:g} and {high:g}.")
        return values

    def _hand_out(self, rule: Many, reward: Any, ratio: Any, discount: Any, duration: float) -> None:
        usual = self._task.gamma if self._gammas is None else self._gammas
        rewards, ratios = self._each("reward", reward), self._each("ratio", ratio, 0)
        gammas: Any = usual if discount is None else self._each("discount", discount, 0, 1)
        discounts = discount_of(StepResult(0.0, duration, 1.0, False, False), gammas)
        if not self._task.off_policy and (ratios != 1).any():
            raise InputError("A ratio needs off_policy=True.")
        for own, given in ((rule.reward, rewards), (rule.ratio, ratios), (rule.discount, discounts)):
            own[: self._count] = given
            own[self._count :] = own[0]  # the spare lanes copy the first prediction

    def _mask(self, observation: Any, mask: Any) -> Any:
        return masks_for(self._mask_key, [observation], [mask])[0] if self._mask_key else mask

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
        if self._count:
            raise InputError("A learner of many predictions has a model for each: call model_of(k).")
        return linear_model(
            self._design,
            Frozen(assembly.weights_of(self._agent, self._design)),
            allowed=self._agent.masks.kept(),
        )

    def model_of(self, prediction: int) -> EnvModel:
        """A copy of one of many predictions."""
        if not isinstance(rule := self._agent.rule, Many):
            raise InputError("This learner has a single prediction, which is its `model`.")
        return linear_model(self._design, Frozen(rule.dense(range(self._count or 0)[prediction])))

    def predict(self, observations: Any, **options: Any) -> Floats:
        """One value a state, as the model's `predict` gives. With many predictions, a column for each."""
        if isinstance(rule := self._agent.rule, Many):
            states, values = self._flatten(observations), np.empty((len(observations), len(rule.reward)))
            predict_many(rule, self._design.function(), sparse(self._task.most_active), states, values)
            return values[:, : self._count]
        centred = self.method.values().get("centring")
        return (self.model if centred else self._live).predict(observations, **options)
