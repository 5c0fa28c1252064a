"""A learned linear value function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from valuefn.arrays import Arrays, Bools, Floats, Ints
from valuefn.compiled import kernel, stepping_kernel
from valuefn.errors import InputError
from valuefn.features.inputs import Axes
from valuefn.features.memory import Recent
from valuefn.features.spaces import flattener
from valuefn.features.table import numbering
from valuefn.online.agent import Offered
from valuefn.online.design import Design
from valuefn.online.weights import Fixed, Weights
from valuefn.store.files import Bundle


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
        self._offered = None if allowed is None else Offered(numbering(design.observed), allowed)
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
        state = self._flatten([observation])
        if self.remembers:
            state = recall(self._memory, state, np.array([self._previous]), np.array([float(reward)]))
        q = self._rate(state, best=True)[0]
        if mask is not None or self._offered:
            q[~self._allowed(state[0], mask)] = -np.inf
        self._previous = int(q.argmax())
        return self.actions.fresh(self._previous)

    def predict(self, observations: Any, masks: Any = None, **history: Sequence[Any]) -> Floats:
        """One value a state: for control, that of the best allowed action.

        A model with memory reads the observations as one episode. If it remembers `actions` or `rewards`,
        give those too: entry `t` of each is what followed observation `t`.
        """
        states = self._states(observations, **history)
        if masks is not None and len(masks) != len(states):
            raise InputError(f"There are {len(states)} observations and {len(masks)} masks.")
        q = self._rate(states)
        if masks is not None or self._offered:
            for t, state in enumerate(states):
                q[t, ~self._allowed(state, None if masks is None else masks[t])] = -np.inf
        return q.max(axis=1)

    def action_values(self, observations: Any, **history: Sequence[Any]) -> Floats:
        """One row a state and one column an action."""
        self._need_control("value actions")
        return self._rate(self._states(observations, **history))

    def typical(self) -> tuple[Axes, Floats]:
        """The axes of the agent's state, and some such states, for pictures."""
        return self.design.axes, self.design.sample

    def survey(self, states: Floats) -> tuple[Floats, Ints | None]:
        """The values of the agent's own flat states and, for control, their greedy actions' positions."""
        barred = np.array([~self._allowed(state) for state in states]) if self._offered else False
        last, best = (np.where(barred, -np.inf, self._rate(states, best)) for best in (False, True))
        return last.max(axis=1), best.argmax(axis=1) if self.control else None

    def _rate(self, states: Floats, best: bool = False) -> Floats:
        """The values of the agent's own flat states, with the last weights or the best."""
        q = np.empty((len(states), self.design.values))
        _rate(self._function, self._live or Fixed(self.arrays["best" if best else "last"]), states, q)
        return q

    def _allowed(self, state: Floats, mask: Any = None) -> Bools:
        """The actions that the mask allows or, without one, those that this state allowed in training."""
        if mask is None and self._offered:
            mask = self._offered.allowed[self._offered.numbering.number(state)]
        return self.actions.allowed(mask)

    def _states(
        self, observations: Any, actions: Sequence[Any] = (), rewards: Sequence[float] = ()
    ) -> Floats:
        rows = self._flatten(observations)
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
