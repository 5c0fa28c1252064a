"""Stream Q(λ) in the user's own loop."""

from typing import Any

import numpy as np
from gymnasium import Space

from valuefn.compiled import stepping_kernel
from valuefn.core.arrays import Array, Bools, Floats
from valuefn.core.seeds import generator
from valuefn.core.settings import Share, convert
from valuefn.envs.protocol import as_duration, as_reward
from valuefn.envs.world import StepResult, discount_of
from valuefn.errors import Diverged
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.masks import mask_key, masks_for
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel
from valuefn.neural import defaults, support
from valuefn.neural.dense.stream import Stream, StreamLearner
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import VECTOR, NetworkInputs
from valuefn.neural.model import TrainedNetwork
from valuefn.neural.network import QNetwork


@stepping_kernel
def _learn(
    stream: Stream, states: Array, action: int, reward: float, discount: float, allowed: Bools
) -> None:
    stream.learn(states[0], action, reward, discount, states[1], allowed)


class NetworkLearner:
    """A `Learner` whose function is a network. `LinearLearner` describes its methods."""

    def __init__(self, space: Space[Any], actions: Actions, plan: Plan, sample: Any) -> None:
        assert plan.method
        support.check(plan.method, plan.features)
        self.method, self._gamma = (
            plan.method.fill(**defaults.STREAMING),
            plan.fill(**defaults.STREAMING).gamma or 0.0,
        )
        self._inputs, self._actions, self._hp = NetworkInputs(space), actions, Hyperparameters.of(self.method)
        self._flatten, self._mask_key = spaces.flattener(space), mask_key(space, actions.space)
        if sample is not None and len(sample):
            self._inputs.measure(self._inputs.split(self._flatten(sample)), squash=False)
        spec = defaults.network_for(plan.features, defaults.STREAMING, self._inputs)
        self._network = QNetwork(spec, self._inputs, len(actions), False, plan.seed)
        support.check_streaming(self._network)
        self._learner, self._rng = (
            StreamLearner(self._hp, self._network, self._gamma, plan.seed),
            generator(plan.seed, "act"),
        )
        self._acted: tuple[Any, Array, Bools] | None = None
        """The caller's latest observation, which may be overwritten, its state and mask."""
        self._reached: tuple[Array, Bools] | None = None

    def act(self, observation: Any, mask: Any = None) -> Any:
        self._acted = observation, state, allowed = (
            observation,
            self._state(observation),
            self._allowed(observation, mask),
        )
        exploring = self._rng.random() < self._hp.epsilon.at(int(self._learner.stream.now[0]["count"]))
        return self._actions.fresh(
            int(self._rng.choice(np.flatnonzero(allowed))) if exploring else self._greedy(state, allowed)
        )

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
        discount: float | None = None,
        duration: float = 1.0,
    ) -> None:
        reward, taken, acted = as_reward(reward), self._actions.index(action), self._acted
        gamma = self._gamma if discount is None else convert("discount", discount, Share)
        result = StepResult(reward, as_duration(duration), 1.0, bool(terminated), bool(truncated))
        known = (
            acted[1:]
            if acted and acted[0] is observation
            else (self._state(observation), self._allowed(observation, None))
        )
        (state, allowed), follows = known, self._reached and np.array_equal(self._reached[0], known[0])
        if not follows:
            self._learner.cut(np.ones(1, bool))
        elif taken != self._greedy(state, allowed if acted else self._reached[1]):  # type: ignore[index]
            self._learner.stream.z[:] = 0
        reached = (
            (state, allowed)
            if terminated
            else (self._state(next_observation), self._allowed(next_observation, next_mask))
        )
        _learn(
            self._learner.stream,
            np.vstack([state, reached[0]]),
            taken,
            reward,
            discount_of(result, gamma),
            reached[1],
        )
        self._acted, self._reached = None, None if terminated or truncated else reached
        if not np.isfinite(self._learner.latest()).all():
            raise Diverged(self._hp.divergence)

    @property
    def model(self) -> EnvModel:
        """A copy of what has been learned so far."""
        function = TrainedNetwork(self._network, {}, 1.0, self._actions, None)
        return function.model(
            self._hp, np.zeros((0, len(self._actions)), bool), None, self._learner.weights, None
        )

    def predict(self, observations: Any, **options: Any) -> Floats:
        return self.model.predict(observations, **options)

    def _state(self, observation: Any) -> Array:
        return self._inputs.state_of_flat(self._flatten([observation]))[VECTOR]

    def _allowed(self, observation: Any, mask: Any) -> Bools:
        return self._actions.allowed(masks_for(self._mask_key, [observation], [mask])[0])

    def _greedy(self, state: Array, allowed: Bools) -> int:
        return int(
            np.where(allowed, self._network(self._learner.weights, {VECTOR: state})[0], -np.inf).argmax()
        )
