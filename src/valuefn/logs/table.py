"""The wanted columns of a log as labels and numbers. What a column holds is judged from all of its cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.errors import InputError
from valuefn.logs import numbers, times
from valuefn.logs.cells import Cells, Stated, Wanted, read_cells
from valuefn.logs.clock import NUMBER, TYPED, check_dates
from valuefn.logs.labels import FALSE, TRUE, Labels, are_missing, merged
from valuefn.logs.names import fold
from valuefn.logs.parts import Part
from valuefn.logs.settings import Reading
from valuefn.logs.sources import Source
from valuefn.logs.text import Delimited

_LOCAL = (";", "\t")
"""The separators that spreadsheets write where the comma marks decimals."""
_AMOUNT = r"^(0|[1-9][0-9]{0,14})$"

Readings = dict[str, Floats]
"""A piece's distinct cells under each spelling that they might have, with infinity where one does not."""


@dataclass
class Table:
    source: Source
    sizes: list[int]
    """How many rows each part has."""
    columns: dict[Wanted, Any] = field(default_factory=dict)
    """`Labels`, or numbers with NaN for a gap. A time is a list of each part's numbers and their spelling."""
    spellings: dict[str, str] = field(default_factory=dict)
    """The decimal mark or the spelling of dates, for the columns of text that had one."""
    notes: list[str] = field(default_factory=list)
    played: set[str] = field(default_factory=set)
    """The folded names of the columns that were read."""
    kept: Ints | None = None
    """If some rows have been left out, where the others are in the log."""

    def __len__(self) -> int:
        return sum(self.sizes) if self.kept is None else len(self.kept)

    @property
    def reading(self) -> Reading:
        return Reading(self.source.spelling, separator(self.source.parts[0]), None, self.spellings)

    def origin(self, rows: Any) -> Any:
        """Where these rows are in the log."""
        return rows if self.kept is None else self.kept[rows]

    def parts_of(self, rows: Any) -> Any:
        return np.searchsorted(np.cumsum(self.sizes), self.origin(rows), "right")

    def locate(self, row: int) -> str:
        index = int(self.parts_of(row))
        return self.source.parts[index].locate(int(self.origin(row)) - sum(self.sizes[:index]))


def read_table(
    source: Source,
    wanted: Sequence[Wanted],
    known: Callable[[Table], Bools] | None = None,
    keyed: bool = False,
) -> Table:
    """The wanted columns of the rows that are `known`, by `--time`, and if asked, of those that are `keyed`.

    The other rows have no say in a column's type.
    """
    check_dates(source.spelling.dates)
    wanted = list(dict.fromkeys(wanted))
    parts = [read_cells(part, wanted) for part in source.parts]
    table = Table(source, [len(cells[wanted[0]]) for cells in parts], notes=source.notes)
    if not (known or keyed):
        return _understand(table, parts, wanted)
    mask = _have_keys(table, parts) if keyed else np.ones(len(table), bool)
    if known:
        time = next(want for want in wanted if want.flag == "--time")
        mask &= known(_understand(table, [{time: cells[time]} for cells in parts], [time]))
        for cells, (times_, spelled) in zip(parts, table.columns[time], strict=True):
            cells[time] = Cells(times_, spelled, typed=True)
    table.kept = np.flatnonzero(mask)
    for cells, own in zip(parts, np.split(mask, np.cumsum(table.sizes)[:-1]), strict=True):
        cells |= {want: each.take(np.flatnonzero(own)) for want, each in cells.items()}
    return _understand(table, parts, wanted)


def _have_keys(table: Table, parts: list[dict[Wanted, Cells]]) -> Bools:
    mask = np.ones(len(table), bool)
    for want in (want for want in parts[0] if want.flag == "--episode"):
        mask &= ~np.concatenate([are_missing(cast(Labels, cells[want].values)) for cells in parts])
    if not mask.all():
        table.notes.append(f"{np.count_nonzero(~mask):,} rows have no --episode, and are left out.")
    return mask


