"""Q-learning on transitions drawn from a log."""

import numpy as np
from scipy import sparse

from valuefn.batch.lstdq import LSTDQ, Ridge
from valuefn.batch.policy_iteration import Rounds
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Floats, Ints, chunks
from valuefn.core.seeds import generator
from valuefn.features.columns.state_action import Blocks

_ROUNDS = 40
_FALL = 0.01
"""Over all rounds, the step size falls to this share."""
_Columns = tuple[Array, ...]


def replay_rounds(lstdq: LSTDQ, alpha: float | None, updates: int | None, seed: int) -> Rounds:
    data, states, linear = lstdq.data, len(lstdq.data.states), isinstance(lstdq, Ridge)
    if isinstance(lstdq, Ridge):
        blocks = lstdq.blocks
    else:
        identity = sparse.eye_array(states, format="csr")
        blocks = Blocks([identity] * data.actions, range(0, states * data.actions, states))
    shared = bool(blocks.offsets[-1])
    x = sparse.vstack([sparse.csr_array(m) for m in blocks.matrices[: 1 if shared else None]], "csr")
    rows = np.arange(data.actions) * (0 if shared else states)
    features = x.data, x.indices.astype(np.int64), x.indptr.astype(np.int64), rows, np.array(blocks.offsets)
    work = x.nnz // x.shape[0] * (data.actions + 2)
    updates = updates or int(np.clip(300 * len(data), 10**6, 3 * 10**9 // (work + 100)))
    start = (alpha or (0.1 if linear else 0.3)) / (x.data @ x.data / x.shape[0] or 1.0)
    sizes, weights = iter(start * _FALL ** (np.arange(_ROUNDS) / _ROUNDS)), np.zeros(blocks.size)
    log = data.state, data.action, data.reward, data.next_state, data.discount
    rng = generator(seed, "replay")

    def evaluate(pi: Floats, values: Floats, costs: Floats) -> Floats:
        size = next(sizes)
        for part in chunks(-(-updates // _ROUNDS), 2**20):
            _learn(weights, features, log, rng.integers(len(data), size=part.stop - part.start), costs, size)
        return weights.copy() if linear else blocks.q(weights)

    return Rounds(lstdq, evaluate, _ROUNDS, noisy=True)


@threaded_kernel
def _learn(w: Floats, features: _Columns, log: _Columns, drawn: Ints, costs: Floats, alpha: float) -> None:
    """w += α(r + γ' max q' − q)φ, for each drawn step of the log. The features are a CSR matrix."""
    value, where, first, rows, offsets = features
    state, action, reward, next_state, discount = log
    for t in drawn:
        delta = reward[t]
        if discount[t] > 0:
            top = -np.inf
            for a in range(len(rows)):
                q, row = -costs[next_state[t], a], rows[a] + next_state[t]
                for k in range(first[row], first[row + 1]):
                    q += w[offsets[a] + where[k]] * value[k]
                top = max(top, q)
            delta += discount[t] * top
        offset, row = offsets[action[t]], rows[action[t]] + state[t]
        for k in range(first[row], first[row + 1]):
            delta -= w[offset + where[k]] * value[k]
        for k in range(first[row], first[row + 1]):
            w[offset + where[k]] += alpha * delta * value[k]
