"""Least squares over the files of a log that no one machine can hold. Each file is read twice, by a task.

The first reading gives a sample, on which the features, λ and the ridge are chosen as for any log. The second
gives the sums of every row.
"""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.batch.equations import FOLDS, is_dense
from valuefn.batch.learn import Learned, learn
from valuefn.batch.methods import BatchTD
from valuefn.batch.model import open_encoder
from valuefn.batch.returns import Bounds, range_of
from valuefn.batch.sums import Sums, Target, sums_of
from valuefn.batch.systems import Dense
from valuefn.batch.table import StateTable
from valuefn.core.arrays import Array, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import generator
from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.logs.episodes import Episodes, Variable
from valuefn.logs.pieces import joined, recoded
from valuefn.logs.read import Log, read_log
from valuefn.logs.schema import Schema
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.sources import files_of
from valuefn.methods.base import Method
from valuefn.online.methods import LSTD, MC
from valuefn.parallel.pool import Lost, Pool, open_pool

_SAMPLE_VISITS = 300_000
_MOST_CELLS = 2000
_MOST_GROUPS, _GROUP_BYTES = 40, 2**27


@dataclass(frozen=True)
class _File:
    """It is read only as it is sent, so that few are in memory at once."""

    place: int
    path: Path
    content: bytes | None = None

    def __reduce__(self) -> Any:
        return _File, (
            self.place,
            self.path,
            self.path.read_bytes() if self.content is None else self.content,
        )


@dataclass(frozen=True)
class _Reading:
    columns: Columns
    spelling: Spelling
    even: bool
    seed: int

    def of(self, file: _File, fitted: Schema | None = None) -> Log:
        with tempfile.TemporaryDirectory(prefix="valuefn-") as scratch:
            (copy := Path(scratch, file.path.name)).write_bytes(file.content or b"")
            try:
                return read_log(copy, self.columns, self.spelling, fitted, whole=False).at_fixed_cut(
                    self.even
                )
            except InputError as error:
                message = str(error).replace(str(copy), str(file.path))
                raise InputError(
                    message if str(file.path) in message else f"{file.path}: {message}"
                ) from None


