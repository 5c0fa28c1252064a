"""Linear values of a state's actions, in their two forms. Each encodes a state, and then answers about it:

`q_values` gives the value of every action, and `select` the features of one.
"""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import copy_into, part
from valuefn.core.arrays import Floats
from valuefn.features.sparse import Encoder, Sparse
from valuefn.online.weights import Frozen, Weights


@part
class ActionOut(NamedTuple):
    """One weight for each state feature and output. State values are the case of a single output."""

    encoder: Encoder
    features: Sparse
    outputs: int

    def encode(self, state: Floats) -> None:
        self.features.clear()
        self.encoder.encode(state, self.features)

    def q_values(self, w: Weights | Frozen, q: Floats) -> None:
        x = self.features
        for a in range(self.outputs):
            total = 0.0
            for k in range(x.used[0]):
                total += w.at(np.uint32(x.where[k] * self.outputs + a)) * x.value[k]
            q[a] = total

    def select(self, action: int, x: Sparse) -> None:
        output = min(action, self.outputs - 1)
        x.used[0] = self.features.used[0]
        for k in range(x.used[0]):
            x.where[k], x.value[k] = self.features.where[k] * self.outputs + output, self.features.value[k]


@part
class ActionIn(NamedTuple):
    """One weight for each feature of `joint`: the state, followed by an action's `coordinates`."""

    encoder: Encoder
    features: Sparse
    coordinates: Floats
    joint: Floats

    def encode(self, state: Floats) -> None:
        copy_into(self.joint, state)

    def q_values(self, w: Weights | Frozen, q: Floats) -> None:
        for a in range(len(q)):
            self.select(a, self.features)
            q[a] = w.value(self.features)

    def select(self, action: int, x: Sparse) -> None:
        width = self.coordinates.shape[1]
        for j in range(width):
            self.joint[len(self.joint) - width + j] = self.coordinates[action, j]
        x.clear()
        self.encoder.encode(self.joint, x)


QFunction = ActionOut | ActionIn
