"""The actions in a log, and the probabilities with which they were taken."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.compiled.rng import fingerprints
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.transitions import Transitions
from valuefn.errors import InputError
from valuefn.logs.allowed import masks_of
from valuefn.logs.labels import Labels, Vocabulary
from valuefn.logs.rows import Rows
from valuefn.logs.settings import Columns

MOST_ACTIONS = 1000
_MOST_FRACTIONS = 50
_CANDIDATES = 9
_ROUNDING = 1e-6
_SURELY = 5.0

Action = int | float | str


@dataclass(frozen=True)
class LoggedActions:
    """Arrays have one entry a row of the file."""

    actions: tuple[Action, ...]
    """The different actions, in order."""
    codes: Ints
    """Positions in `actions`, or -1 for a row from which no step is taken."""
    propensities: Floats | None
    amounts: Floats | None = None
    """A continuous action as it was logged. `actions` are then the candidates to which it is rounded."""
    masks: Bools | None = None
    """With `--allowed`, the actions that each of that column's labels allows."""

    def among(self, known: Sequence[Action], rounded: bool = False) -> Self:
        """The same, numbered as a policy's `known` actions. Any others come after those."""
        if rounded and not isinstance(self.actions[0], str):
            amounts = np.array(self.actions)[self.codes] if self.amounts is None else self.amounts
            return type(self)(tuple(known), _nearest(np.array(known), amounts), None, amounts)
        recoded = np.array([*map(Vocabulary(list(map(str, known))).code, map(str, self.actions)), -1])
        new = [action for action, place in zip(self.actions, recoded, strict=False) if place < 0]
        recoded[np.flatnonzero(recoded[:-1] < 0)] = len(known) + np.arange(len(new))
        return replace(self, actions=(*known, *new), codes=recoded[self.codes])


def read_actions(rows: Rows, columns: Columns, steps: Ints, named: bool) -> LoggedActions:
    """`steps` are the rows that have a reward, and so need an action. `named`: --propensity was given."""
    column, codes = rows.actions, np.full(len(rows.order), -1)
    assert column is not None
    if isinstance(column, Labels):
        used, codes[steps] = np.unique(column.codes[steps], return_inverse=True)
        actions = column.names.take(used).to_pylist()
        gaps = steps[(codes[steps] == 0) & (actions[0] == "")]
    else:
        values, codes[steps] = np.unique(column[steps], return_inverse=True)
        actions = [int(value) if value.is_integer() else value for value in values.tolist()]
        gaps = steps[np.isnan(column[steps])]
    if len(gaps):
        raise InputError(
            f"Column {columns.action!r} is empty on {rows.table.locate(int(gaps.min()))}. "
            "Every step needs its --action. If doing nothing is one, give it a name."
        )
    if not isinstance(column, Labels) and sum(isinstance(a, float) for a in actions) > _MOST_FRACTIONS:
        if columns.allowed:
            raise InputError(
                f"Column {columns.action!r} is continuous, so it takes no list of --allowed actions."
            )
        if named:
            raise InputError(
                f"Column {columns.action!r} is continuous, so an action has no probability. "
                "Leave out --propensity."
            )
        candidates = np.linspace(actions[0], actions[-1], _CANDIDATES)
        return LoggedActions(tuple(candidates.tolist()), _nearest(candidates, column), None, column)
    if len(actions) > MOST_ACTIONS:
        raise InputError(
            f"Column {columns.action!r} holds {len(actions):,} different actions, and the limit is "
            f"{MOST_ACTIONS:,}. Check --action, or group them."
        )
    if rows.propensities is not None:
        _check_propensities(rows, columns, steps, rows.propensities)
        _check_shares(columns, actions, codes[steps], rows.propensities[steps])
    masks = _masks(rows, actions, codes, steps) if columns.allowed else None
    return LoggedActions(tuple(actions), codes, rows.propensities, masks=masks)


def _masks(rows: Rows, actions: Sequence[Action], codes: Ints, steps: Ints) -> Bools:
    """For each label of the state's last column. One that is met only where no step leaves may allow all."""
    assert rows.lists
    variable, listed = rows.variables[-1], masks_of(rows.lists.names.to_pylist(), actions)
    if len(bad := steps[~listed[rows.lists.codes[steps], codes[steps]]]):
        raise InputError(
            f"The action {actions[codes[bad.min()]]!r} on {rows.table.locate(int(bad.min()))} is not "
            f"among those in column {variable.name!r}. List the --allowed actions with commas, semicolons or "
            "bars between them."
        )
    masks = masks_of(variable.labels or (), actions)
    return masks | ~masks.any(axis=1, keepdims=True)


def beginnings(data: Transitions) -> Array:
    """For each step, a hash of what has happened in its episode so far. Models store those of last steps."""
    happened = fingerprints(np.column_stack([data.times, data.action, data.reward]))
    return data.running(happened ^ fingerprints(data.states[data.state]))


def _nearest(candidates: Floats, amounts: Floats) -> Ints:
    return np.searchsorted((candidates[1:] + candidates[:-1]) / 2, amounts)


def _check_propensities(rows: Rows, columns: Columns, steps: Ints, chances: Floats) -> None:
    if len(bad := steps[~((chances[steps] > 0) & (chances[steps] <= 1 + _ROUNDING))]):
        found = "is empty" if np.isnan(chance := chances[bad.min()]) else f"has {chance:g}"
        raise InputError(
            f"Column {columns.propensity!r} {found} on {rows.table.locate(int(bad.min()))}. A --propensity "
            "is the probability of the action taken: above 0 and at most 1, not a percentage or a logarithm. "
            "Mend it, or pass --propensity none to have it estimated."
        )


def _check_shares(columns: Columns, actions: Sequence[Action], codes: Ints, chances: Floats) -> None:
    """Over an action's rows, 1/p should add up to no more than the number of all rows."""
    inverses = 1 / chances.clip(min=1e-100)
    means = np.bincount(codes, inverses) / len(codes)
    errors = np.sqrt(np.bincount(codes, inverses**2)) / len(codes)
    if len(bad := np.flatnonzero((means > 1.25) & (means - 1 > _SURELY * errors))):
        raise InputError(
            f"The action {actions[bad[0]]!r} is taken {means[bad[0]]:.2g} times as often as column "
            f"{columns.propensity!r} allows. A --propensity is the probability of the action that was "
            "taken, not of one fixed action. Mend it, or pass --propensity none to have it estimated."
        )
