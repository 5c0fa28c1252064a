"""How a column spells its numbers, judged from a sample, and the SQL that reads them.

The SQL gives NULL or NaN for a gap, and infinity for a cell that is not a number.
"""

import re
from collections.abc import Iterable, Sequence

from valuefn.errors import InputError
from valuefn.logs.sources import literal

_GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", ".")
_GROUPERS = " \u00a0\u202f'’"
_FEW_VALUES = 20


def _pattern(mark: str) -> str:
    point, group = re.escape(mark), f"[{',' if mark == '.' else '.'}{_GROUPERS}]"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    return f"[-+−]?({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?"


_NUMBER = {mark: re.compile(_pattern(mark)) for mark in ".,"}
_PADDED = re.compile(r"0[0-9]+")


def filled(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in _GAPS]


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def holds_numbers(cells: Sequence[str], typed: bool) -> bool:
    """Whether these distinct cells are quantities, as opposed to labels such as `010`.

    Among many numbers, a few words are faults to report, and do not turn the rest into labels.
    """
    cells = filled(cells)
    numbers = [cell for cell in cells if is_number(cell)]
    whole = all(cell.isdecimal() for cell in numbers)
    if whole and (typed or any(_PADDED.fullmatch(cell) or len(cell) > 15 for cell in numbers)):
        return False
    enough = len(numbers) > (_FEW_VALUES if whole else 3) and len(numbers) >= 0.75 * len(cells)
    return enough or (bool(cells) and len(numbers) == len(cells))


def is_plain(cells: Sequence[str]) -> bool:
    """Whether DuckDB's own parser reads all of these as they are meant."""
    return all(re.fullmatch(r"(-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?)?", cell) for cell in cells)


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks without which some of these cells would not be numbers."""
    fits = ([mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)] for cell in cells)
    return {marks[0] for marks in fits if len(marks) == 1}


def decimal_mark(name: str, cells: Sequence[str], elsewhere: set[str]) -> str:
    """The mark that this column shows, or else the one that other columns show."""
    if len(shown := marks_shown(cells)) == 2:
        return max(".,", key=lambda mark: sum(bool(_NUMBER[mark].fullmatch(cell)) for cell in cells))
    if len(shown := shown or elsewhere) == 1:
        return next(iter(shown))
    for cell in cells:
        if "," in cell and is_number(cell):
            raise InputError(
                f"In column {name!r}, the comma in {cell!r} could mark decimals or thousands. "
                "Pass --decimal , for decimals, or --decimal . for thousands."
            )
    return "."


def number_sql(cell: str, mark: str, unpadded: bool = False) -> str:
    """With `unpadded`, a cell such as `007` is not a number."""
    dropped = _GROUPERS + ("," if mark == "." else ".")
    plain = f"translate(trim({cell}), {literal(f'{mark}−{dropped}')}, '.-')"
    careful = (
        f"CASE WHEN {cell} IS NULL OR lower(trim({cell})) IN ({', '.join(map(literal, _GAPS))}) THEN NULL "
        f"WHEN regexp_full_match(trim({cell}), {literal(_pattern(mark))}) THEN try_cast({plain} AS DOUBLE) "
        "ELSE 'inf'::DOUBLE END"
    )
    if mark == ",":
        quick = f"CASE WHEN NOT contains({cell}, '.') THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END"
    else:
        quick = f"try_cast({cell} AS DOUBLE)"
    sql = f"coalesce({quick}, {careful})"
    padded = f"{cell} >= '00' AND {cell} < '0:'"
    return f"CASE WHEN {padded} THEN 'inf'::DOUBLE ELSE {sql} END" if unpadded else sql
