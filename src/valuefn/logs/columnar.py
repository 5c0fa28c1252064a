"""Parquet and Arrow files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from valuefn.logs import names
from valuefn.logs.frames import Frame
from valuefn.logs.parts import Connection, Part, file_literal, literal, unreadable
from valuefn.logs.periods import read_periods
from valuefn.logs.scanned import Scanned, describe
from valuefn.logs.typed import Column, as_arrow

_EXTENSION, _DESCRIPTION = b"ARROW:extension:name", b"ARROW:extension:metadata"


@dataclass
class _ArrowFile(Frame):
    """Its `columns` are the fields of its schema, and each is read when it is asked for."""

    read: Callable[[int], Any]

    def _convert(self, place: int) -> Column:
        try:
            column, about = self.read(place), self.columns[place].metadata or {}
        except (pa.ArrowException, OSError) as error:
            unreadable(self.name, error)
        if about.get(_EXTENSION) == b"pandas.period" and column.type == pa.int64():  # pandas is not loaded
            return Column(*read_periods(column, about[_DESCRIPTION]))
        return as_arrow(column)

    def _first(self, place: int) -> Any:
        kind = self.columns[place].type
        nested = pa.types.is_nested(getattr(kind, "storage_type", kind))
        return next(iter(self._column(place).cells.drop_null()[:1].to_pylist()), None) if nested else None


def open_parquet(connection: Connection, name: str, path: Path) -> Part:
    """A folder named `key=value` gives a column that the file lacks, as partitioned data sets have it.

    DuckDB streams a file in less memory, but does not see the types that only its Arrow schema states.
    """
    scan = f"read_parquet({file_literal(path)}, hive_partitioning=false)"
    titles, types = describe(connection, name, scan)
    pairs = (folder.partition("=") for folder in Path(name).parent.parts)
    keys = {key: unquote(value) for key, equals, value in pairs if equals and not names.has(key, titles)}
    try:
        schema, rows = pq.read_schema(path), pq.read_metadata(path).num_rows
    except pa.ArrowException as error:
        unreadable(name, error)
    if not any(map(_is_hidden, schema)):
        query = f"SELECT {', '.join(['*', *map(literal, keys.values())])} FROM {scan}"
        kinds = [*types, *["VARCHAR"] * len(keys)]
        return Scanned(connection, name, [*titles, *keys], query, kinds, typed=range(len(titles)))

    def read(place: int) -> Any:
        if place >= len(schema):
            return pa.repeat([*keys.values()][place - len(schema)], rows)
        with pq.ParquetFile(path) as file:
            return file.read([schema.names[place]]).column(0)

    fields = [*schema, *(pa.field(key, pa.string()) for key in keys)]
    return _ArrowFile(connection, name, [*schema.names, *keys], fields, read, typed=range(len(schema)))


def open_arrow(connection: Connection, name: str, path: Path) -> Part:
    try:
        with pa.OSFile(str(path)) as file:
            table = pa.ipc.open_file(file).read_all()
    except pa.ArrowException as error:
        unreadable(name, error)
    titles = table.column_names
    return _ArrowFile(connection, name, titles, [*table.schema], table.column, typed=range(len(titles)))


def _is_hidden(field: pa.Field) -> bool:
    """Whether Parquet's own types leave out what a column is, as they do for a duration."""
    kind = field.type
    extended = isinstance(kind, pa.BaseExtensionType) or _EXTENSION in (field.metadata or {})
    inner = (kind.field(k) for k in range(kind.num_fields))
    zoned = getattr(kind, "tz", None) not in (None, "UTC")
    return extended or zoned or pa.types.is_duration(kind) or any(map(_is_hidden, inner))
