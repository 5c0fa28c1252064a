"""Least squares over the files of a log that no one machine can hold. Each file is read twice, by a task.

The first reading gives a sample, on which the features, λ and the ridge are chosen as for any log. The second
gives the sums of every row.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from valuefn.batch import lstd
from valuefn.batch.equations import GROUP_BYTES, MOST_GROUPS, is_dense
from valuefn.batch.sums import Sums, Target, sums_of
from valuefn.batch.systems import Dense
from valuefn.core.arrays import Array
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context
from valuefn.core.returns import Bounds
from valuefn.core.seeds import generator
from valuefn.core.validation import FOLDS, Folds
from valuefn.errors import InputError
from valuefn.features.columns.state_action import StateAction
from valuefn.features.columns.table import StateTable
from valuefn.fitting.engine import Engine
from valuefn.fitting.solution import Solution
from valuefn.fitting.task import FitTask, prepare
from valuefn.logs.log import Log
from valuefn.logs.pieces import joined, recoded
from valuefn.logs.read import read_log
from valuefn.logs.schema import Schema
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.steps import Needs
from valuefn.logs.watch import show_moment
from valuefn.methods.fitting import FitPlan, LeastSquares
from valuefn.parallel.pool import Lost, open_pool
from valuefn.survival.waiting import WaitingOutlook

T = TypeVar("T")
_SAMPLE_STEPS = 300_000
_MOST_CELLS = 2000


@dataclass(frozen=True)
class _File:
    """It is read only as it is sent, so that few are in memory at once."""

    place: int
    path: Path
    content: bytes | None = None

    def __reduce__(self) -> tuple[type, tuple[int, Path, bytes]]:
        return _File, (
            self.place,
            self.path,
            self.path.read_bytes() if self.content is None else self.content,
        )


@dataclass(frozen=True)
class _Reader:
    columns: Columns
    spelling: Spelling
    plan: FitPlan
    needs: Needs
    even: bool = False

    def read(self, file: _File, fitted: Schema | None = None) -> Log:
        with tempfile.TemporaryDirectory(prefix="valuefn-") as scratch:
            (copy := Path(scratch, file.path.name)).write_bytes(file.content or b"")
            try:
                return read_log(copy, self.columns, self.spelling, fitted, False, self.needs).at_fixed_cut(
                    self.even
                )
            except InputError as error:
                message = str(error).replace(str(copy), str(file.path))
                raise InputError(
                    message if str(file.path) in message else f"{file.path}: {message}"
                ) from None


class _Survey(NamedTuple):
    sample: Log
    table: StateTable | None
    """The file's states, if they are few."""
    keys: Array


