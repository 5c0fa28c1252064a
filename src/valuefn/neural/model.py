"""A network that was trained in an environment, as the function inside a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space

from valuefn.core.arrays import Arrays, Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle, nest
from valuefn.core.predictor import Context
from valuefn.envs.recall import Recall
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.base import Features
from valuefn.features.inputs import Axes, count_states
from valuefn.features.memory import Memory
from valuefn.methods.parts.base import Unimported
from valuefn.methods.parts.heads import Head
from valuefn.models.env_model import EnvModel, EnvPredictor, setting_from_json, setting_to_json
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import HIDDEN, NetworkInputs
from valuefn.neural.layers import Params
from valuefn.neural.network import QNetwork, stored_network, to_host

OFFSET = "offset"
"""Among the weights of a run with reward centring: what is added to every output."""
_CHUNK = 256
"""States are valued this many at a time, which bounds the memory."""


@dataclass(frozen=True)
class TrainedNetwork(EnvPredictor):
    """A network with its trained weights. A value is `unit` times the sum of its output and `offset`."""

    kind: ClassVar[str] = "env-network"
    network: QNetwork
    params: Params
    unit: float
    actions: Actions
    recall: Recall | None
    offset: float | None = None

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        if not self.network.mean_only:
            return self.returns(states).mean(axis=0)[..., None]
        values, step = np.empty((len(states), self.network.actions)), self.stepper()
        for rows in chunks(len(states), 1 if self.remembers else _CHUNK):
            step = self.stepper() if first is None or first[rows.start] else step
            values[rows] = step(states[rows], np.zeros(1, np.int64))
        return values[..., None]

    def stepper(self, count: int = 1) -> Callable[[Floats, Ints], Floats]:
        network, offset = self.network, self.offset or 0.0
        memory = network.initial_memory(count)

        def step(states: Floats, episodes: Ints) -> Floats:
            state = self._state(states)
            if memory:
                values, memory[HIDDEN][episodes] = self._bound(state | {HIDDEN: memory[HIDDEN][episodes]})
            elif len(states) > 1 and (network.layout or not network.small):
                values = network.in_bulk(self.params, state)
            else:
                values = self._bound(state)[0]
            return self.unit * (values.astype(float) + offset)

        return step

    @property
    def is_compiled(self) -> bool:
        return bool(self.network.layout)

    @property
    def ranks_by_value(self) -> bool:
        return self.network.mean_only

    def preferences(self, states: Floats, first: Bools | None = None) -> Floats:
        if self.ranks_by_value:
            return self.values(states, first)
        return np.asarray(self.network.head.preference(self.returns(states)), float)

    def returns(self, states: Floats) -> Floats:
        if self.network.mean_only:
            return super().returns(states)
        parts = (self._state(states[rows]) for rows in chunks(len(states), _CHUNK))
        found = [self.network.returns_in_bulk(self.params, part) for part in parts]
        found = found or [np.zeros((self.network.head.size, 0, self.network.actions))]
        return self.unit * (np.concatenate(found, axis=1, dtype=float) + (self.offset or 0.0))

    def _state(self, states: Floats) -> Arrays:
        return self.network.inputs.state_of_flat(states[:, self.recall.order] if self.recall else states)

    @cached_property
    def _bound(self) -> Callable[[Arrays], Any]:
        return self.network.bound(self.params)

    @property
    def remembers(self) -> bool:
        return bool(self.network.width)

    @property
    def size(self) -> int:
        return self.network.size

    @property
    def function(self) -> tuple[Features, str | None]:
        network = self.network
        return network.spec, "per-axis" if network.axes else None if network.codes is None else "action-in"

    def typical(self) -> tuple[Axes, Floats] | None:
        inputs = self.network.inputs
        if "sample" not in inputs.scales or self.remembers:
            return None
        back = np.argsort(self.recall.order) if self.recall else np.arange(len(inputs.axes))
        return tuple(inputs.axes[j] for j in back), inputs.scales["sample"][:, back]

    def model(
        self, hp: Hyperparameters, allowed: Bools, truth: Floats | None, last: Arrays, best: Arrays | None
    ) -> EnvModel:
        """The model with these weights. `allowed` has a row for each agent state, or no rows."""
        space, memory = self._observed
        states = count_states(spaces.axes_of(space)) if len(allowed) else 0
        seen = allowed.reshape(states, -1, len(self.actions)).max(axis=1) if states else None
        functions = self.at(last), self.at(best) if best else None
        return EnvModel(space, self.actions, memory, hp.control, *functions, seen, truth, hp.eval_epsilon)

    def at(self, weights: Params) -> Self:
        """With other weights, which may include an offset."""
        params = self.network.adopt({name: w for name, w in weights.items() if name != OFFSET})
        return replace(self, params=params, offset=float(weights[OFFSET]) if OFFSET in weights else None)

    @property
    def _observed(self) -> tuple[Space[Any], Memory]:
        recall = self.recall
        return (recall.observed, recall.memory) if recall else (self.network.inputs.space, Memory())

    def bundle(self) -> Bundle:
        network, (space, memory) = self.network, self._observed
        data = {
            "network": network.spec.to_json(),
            **setting_to_json(space, self.actions, memory),
            "state_values": network.actions < len(self.actions),
            "action_in": network.codes is not None,
            "axes": network.axes,
            "dueling": network.dueling,
            "unit": self.unit,
        }
        data |= {} if network.mean_only else {"head": network.head.to_json()}
        data["memory"] = data["memory"] if self.recall else None
        weights = to_host(self.params if self.offset is None else {**self.params, OFFSET: self.offset})
        return Bundle(data, nest(weights=weights, scales=network.inputs.scales))

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        data, (space, actions, memory) = bundle.data, setting_from_json(bundle.data)
        recall = Recall(memory, space, len(actions)) if data["memory"] else None
        spec = stored_network(data["network"], context.features)
        if isinstance(head := Head.read(data.get("head", "mean")), Unimported):
            raise InputError(f"This model has the head {head.name}. Import its module first.")
        inputs = NetworkInputs(recall.space if recall else space)
        inputs.scales, count = bundle.part("scales").arrays, 1 if data["state_values"] else len(actions)
        network = QNetwork(
            spec,
            inputs,
            count,
            data["dueling"],
            0,
            actions if data["action_in"] else None,
            head,
            axes=tuple(data["axes"]),
        )
        return cls(network, {}, data["unit"], actions, recall).at(bundle.part("weights").arrays)


def same_network(model: Any, spec: Any, actions: int) -> TrainedNetwork | None:
    """The function with which a model acts, if it is such a network."""
    function = isinstance(model, EnvModel) and model.acting
    if not isinstance(function, TrainedNetwork):
        return None
    return function if (function.network.spec, function.network.actions) == (spec, actions) else None
