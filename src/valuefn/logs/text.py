"""The layout of a delimited text file: its separator, its header, and the line that each row is on."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from valuefn.errors import InputError
from valuefn.logs.names import fold
from valuefn.logs.settings import Spelling

_SEPARATORS = ("\t", ";", "|", ",", " ")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_HEAD_LINES = 200
LONGEST_LINE = 2**21
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")

Record = tuple[int, list[str]]
"""The cells of a row, after the number of the line on which it ends."""


@dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str
    sep: str
    header: list[str]
    """Positions from 1, if the file has no header."""
    skip: int
    """How many lines come before the data."""
    regular: bool
    """Whether DuckDB can be expected to read the file as it is."""

    def rows(self) -> Iterator[Record]:
        """The data rows, each checked to be as wide as the header."""
        width = len(self.header)
        lines = itertools.islice(_lines(self.path, self.encoding), self.skip, None)
        line = 0
        try:
            for line, cells in _records(lines, self.sep, strict=True):
                if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                    raise InputError(
                        f"Line {self.skip + line} of {self.path} has {len(cells)} fields, where {width} are "
                        f"expected. Mend that line, or pass --sep if the separator is not {self.sep!r}."
                    )
                yield self.skip + line, cells[:width]
        except csv.Error as error:
            raise InputError(
                f"Cannot read the row after line {self.skip + line} of {self.path}: {error}. "
                "Look there for a quotation mark that is not closed."
            ) from error

    def line_of(self, row: int) -> int:
        return next(itertools.islice(self.rows(), row, None))[0]

    def write_regular(self, path: Path) -> None:
        """Copy the data rows alone, as standard CSV in UTF-8."""
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(cells for _, cells in self.rows())


def find_layout(path: Path, spelling: Spelling, expected: Sequence[str]) -> Layout:
    """The reading of a file's first lines that shows most of the expected names in a steady table."""
    head = list(itertools.islice(_lines(path, spelling.encoding), _HEAD_LINES))
    given = _SEPARATOR_NAMES.get(spelling.sep or "", spelling.sep)
    if given and (len(given) != 1 or given in '"\r\n'):
        raise InputError(f"--sep takes one character, or tab or space, not {given!r}.")
    names = {fold(name) for name in expected if not name.isdecimal()}
    try:
        readings = {sep: list(_records(head, sep, strict=False)) for sep in given or _SEPARATORS}
    except csv.Error as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from error
    starts = {sep: _start(records, names) for sep, records in readings.items() if records}
    if not starts:
        raise InputError(f"{path} is empty.")
    sep = max(starts, key=lambda sep: starts[sep][0])
    (named, _), first = starts[sep]
    (line, cells), *rest = readings[sep][first:]
    has_header = spelling.header
    if has_header is None:
        has_header = bool(named) or _is_header(cells, [cells for _, cells in rest])
    header = [cell.strip() if has_header else "" for cell in cells]
    if not header[-1] and rest and all(len(cells) < len(header) for _, cells in rest):
        header.pop()
    skip = line if has_header else line - 1
    regular = (
        codecs.lookup(spelling.encoding).name == "utf-8"
        and sep != " "
        and not any(f'{sep} "' in text for text in head)
        and not any(text.count('"') % 2 for text in head[:skip])
    )
    titles = [title or str(i + 1) for i, title in enumerate(header)]
    return Layout(path, spelling.encoding, sep, titles, skip, regular)


def _start(records: list[Record], names: set[str]) -> tuple[tuple[int, bool], int]:
    """How well these records make a table, and which of them is its first."""
    width, count = Counter(len(cells) for _, cells in reversed(records)).most_common(1)[0]
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in records]
    named = [len(names & set(map(fold, cells))) for _, cells in records]
    first = max(range(len(records)), key=lambda i: (named[i], named[i] and filled[i]))
    if not named[first] or (named[first] == 1 and filled[first] < width / 2):
        most = max(n for n, (_, cells) in zip(filled, records, strict=True) if len(cells) == width)
        first = next(
            i for i, (_, cells) in enumerate(records) if len(cells) >= width and filled[i] > most / 2
        )
    return (named[first], width > 1 and count >= 0.8 * (len(records) - first)), first


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row has no numbers, has a word above a column of numbers, or counts the columns."""
    numbers = [bool(_NUMBER.fullmatch(cell.strip())) for cell in cells]
    if not any(numbers) or (len(cells) > 3 and cells == [str(i) for i in range(len(cells))]):
        return True
    rows = [row for row in below if len(row) >= len(cells)]
    words = [i for i, cell in enumerate(cells) if not numbers[i] and fold(cell) not in ("", "na", "nan")]
    return bool(rows) and any(all(_NUMBER.fullmatch(row[i].strip()) for row in rows) for i in words)


def _records(lines: Iterable[str], sep: str, strict: bool) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)
    return ((reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding, "surrogateescape", newline="") as file:
            for number, line in enumerate(file, 1):
                if (not line.isascii() and re.search("[\udc80-\udcff]", line)) or "\0" in line:
                    raise UnicodeError(f"see line {number}")
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16, or save it as CSV in UTF-8."
        ) from error
    except LookupError as error:
        raise InputError(f"Unknown --encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