def _understand(table: Table, parts: list[dict[Wanted, Cells]], wanted: Sequence[Wanted]) -> Table:
    source = table.source
    table.played = {fold(want.name) for want in wanted}
    valid: dict[Wanted, list[Readings]] = {}
    for want in wanted:
        pieces = [cells[want] for cells in parts]
        found = (
            [] if want.kind == "text" else list(map(partial(_readings, source, want), source.parts, pieces))
        )
        if found and (want.kind != "either" or _holds_numbers(pieces, found)):
            valid[want] = list(map(partial(_valid, want), source.parts, pieces, found))
        else:
            table.columns[want], notes = merged([piece.values for piece in pieces], want.name, want.case)
            table.notes += notes + (_digits_as_text(want, table.columns[want]) if found else [])
    for want, options in valid.items():
        settled = []
        for index, (part, cells) in enumerate(zip(source.parts, parts, strict=True)):
            piece, hints = cells.pop(want), _hints(source, valid, want, index)
            spelled = _settle(want, part, piece, options[index], hints)
            values = options[index][spelled]
            if isinstance(piece.values, Labels):
                values = values[piece.values.codes]
            if spelled not in (NUMBER, TYPED) and (
                len(options[index]) == 1 or _differing(options[index]).any()
            ):
                table.spellings.setdefault(fold(want.name), spelled)
            settled.append((values, NUMBER if spelled in numbers.MARKS else spelled))
        if want.kind == "time":
            table.columns[want] = settled
        else:
            table.columns[want] = np.concatenate([x for x, _ in settled]) if settled[1:] else settled[0][0]
    return table


def _digits_as_text(want: Wanted, labels: Labels) -> list[str]:
    """A note on a column of labels that could well be amounts."""
    names = labels.names.filter(pc.not_equal(labels.names, ""))
    if len(names) <= numbers.FEW_VALUES or not pc.all(pc.match_substring_regex(names, _AMOUNT)).as_py():
        return []
    return [
        f"Column {want.name!r} is stored as text, so it holds labels. If they are amounts, pass --numeric."
    ]


def _differing(readings: Readings) -> Bools:
    first, *others = readings.values()
    return np.any([first != other for other in others], axis=0) & ~np.isnan(first)


def _readings(source: Source, want: Wanted, part: Part, piece: Cells) -> Readings:
    if not isinstance(piece.values, Labels):
        return {"." if separator(part) and piece.spelled == NUMBER else piece.spelled or NUMBER: piece.values}
    cells = piece.values.names
    return (piece.stated and _mixed_readings(source, want, cells, piece.stated)) or _of_text(
        source, want, cells
    )


def _mixed_readings(source: Source, want: Wanted, cells: pa.Array, stated: Stated) -> Readings | None:
    """Only the cells that arrived as text are parsed. None if they are not of the others' kind."""
    texts, dated = np.isnan(stated.values), stated.spelled == TYPED
    own = cells.filter(texts)
    if dated and want.kind != "time" and not _are_dates(cells.filter(~texts)):
        return None  # such as months, which are labels in a text file too
    if pc.all(numbers.are_gaps(own), min_count=0).as_py():
        return {stated.spelled: stated.values}
    beside = [] if dated else [pa.array(["1"])]  # as the text is not alone in its column
    found = _of_text(source, want, pa.concat_arrays([own, *beside]))
    if dated == (found.keys() <= {*numbers.MARKS}):
        return None
    if found.keys() & {*times.ORDERS} and not texts.all():
        _check_not_swapped(want, stated.values[~texts])
    readings = {spelled: stated.values.copy() for spelled in found}
    for spelled, values in found.items():
        readings[spelled][texts] = values[: len(own)]
    return readings


def _check_not_swapped(want: Wanted, seconds: Floats) -> None:
    """Given dates in the other order than its own, a spreadsheet converts those that it can, wrongly."""
    days = seconds.astype("M8[s]").astype("M8[D]")
    if (days - days.astype("M8[M]")).max() < np.timedelta64(12, "D"):
        raise InputError(
            f"Column {want.name!r} holds both dates and text, and no date is after the 12th of its month. "
            "A spreadsheet may have swapped their days and months. Import the column again, as text."
        )


def _of_text(source: Source, want: Wanted, cells: pa.Array) -> Readings:
    dates = source.spelling.dates
    usual = source.fitted.spellings.get(fold(want.name)) if source.fitted else None
    filled = next((text for cell in cells if (text := cell.as_py()).lower() not in numbers.GAPS), "0")
    if want.kind == "time":
        if ("%" in (dates or "") and want.flag != "--duration") or not numbers.is_number(filled):
            return _dates(source, want, cells, filled, dates, usual)
    elif want.flag in ("--state", "--next-state") and _are_dates(pa.array([filled])):
        if _are_dates(cells.filter(pc.invert(numbers.are_gaps(cells)))):
            return _dates(source, want, cells, filled, dates if dates in times.ORDERS else None, usual)
    elif want.kind == "number" and filled.lower() in TRUE + FALSE:
        lower = pc.utf8_lower(cells)
        cells = pc.if_else(pc.is_in(lower, pa.array(FALSE)), "0", cells)
        cells = pc.if_else(pc.is_in(lower, pa.array(TRUE)), "1", cells)
    return numbers.readings(cells, source.spelling.decimal or numbers.MARKS)


