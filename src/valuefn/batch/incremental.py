"""The incremental rules over a log: in its own order, or drawn from it again and again."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.batch.encoding import Encoder, chunk_size
from valuefn.batch.equations import FOLDS, Equations, Shuffled, check_size
from valuefn.batch.least_squares import LEAST_EPISODES, Solution
from valuefn.batch.methods import Replay
from valuefn.batch.sums import Target
from valuefn.batch.validation import Probe, evaluate
from valuefn.compiled import inline, stepping_kernel
from valuefn.core.arrays import Array, Floats
from valuefn.core.schedules import Schedule
from valuefn.core.seeds import generator
from valuefn.errors import InputError
from valuefn.features.sparse import Sparse, sparse
from valuefn.logs.episodes import GOES_ON, STOPS, Episodes, chunks
from valuefn.methods.base import Method
from valuefn.online.learner import Diverged
from valuefn.online.methods import TD, Incremental, LambdaReturn
from valuefn.online.rule import Rule, Step, Task
from valuefn.online.weights import Weights, weights

_DRAWS = 2**16
_WILD = 1e3
"""Values this many times larger than any that the rewards could add up to have diverged."""


def solve(
    log: Shuffled, encoder: Encoder, method: Method, gamma: float, steps: int | None, seed: int
) -> Solution:
    """With a step size and no `steps`, an incremental method makes one pass, as if the log were live."""
    episodes, probe = log.episodes, Probe.of(log, gamma)
    check_size(encoder.size, encoder.width, len(episodes.rows))
    draw = (
        (method.draw or ("episodes" if method.lam else "transitions")) if isinstance(method, Replay) else None
    )
    inner = _rule_method(method, draw)
    visits = int(episodes.steps.sum())
    if steps is None:
        once = inner.alpha is not None and not draw
        steps = visits if once else max(visits, min(20 * visits + 300_000, 3_000_000, 10**8 // encoder.width))
    squares = np.square(encoder.encode(probe.states[:: 1 + len(probe.states) // 2000])[1]).sum(axis=1)
    start = float(f"{(0.3 if encoder.tabular else 0.1) * (squares.mean() or 1) / (squares.max() or 1):.2g}")
    inner = inner.fill(
        alpha=Schedule(start, start / 500, steps, "geometric"),
        lam=0.0 if encoder.tabular and not isinstance(inner, LambdaReturn) else 0.9,
        trace="true-online",
    )
    initial, lost = _initial(encoder, inner.initial, probe), np.zeros(encoder.size, bool)
    if encoder.tabular:  # undetermined states keep the value that least squares gives them
        system = Equations(log, encoder, Target(gamma, 0.0), most_groups=1).without()
        if (lost := system.lost).any():
            initial[lost], stuck = (
                system.solve(0.0)[lost],
                evaluate(encoder, lost.astype(float), episodes.states()) > 0,
            )
            episodes = replace(episodes, fates=np.where(stuck, STOPS, episodes.fates).astype(np.int8))
    longest = int(np.diff(episodes.starts).max())
    task = Task(initial, encoder.width, gamma, float(squares.mean()) or 1.0, longest)
    limit = _WILD * (
        np.abs(episodes.rewards).max() * min(1 / max(1 - gamma, 1e-12), visits) + abs(inner.initial or 0)
    )

    def run(own: Episodes) -> Floats:
        w, rule = weights(initial), inner.rule(task)
        _drive(rule, w, encoder, task, _stream(own, draw, seed), round(steps * own.steps.sum() / visits))
        if not np.abs(evaluate(encoder, w.dense(), probe.states)).max() <= limit:
            raise Diverged(
                f"The weights diverged. Try a smaller --alpha than {inner.alpha}, or --method lstd."
            )
        return w.dense()

    lam = getattr(inner, "lam", None)
    last = run(episodes.take(np.argsort(np.minimum.reduceat(episodes.rows, episodes.starts[:-1]))))
    resampled, scores = np.empty((0, encoder.size)), None
    if len(episodes) >= LEAST_EPISODES:
        folds = range(min(FOLDS, len(episodes)))
        resampled = np.array([run(episodes.take(np.delete(log.order, np.s_[fold::FOLDS]))) for fold in folds])
        (values,) = probe.held_out(encoder, resampled[:, None])
        scores = probe.scores(values, probe.returns(values))
    chosen = {"alpha": str(inner.alpha), "steps": steps}
    return Solution(encoder, last, lam and lam.end, None, resampled, lost, scores, chosen=chosen)


def _rule_method(method: Method, draw: str | None) -> Any:
    if isinstance(method, Replay):
        if draw == "episodes":
            return LambdaReturn(1.0 if method.lam is None else method.lam, alpha=method.alpha)
        return TD(0.0, alpha=method.alpha)
    if not isinstance(method, Incremental):
        raise InputError(f"{method.name} cannot learn from a log. Use lstd, mc, td or replay.")
    return method


def _initial(encoder: Encoder, value: float | None, probe: Probe) -> Floats:
    """Weights that give every state this value."""
    if not value:
        return np.zeros(encoder.size)
    totals = evaluate(encoder, np.ones(encoder.size), probe.states)
    if np.ptp(totals) > 1e-9 or not totals[0]:
        raise InputError("These features cannot give all states one starting value. Leave `initial` at 0.")
    return np.full(encoder.size, value / totals[0])


def _stream(episodes: Episodes, draw: str | None, seed: int) -> Iterator[Episodes]:
    rng, steps = generator(seed, "replay"), np.flatnonzero(episodes.steps)
    repeats = max(1, _DRAWS // len(episodes.rows))
    while True:
        if draw == "episodes":
            yield episodes.take(rng.integers(len(episodes), size=repeats * len(episodes)))
        elif draw == "transitions":
            drawn = rng.choice(steps, _DRAWS)
            pairs = np.column_stack([drawn, drawn + (episodes.fates[drawn] == GOES_ON)]).ravel()
            fates = episodes.fates[pairs]
            fates[1::2] = STOPS
            yield replace(episodes, rows=episodes.rows[pairs], rewards=episodes.rewards[pairs], fates=fates)
        else:
            yield episodes.take(np.tile(np.arange(len(episodes)), repeats))


def _drive(
    rule: Rule, w: Weights, encoder: Encoder, task: Task, stream: Iterator[Episodes], steps: int
) -> None:
    time, x, x_next = 0, sparse(encoder.width), sparse(encoder.width)
    while time < steps:
        episodes = next(stream)
        for part in chunks(len(episodes.rows), chunk_size(encoder)):
            features = encoder.encode(episodes.states(slice(part.start, part.stop + 1)))
            log = (*features, episodes.rewards[part], episodes.fates[part])
            if (time := _learn(rule, w, x, x_next, *log, task.gamma, time, steps)) == steps:
                break


@inline
def _load(x: Sparse, indices: Array, values: Floats, t: int) -> None:
    for k in range(indices.shape[1]):
        if values[t, k]:
            x.put(np.int64(indices[t, k]), values[t, k])  # type: ignore[arg-type]


@stepping_kernel
def _learn(
    rule: Rule,
    w: Weights,
    x: Sparse,
    x_next: Sparse,
    indices: Array,
    values: Floats,
    rewards: Floats,
    fates: Array,
    gamma: float,
    time: int,
    steps: int,
) -> int:
    for t in range(len(fates)):
        if fates[t] != STOPS:
            x.clear()
            x_next.clear()
            _load(x, indices, values, t)
            if fates[t] == GOES_ON:
                _load(x_next, indices, values, t + 1)
            discount = gamma if fates[t] == GOES_ON else 0.0
            rule.update(w, Step(x, rewards[t], discount, x_next, w.value(x_next), 1.0, 1.0, 1.0, time))
            time += 1
        if fates[t] != GOES_ON or time == steps:
            rule.conclude(w)
        if time == steps:
            break
    return time
