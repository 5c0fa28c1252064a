"""Delimited text: its encoding, its separator, and the line that each row is on."""

import codecs
import csv
import io
import itertools
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import chardet
import duckdb
import pyarrow as pa

from valuefn.errors import InputError
from valuefn.logs import numbers
from valuefn.logs.header import HEAD_ROWS, find_header
from valuefn.logs.parts import Connection, Part, file_literal, literal
from valuefn.logs.settings import Spelling

_SEPARATORS = ("\t", ";", "|", ",", " ")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_LONGEST_LINE = 2**21
_VECTOR = re.compile(r"\[(?=.*\.)[-+\d.eE,\s]+\]")

Record = tuple[int, list[str]]
"""The cells of a row, after the number of the line on which it ends."""


def encoding_of(path: Path, legacy: str) -> str:
    """UTF-8, UTF-16 or the `legacy` code page, as chardet finds from the first bytes that tell them apart."""
    with io.BufferedReader(pa.input_stream(path)) as file:
        blocks = iter(lambda: file.read(2**16), b"")
        telling = next((block + file.readline(2**16) for block in blocks if not block.isascii()), b"")
    found = chardet.detect(telling, include_encodings=["utf-8", "utf-8-sig", "utf-16", legacy])
    return codecs.lookup(found["encoding"] or "utf-8").name