def _dates(
    source: Source, want: Wanted, cells: pa.Array, filled: str, dates: str | None, usual: str | None
) -> Readings:
    gaps = numbers.are_gaps(cells)
    found = times.readings(source.connection, pc.if_else(gaps, filled, cells), want.name, dates, usual)
    return {spelled: np.where(gaps, np.nan, values) for spelled, values in found.items()}


def _are_dates(cells: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, times.WHOLE_DATE)).as_py())


def _holds_numbers(pieces: list[Cells], found: list[Readings]) -> bool:
    texts = [
        (p.values.names, each) for p, each in zip(pieces, found, strict=True) if isinstance(p.values, Labels)
    ]
    if not texts:
        return True
    numeric = np.concatenate([np.isfinite(list(each.values())).any(axis=0) for _, each in texts])
    words = np.concatenate([np.isinf(list(each.values())).all(axis=0) for _, each in texts])
    dated = any(spelled not in numbers.MARKS for _, each in texts for spelled in each)
    if not words.any() and (dated or len(texts) < len(pieces)):
        return True
    cells = pa.concat_arrays([names for names, _ in texts])
    return numbers.holds_numbers(cells, numeric, words, all(piece.typed for piece in pieces))


def _valid(want: Wanted, part: Part, piece: Cells, readings: Readings) -> Readings:
    """The readings that suit every cell."""
    faults = {s: ~np.isfinite(x) if want.flag == "--time" else np.isinf(x) for s, x in readings.items()}
    if valid := {spelled: readings[spelled] for spelled in faults if not faults[spelled].any()}:
        return valid
    cell, place = _first(part, piece, min(faults.values(), key=np.count_nonzero))
    if want.kind == "time":
        what, remedy = "a time like the others", "give the format, as in --dates '%d.%m.%Y %H:%M'"
    else:
        what, remedy = "a finite number", f"check {want.flag} and --decimal"
        if want.flag == "--state":
            remedy = f"fit with --categorical {want.name!r} if the column holds labels"
    found = f"has {cell[:60]!r}, which is not {what}," if cell else "is empty"
    raise InputError(f"Column {want.name!r} {found} on {place}. Mend the cell, or {remedy}.")


def _first(part: Part, piece: Cells, marked: Bools) -> tuple[str, str]:
    """The text and the place of the first cell among those that are marked in a reading."""
    if isinstance(values := piece.values, Labels):
        row = int(marked[values.codes].argmax())
        return values.names[values.codes[row]].as_py(), piece.locate(part, row)
    row = int(marked.argmax())
    return "" if np.isnan(values[row]) else str(values[row]), piece.locate(part, row)


def _hints(
    source: Source, valid: dict[Wanted, list[Readings]], want: Wanted, index: int
) -> Iterator[set[str]]:
    """What may settle a piece that can be read in several ways, with the strongest evidence first.

    That is the rest of its file, the other files, and the fitted model's log. A decimal mark carries over
    only between files with one separator, since another separator means that another program saved it.
    """
    part, dated = source.parts[index], "." not in valid[want][index]

    def shown(pieces: Any) -> set[str]:
        return {spelled for readings in pieces if len(readings) == 1 for spelled in readings}

    def alike(other: str | None) -> bool:
        return dated or other == separator(part) or len(part.titles) == 1

    yield shown(pieces[index] for pieces in valid.values())
    if isinstance(part, Delimited) and part.sep in _LOCAL:
        yield numbers.marks_shown(cell for row in part.head for cell in row)
    yield shown(
        each for other, each in zip(source.parts, valid[want], strict=True) if alike(separator(other))
    )
    if source.fitted and alike(source.fitted.sep):
        yield {source.fitted.spellings.get(fold(want.name), "")}
        yield set(source.fitted.spellings.values())


def separator(part: Part) -> str | None:
    return part.sep if isinstance(part, Delimited) else None


def _settle(want: Wanted, part: Part, piece: Cells, valid: Readings, hints: Iterator[set[str]]) -> str:
    """The spelling of a piece."""
    spelled = next(iter(valid))
    if len(valid) == 1 or not (differing := _differing(valid)).any():
        return spelled
    for hint in hints:
        if len(agreed := hint & valid.keys()) == 1:
            return agreed.pop()
    cell, place = _first(part, piece, differing)
    if spelled not in numbers.MARKS:
        flags = " or ".join(f"--dates {each}" for each in sorted(valid, key=lambda each: "%" in each))
        raise InputError(
            f"In column {want.name!r}, {cell!r} on {place} could have the day or the month first, "
            f"and no other row settles it. Pass {flags}."
        )
    if "," not in cell and (separator(part) not in _LOCAL or len(part.titles) == 1):
        return "."
    raise InputError(
        f"In column {want.name!r}, the mark in {cell!r} on {place} could stand for decimals or thousands. "
        "Pass --decimal . or --decimal , to say which mark the decimals have."
    )
