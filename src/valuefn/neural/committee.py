"""Several networks that value the rows of a log. Each was fitted without some of its episodes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats
from valuefn.core.bundle import Bundle, nest, under
from valuefn.logs.episodes import chunks
from valuefn.neural.function import Function, Weights, stored_network, to_host
from valuefn.neural.inputs import VECTOR
from valuefn.neural.layers import FIRST, HIDDEN
from valuefn.neural.tabular import Coding

_CHUNK = 1024


@dataclass(frozen=True)
class Committee:
    """A value is `centre` plus `unit` times a network's output."""

    function: Function
    coding: Coding
    centre: float
    unit: float
    members: tuple[Weights, ...] = ()

    def values(self, states: Floats, first: Bools) -> Floats:
        """One row a coded state, and one column a member. `first` marks where episodes begin."""
        values, memories = np.empty((len(states), len(self.members))), [None] * len(self.members)
        for part in chunks(len(states), _CHUNK):
            inputs = self.coding.encode(states[part])
            for k, weights in enumerate(self.members):
                values[part, k], memories[k] = self._chunk(weights, inputs, first[part], memories[k])
        return self.centre + self.unit * values

    def read(self, weights: Weights, inputs: Array, first: Bools) -> tuple[Floats, Array | None]:
        """One network's outputs along episodes, and what it remembers on coming to each row."""
        outputs, memories = np.empty(len(inputs)), list[Any]([None])
        for part in chunks(len(inputs), _CHUNK):
            outputs[part], kept = self._chunk(weights, inputs[part], first[part], memories[-1])
            memories.append(kept)
        if not self.function.width:
            return outputs, None
        return outputs, np.roll(np.vstack(memories[1:]), 1, 0) * ~first[:, None]

    def _chunk(self, weights: Weights, inputs: Array, first: Bools, kept: Any) -> tuple[Array, Any]:
        """Rows are padded to one compiled shape, and a recurrent network reads them as one sequence."""
        rows = np.arange(_CHUNK) % len(inputs)
        states = {VECTOR: inputs[rows], FIRST: first[rows]} | self.function.blank(1)
        outputs, kept = self.function.stepping(
            weights, states if kept is None else states | {HIDDEN: kept[-1:]}
        )
        return np.asarray(outputs)[: len(inputs), 0], None if kept is None else np.asarray(kept)[
            : len(inputs)
        ]

    def bundle(self) -> Bundle:
        data = {"network": self.function.spec.to_json(), "centre": self.centre, "unit": self.unit}
        members = {f"member{k}": to_host(weights) for k, weights in enumerate(self.members)}
        return Bundle(data | {"members": len(members)}, nest(coding=self.coding.save(), **members))

    @classmethod
    def open(cls, bundle: Bundle, features: Any) -> Self:
        data, coding = bundle.data, Coding.open(under("coding", bundle.arrays))
        function = Function(stored_network(data["network"], features), coding.inputs, 1, False, seed=0)
        members = (function.adopt(under(f"member{k}", bundle.arrays)) for k in range(data["members"]))
        return cls(function, coding, data["centre"], data["unit"], tuple(members))
