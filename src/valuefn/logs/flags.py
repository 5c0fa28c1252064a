"""The columns that say where episodes end."""

import functools
from collections.abc import Sequence

import numpy as np

from valuefn.core.arrays import Bools
from valuefn.errors import InputError, unknown
from valuefn.logs.cells import Wanted
from valuefn.logs.labels import Labels, meaning
from valuefn.logs.table import Table

_TRUTH = dict.fromkeys(("1", "t", "y", "x"), True) | dict.fromkeys(("0", "f", "n", ""), False)
_MOST_SHOWN = 30


def read_flags(table: Table, want: Wanted, value: str | None, role: str = "ends an episode") -> Bools:
    """Which rows have one of the values in `VALUE[,VALUE]` or, without any, are true."""
    column: Labels = table.columns[want]
    labels = column.names.to_pylist()
    if None in (flags := _flags(labels, value)):
        code = flags.index(None)
        place = table.locate(int(np.argmax(column.codes == code)))
        raise InputError(
            f"Column {want.name!r} has {labels[code]!r} on {place}, which is neither true nor false. "
            f"Say which value {role}: {want.flag} '{want.name}=VALUE'."
        )
    return np.array(flags, bool)[column.codes]


@functools.lru_cache(1000)
def flag_of(label: str, value: str | None) -> bool | None:
    """`read_flags` for one cell, or None if it is neither true nor false."""
    return _flags([label], value)[0]


def _flags(labels: Sequence[str], value: str | None) -> list[bool | None]:
    if value is None:
        return [_TRUTH.get(meaning(label)) for label in labels]
    chosen = set(map(meaning, _values(value, labels)))
    return [meaning(label) in chosen for label in labels]


def check_values(value: str, labels: Sequence[str], flag: str = "--terminal") -> None:
    """Refuse a value that none of a column's labels has, since it must be mistyped."""
    meanings = set(map(meaning, labels))
    for each in _values(value, labels) if labels else ():
        if meaning(each) not in meanings:
            raise unknown(f"{flag} value", each, labels[:_MOST_SHOWN])


def _values(value: str, labels: Sequence[str]) -> list[str]:
    return [value] if value.casefold() in map(str.casefold, labels) else value.split(",")