def transcode(name: str, path: Path, encoding: str, copy: Path) -> None:
    """Copy a file, uncompressed and in UTF-8."""
    try:
        with (
            io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(file, target, 2**20)
    except UnicodeError as error:
        raise _wrong_encoding(name, f"is not {encoding} text") from error


@dataclass
class Delimited(Part):
    """A file in UTF-8. One that DuckDB cannot read as it is gets written again as standard CSV."""

    laid_out: ClassVar[bool] = True
    path: Path
    sep: str
    skip: int
    """How many lines come before the data."""
    head: list[list[str]]
    """The first rows of the data."""
    copy: Path
    regular: bool = field(default=False, init=False)
    """Whether `copy` has been written."""
    careful: bool = field(default=False, init=False)
    """Whether every column must be scanned as text."""

    def scan(self, places: Collection[int], numeric: Collection[int] = ()) -> str:
        path, sep, skip = (self.copy, ",", 0) if self.regular else (self.path, self.sep, self.skip)
        parsed = set() if self.careful else {i for i in numeric if numbers.is_plain(self._cells(i))}
        columns = range(len(self.titles))
        types = ", ".join(f"c{i}: '{'DOUBLE' if i in parsed else 'VARCHAR'}'" for i in columns)
        kept = f"({' OR '.join(f'c{i} IS NOT NULL' for i in columns)})"
        if not parsed and not self.regular and self._repeatable:
            header = (f"c{i} IS DISTINCT FROM {literal(self.titles[i])}" for i in self._repeatable)
            kept += f" AND ({' OR '.join(header)})"
        return (
            f"(FROM read_csv({file_literal(path)}, auto_detect=false, header=false, hive_partitioning=false, "
            f"delim={literal(sep)}, quote='\"', escape='\"', skip={skip}, max_line_size={_LONGEST_LINE}, "
            f"columns={{{types}}}) WHERE {kept})"
        )

    def nested(self) -> Mapping[int, tuple[str, Any]]:
        """Vectors as Python and NumPy print them, such as `[0.5, 1.2]`."""
        firsts = {i: cell.strip() for i, cell in enumerate(self.head[0] if self.head else ())}
        lists = (i for i, cell in firsts.items() if cell.startswith("[") and i < len(self.titles))
        return {
            i: (rf"regexp_extract_all(c{i}, '[^\[\],\s]+')", re.findall(r"[^\[\],\s]+", firsts[i]))
            for i in lists
            if any(map(_VECTOR.fullmatch, self._cells(i)))
        }

    def mend(self, error: Exception) -> None:
        self.careful = True
        try:
            self.connection.sql(f"SELECT count(*) FROM {self.scan(())}").fetchall()
        except duckdb.Error:  # the fault is in a line, and not only in a number
            self.regularise()

    def locate(self, row: int) -> str:
        return f"line {next(itertools.islice(self._rows(), row, None))[0]} of {self.name}"

    def regularise(self) -> None:
        with self.copy.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(cells for _, cells in self._rows())
        self.regular = True

    @cached_property
    def _repeatable(self) -> list[int]:
        """Some named columns, by which a repeated header is known, as in files that were joined."""
        return [i for i, title in enumerate(self.titles) if not title.isdecimal()][1:4]

    def _cells(self, place: int) -> list[str]:
        return [row[place].strip() for row in self.head if place < len(row)]

    def _rows(self) -> Iterator[Record]:
        """The data rows, each checked to be as wide as the header."""
        width, line = len(self.titles), 0
        lines = itertools.islice(_lines(self.name, self.path), self.skip, None)
        try:
            for line, cells in _records(lines, self.sep, strict=True):
                if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                    raise InputError(
                        f"Line {self.skip + line} of {self.name} has {len(cells)} fields, where {width} are "
                        f"expected. Mend that line, or pass --sep if the separator is not {self.sep!r}."
                    )
                if not self._repeatable or any(cells[i].strip() != self.titles[i] for i in self._repeatable):
                    yield self.skip + line, cells[:width]
        except csv.Error as error:
            raise InputError(
                f"Cannot read the row after line {self.skip + line} of {self.name}: {error}. "
                "Look there for a quotation mark that is not closed."
            ) from error


def open_text(
    connection: Connection, name: str, path: Path, spelling: Spelling, expected: Sequence[str], copy: Path
) -> Delimited:
    """Take the separator under which the first lines show most of the expected names in a steady table."""
    lines = list(itertools.islice(_lines(name, path), HEAD_ROWS))
    given = _SEPARATOR_NAMES.get(spelling.sep or "", spelling.sep)
    if given and (len(given) != 1 or given in '"\r\n'):
        raise InputError(f"--sep takes one character, or tab or space, not {given!r}.")
    try:
        readings = {sep: list(_records(lines, sep, strict=False)) for sep in given or _SEPARATORS}
    except csv.Error as error:
        raise InputError(f"Cannot read {name} as a table: {error}.") from error
    headers = {
        sep: find_header([cells for _, cells in records], expected, spelling.header)
        for sep, records in readings.items()
        if records
    }
    if not headers:
        raise InputError(f"{name} is empty.")
    sep = max(headers, key=lambda sep: (headers[sep].named, headers[sep].steady))
    header, records = headers[sep], readings[sep]
    skip = records[header.data - 1][0] if header.data else 0
    head = [cells for _, cells in records[header.data :]]
    part = Delimited(connection, name, header.titles, path, sep, skip, head, copy)
    spaced_quotes = any(f'{sep} "' in line for line in lines)
    if sep == " " or spaced_quotes or any(line.count('"') % 2 for line in lines[:skip]):
        part.regularise()
    return part


def _records(lines: Iterable[str], sep: str, strict: bool) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)
    return ((reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _lines(name: str, path: Path) -> Iterator[str]:
    with io.TextIOWrapper(pa.input_stream(path), "utf-8", "surrogateescape", newline="") as file:
        for number, line in enumerate(file, 1):
            if (not line.isascii() and re.search("[\udc80-\udcff]", line)) or "\0" in line:
                raise _wrong_encoding(name, f"has bytes on line {number} that are not text")
            yield line.removeprefix("\ufeff")


def _wrong_encoding(name: str, fault: str) -> InputError:
    return InputError(
        f"{name} {fault}. Name its encoding, as in --encoding cp1250 or --encoding utf-16-le, "
        "or save it as CSV in UTF-8."
    )
