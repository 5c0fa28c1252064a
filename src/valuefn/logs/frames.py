"""Tables in memory: data frames, dicts of columns, lists of rows and .npz files.

A column is converted only when it is asked for, so one that plays no part cannot fail.
"""

import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from valuefn.errors import InputError
from valuefn.logs.parts import Connection, Part, unreadable
from valuefn.logs.typed import Column, as_arrow, in_python


@dataclass
class Frame(Part):
    columns: Sequence[Any]
    """Arrow arrays, NumPy arrays, series or lists."""
    _converted: dict[int, Column] = field(default_factory=dict, init=False)

    def scan(self, places: Collection[int], numeric: Collection[int] = ()) -> str:
        return self._registered("frame", {f"c{i}": self._column(i).cells for i in sorted(places)})

    def stated(self, place: int) -> str | None:
        stated = self._column(place).stated
        return None if stated is None else self._registered("stated", {"cell": stated})

    def zone(self, place: int) -> str | None:
        return getattr(self._column(place).cells.type, "tz", None)

    def nested(self) -> Mapping[int, tuple[str, Any]]:
        firsts = {place: self._first(place) for place in range(len(self.titles))}
        return {i: (f"c{i}", value) for i, value in firsts.items() if isinstance(value, list | dict)}

    def _column(self, place: int) -> Column:
        if place not in self._converted:
            self._converted[place] = self._convert(place)
        return self._converted[place]

    def _convert(self, place: int) -> Column:
        return as_arrow(self.columns[place])

    def _first(self, place: int) -> Any:
        """The first value of a column that is not missing, in plain Python, if it may be a vector."""
        column = self.columns[place]
        if isinstance(column, pa.Array | pa.ChunkedArray):
            nested = pa.types.is_nested(getattr(column.type, "storage_type", column.type))
            column = column.drop_null()[:1].to_pylist() if nested else ()
        first: Any = next((cell for cell in column if cell is not None), None)
        return first.to_list() if hasattr(first, "to_list") else in_python(first)

    def _registered(self, name: str, columns: Mapping[str, Any]) -> str:
        self.connection.register(name := f"{name}{id(self)}", pa.table(columns))
        return name


def open_frame(connection: Connection, frame: Any, name: str = "the table") -> Frame:
    try:
        titles, columns = _columns_of(frame)
        lengths = {len(column) for column in columns}
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read this {type(frame).__name__} as a log ({error}). "
            "Give a path, a pandas, Polars or Arrow table, or a dict of columns."
        ) from error
    if len(lengths) != 1:
        sizes = ", ".join(f"{title} has {len(each):,}" for title, each in zip(titles, columns, strict=True))
        raise InputError(f"The columns of {name} must have one entry a row, but {sizes or 'there are none'}.")
    return Frame(connection, name, [str(title) for title in titles], columns, typed=range(len(titles)))


def open_npz(connection: Connection, name: str, path: Path) -> Frame:
    """Each array is a column. Single values, such as a seed, are left out."""
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = {key: stored[key] for key in stored.files}
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        unreadable(name, ValueError(f"it is not a whole .npz file of plain arrays ({error})"))
    return open_frame(connection, {key: array for key, array in arrays.items() if array.ndim}, name)


def _columns_of(frame: Any) -> tuple[list[Any], list[Any]]:
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        levels = [(i, name) for i, name in enumerate(frame.index.names) if name not in (None, *frame.columns)]
        index = [frame.index.get_level_values(i).to_series() for i, _ in levels]
        return [*(name for _, name in levels), *frame.columns], [*index, *(each for _, each in frame.items())]
    frame = frame.collect() if hasattr(frame, "collect") else frame
    if hasattr(frame, "get_columns"):  # Polars, some of whose types Arrow lacks
        return frame.columns, frame.get_columns()
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        frame = {name: frame[name] for name in frame.dtype.names}
    if isinstance(frame, list) and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        frame = {name: [row.get(name) for row in frame] for name in names}
    if isinstance(frame, Mapping):
        return list(frame), list(frame.values())
    table = pa.table(frame)
    return table.column_names, table.columns