def learn_spread(
    log: Any,
    columns: Columns,
    spelling: Spelling,
    even: bool,
    method: Method,
    features: Features | None,
    gamma: float | None,
    seed: int,
    steps: int | None,
    ray: str,
) -> tuple[Log, Learned]:
    """The sample with the whole log's counts, and the model of the whole log."""
    first_visit = getattr(method, "first_visit", False)
    solved = isinstance(method, LSTD | BatchTD) or method == MC(first_visit)
    if not solved or columns.action or steps or (features and features.neural):
        raise InputError(
            "--ray adds up least-squares sums, so it takes lstd, mc or batch-td, and no --action."
        )
    if not (paths := files_of(log)):
        raise InputError("--ray shares out the files of a log. Give paths, a folder or a glob.")
    files, reading = [_File(*each) for each in enumerate(paths)], _Reading(columns, spelling, even, seed)
    with open_pool(ray=ray) as pool:
        found = dict(_results(pool, _survey, (reading, _SAMPLE_VISITS // len(files)), files))
        samples, tables, hashes = zip(*(found[place] for place in range(len(files))), strict=True)
        keys = np.concatenate(hashes)
        if samples[0].columns.episode and len(np.unique(keys)) < len(keys):
            raise InputError(
                "Some episodes have rows in several files. With --ray each must lie in one, so split the log "
                "by episode, or add to --episode a column that tells the files apart."
            )
        sample = joined(samples, paths)
        sample.check_terminal()
        learned = learn(sample, method, features, gamma, seed)
        solution, variables = learned.solution, sample.episodes.variables
        encoder = _all_states(samples, tables, variables) if solution.encoder.tabular else solution.encoder
        if encoder is None or encoder.size > _MOST_CELLS or not (encoder.tabular or is_dense(encoder)):
            raise InputError(
                f"--ray takes up to {_MOST_CELLS:,} features or states. Choose smaller --features."
            )
        groups = min(sample.count, _MOST_GROUPS, max(FOLDS, _GROUP_BYTES // (8 * encoder.size**2)))
        target = Target(learned.model.gamma, solution.lam or 0.0, first_visit)
        parts = [Sums(np.zeros((encoder.size,) * 2), np.zeros(encoder.size))] * groups
        shared = reading, sample.schema, encoder.bundle(), features, target, groups
        low = high = 0.0
        for _, (more, (least, most)) in _results(pool, _add_up, shared, files):
            low, high = min(low, least), max(high, most)
            parts = [part + more[group] if group in more else part for group, part in enumerate(parts)]
    total, penalty, ridge = sum(parts[1:], parts[0]), encoder.penalty().toarray(), solution.ridge or 0.0
    whole = Dense(total, encoder, penalty)
    resampled = [Dense(total - part, encoder, penalty).solve(ridge) for part in parts if part.a.any()]
    answer: dict[str, Any] = {"encoder": encoder, "weights": whole.solve(ridge), "lost": whole.lost}
    answer["resampled"] = np.array(resampled)
    if len(sample.episodes) < len(keys):
        note = f"The values are from every row, and the rest from {len(sample.episodes):,} episodes."
        sample = replace(sample, notes=[*sample.notes, note])
    model = replace(learned.model, bounds=(low, high), **answer)
    return sample, Learned(model, replace(solution, **answer), learned.log)


def _results(pool: Pool, function: Any, shared: Any, files: list[_File]) -> Any:
    for place, result in pool.map(function, shared, files):
        if isinstance(result, Lost):
            raise InputError(
                f"Could not read {files[place].path}: {result.reason}. Split it into smaller files."
            )
        yield place, result


def _survey(shared: tuple[_Reading, int], file: _File) -> tuple[Log, Floats | None, Array]:
    """A sample of the file's episodes, its states if they are few, and the hashes of its episodes' keys."""
    reading, visits = shared
    log = reading.of(file)
    episodes, table = log.episodes, StateTable.of(log.episodes, _MOST_CELLS)
    count = math.ceil(len(episodes) * min(1, visits / len(episodes.rows)))
    some = episodes.take(
        np.sort(generator(reading.seed, "sample", file.place).permutation(len(episodes))[:count])
    )
    own = tuple(column[some.rows] for column in some.columns)
    sample = replace(log, episodes=replace(some, columns=own, rows=np.arange(len(some.rows))), keys=[])
    return sample, table.states if table else None, log.hashed_keys()


def _all_states(samples: Any, tables: Any, variables: tuple[Variable, ...]) -> StateTable | None:
    if any(states is None for states in tables):
        return None
    pairs = zip(samples, tables, strict=True)
    states = np.hstack([recoded(states.T, each.episodes.variables, variables) for each, states in pairs])
    rows = np.arange(states.shape[1])
    return StateTable.of(
        Episodes(variables, tuple(states), rows, np.empty(0), np.empty(0), rows), _MOST_CELLS
    )


def _add_up(
    shared: tuple[_Reading, Schema, Bundle, Any, Target, int], file: _File
) -> tuple[dict[int, Sums], Bounds]:
    """The sums of each group of episodes, and the range of the file's returns."""
    reading, schema, stored, features, target, groups = shared
    episodes, encoder = reading.of(file, schema).episodes, open_encoder(stored, schema.variables, features)
    rng = generator(reading.seed, "groups", file.place)
    members = (rng.permutation(len(episodes)) + rng.integers(groups)) % groups
    sums = {
        group: sums_of(episodes.take(np.flatnonzero(members == group)), encoder, target)
        for group in np.unique(members).tolist()
    }
    return sums, range_of(episodes, target.gamma)
