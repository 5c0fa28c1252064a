"""Linear values of a state's actions, in their two forms. Each encodes a state, and then answers about it:

`q_values` gives the value of every action, into an array that is `padded`, and `select` the features of one.
"""

from typing import NamedTuple

from valuefn.compiled import copy_into, part
from valuefn.compiled.simd import full, store
from valuefn.core.arrays import Floats
from valuefn.features.sparse import Encoder, Sparse
from valuefn.online.weights import RUN, Frozen, Weights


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
        for block in range((self.outputs + RUN - 1) // RUN):
            first, totals = block * RUN, full(RUN, 0.0)
            for k in range(x.used[0]):
                totals += w.run(x.where[k] * self.outputs + first, self.outputs - first) * x.value[k]
            store(q, first, totals)

    def select(self, action: int, x: Sparse) -> None:
        x.assign_spread(self.features, self.outputs, min(action, self.outputs - 1))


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
