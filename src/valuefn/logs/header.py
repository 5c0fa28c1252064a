"""Where the table begins among the first rows of a text file or a sheet, and what its columns are called."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from valuefn.logs.names import fold
from valuefn.logs.numbers import is_number

HEAD_ROWS = 200


class Header(NamedTuple):
    named: int
    """How many of the expected names it has."""
    steady: bool
    """Whether nearly all rows under it have the same number of cells, and more than one."""
    titles: list[str]
    """Positions from 1, if there are no names."""
    data: int
    """Which row is the first of the data."""


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str], present: bool | None) -> Header:
    """The header among these rows, none of which is empty. `present` says whether there is one, if known."""
    names = {fold(name) for name in expected if not name.isdecimal()}
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0]
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    named = [len(names & set(map(fold, cells))) for cells in rows]
    first = max(range(len(rows)), key=lambda i: (named[i], named[i] and filled[i]))
    if not named[first] or (named[first] == 1 and filled[first] < width / 2):
        most = max(n for n, cells in zip(filled, rows, strict=True) if len(cells) == width)
        first = next(i for i, cells in enumerate(rows) if len(cells) >= width and filled[i] > most / 2)
    cells, *below = rows[first:]
    if present is None:
        present = bool(named[first]) or _is_header(cells, below)
    titles = [cell.strip() if present else "" for cell in cells]
    if not titles[-1] and below and all(len(row) < len(titles) for row in below):
        titles.pop()
    steady = min(width, len(titles)) > 1 and count >= 0.8 * (len(rows) - first)
    return Header(named[first], steady, [t or str(i + 1) for i, t in enumerate(titles)], first + present)


def _is_header(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row has no numbers, has a word above a column of numbers, or counts the columns."""
    numbers = [is_number(cell.strip()) for cell in cells]
    if not any(numbers) or (len(cells) > 3 and list(cells) == [str(i) for i in range(len(cells))]):
        return True
    rows = [row for row in below if len(row) >= len(cells)]
    words = [i for i, cell in enumerate(cells) if not numbers[i] and fold(cell) not in ("", "na", "nan")]
    return bool(rows) and any(all(is_number(row[i].strip()) for row in rows) for i in words)
