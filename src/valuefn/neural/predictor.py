"""A network that values the rows of a log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box

from valuefn.core.arrays import Array, Arrays, Bools, Floats, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor
from valuefn.features.columns.scalers import Scaler, open_scaler
from valuefn.neural.inputs import FIRST, HIDDEN, VECTOR, NetworkInputs
from valuefn.neural.layers import Params
from valuefn.neural.methods import Network
from valuefn.neural.network import QNetwork, stored_network, to_host

_CHUNK = 1024


def inputs_of(size: int) -> NetworkInputs:
    """So many numbers, which a `Scaler` has already scaled."""
    return NetworkInputs(Box(-np.inf, np.inf, (size,)))


@dataclass(frozen=True)
class FittedNetwork(Predictor):
    """A network with its fitted weights. A value is `centre` plus `unit` times its output."""

    kind: ClassVar[str] = "network"
    function: QNetwork
    weights: Params
    scaler: Scaler
    centre: float
    unit: float

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        outputs, _ = self.read(self.scaler(states).astype(np.float32), first)
        return self.centre + self.unit * outputs[..., None]

    def read(self, inputs: Array, first: Bools | None = None) -> tuple[Floats, Array | None]:
        """The network's own outputs along episodes, and what it remembers on coming to each row."""
        function, outputs = self.function, np.empty((len(inputs), self.function.actions))
        if function.small and not self.remembers:
            for part in chunks(len(inputs), 4 * _CHUNK):
                outputs[part] = self._bound({VECTOR: inputs[part]})[0]
            return outputs, None
        first = np.ones(len(inputs), bool) if first is None else first
        memories = [*function.initial_memory(1).values()]
        for part in chunks(len(inputs), _CHUNK):  # padded to one compiled shape, and read as one sequence
            rows, count = part.start + np.arange(_CHUNK) % (part.stop - part.start), part.stop - part.start
            memory = {HIDDEN: memories[-1][-1:]} if self.remembers else {}
            states = {VECTOR: inputs[rows], FIRST: first[rows]} | memory
            found, kept = function.compiled_step(self.weights, states)
            outputs[part] = np.asarray(found)[:count]
            memories += [np.asarray(kept)[:count]] if self.remembers else []
        return outputs, np.vstack(memories)[:-1] * ~first[:, None] if self.remembers else None

    @cached_property
    def _bound(self) -> Callable[[Arrays], Any]:
        return self.function.bound(self.weights)

    @property
    def remembers(self) -> bool:
        return bool(self.function.width)

    @property
    def size(self) -> int:
        return self.function.size

    def bundle(self) -> Bundle:
        spec, actions = self.function.spec, self.function.actions
        data = {"network": spec.to_json(), "actions": actions, "centre": self.centre, "unit": self.unit}
        return Bundle(data).joined(scaler=self.scaler.bundle(), weights=Bundle({}, to_host(self.weights)))

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        data, scaler = bundle.data, open_scaler(bundle.part("scaler"))
        function = _function(stored_network(data["network"], context.features), scaler.size, data["actions"])
        weights = function.adopt(bundle.part("weights").arrays)
        return cls(function, weights, scaler, data["centre"], data["unit"])

    def __str__(self) -> str:
        return str(self.function.spec)


@lru_cache(maxsize=1)
def _function(spec: Network, inputs: int, actions: int) -> QNetwork:
    """One for all members of an ensemble, so that it is compiled once."""
    return QNetwork(spec, inputs_of(inputs), actions, False, seed=0)
