"""A learned linear value function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from valuefn.compiled import kernel, stepping_kernel
from valuefn.core.arrays import Arrays, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.errors import InputError
from valuefn.features.inputs import Axes
from valuefn.features.masks import SeenMasks, mask_key, masks_for
from valuefn.features.memory import Recent
from valuefn.features.spaces import flattener
from valuefn.features.table import numbering
from valuefn.online.design import Design
from valuefn.online.weights import Fixed, Weights


@stepping_kernel
def _rate(function: Any, w: Fixed | Weights, states: Floats, q: Floats) -> None:
    for t in range(len(states)):
        function.look(states[t])
        function.rate(w, q[t])


@kernel
def recall(memory: Recent, observations: Floats, actions: Ints, rewards: Floats) -> Floats:
    """The agent's state after each observation. A negative action begins an episode."""
    states = np.empty((len(observations), len(memory.state)))
    for t in range(len(observations)):
        if actions[t] < 0:
            memory.restart(observations[t])
        else:
            memory.remember(observations[t], actions[t], rewards[t])
        for j in range(len(memory.state)):
            states[t, j] = memory.state[j]
    return states


class LinearModel:
    """It acts with the best weights seen in training, and predicts with the last."""

    def __init__(self, design: Design, arrays: Arrays, live: Weights | None = None) -> None:
        """`arrays` has the `last` and `best` weights, and may have `allowed` and `true_values` by state.

        `live` weights, which are still learning, take the place of both.
        """
        self.design, self.arrays, self._live = design, arrays, live
        self.control = design.form is not None
        self.observation_space, self.action_space = design.observation_space, design.actions.space
        self.actions, self.true_values = design.actions, arrays.get("true_values")
        self._flatten = flattener(design.observation_space)
        self._function, self._memory = design.function(), design.recent()
        self.remembers = len(design.axes) > len(design.observed)
        allowed = arrays.get("allowed")
        self._seen = None if allowed is None else SeenMasks(numbering(design.observed), allowed)
        self._mask_key = mask_key(self.observation_space, self.action_space) if self.control else None
        self._previous = -1

    @property
    def weights(self) -> Floats:
        """The last weights, one a feature. In action-out form, they have a column for each action."""
        last = self.arrays["last"]
        return last.reshape(-1, self.design.outputs) if self.design.form == "action-out" else last

    def reset(self) -> None:
        """A new episode begins: clear any memory."""
        self._previous = -1

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Any:
        """The greedy action, as the environment takes it. `reward` is what the previous action earned."""
        self._need_control("choose actions")
        state = observed = self._flatten([observation])
        if self.remembers:
            state = recall(self._memory, state, np.array([self._previous]), np.array([float(reward)]))
        masks = masks_for(self._mask_key, [observation], [mask])
        self._previous = int(self._masked(self._rate(state, best=True), observed, masks).argmax())
        return self.actions.fresh(self._previous)

    def predict(self, observations: Any, masks: Any = None, **history: Sequence[Any]) -> Floats:
        """One value a state: for control, that of the best allowed action.

        A model with memory reads the observations as one episode. If it remembers `actions` or `rewards`,
        give those too: entry `t` of each is what followed observation `t`.
        """
        observed = self._flatten(observations)
        q = self._rate(self._states(observed, **history))
        return self._masked(q, observed, masks_for(self._mask_key, observations, masks)).max(axis=1)

    def action_values(self, observations: Any, **history: Sequence[Any]) -> Floats:
        """One row a state and one column an action."""
        self._need_control("value actions")
        return self._rate(self._states(self._flatten(observations), **history))

    def typical(self) -> tuple[Axes, Floats]:
        """The axes of the agent's state, and some such states, for pictures."""
        return self.design.axes, self.design.sample

    def survey(self, states: Floats) -> tuple[Floats, Ints | None]:
        """The values of the agent's own flat states and, for control, their greedy actions' positions."""
        masks = [None] * len(states)
        last, best = (self._masked(self._rate(states, best), states, masks) for best in (False, True))
        return last.max(axis=1), best.argmax(axis=1) if self.control else None

    def _rate(self, states: Floats, best: bool = False) -> Floats:
        """The values of the agent's own flat states, with the last weights or the best."""
        q = np.empty((len(states), self.design.values))
        _rate(self._function, self._live or Fixed(self.arrays["best" if best else "last"]), states, q)
        return q

    def _masked(self, q: Floats, observed: Floats, masks: list[Any]) -> Floats:
        """Values with −∞ for forbidden actions. A mask of None is that of the state in training."""
        unstated = [mask is None for mask in masks]
        if not self.control or (not self._seen and all(unstated)):
            return q
        usual = self._seen.allowed_in(observed) if self._seen and any(unstated) else np.ones(q.shape, bool)
        return np.where(self.actions.allowed_each(masks, usual), q, -np.inf)

    def _states(self, rows: Floats, actions: Sequence[Any] = (), rewards: Sequence[float] = ()) -> Floats:
        """The agent's states, along flat observations."""
        if not self.remembers or not len(rows):
            return rows
        memory, steps = self.design.memory, len(rows) - 1
        if (memory.actions and len(actions) < steps) or (memory.rewards and len(rewards) < steps):
            raise InputError("This model remembers actions or rewards. Give them as actions= and rewards=.")
        taken = [self.actions.index(a) for a in actions[:steps]] if memory.actions else [0] * steps
        earned = rewards[:steps] if memory.rewards else [0.0] * steps
        return recall(self.design.recent(), rows, np.array([-1, *taken]), np.array([0.0, *earned], float))

    def _need_control(self, purpose: str) -> None:
        if not self.control:
            raise InputError(f"This model holds the values of a given policy, so it cannot {purpose}.")

    def bundle(self) -> Bundle:
        design = self.design.bundle()
        return Bundle({"kind": "linear", **design.data}, design.arrays | self.arrays)


def open_model(bundle: Bundle, features: Any) -> LinearModel:
    design = Design.open(bundle, features)
    names = bundle.arrays.keys() & {"last", "best", "allowed", "true_values"}
    arrays = {name: bundle.arrays[name] for name in names}
    if (size := design.map.size * design.outputs) != len(arrays["last"]):
        raise InputError(f"The model has {len(arrays['last']):,} weights, and these features need {size:,}.")
    return LinearModel(design, arrays)
