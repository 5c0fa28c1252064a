"""Cells that list the allowed actions. Each is a set, however it is ordered, spaced or spelled."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from valuefn.core.arrays import Bools
from valuefn.logs.labels import Labels, Vocabulary, meaning
from valuefn.logs.numbers import GAPS

SEPARATORS = ",;|"
PADDING = " \t[](){}'\""
"""What may stand around a name, as when a list was written by a program."""
EMPTY = tuple(gap for gap in GAPS if gap != "none")
"""The cells that set no limit."""


def names_in(cell: str) -> list[str]:
    return [name for each in re.split(f"[{SEPARATORS}]", cell) if (name := each.strip(PADDING))]


def as_sets(column: Labels, known: Sequence[str] | None) -> Labels:
    """With one label for all the spellings of each set: a `known` one, or else the first."""
    cells = column.names.to_pylist()
    spelled = {_set_of(cell): cell for cell in reversed([*(known or ()), *cells])}
    names, places = np.unique([spelled[_set_of(cell)] for cell in cells] or [""], return_inverse=True)
    return Labels(places.astype(np.int32)[column.codes], pa.array(names.tolist(), pa.string()))


def masks_of(cells: Sequence[str], actions: Sequence[object]) -> Bools:
    """Which actions each cell allows. An empty one allows all, and a name that is no action adds none."""
    known = Vocabulary([str(action).strip(PADDING) for action in actions])
    masks = np.zeros((len(cells), len(actions) + 1), bool)
    for mask, cell in zip(masks, cells, strict=True):
        mask[[known.code(name) for name in names_in(cell)]] = True
        mask |= cell.lower() in EMPTY and not mask[:-1].any()
    return masks[:, :-1]


def _set_of(cell: str) -> frozenset[str]:
    """Single letters keep their case, since they may be codes."""
    return frozenset(name if len(name) == 1 else meaning(name) for name in names_in(cell))
