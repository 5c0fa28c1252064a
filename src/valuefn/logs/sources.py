"""Files, globs and data frames, each as a query that DuckDB can run."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from valuefn.errors import InputError, require
from valuefn.logs.names import USUAL
from valuefn.logs.settings import Spelling
from valuefn.logs.text import LONGEST_LINE, Layout, find_layout

UNTYPED = "UNTYPED"
"""The type of a column in a text file, whose cells may spell anything."""

_COMPRESSED = (".gz", ".zst", ".bz2")
_PARQUET = (".parquet", ".pq")
_JSON = (".jsonl", ".ndjson", ".json")
_REFUSED = (".xlsx", ".xls", ".ods", ".zip", ".xz", ".npz", ".pkl", ".h5", ".hdf5", ".feather")
_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def literal(text: object) -> str:
    """Text as an SQL string. Columns go by position, so this is the only way that users' text enters SQL."""
    return "'" + str(text).replace("'", "''") + "'"


def file_kind(path: Path) -> str:
    """The extension that says what a file holds, whether or not it is compressed."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


@dataclass
class Part:
    """One file or frame."""

    name: str
    header: list[str]
    types: list[str]
    scan: str = ""
    layout: Layout | None = None
    copy: Path | None = None
    """Where an irregular text file has been written again."""

    def query(self, doubles: Collection[int] = ()) -> str:
        """The rows, with columns called c0, c1 and so on. Those in `doubles` may be parsed on the way."""
        names = [f"c{i}" for i in range(len(self.header))]
        if not self.layout:
            return f"(FROM {self.scan} t({', '.join(names)}))"
        layout = self.layout
        path, sep, skip = (self.copy, ",", 0) if self.copy else (layout.path, layout.sep, layout.skip)
        types = ", ".join(f"{c}: '{'DOUBLE' if i in doubles else 'VARCHAR'}'" for i, c in enumerate(names))
        return (
            f"(FROM read_csv({_file(path)}, auto_detect=false, header=false, hive_partitioning=false, "
            f"delim={literal(sep)}, quote='\"', escape='\"', skip={skip}, max_line_size={LONGEST_LINE}, "
            f"columns={{{types}}}) WHERE {' OR '.join(f'{c} IS NOT NULL' for c in names)})"
        )

    def locate(self, row: int) -> str:
        place = f"line {self.layout.line_of(row)}" if self.layout else f"row {row + 1}"
        return f"{place} of {self.name}"


@dataclass(frozen=True)
class Source:
    """The parts of one log, in order."""

    connection: duckdb.DuckDBPyConnection
    parts: list[Part]
    spelling: Spelling
    scratch: Path

    @property
    def header(self) -> list[str]:
        return self.parts[0].header

    def mend(self, part: Part, error: Exception) -> None:
        """After DuckDB has failed on a part, make it regular or say what is wrong with it."""
        if not part.layout or part.copy:
            raise _unreadable(part.name, error) from error
        self.regularise(part)

    def regularise(self, part: Part) -> None:
        assert part.layout
        part.copy = self.scratch / f"{id(part)}.csv"
        part.layout.write_regular(part.copy)


@contextmanager
def open_source(log: Any, spelling: Spelling, expected: Sequence[str]) -> Iterator[Source]:
    """Open a path, a glob, a folder, a list of paths or a frame. The expected names help to find a header."""
    with (
        tempfile.TemporaryDirectory(prefix="valuefn-") as scratch,
        duckdb.connect(config=_CONFIG | {"temp_directory": scratch}) as connection,
    ):
        connection.execute("SET TimeZone='UTC'; SET enable_progress_bar=false")
        source = Source(connection, [], spelling, Path(scratch))
        if is_minari(log):
            log = require("valuefn.logs.minari", "minari").as_table(log)
        if paths := files_of(log):
            source.parts.extend(_open_file(source, path, [*expected, *USUAL]) for path in paths)
        else:
            source.parts.append(_open_frame(connection, log))
        for part in source.parts:
            if part.layout and (not part.layout.regular or part.layout.path.suffix == ".bz2"):
                source.regularise(part)
        yield source


def is_path(log: Any) -> bool:
    return isinstance(log, str | os.PathLike)


def files_of(log: Any) -> list[Path]:
    """The files that a path, a glob, a folder or a list of those names. Any other log has none."""
    patterns = log if isinstance(log, list | tuple) else [log]
    return [path for each in patterns for path in _expand(each)] if all(map(is_path, patterns)) else []


def is_minari(log: Any) -> bool:
    if is_path(log):
        return str(log).startswith("minari:") or os.path.isfile(Path(log, "data", "metadata.json"))  # noqa: PTH113
    return hasattr(log, "iterate_episodes")


def _expand(pattern: str | Path) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        kinds = (".csv", ".tsv", ".jsonl", *_PARQUET)
        found = [each for each in path.rglob("[!._]*") if file_kind(each) in kinds]
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    found = [each for each in found if not each.is_dir()]
    if not found:
        raise InputError(f"Found no log at {pattern}. Give the path of a CSV, Parquet or JSON Lines file.")
    return sorted(found, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(each)))


def _file(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def _open_file(source: Source, path: Path, expected: Sequence[str]) -> Part:
    kind, name = file_kind(path), str(path)
    if kind in _REFUSED:
        raise InputError(f"Cannot read {kind} files. Save {path} as CSV or Parquet.")
    if not path.is_file():  # a pipe can be read only once
        with path.open("rb") as pipe, (source.scratch / f"piped{len(source.parts)}").open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        path = Path(copy.name)
    if kind in _PARQUET:
        return _describe(source.connection, name, f"read_parquet({_file(path)})")
    if kind in _JSON:
        scan = f"read_json({_file(path)}, hive_partitioning=false"
        header = _describe(source.connection, name, f"{scan}, sample_size=-1)").header
        columns = ", ".join(f"{literal(title)}: 'VARCHAR'" for title in header)
        return Part(name, header, [UNTYPED] * len(header), f"{scan}, columns={{{columns}}})")
    layout = find_layout(path, source.spelling, expected)
    return Part(name, layout.header, [UNTYPED] * len(layout.header), layout=layout)


def _open_frame(connection: duckdb.DuckDBPyConnection, frame: Any) -> Part:
    try:
        if hasattr(frame, "iloc"):
            connection.register("frame", frame.reset_index() if any(frame.index.names) else frame)
        elif isinstance(frame, list) and all(isinstance(row, Mapping) for row in frame):
            names = dict.fromkeys(name for row in frame for name in row)
            connection.register("frame", pa.table({name: [row.get(name) for row in frame] for name in names}))
        else:
            connection.register("frame", pa.table(frame.collect() if hasattr(frame, "collect") else frame))
    except (TypeError, ValueError, duckdb.Error) as error:
        raise InputError(
            f"Cannot read this {type(frame).__name__} as a log ({error}). "
            "Give a path, a pandas, Polars or Arrow table, or a dict of columns."
        ) from error
    return _describe(connection, "the table", "frame")


def _describe(connection: duckdb.DuckDBPyConnection, name: str, scan: str) -> Part:
    try:
        relation = connection.sql(f"FROM {scan}")
        return Part(name, list(relation.columns), [str(kind) for kind in relation.types], scan)
    except duckdb.Error as error:
        raise _unreadable(name, error) from error


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(f"Cannot read {name}: {str(error).splitlines()[0]}")
