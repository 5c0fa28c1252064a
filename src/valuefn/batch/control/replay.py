"""Q-learning on transitions drawn from a log."""

from typing import Any

import numpy as np
from scipy import sparse

from valuefn.batch.control.linear import Blocks
from valuefn.batch.control.problem import Problem
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.seeds import generator

_FALL = 0.01


class Replayer:
    """Each call is a round of updates. Over all `rounds`, the step size falls to a hundredth."""

    def __init__(self, blocks: Blocks, alpha: float, updates: int, rounds: int, seed: int) -> None:
        self._blocks, shared = blocks, bool(blocks.offsets[-1])
        x = sparse.vstack([sparse.csr_array(m) for m in blocks.matrices[: 1 if shared else None]], "csr")
        rows = np.arange(len(blocks.offsets)) * (0 if shared else blocks.matrices[0].shape[0])
        self._features = x.data, x.indices.astype(np.int64), x.indptr.astype(np.int64), rows
        self._offsets, self._weights = np.array(blocks.offsets), np.zeros(blocks.size)
        self._alpha = alpha / (x.data @ x.data / x.shape[0] or 1.0)
        self._rng, self._draws, self._fall = (
            generator(seed, "replay"),
            -(-updates // rounds),
            _FALL ** (1 / rounds),
        )

    def __call__(self, problem: Problem, chances: Floats, values: Floats, costs: Floats, gamma: float) -> Any:
        steps = problem.steps
        log = steps.here, steps.actions, steps.rewards, steps.there, steps.goes_on
        for done in range(0, self._draws, 2**20):
            drawn = self._rng.integers(len(steps), size=min(self._draws - done, 2**20))
            arrays: Any = (
                self._weights,
                *self._features,
                self._offsets,
                drawn,
                *log,
                costs,
                gamma,
                self._alpha,
            )
            _learn(*arrays)
        self._alpha *= self._fall
        return self._weights.copy(), self._blocks.q(self._weights)


@threaded_kernel
def _learn(
    w: Floats,
    value: Floats,
    where: Array,
    first: Array,
    rows: Ints,
    offsets: Ints,
    drawn: Ints,
    here: Ints,
    actions: Ints,
    rewards: Floats,
    there: Ints,
    goes_on: Bools,
    costs: Floats,
    gamma: float,
    alpha: float,
) -> None:
    """w += α(r + γ' max q' − q)φ."""
    for t in drawn:
        delta = rewards[t]
        if goes_on[t]:
            top = -np.inf
            for a in range(len(rows)):
                q, row = -costs[there[t], a], rows[a] + there[t]
                for k in range(first[row], first[row + 1]):
                    q += w[offsets[a] + where[k]] * value[k]
                top = max(top, q)
            delta += gamma * top
        offset, row = offsets[actions[t]], rows[actions[t]] + here[t]
        for k in range(first[row], first[row + 1]):
            delta -= w[offset + where[k]] * value[k]
        for k in range(first[row], first[row + 1]):
            w[offset + where[k]] += alpha * delta * value[k]
