"""`--outcome`: how each episode ended, as a reward on its last row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.errors import InputError
from valuefn.logs.cells import Wanted
from valuefn.logs.flags import read_flags
from valuefn.logs.labels import Labels, meaning
from valuefn.logs.numbers import GAPS
from valuefn.logs.order import sample_starts
from valuefn.logs.table import Table

_LEAST_EPISODES, _FEW_LABELS = 8, 30


def read_outcomes(table: Table, want: Wanted, value: str | None) -> Floats:
    """Each row's number, or 1 or 0 for whether it is true or has the `value`. NaN where it is empty."""
    column = table.columns[want]
    if not isinstance(column, Labels):
        return column
    labels = column.names.to_pylist()
    empty = [label.lower() in GAPS and not (value and meaning(label) == meaning(value)) for label in labels]
    table.columns[want] = Labels(column.codes, pa.array(np.where(empty, "", labels), pa.string()))
    return np.where(
        np.array(empty, bool)[column.codes], np.nan, read_flags(table, want, value, "counts as 1")
    )


def final_rewards(outcomes: Floats, last: Ints, ended: Bools, table: Table, name: str) -> Floats:
    """0 on every row but the `last` of an episode that `ended`, which gets its outcome."""
    rewards, last = np.zeros(len(outcomes)), last[ended[last]]
    rewards[last] = outcomes[last]
    if len(gaps := last[np.isnan(outcomes[last])]):
        raise InputError(
            f"The episode that ends on {table.locate(int(gaps.min()))} has nothing in column {name!r}. "
            "A finished episode needs its --outcome on its last row."
        )
    return rewards


def repeated_outcome(
    name: str, rewards: Floats, states: Sequence[Array], order: Ints, starts: Ints
) -> list[str]:
    """Catch a reward that is one number all through each episode, and another in the next.

    Wins and losses are refused, and so are numbers of both signs. Others could be a fee, and get a note.
    """
    starts = sample_starts(starts)
    rows, lengths = order[: starts[-1]], np.diff(starts)
    own = rewards[rows]
    firsts = np.repeat(own[starts[:-1]], lengths)
    seen = np.unique(own[starts[:-1][lengths > 1]])
    seen, same = seen[~np.isnan(seen)], (own == firsts) | np.isnan(own) | np.isnan(firsts)
    if np.count_nonzero(lengths > 1) < _LEAST_EPISODES or len(seen) < 2 or not same.all():
        return []
    if any(_decides(column[rows], np.nan_to_num(own)) for column in states):
        return []
    told = (
        f"Column {name!r} repeats one number on every row of an episode, and --reward adds it up over the "
        f"rows. If it says how the episode ended, use --outcome {name}. If each row earns it, add "
        "--reward-on leaving."
    )
    if set(seen) <= {0, 0.5, 1} or seen[0] < 0 < seen[-1]:
        raise InputError(told)
    return [told]


def _decides(column: Array, rewards: Floats) -> bool:
    """Whether a column of a few values gives the reward, as a plan gives its fee."""
    values, firsts, codes = np.unique(column, return_index=True, return_inverse=True)
    return len(values) <= _FEW_LABELS and bool(np.all(rewards == rewards[firsts][codes]))
