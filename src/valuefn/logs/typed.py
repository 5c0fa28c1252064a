"""Any column in memory as an Arrow array that holds each cell as it is."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from valuefn.logs.periods import read_periods

_GAPS = ("None", "nan", "NaT", "<NA>", "--")
"""How the missing values of Python, NumPy and pandas print."""
_ARROW_UNITS = ("s", "ms", "us", "ns")
_FINER_UNITS = ("ps", "fs", "as")


class Column(NamedTuple):
    cells: Any
    stated: pa.Array | None = None
    """If the cells had several types and are now text: the numbers or times among them, and else null."""


def as_arrow(column: Any) -> Column:
    """From an Arrow array, a NumPy array, a series or a list."""
    if isinstance(column, np.ndarray):
        if column.ndim > 1:
            inner = as_arrow(column.reshape(-1, *column.shape[2:])).cells
            return Column(pa.FixedSizeListArray.from_arrays(inner, column.shape[1]))
        column = _for_arrow(column)
    if not (isinstance(column, list | tuple) or str(getattr(column, "dtype", "")).lower() == "object"):
        try:
            return _plain(_converted(column))
        except (pa.ArrowException, OverflowError, TypeError):  # a type that Arrow or DuckDB lacks
            column = column.to_pylist() if hasattr(column, "to_pylist") else column
    return _of_cells(list(column))


def in_python(value: Any) -> Any:
    """A cell with no arrays in it."""
    if isinstance(value, dict):
        return {key: in_python(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [in_python(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def _for_arrow(array: Any) -> Any:
    """In a byte order, a precision and a unit of time that Arrow has."""
    kind = array.dtype
    if kind.kind in "mM":
        unit, count = np.datetime_data(kind)
        if count > 1 or unit not in _ARROW_UNITS:
            unit = unit if unit in _ARROW_UNITS else "ns" if unit in _FINER_UNITS else "s"
            whole_days = kind == np.dtype("M8[D]")
            return array if whole_days else array.astype(f"{kind.kind}8[{unit}]")
    if kind.kind == "f" and kind.itemsize > 8:
        return array.astype(float)
    return array if kind.isnative else array.astype(kind.newbyteorder("="))


def _converted(column: Any) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    return column.to_arrow() if hasattr(column, "to_arrow") else pa.array(column, from_pandas=True)


def _plain(array: Any) -> Column:
    """In a type that DuckDB reads as what it is."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        whole = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        return _plain(whole.dictionary_decode())
    if getattr(kind, "extension_name", None) == "pandas.period":
        return Column(*read_periods(array.cast(pa.int64()), kind.__arrow_ext_serialize__()))
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "arrow.fixed_shape_tensor":
        return Column(array.cast(kind.storage_type))
    if isinstance(kind, pa.BaseExtensionType):
        raise TypeError(kind)
    wider = {pa.float16(): pa.float32(), pa.binary(): pa.string(), pa.large_binary(): pa.string()}
    if pa.types.is_decimal256(kind):
        return Column(array.cast(pa.float64()))
    return Column(array.cast(wider[kind]) if kind in wider else array)


def _of_cells(cells: list[Any]) -> Column:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 or not kinds <= {str, int, float, bool, datetime}:
        cells = [_scalar(cell) for cell in cells]
        kinds = set(map(type, cells)) - {type(None)}
    families = set(map(_family, kinds))
    if len(families) < 2:
        try:
            alike = cells if len(kinds) < 2 else [cell if cell is None else _widened(cell) for cell in cells]
            return _plain(pa.array(alike, from_pandas=True))
        except (pa.ArrowException, OverflowError, TypeError):
            pass
    texts = pa.array([cell if cell is None else str(cell) for cell in cells], pa.string())
    family = next((each for each in (datetime, timedelta, Number) if each in families), None)
    if family is None:
        return Column(texts)
    own = [_widened(cell) if _family(type(cell)) is family else None for cell in cells]
    return Column(texts, pa.array(map(_float, own), pa.float64()) if family is Number else pa.array(own))


def _scalar(cell: Any) -> Any:
    """One of Python's own values, and None for any kind of gap."""
    if type(cell) in (str, int, bool):
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell.astype(f"{cell.dtype.kind}8[us]").item()
    if isinstance(cell, np.ndarray | list | tuple | Mapping):
        return in_python(cell)
    if not isinstance(cell, str) and str(cell) in _GAPS:
        return None
    return cell.item() if isinstance(cell, np.generic) else cell


def _family(kind: type) -> type:
    """Types of one family can share a column."""
    if issubclass(kind, date):
        return datetime
    if issubclass(kind, time | timedelta):  # a spreadsheet gives a span of under a day as a time
        return timedelta
    return Number if issubclass(kind, Number) and kind not in (bool, complex) else kind


def _widened(cell: Any) -> Any:
    """In the type that stands for its family."""
    if isinstance(cell, time):
        return datetime.combine(date.min, cell.replace(tzinfo=None)) - datetime.min
    if type(cell) is date:
        return datetime.combine(cell, time.min)
    return cell if isinstance(cell, int) or _family(type(cell)) is not Number else float(cell)


def _float(cell: Any) -> float | None:
    return None if cell is None else float(cell)
