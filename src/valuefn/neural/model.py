"""A network that has been trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.core.arrays import Array, Arrays, Floats, Ints
from valuefn.core.bundle import Bundle, nest, under
from valuefn.envs.recall import Recall
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.inputs import Axes
from valuefn.features.masks import SeenMasks, mask_key, masks_for, seen_masks
from valuefn.features.memory import Memory
from valuefn.neural.inputs import HIDDEN, NetworkInputs
from valuefn.neural.network import QNetwork, stored_network, to_host

_CHUNK = 256
"""States are valued this many at a time, which bounds both the memory and the number of compiled shapes."""


@dataclass
class Blueprint:
    """All of a model but its weights. Values are the network's outputs times `unit`."""

    function: QNetwork
    actions: Actions
    recall: Recall | None
    unit: float
    eval_epsilon: float
    control: bool
    masks: SeenMasks
    true_values: Floats | None = None

    def save(self) -> Arrays:
        """What experience has told it."""
        known = {} if self.true_values is None else {"true_values": self.true_values}
        return {**nest(scales=self.function.inputs.scales), "allowed": self.masks.allowed.copy(), **known}

    def restore(self, saved: Arrays) -> None:
        """Call this before the function is first used, which fixes the scales of images in its code."""
        self.function.inputs.scales, self.true_values = under("scales", saved), saved.get("true_values")
        self.masks.allowed[:] = saved.get("allowed", False)


class NeuralModel:
    """It acts with the best weights seen in training, and predicts with the last."""

    def __init__(self, blueprint: Blueprint, last: Arrays, best: Arrays | None) -> None:
        self._blueprint, self._function, self._inputs = (
            blueprint,
            blueprint.function,
            blueprint.function.inputs,
        )
        self._recall = blueprint.recall and blueprint.recall.fresh()
        self.actions, self.eval_epsilon = blueprint.actions, blueprint.eval_epsilon
        self.observation_space = self._recall.observed if self._recall else self._inputs.space
        self.action_space, self.remembers = self.actions.space, bool(self._recall or self._function.width)
        self.control, self.true_values = blueprint.control, blueprint.true_values
        self._mask_key = mask_key(self.observation_space, self.action_space)
        self._last = self._function.adopt(last)
        self._best = self._function.adopt(best) if best else None
        self._predicting = self._function.bound(self._last)
        self._acting = self._function.bound(self._best) if self._best else self._predicting
        self.reset()

    def reset(self) -> None:
        """A new episode begins: clear any memory."""
        self._previous: int | None = None
        self._memory = self._function.initial_memory(1)

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Any:
        """The greedy action, as the environment takes it. `reward` is what the previous action earned."""
        self._need_control("choose actions")
        state = self._recall.see(observation, self._previous, reward) if self._recall else observation
        parts = self._inputs.split([state])
        values = self._rate(
            self._acting, parts, masks_for(self._mask_key, [observation], [mask]), self._memory
        )
        self._previous = int(values.argmax())
        return self.actions.fresh(self._previous)

    def predict(self, observations: Any, masks: Any = None, **history: Sequence[Any]) -> Floats:
        """One value a state: for control, that of the best allowed action.

        A model with memory reads the observations as one episode. If it remembers `actions` or `rewards`,
        give those too: entry `t` of each is what followed observation `t`.
        """
        masks = masks_for(self._mask_key, observations, masks)
        return self._rate_all(observations, masks, **history).max(axis=1)

    def action_values(self, observations: Any, **history: Sequence[Any]) -> Floats:
        """One row a state and one column an action."""
        self._need_control("value actions")
        return self._rate_all(observations, None, **history)

    def bundle(self) -> Bundle:
        data = {
            "kind": "neural",
            "network": self._function.spec.to_json(),
            "control": self.control,
            "action_in": self._function.codes is not None,
            "dueling": self._function.dueling,
            "observation_space": spaces.to_json(self.observation_space),
            "action_space": spaces.to_json(self.action_space),
            "candidates": self.actions.candidates,
            "memory": self._recall and self._recall.memory.to_json(),
            "unit": self._blueprint.unit,
            "eval_epsilon": self.eval_epsilon,
        }
        weights = nest(last=to_host(self._last), best=to_host(self._best or {}))
        return Bundle(data, weights | self._blueprint.save())

    def _need_control(self, purpose: str) -> None:
        if not self.control:
            raise InputError(f"This model holds the values of a given policy, so it cannot {purpose}.")

    def _rate_all(
        self, observations: Any, masks: Any, actions: Sequence[Any] = (), rewards: Sequence[float] = ()
    ) -> Floats:
        if self._recall:
            observations = self._recall.episode(observations, list(map(self.actions.index, actions)), rewards)
        values, memory = (
            np.zeros((len(observations), self._function.actions)),
            self._function.initial_memory(1),
        )
        size = 1 if memory else _CHUNK
        for start in range(0, len(observations), size):
            rows = slice(start, start + size)
            parts = self._inputs.split(observations[rows])
            values[rows] = self._rate(self._predicting, parts, None if masks is None else masks[rows], memory)
        return values

    def _rate(
        self, function: Callable[[Arrays], Any], parts: list[Array], masks: Any, memory: Arrays
    ) -> Floats:
        """Action values. With `masks`, forbidden ones are −∞. A mask of None is the one seen in training.

        A recurrent network takes one state, and moves its `memory` on.
        """
        states, count = self._inputs.state(parts), len(parts[0])
        rows = np.arange(count if count == 1 else max(count, _CHUNK)) % count
        outputs, kept = function({name: value[rows] for name, value in states.items()} | memory)
        if memory:
            memory[HIDDEN] = kept
        values = np.asarray(outputs, dtype=float)[:count] * self._blueprint.unit
        if masks is not None and self.control:
            usual = self._blueprint.masks.allowed_in(self._inputs.vector(parts))
            values[~self.actions.allowed_each(masks, usual)] = -np.inf
        return values


