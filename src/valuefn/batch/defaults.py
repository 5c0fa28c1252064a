"""The features to try when the user names none."""

from functools import partial

import numpy as np

from valuefn.batch.codes import Codes, find_codes
from valuefn.batch.encoding import Encoder
from valuefn.batch.equations import Shuffled
from valuefn.batch.splines import Splines
from valuefn.batch.table import StateTable
from valuefn.errors import InputError
from valuefn.logs.episodes import Variable

_SAMPLE_VISITS = 200_000
_SMALL_TABLE = 64
_PLENTY, _ENOUGH = 100, 4
"""Visits a state, for a table to be the only choice, and for it to be worth a try."""
_MOST_CELLS = 200_000
_PAIRED_WORK = 1e10
_KNOTS = 24
_MOST_COLUMNS, _MOST_WIDE_CELLS = 2000, 2_000_000
"""More columns are solved iteratively, which on 20,000 rows of 2,000 had not ended after five minutes."""


def candidates(log: Shuffled, plain: bool, gamma: float) -> list[Encoder]:
    """A table if states repeat often. Otherwise additive features, with pairs or a table to compare.

    With `plain`, the user has named a textbook method, so a single column of labels is always a table.
    """
    episodes, visits = log.episodes, len(log.episodes.rows)
    labelled = all(variable.labels is not None for variable in episodes.variables)
    single = labelled and len(episodes.variables) == 1
    table = StateTable.of(
        episodes, visits if single else min(max(_SMALL_TABLE, visits // _ENOUGH), _MOST_CELLS)
    )
    if table:
        small = table.size <= _SMALL_TABLE and (labelled or visits >= 2 * table.size or _is_whole(table))
        if small or (single and plain) or visits >= _PLENTY * table.size:
            return [table]
    if (columns := len(episodes.variables)) > _MOST_COLUMNS and columns * visits > _MOST_WIDE_CELLS:
        raise InputError(
            f"The state has {columns:,} columns, and the default features take {_MOST_COLUMNS:,}. "
            "Choose fewer --state columns, or --features mlp."
        )
    codes = find_codes(log, partial(additive, log), gamma)
    encoders: list[Encoder] = [alone := additive(log, codes)]
    if visits * alone.size * alone.width <= _PAIRED_WORK / 4:
        paired = additive(log, codes, pairs=True)
        if paired.paired and visits * paired.size * paired.width <= _PAIRED_WORK:
            encoders.append(paired)
    return [*encoders, table] if table and table.size > _SMALL_TABLE else encoders


def additive(log: Shuffled, codes: Codes | None = None, pairs: bool = False) -> Splines:
    sample, variables = log.sample(_SAMPLE_VISITS).episodes, log.episodes.variables
    steps = np.flatnonzero(sample.steps)
    numbers = max(1, sum(variable.labels is None for variable in variables))
    budget = 400 if len(log.episodes.rows) < 1e6 else 90
    knots = int(np.clip(budget // numbers, 4 if numbers < 300 else 2, _KNOTS))
    states, codes = sample.states(steps[:: 1 + len(steps) // (2 * _SAMPLE_VISITS)]), codes or Codes()
    read = [Variable(each.name, ()) if i in codes.unordered else each for i, each in enumerate(variables)]
    return Splines.of(read, states, knots, pairs, [i for i in codes.columns if i not in codes.unordered])


def _is_whole(table: StateTable) -> bool:
    return not np.nan_to_num(table.states % 1).any()
