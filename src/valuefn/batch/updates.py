"""Applying an incremental rule to logged steps. State values are the case of a single action."""

from typing import NamedTuple

import numpy as np
from scipy import sparse as matrices

from valuefn.compiled import part, stepping_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.transitions import Transitions
from valuefn.features.columns.state_action import Blocks
from valuefn.features.sparse import Sparse, sparse
from valuefn.online.rule import Rule, Step
from valuefn.online.weights import Weights


@part
class Encoded(NamedTuple):
    """The features of each state and action, as the rows of a sparse matrix."""

    value: Floats
    where: Ints
    first: Ints
    """Where each row begins in those two."""
    rows: Ints
    """For each action, the row of the first state."""
    offsets: Ints
    """For each action, where its weights begin."""
    width: int
    """The most features in a row."""

    @classmethod
    def of_states(cls, indices: Array, values: Floats) -> "Encoded":
        first, only = np.arange(len(values) + 1) * values.shape[1], np.zeros(1, np.int64)
        return cls(
            values.astype(float).ravel(), indices.astype(np.int64).ravel(), first, only, only, values.shape[1]
        )

    @classmethod
    def of_blocks(cls, blocks: Blocks) -> "Encoded":
        shared, states = bool(blocks.offsets[-1]), blocks.matrices[0].shape[0]
        x = matrices.vstack([matrices.csr_array(m) for m in blocks.matrices[: 1 if shared else None]], "csr")
        rows = np.arange(len(blocks.offsets)) * (0 if shared else states)
        first, where = x.indptr.astype(np.int64), x.indices.astype(np.int64)
        return cls(
            x.data.astype(float), where, first, rows, np.array(blocks.offsets), int(np.diff(first).max())
        )

    def load(self, x: Sparse, state: int, action: int) -> None:
        row = self.rows[action] + state
        x.clear()
        for k in range(self.first[row], self.first[row + 1]):
            if self.value[k]:
                x.put(self.offsets[action] + self.where[k], self.value[k])


class Logged(NamedTuple):
    """Steps, in the order of their updates."""

    state: Ints
    action: Ints
    reward: Floats
    next_state: Ints
    discount: Floats
    previous_discount: Floats
    boundary: Bools

    @classmethod
    def drawn(cls, data: Transitions, steps: Ints) -> "Logged":
        """These steps, each on its own."""
        return cls(
            state=data.state[steps].astype(np.int64),
            action=data.action[steps].astype(np.int64),
            reward=data.reward[steps],
            next_state=data.next_state[steps].astype(np.int64),
            discount=data.discount[steps],
            previous_discount=np.zeros(len(steps)),
            boundary=np.ones(len(steps), bool),
        )


def apply_rule(rule: Rule, w: Weights, encoded: Encoded, steps: Logged, costs: Floats, time: int) -> None:
    """Each step bootstraps from the action of the next state whose value, less its cost, is highest."""
    _apply(rule, w, sparse(encoded.width), sparse(encoded.width), encoded, steps, costs, time)


@stepping_kernel
def _apply(
    rule: Rule,
    w: Weights,
    x: Sparse,
    x_next: Sparse,
    encoded: Encoded,
    steps: Logged,
    costs: Floats,
    time: int,
) -> None:
    for t in range(len(steps.state)):
        bootstrap, following, best = 0.0, steps.next_state[t], -1
        x_next.clear()
        for action in range(len(encoded.rows) if steps.discount[t] > 0 else 0):
            encoded.load(x_next, following, action)
            value = w.value(x_next) - costs[following, action]
            if best < 0 or value > bootstrap:
                bootstrap, best = value, action
        if 0 <= best < len(encoded.rows) - 1:
            encoded.load(x_next, following, best)
        encoded.load(x, steps.state[t], steps.action[t])
        reward, discount, previous = steps.reward[t], steps.discount[t], steps.previous_discount[t]
        rule.update(w, Step(x, reward, discount, x_next, bootstrap, 1.0, 1.0, 1.0, time + t, previous, 1.0))
        if steps.boundary[t]:
            rule.conclude(w)
