"""How a log's actions were assigned and priced, as far as that decides which columns make the state."""

import numpy as np

from valuefn.core.arrays import Array, Floats, Ints, is_constant_within
from valuefn.errors import InputError
from valuefn.logs.labels import Labels, are_missing
from valuefn.logs.log import Log
from valuefn.logs.rows import Rows
from valuefn.logs.settings import NO_STATE, Columns

_BY_CHANCE = 1e-9
"""How seldom episodes that were assigned one by one may look as if groups were."""
_CLEARLY = 5.0
"""In standard errors."""


def clusters_of(rows: Rows, clusters: Labels) -> Ints:
    """Each row's cluster. An episode lies in one."""
    name, codes = rows.columns.cluster, clusters.codes.astype(np.int64)
    if (missing := are_missing(clusters)).any():
        place = rows.table.locate(int(missing.argmax()))
        raise InputError(f"Column {name!r} is empty on {place}. Every row needs its --cluster.")
    strays = codes[rows.order] != np.repeat(codes[rows.order[rows.starts[:-1]]], np.diff(rows.starts))
    if strays.any():
        raise InputError(
            f"An episode changes its {name!r} on {rows.table.locate(int(rows.order[strays.argmax()]))}, and "
            "a --cluster holds whole episodes. Add that column to --episode, or name a wider unit."
        )
    return codes


def suited(log: Log) -> Columns:
    """The log's columns, with a state that has any price which is known beforehand, and no cluster's name."""
    columns, data = log.columns, log.data
    assert log.actions
    taken, state = log.actions.codes[data.state], list(columns.state)
    if not columns.cluster:
        _check_unclustered(log, taken)
    if data.cluster is not None and is_constant_within(taken, data.cluster):
        state = [name for name in state if name != columns.cluster]
    if (name := columns.cost_column) and log.costs is not None:
        arms = [np.nan_to_num(log.costs[data.state][taken == action]) for action in np.unique(taken)]
        if name in state and _was_paid(arms) and np.ptp(np.concatenate(arms)):
            raise InputError(
                f"Column {name!r} is what the action taken cost, so it gives the action away. "
                "Leave it out of --state."
            )
        if name not in state and not _was_paid(arms):
            _check_price(name, arms)
            state.append(name)
    if tuple(state) == columns.state:
        return columns
    if columns.next_state:
        raise InputError(
            "With --next-state, leave a --cluster out of --state yourself, and put a --cost column into it."
        )
    return columns.replace(state=state or [NO_STATE], categorical=set(columns.categorical) & set(state))


def _check_unclustered(log: Log, taken: Ints) -> None:
    """Ask about a state column whose values each had one action."""
    assert log.actions
    data, chances = log.data, log.actions.propensities
    if chances is not None and (chances[data.state] == 1).all():
        return
    if not is_constant_within(taken, data.episode):
        return
    shares = np.bincount(taken[data.starts[:-1]]) / data.episodes
    for variable, column in zip(data.states.variables, data.states.columns, strict=True):
        if variable.name == log.columns.allowed:
            continue
        groups = _groups(column[data.state])
        sizes = np.bincount(groups[data.starts[:-1]])
        if is_constant_within(taken, groups) and is_constant_within(groups, data.episode):
            luck = np.log(np.sum(shares ** sizes[sizes > 1, None], axis=1) + 1e-300).sum()
            if luck < np.log(_BY_CHANCE) and len(sizes) <= data.episodes / 2:
                raise InputError(
                    f"Each of the {len(sizes):,} values of {variable.name!r} had a single action, so its "
                    "episodes may not be independent trials of that action. If such groups were assigned "
                    f"whole, pass --cluster {variable.name}, or the column that names them. If a rule chose "
                    "each episode's action, pass --cluster none."
                )


def _groups(values: Array) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def _was_paid(arms: list[Floats]) -> bool:
    """Whether a column, with these cells under each action, is what the action taken cost."""
    return any(len(arm) > 1 and not np.ptp(arm) for arm in arms)


def _check_price(name: str, arms: list[Floats]) -> None:
    """The price of treating each row does not depend on the action taken."""
    whole = np.concatenate(arms)
    if any(abs(arm.mean() - whole.mean()) > _CLEARLY * whole.std() / np.sqrt(len(arm)) for arm in arms):
        raise InputError(
            f"Column {name!r} varies under every action, and differs between them. If it is the price of "
            "treating a row, known beforehand, add it to --state. If it is what came to be paid, take it off "
            "the reward and leave out --cost."
        )
