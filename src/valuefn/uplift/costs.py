"""What each action costs in each state, from what the user said of it."""

from collections.abc import Sequence

import numpy as np

from valuefn.batch.sum import Column, Sum
from valuefn.core.arrays import Floats
from valuefn.core.transitions import Transitions
from valuefn.core.validation import FOLDS
from valuefn.errors import InputError, unknown
from valuefn.logs.actions import Action
from valuefn.logs.labels import Vocabulary
from valuefn.logs.log import Log
from valuefn.uplift.problem import Inputs, Problem
from valuefn.uplift.stacking import regress


def place_of(name: str, actions: Sequence[Action], flag: str) -> int:
    """Of an action that a flag names."""
    names = [str(action) for action in actions]
    if (place := Vocabulary(names).code(name)) < 0:
        raise unknown(f"{flag} action", name, names)
    return place


def control_and_costs(log: Log, data: Transitions, seed: int) -> tuple[int | None, Sum | None]:
    """With costs and no `--control`, the control is the cheapest action, or the commonest of those."""
    assert log.actions
    columns, actions = log.columns, log.actions.actions
    control = None if columns.control is None else place_of(columns.control, actions, "--control")
    if columns.cost is None:
        return control, None
    if isinstance(columns.cost, dict):
        costs = Sum(_by_name(columns.cost, actions))
    elif isinstance(columns.cost, str) and columns.cost not in columns.state:
        costs = _as_paid(_cells(log, data), data, seed)
    elif control is None:
        raise InputError(f"--cost {columns.cost} is for every action but one. Name that one with --control.")
    elif isinstance(columns.cost, str):
        costs = _priced(log, data, columns.cost) * (np.arange(len(actions)) != control)
    else:
        costs = Sum(columns.cost * (np.arange(len(actions)) != control))
    usual = costs.values(data.states[data.state[:: 1 + len(data) // 1000]]).mean(axis=0)
    if columns.outcome and np.ptp(usual) >= 1:
        raise InputError(
            "With --outcome, a cost is in outcomes, so one of 1 or more can never pay. Divide each cost by "
            "what an outcome is worth."
        )
    if control is None:
        control = int(np.lexsort([-np.bincount(data.action, minlength=len(actions)), usual])[0])
    return control, costs


def _by_name(given: dict[str, float], actions: Sequence[Action]) -> Floats:
    costs = np.zeros(len(actions))
    for name, amount in given.items():
        costs[place_of(name, actions, "--cost")] = amount
    return costs


def _cells(log: Log, data: Transitions) -> Floats:
    assert log.costs is not None
    if ((cells := log.costs[data.state]) < 0).any():
        raise InputError(f"Column {log.columns.cost!r} has {np.nanmin(cells):g}, and a --cost is at least 0.")
    return cells


def _priced(log: Log, data: Transitions, name: str) -> Sum:
    """The price is a column of the state."""
    place = log.columns.state.index(name)
    if np.isnan(_cells(log, data)).any() or data.states.variables[place].labels is not None:
        raise InputError(f"Column {name!r} is the price of treating each row, so every row needs a number.")
    return Sum.of(Column(place))


def _as_paid(cells: Floats, data: Transitions, seed: int) -> Sum:
    """Each action's expected cost, from what it came to where it was taken. An empty cell is no cost."""
    paid, costs = np.nan_to_num(cells), Sum(np.zeros(data.actions))
    inputs = None
    for action in np.unique(data.action):
        own, only = data.action == action, np.eye(1, data.actions, action)[0]
        if not np.ptp(paid[own]):
            costs = costs.shifted(paid[own][0] * only)
            continue
        inputs = inputs or Inputs.of(data)
        for member in regress(Problem.of(inputs, paid, 1.0, 1.0 * own), seed).members:
            costs += member * (only / FOLDS)
    return costs
