"""From a log and a method to a model."""

from dataclasses import dataclass

import numpy as np

from valuefn.batch import defaults, least_squares
from valuefn.batch.counts import Counts
from valuefn.batch.encoding import Encoder, design
from valuefn.batch.equations import MOST_FEATURES, Shuffled
from valuefn.batch.least_squares import LAMBDAS, Solution
from valuefn.batch.methods import BatchTD, CertaintyEquivalence
from valuefn.batch.model import LogModel
from valuefn.batch.returns import range_of
from valuefn.batch.splines import Splines
from valuefn.batch.sums import Target
from valuefn.batch.table import StateTable
from valuefn.core.seeds import generator
from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.logs.episodes import TERMINATES, Episodes
from valuefn.logs.read import Log
from valuefn.methods.base import Method
from valuefn.online.methods import LSTD, MC

CONTINUING_GAMMA = 0.99
_FALLBACK_CELLS = 50_000


@dataclass(frozen=True)
class Learned:
    model: LogModel
    solution: Solution
    log: Shuffled


def learn(
    log: Log,
    method: Method,
    features: Features | None,
    gamma: float | None,
    seed: int,
    steps: int | None = None,
) -> Learned:
    episodes = log.episodes
    shuffled = Shuffled(episodes, generator(seed, "folds").permutation(len(episodes)))
    gamma = discount(log, gamma)
    solved = isinstance(method, LSTD | BatchTD | CertaintyEquivalence) or method == MC(
        getattr(method, "first_visit", False)
    )
    if solved and (steps or (isinstance(method, LSTD) and method.lam and method.lam.start != method.lam.end)):
        raise InputError(
            f"{method.name} solves for the whole log at once, so it takes no --steps and no schedule."
        )
    encoders = _encoders(shuffled, method, features, gamma)
    match method:
        case LSTD():
            lams = LAMBDAS if method.lam is None else [method.lam.end]
            solution = least_squares.solve(shuffled, encoders, Target(gamma, 0.0), lams, method.ridge)
        case MC() if solved:
            target = Target(gamma, 1.0, bool(method.first_visit))
            solution = least_squares.solve(shuffled, encoders, target, [1.0], None)
        case BatchTD() | CertaintyEquivalence():
            solution = least_squares.solve(shuffled, encoders, Target(gamma, 0.0), [0.0], None)
        case _:
            from valuefn.batch import incremental

            solution = incremental.solve(shuffled, encoders[0], method, gamma, steps, seed)
    table = solution.encoder if isinstance(solution.encoder, StateTable) else None
    model = LogModel(
        log.schema,
        gamma,
        solution.encoder,
        solution.weights,
        solution.resampled,
        solution.lost,
        range_of(episodes, gamma),
        _fallback(shuffled, table, solution, encoders[0]) if table else None,
        Counts.of(episodes, table) if table and isinstance(method, CertaintyEquivalence) else None,
    )
    return Learned(model, solution, shuffled)


def discount(log: Log, gamma: float | None) -> float:
    if (log.episodes.fates == TERMINATES).any():
        return 1.0 if gamma is None else gamma
    if gamma == 1 or (gamma is None and log.columns.time_to_go):
        raise InputError(
            "No episode finishes, so the log cannot say how much is to come in all. "
            "Check --terminal, or pass a --gamma below 1 for a discounted value."
        )
    return CONTINUING_GAMMA if gamma is None else gamma


def _encoders(log: Shuffled, method: Method, features: Features | None, gamma: float) -> list[Encoder]:
    name = features.name if features else None
    if isinstance(method, CertaintyEquivalence) and name not in (None, "table"):
        raise InputError(
            f"certainty-equivalence counts whole states. Leave out --features {features}, or use lstd."
        )
    if isinstance(method, CertaintyEquivalence) or name == "table":
        return [whole_table(log.episodes)]
    if features:
        from valuefn.batch.chosen import Chosen

        return [Chosen.of(features, log)]
    return defaults.candidates(log, plain=method != LSTD(), gamma=gamma)


def whole_table(episodes: Episodes) -> StateTable:
    visits = len(episodes.rows)
    most = min(MOST_FEATURES, max(10_000, int(0.9 * visits)))
    if not (table := StateTable.of(episodes, most)):
        raise InputError(
            f"The {visits:,} rows hold more than {most:,} different states, which is too many for a table. "
            "Use fewer or coarser --state columns, or the default method and features."
        )
    return table


def _fallback(
    log: Shuffled, table: StateTable, solution: Solution, simplest: Encoder
) -> tuple[Splines, np.ndarray]:
    """Additive features fitted to a table's values, so that a new mix of known parts gets a fair one."""
    splines = simplest if isinstance(simplest, Splines) else defaults.additive(log)
    cells = np.flatnonzero(~solution.lost | solution.lost.all())
    cells = cells[:: 1 + len(cells) // _FALLBACK_CELLS]
    x = design(splines, table.states[cells])
    return splines, np.linalg.solve(
        (x.T @ x + 0.01 * splines.penalty()).toarray(), x.T @ solution.weights[cells]
    )
