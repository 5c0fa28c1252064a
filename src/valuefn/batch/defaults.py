"""The features to try when the user names none."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from valuefn.batch.codes import Codes, find_codes
from valuefn.batch.levels import Groups
from valuefn.core.arrays import Floats, is_whole
from valuefn.core.transitions import Variable
from valuefn.core.validation import Folds
from valuefn.errors import InputError
from valuefn.features.columns.basis import MOST_ENTRIES, Basis
from valuefn.features.columns.splines import Splines
from valuefn.features.columns.table import SMALL_TABLE, WELL_FILLED, StateTable

_SAMPLE_VISITS = 200_000
_ENOUGH = 4
"""Visits a state, for a table to be worth a try."""
_THIN = 30
"""With fewer visits a state, and this many episodes, even a small table may overfit."""
_MOST_CELLS = 200_000
_PAIRED_WORK = 1e10
_KNOTS = 24
_RARE_ROWS = 0.01
"""The share of the rows whose labels may go without a level, before one for each is tried."""
_LEAST_PRIOR, _MOST_PRIOR = 0.05, 200.0
_MOST_COLUMNS, _MOST_WIDE_CELLS = 2000, 2_000_000
"""More columns are solved iteratively, which on 20,000 rows of 2,000 had not ended after five minutes."""


def candidates(folds: Folds, textbook: bool) -> list[Basis]:
    """A table if states repeat often. Otherwise additive features, with pairs or a table to compare.

    With `textbook`, the user has named a method, so a single column of labels is always a table.
    """
    variables, visits = folds.data.states.variables, len(folds.data) + int(folds.data.censored.sum())
    labelled = all(variable.labels is not None for variable in variables)
    single = labelled and len(variables) == 1
    table = StateTable.of(
        folds.data, visits if single else min(max(SMALL_TABLE, visits // _ENOUGH), _MOST_CELLS)
    )
    if table:
        small = table.size <= SMALL_TABLE and (labelled or visits >= 2 * table.size or is_whole(table.states))
        thin = not textbook and visits < _THIN * table.size and folds.data.episodes >= _THIN
        if small and thin:  # so that the ridge may pool what few rows say
            return [table, additive(folds)]
        if small or (single and textbook) or visits >= WELL_FILLED * table.size:
            return [table]
    if (columns := len(variables)) > _MOST_COLUMNS and columns * visits > _MOST_WIDE_CELLS:
        raise InputError(
            f"The state has {columns:,} columns, and the default features take {_MOST_COLUMNS:,}. "
            "Choose fewer --state columns, or --features mlp."
        )
    codes = find_codes(folds, partial(additive, folds))
    bases: list[Basis] = [alone := additive(folds, codes)]
    if visits * alone.size * alone.width <= _PAIRED_WORK / 4:
        paired = additive(folds, codes, pairs=True)
        if paired.paired and visits * paired.size * paired.width <= _PAIRED_WORK:
            bases.append(paired)
    if (every := _every_label(folds, alone, codes)) and visits * alone.width <= MOST_ENTRIES / 2:
        bases.append(every)
    return [*bases, table] if table and table.size > SMALL_TABLE else bases


def simplest(folds: Folds) -> Basis:
    """A small table, or else additive splines."""
    return StateTable.of(folds.data, SMALL_TABLE) or additive(folds)


def additive(
    folds: Folds, codes: Codes | None = None, pairs: bool = False, every: Mapping[int, Floats] | None = None
) -> Splines:
    sample, variables = folds.sample(_SAMPLE_VISITS).data, folds.data.states.variables
    numbers = max(1, sum(variable.labels is None for variable in variables))
    budget = 400 if len(folds.data) < 1e6 else 90
    knots = int(np.clip(budget // numbers, 4 if numbers < 300 else 2, _KNOTS))
    states, codes = sample.states[sample.state[:: 1 + len(sample) // (2 * _SAMPLE_VISITS)]], codes or Codes()
    read = [Variable(each.name, ()) if i in codes.unordered else each for i, each in enumerate(variables)]
    return Splines.of(
        read, states, knots, pairs, [i for i in codes.columns if i not in codes.unordered], every
    )


def _every_label(folds: Folds, capped: Splines, codes: Codes) -> Splines | None:
    """Additive splines with a level for each label, in the columns where the rarer ones differ too.

    The less a column's labels differ, the more the ridge shrinks them.
    """
    data, every, priors = folds.sample(_SAMPLE_VISITS).data, {}, {}
    for column, kept in capped.levels.items():
        seen = data.states.columns[column][data.state]
        if (rare := ~np.isin(seen, kept) & (seen == seen)).mean() > _RARE_ROWS:
            places = np.unique(seen[rare], return_inverse=True)[1]
            prior = Groups.of(places, data.episode[rare], data.observed()[0][rare]).prior()
            if prior < _MOST_PRIOR:
                known = np.unique(folds.data.states.columns[column]).astype(float)
                every[column], priors[column] = known[known == known], max(prior, _LEAST_PRIOR)
    if not every:
        return None
    firmness = {column: prior / min(priors.values()) for column, prior in priors.items()}
    return replace(additive(folds, codes, every=every), firmness=firmness)
