"""Excel and OpenDocument workbooks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from valuefn.errors import InputError, unknown
from valuefn.logs.frames import Frame
from valuefn.logs.header import HEAD_ROWS, find_header
from valuefn.logs.names import fold
from valuefn.logs.parts import Connection, unreadable
from valuefn.logs.settings import Spelling


@dataclass
class Sheet(Frame):
    laid_out: ClassVar[bool] = True
    numbers: list[int]
    """The number that the spreadsheet shows beside each row."""

    def locate(self, row: int) -> str:
        return f"row {self.numbers[row]} of {self.name}"


def open_workbook(
    connection: Connection, name: str, path: Path, spelling: Spelling, expected: Sequence[str]
) -> list[Sheet]:
    """The sheets named in `--sheet`, or else the visible ones that have most of the expected columns."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            opened = partial(book.get_sheet_by_name, load_merged_cells=path.suffix.lower() != ".ods")
            rows = {title: _rows(opened(title)) for title in _titles(book, spelling.sheet)}
    except CalamineError as error:
        unreadable(name, ValueError(f"it is not a workbook, or is damaged or locked ({error})."))
    heads = {title: [_texts(row) for row in list(each.values())[:HEAD_ROWS]] for title, each in rows.items()}
    headers = {title: find_header(head, expected, spelling.header) for title, head in heads.items() if head}
    if not headers:
        raise InputError(f"{name} is empty.")
    most = max(header.named for header in headers.values())
    chosen = {title: each for title, each in headers.items() if spelling.sheet or each.named == most}
    if not spelling.sheet and len({frozenset(map(fold, each.titles)) for each in chosen.values()}) > 1:
        listed = ", ".join(chosen)
        raise InputError(f"Several sheets of {name} could be the log: {listed}. Pass --sheet NAME.")
    sheets = []
    for title, header in chosen.items():
        numbers = [n for n, row in list(rows[title].items())[header.data :] if row != header.titles]
        columns = [[_cell(rows[title][n][i]) for n in numbers] for i in range(len(header.titles))]
        label = f"sheet {title!r} of {name}" if len(headers) > 1 else name
        some_numbers = any(type(cell) in (int, float) for column in columns for cell in column)
        typed = range(len(columns) if some_numbers else 0)  # some programs export every cell as text
        sheets.append(Sheet(connection, label, header.titles, columns, numbers, typed=typed))
    if len(headers) > 1 and not spelling.sheet:
        sheets[0].notes.append(f"Of the sheets in {name}, these were read: {', '.join(chosen)}.")
    return sheets


def _titles(book: CalamineWorkbook, wanted: Sequence[str]) -> list[str]:
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    titles = {each.name.casefold(): each.name for each in sheets}
    for name in wanted:
        if name.casefold() not in titles:
            raise unknown("--sheet", name, titles.values())
    visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    return [titles[name.casefold()] for name in wanted] or visible


def _rows(sheet: CalamineSheet) -> dict[int, list[Any]]:
    """The rows that are not empty, by their numbers. A cell merged downwards belongs to each of its rows."""
    found = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    cells = [[cell.value if type(cell) is CellError else cell for cell in row] for row in found]
    rows = {number: row for number, row in enumerate(cells, 1) if any(str(cell).strip() for cell in row)}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in cells[top + 1 : bottom + 1]:
            row[left : left + 1] = cells[top][left : left + 1]
    return rows


def _cell(cell: Any) -> Any:
    """A spreadsheet keeps every number as a float, and an empty cell as empty text."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


def _texts(row: list[Any]) -> list[str]:
    return ["" if cell == "" else str(_cell(cell)) for cell in row]
