"""The incremental rules over a log: in its own order, or drawn from it again and again."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from valuefn.batch.equations import Equations
from valuefn.batch.lstd import LinearFit, held_out_values
from valuefn.batch.lstdq import LSTDQ, Ridge
from valuefn.batch.policy_iteration import Rounds
from valuefn.batch.sums import Target
from valuefn.batch.updates import Encoded, Logged, apply_rule
from valuefn.core.arrays import Floats, chunks
from valuefn.core.schedules import Schedule
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import Folds, ValidationSet
from valuefn.errors import Diverged, InputError
from valuefn.features.columns.basis import Basis, check_size
from valuefn.features.columns.state_action import Blocks
from valuefn.methods.fitting import Draw
from valuefn.online.methods import Incremental, LambdaReturn, Q
from valuefn.online.rule import Rule, Task
from valuefn.online.weights import Weights, weights

_DRAWS = 2**16
_ROUNDS, _FALL = 40, 0.01
"""Over the rounds of Q-learning, its step size falls to this share."""
_WILD = 1e3
"""Values this many times larger than any that the rewards could add up to have diverged."""


def solve(
    folds: Folds, basis: Basis, method: Incremental, draw: Draw, steps: int | None, seed: int
) -> LinearFit:
    """With a step size and no `steps`, an incremental method makes one pass, as if the log were live."""
    data, validation = folds.data, ValidationSet.of(folds)
    check_size(basis.size, basis.width, len(data))
    if steps is None:
        once = method.alpha is not None and not draw
        steps = max(len(data), 0 if once else min(20 * len(data) + 300_000, 3_000_000, 10**8 // basis.width))
    states = validation.states
    squares = np.square(basis.encode(states[:: 1 + len(states) // 2000])[1]).sum(axis=1)
    start = float(f"{(0.3 if basis.tabular else 0.1) * (squares.mean() or 1) / (squares.max() or 1):.2g}")
    method = method.fill(
        alpha=None if method.tunes_itself else Schedule(start, start / 500, steps, "geometric"),
        lam=0.0 if basis.tabular and not isinstance(method, LambdaReturn) else 0.9,
        trace="true-online",
    )
    initial, fixed = _initial(basis, method.initial, states), np.zeros(basis.size, bool)
    if basis.tabular:  # undetermined states keep the value that least squares gives them
        fixed = Equations(folds, basis, Target(0.0), most_groups=1).without().undetermined
        initial[fixed] = data.pooled_value
    task = Task(initial, basis.width, data.gamma, float(squares.mean()) or 1.0, int(data.lengths.max()))
    horizon = min(1 / max(1 - data.gamma, 1e-12), len(data))
    limit = _WILD * (np.abs(data.reward).max() * horizon + abs(method.initial or 0))

    def run(own: Transitions) -> Floats:
        w, updates = weights(initial), round(steps * len(own) / len(data))
        if fixed.any():
            own = own.select(np.flatnonzero(basis.times(own.states[own.state], fixed * 1.0) == 0))
        _drive(method.rule(task), w, basis, _stream(own, draw, seed), updates if len(own) else 0)
        if not np.abs(basis.times(states, w.dense())).max() <= limit:
            raise Diverged(
                f"The weights diverged. Try a smaller --alpha than {method.alpha}, or --method lstd."
            )
        return w.dense()

    last = run(data.take(np.argsort(np.minimum.reduceat(data.state, data.starts[:-1]))))
    resampled, scores = np.array([run(folds.without(fold)) for fold in range(len(folds))]), None
    if len(folds):
        values = held_out_values(validation, basis, resampled)
        scores = validation.scores(values, validation.returns(values))
    lam = method.values().get("lam")
    settings = {"lam": lam and lam.end, "ridge": None, "alpha": str(method.alpha), "steps": steps}
    return LinearFit(basis, last, resampled.reshape(-1, basis.size), fixed, settings, scores)


def _initial(basis: Basis, value: float | None, states: Floats) -> Floats:
    """Weights that give every state this value."""
    if not value:
        return np.zeros(basis.size)
    totals = basis.times(states, np.ones(basis.size))
    if np.ptp(totals) > 1e-9 or not totals[0]:
        raise InputError("These features cannot give all states one starting value. Leave `initial` at 0.")
    return np.full(basis.size, value / totals[0])


def _stream(data: Transitions, draw: Draw, seed: int) -> Iterator[Transitions]:
    rng, repeats = generator(seed, "replay"), max(1, _DRAWS // len(data))
    while True:
        if draw == "transitions":
            yield data.select(rng.integers(len(data), size=_DRAWS))
        elif draw == "episodes":
            yield data.take(rng.integers(data.episodes, size=repeats * data.episodes))
        else:
            yield data.take(np.tile(np.arange(data.episodes), repeats))


def _drive(rule: Rule, w: Weights, basis: Basis, stream: Iterator[Transitions], steps: int) -> None:
    time = 0
    while time < steps:
        rows, places = (data := next(stream)).path()
        for part in chunks(min(len(data), steps - time), basis.chunk):
            own = places[part]
            encoded = Encoded.of_states(*basis.encode(data.states[rows[own[0] : own[-1] + 2]]))
            visits = own - own[0]
            logged = Logged(
                state=visits,
                action=np.zeros_like(visits),
                reward=data.reward[part],
                next_state=visits + 1,
                discount=data.discount[part],
                previous_discount=data.discount[np.arange(part.start, part.stop) - 1],
                boundary=data.boundary[part] | (time + np.arange(1, len(own) + 1) == steps),
            )
            apply_rule(rule, w, encoded, logged, np.zeros((visits[-1] + 2, 1)), time)
            time += len(own)


def replay_rounds(lstdq: LSTDQ, alpha: float | None, updates: int | None, seed: int) -> Rounds:
    """Q-learning on transitions drawn from a log, with a step size that falls from round to round."""
    data, states, linear = lstdq.data, len(lstdq.data.states), isinstance(lstdq, Ridge)
    if isinstance(lstdq, Ridge):
        blocks = lstdq.blocks
    else:
        identity = sparse.eye_array(states, format="csr")
        blocks = Blocks([identity] * data.actions, range(0, states * data.actions, states))
    encoded, w, rng = Encoded.of_blocks(blocks), weights(np.zeros(blocks.size)), generator(seed, "replay")
    rows = len(encoded.first) - 1
    work = len(encoded.value) // rows * (data.actions + 2)
    updates = updates or int(np.clip(300 * len(data), 10**6, 3 * 10**9 // (work + 100)))
    start = alpha or (0.1 if linear else 0.3)
    sizes = iter(start * _FALL ** (np.arange(_ROUNDS) / _ROUNDS))
    task = Task(w.base, encoded.width, data.gamma, float(encoded.value @ encoded.value) / rows or 1.0)

    def evaluate(pi: Floats, values: Floats, costs: Floats) -> Floats:
        rule = Q(alpha=next(sizes), lam=0, trace="accumulating").rule(task)
        for part in chunks(-(-updates // _ROUNDS), 2**20):
            drawn = rng.integers(len(data), size=part.stop - part.start)
            apply_rule(rule, w, encoded, Logged.drawn(data, drawn), costs, 0)
        return w.dense().copy() if linear else blocks.q(w.dense())

    return Rounds(lstdq, evaluate, _ROUNDS, noisy=True)
