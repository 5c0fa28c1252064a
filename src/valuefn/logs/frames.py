"""Tables in memory: data frames, dicts of columns, lists of rows and .npz files.

A column is converted only when it is asked for, so one that plays no part cannot fail.
"""

import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from valuefn.errors import InputError
from valuefn.logs.parts import Connection, Part, unreadable


@dataclass
class Frame(Part):
    columns: Sequence[Any]
    """Arrow arrays, NumPy arrays, pandas series or lists."""
    _converted: dict[int, Any] = field(default_factory=dict, init=False)

    def scan(self, places: Collection[int], numeric: Collection[int] = ()) -> str:
        for place in set(places) - self._converted.keys():
            self._converted[place], mixed = as_arrow(self.columns[place])
            if mixed:
                self.typed = set(self.typed) - {place}
        table = pa.table({f"c{i}": self._converted[i] for i in sorted(places)})
        self.connection.register(name := f"frame{id(self)}", table)
        return name

    def nested(self) -> Mapping[int, tuple[str, Any]]:
        firsts = {place: _first(column) for place, column in enumerate(self.columns)}
        return {i: (f"c{i}", value) for i, value in firsts.items() if isinstance(value, list | tuple | dict)}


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
    if isinstance(frame, list) and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        frame = {name: [row.get(name) for row in frame] for name in names}
    if isinstance(frame, Mapping):
        return list(frame), list(frame.values())
    table = pa.table(frame.collect() if hasattr(frame, "collect") else frame)
    return table.column_names, table.columns


def _first(column: Any) -> Any:
    """The first value that is not missing, in plain Python."""
    cells = (cell.as_py() if isinstance(cell, pa.Scalar) else cell for cell in column)
    return _plain(next((cell for cell in cells if cell is not None), None))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def as_arrow(column: Any) -> tuple[Any, bool]:
    """A column in a type that holds every cell as it is, and whether that took turning them into text."""
    if isinstance(column, np.ndarray) and column.ndim > 1:
        inner, mixed = as_arrow(column.reshape(-1, *column.shape[2:]))
        return pa.FixedSizeListArray.from_arrays(inner, column.shape[1]), mixed
    loose = isinstance(column, list | tuple) or str(getattr(column, "dtype", "")) == "object"
    try:
        cells = _of_one_type(list(column)) if loose else column
        array = cells if isinstance(cells, pa.ChunkedArray) else pa.array(cells, from_pandas=True)
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        if not isinstance(array.type, pa.ExtensionType):
            return array.cast(pa.float32()) if array.type == pa.float16() else array, False
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array([_text(cell) for cell in column], pa.string()), True


def _of_one_type(cells: list[Any]) -> list[Any]:
    """Cells that Arrow will convert without loss. It goes by the first where types differ."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds & {np.ndarray, dict}:
        return [_plain(cell) for cell in cells]
    if len(kinds) < 2 or kinds <= {int, float} or kinds & {list, tuple}:
        return cells
    if kinds == {date, datetime}:
        return [datetime(*cell.timetuple()[:3]) if type(cell) is date else cell for cell in cells]
    if bool not in kinds and all(issubclass(kind, Number) for kind in kinds):
        return [cell and float(cell) for cell in cells]
    if kinds - {float} == {str} and all(cell != cell for cell in cells if type(cell) is float):
        return cells
    raise TypeError(kinds)


def _text(cell: Any) -> str | None:
    text = str(cell)
    return cell if isinstance(cell, str) else None if text in ("None", "nan", "NaT", "<NA>") else text