class SurveyedModel(NeuralModel):
    """A model of flat states, whose values a report can draw."""

    def typical(self) -> tuple[Axes, Floats]:
        """The axes of the agent's state, and some such states."""
        return tuple(self._inputs.axes), self._inputs.scales["sample"]

    def survey(self, states: Floats) -> tuple[Floats, Ints | None]:
        """The values of the agent's own flat states, and, for control, their greedy actions' positions."""
        parts, masks = self._inputs.split_flat(states), [None] * len(states)
        last, best = (self._rate(each, parts, masks, {}) for each in (self._predicting, self._acting))
        return last.max(axis=1), best.argmax(axis=1) if self.control else None


def make_model(blueprint: Blueprint, last: Arrays, best: Arrays | None) -> NeuralModel:
    drawable = "sample" in blueprint.function.inputs.scales and not blueprint.function.width
    return (SurveyedModel if drawable else NeuralModel)(blueprint, last, best)


def open_model(bundle: Bundle, features: Any = None) -> NeuralModel:
    """The model in a stored bundle. `features` is the user's own network, if it was built on one."""
    data = bundle.data
    spec = stored_network(data["network"], features)
    space = spaces.from_json(data["observation_space"])
    actions = Actions(spaces.from_json(data["action_space"]), data["candidates"])
    recall = Recall(Memory(**data["memory"]), space, len(actions)) if data["memory"] else None
    inputs, outputs = NetworkInputs(recall.space if recall else space), len(actions) if data["control"] else 1
    function = QNetwork(spec, inputs, outputs, data["dueling"], 0, actions if data["action_in"] else None)
    masks = seen_masks(tuple(inputs.axes) if data["control"] and not inputs.images else (), outputs)
    blueprint = Blueprint(
        function, actions, recall, data["unit"], data["eval_epsilon"], data["control"], masks
    )
    blueprint.restore(bundle.arrays)
    return make_model(blueprint, under("last", bundle.arrays), under("best", bundle.arrays))