class DistributedEngine(Engine):
    """Its `log` is the sample, with the whole log's counts."""

    def __init__(
        self,
        plan: FitPlan,
        paths: Sequence[Path],
        columns: Columns,
        spelling: Spelling,
        needs: Needs,
        ray: str,
    ) -> None:
        if not paths:
            raise InputError("--ray shares out the files of a log. Give paths, a folder or a glob.")
        super().__init__(plan, self._sample)
        self._files, self._ray = [_File(*each) for each in enumerate(paths)], ray
        self._reader = _Reader(columns, spelling, replace(plan, watch=None), needs)

    def incremental(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "--ray adds up least-squares sums, so it takes lstd, mc or batch-td, and no --action."
        )

    policy = incremental

    def least_squares(self, name: str, settings: LeastSquares) -> Solution:
        if settings.counted or (self.plan.features and not self.plan.features.linear):
            self.incremental()
        self._reader = replace(self._reader, even=len(settings.lams) > 1)
        with open_pool(ray=self._ray) as self._pool:
            return super().least_squares(name, settings)

    def _task(self, even: bool) -> FitTask:
        return prepare(self.log, self.plan)  # each file was cut evenly as it was read

    def _survey(self) -> list[_Survey]:
        found = dict(self._results(_survey, (self._reader, _SAMPLE_STEPS // len(self._files))))
        return [found[place] for place in range(len(self._files))]

    def _sample(self) -> Log:
        surveys = self._survey()
        moments, first = {survey.sample.watch.moment for survey in surveys}, surveys[0].sample
        if len(moments) > 1:  # each file took its own latest time for the export's
            latest = show_moment(max(filter(None, moments)), first.unit.seconds if first.dated else None)
            self._reader = replace(self._reader, spelling=self._reader.spelling.replace(as_of=latest))
            surveys = self._survey()
        self._surveys = surveys
        keys = np.concatenate([survey.keys for survey in surveys])
        if surveys[0].sample.columns.episode and len(np.unique(keys)) < len(keys):
            raise InputError(
                "Some episodes have rows in several files. With --ray each must lie in one, so split the log "
                "by episode, or add to --episode a column that tells the files apart."
            )
        sample = joined([survey.sample for survey in surveys], [file.path for file in self._files])
        sample.check_terminal()
        if sample.data.episodes < len(keys):
            sample.notes.append(
                f"The values are from every row, and the rest from {sample.data.episodes:,} episodes."
            )
        return sample

    def _linear(
        self, task: FitTask, folds: Folds, found: lstd.LinearFit, settings: LeastSquares | None = None
    ) -> Solution:
        """With the weights that were found on the sample solved for again, over every row."""
        log = task.log
        basis = self._all_states(log.schema) if found.basis.tabular else found.basis
        if basis is None or basis.size > _MOST_CELLS or not (basis.tabular or is_dense(basis)):
            raise InputError(
                f"--ray takes up to {_MOST_CELLS:,} features or states. Choose smaller --features."
            )
        groups = min(log.count, MOST_GROUPS, max(FOLDS, GROUP_BYTES // (16 * basis.size**2)))
        target = Target(found.settings["lam"], bool(settings and settings.first_visit))
        parts, bounds = [Sums(np.zeros((basis.size,) * 2), np.zeros(basis.size))] * groups, (0.0, 0.0)
        shared = self._reader, log.schema, StateAction(basis).bundle(), task.outlook, target, groups
        for _, (more, (least, most)) in self._results(_add_up, shared):
            bounds = min(bounds[0], least), max(bounds[1], most)
            parts = [part + more[group] if group in more else part for group, part in enumerate(parts)]
        total, penalty, ridge = sum(parts[1:], parts[0]), basis.penalty().toarray(), found.settings["ridge"]
        resampled = np.array(
            [Dense(total - part, basis, penalty).solve(ridge) for part in parts if part.a.any()]
        )
        whole = Dense(total, basis, penalty)
        found = replace(
            found,
            basis=basis,
            weights=whole.solve(ridge),
            resampled=resampled,
            undetermined=whole.undetermined,
        )
        return super()._linear(replace(task, bounds=bounds), folds, found)

    def _all_states(self, schema: Schema) -> StateTable | None:
        tables = [(survey.table, survey.sample.schema.variables) for survey in self._surveys]
        columns = [recoded(table.states.T, own, schema.variables) for table, own in tables if table]
        return StateTable.among(np.hstack(columns).T) if len(columns) == len(tables) else None

    def _results(self, function: Callable[[Any, _File], T], shared: Any) -> Iterator[tuple[int, T]]:
        for place, result in self._pool.map(function, shared, self._files):
            if isinstance(result, Lost):
                path = self._files[place].path
                raise InputError(f"Could not read {path}: {result.reason}. Split it into smaller files.")
            yield place, result


def _survey(shared: tuple[_Reader, int], file: _File) -> _Survey:
    reader, steps = shared
    data = (log := reader.read(file)).data
    if log.entered is not None:
        raise InputError("Spells that were entered late need the whole log on one machine. Leave out --ray.")
    count = math.ceil(data.episodes * min(1, steps / len(data)))
    some = data.take(
        np.sort(generator(reader.plan.seed, "sample", file.place).permutation(data.episodes)[:count])
    )
    return _Survey(
        replace(log, data=some.compact(), keys=[], timeline=None),
        StateTable.of(data, _MOST_CELLS),
        log.hashed_keys(),
    )


def _add_up(
    shared: tuple[_Reader, Schema, Bundle, WaitingOutlook, Target, int], file: _File
) -> tuple[dict[int, Sums], Bounds]:
    """The sums of each group of episodes, and the range of the file's returns."""
    reader, schema, stored, outlook, target, groups = shared
    steps, payoff = reader.read(file, schema).data, outlook.payoff
    data = outlook.waits.completed(steps, payoff) if outlook.waits else payoff.discounted(steps)
    basis = StateAction.open(stored, Context(schema.variables, reader.plan.features)).basis
    rng = generator(reader.plan.seed, "groups", file.place)
    members = (rng.permutation(data.episodes) + rng.integers(groups)) % groups
    own = {group: data.take(np.flatnonzero(members == group)) for group in np.unique(members).tolist()}
    return {group: sums_of(each, basis, target) for group, each in own.items()}, payoff.bounds(steps)
