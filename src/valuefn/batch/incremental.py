"""The incremental rules over a log: in its own order, or drawn from it again and again."""

from collections.abc import Iterator

import numpy as np

from valuefn.batch.equations import Equations
from valuefn.batch.lstd import LinearFit, held_out_values
from valuefn.batch.sums import Target
from valuefn.compiled import inline, stepping_kernel
from valuefn.core.arrays import Array, Floats, chunks
from valuefn.core.schedules import Schedule
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import Folds, ValidationSet
from valuefn.errors import Diverged, InputError
from valuefn.features.columns.basis import Basis, check_size
from valuefn.features.sparse import Sparse, sparse
from valuefn.methods.fitting import Draw
from valuefn.online.methods import Incremental, LambdaReturn
from valuefn.online.rule import Rule, Step, Task
from valuefn.online.weights import Weights, weights

_DRAWS = 2**16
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
    time, x, x_next = 0, sparse(basis.width), sparse(basis.width)
    while time < steps:
        rows, places = (data := next(stream)).path()
        for part in chunks(min(len(data), steps - time), basis.chunk):
            own = places[part]
            visits = basis.encode(data.states[rows[own[0] : own[-1] + 2]])
            previous = data.discount[np.arange(part.start, part.stop) - 1]
            log = *visits, own - own[0], data.reward[part], data.discount[part], previous, data.boundary[part]
            time = _learn(rule, w, x, x_next, log, time, steps)


@inline
def _load(x: Sparse, indices: Array, values: Floats, visit: int) -> None:
    for k in range(indices.shape[1]):
        if values[visit, k]:
            x.put(np.int64(indices[visit, k]), values[visit, k])  # type: ignore[arg-type]


@stepping_kernel
def _learn(
    rule: Rule, w: Weights, x: Sparse, x_next: Sparse, log: tuple[Array, ...], time: int, steps: int
) -> int:
    indices, values, places, reward, discount, previous, boundary = log
    for t in range(len(places)):
        x.clear()
        x_next.clear()
        _load(x, indices, values, places[t])
        if discount[t] > 0:
            _load(x_next, indices, values, places[t] + 1)
        step = Step(x, reward[t], discount[t], x_next, w.value(x_next), 1.0, 1.0, 1.0, time, previous[t])
        rule.update(w, step)
        time += 1
        if boundary[t] or time == steps:
            rule.conclude(w)
    return time
