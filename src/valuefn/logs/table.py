"""Reading the wanted columns of a source into arrays, in one pass if the first rows are typical."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import duckdb
import numpy as np

from valuefn.arrays import Floats
from valuefn.errors import InputError
from valuefn.logs import names, numbers, times
from valuefn.logs.labels import LabelCollector
from valuefn.logs.sources import UNTYPED, Part, Source

_SAMPLE_ROWS = 2000
_BATCH_ROWS = 2**17
_WHOLE = re.compile(r"U?(TINY|SMALL|BIG)?INT(EGER)?")
_QUANTITY = re.compile(rf"{_WHOLE.pattern}|U?HUGEINT|FLOAT|DOUBLE|DECIMAL\(.*\)")
_CLOCK = re.compile(r"DATE|TIME.*|INTERVAL")
_TEXT = "text"


@dataclass(frozen=True)
class Wanted:
    """A column, the flag that named it, and what it must hold. `either` is text or numbers."""

    name: str
    flag: str
    kind: Literal["text", "number", "time", "either"]


@dataclass
class Table:
    source: Source
    sizes: list[int] = field(default_factory=list)
    """How many rows each part has."""
    columns: dict[Wanted, Any] = field(default_factory=dict)
    """`Labels`, or numbers with NaN for a gap."""
    spelled: dict[Wanted, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(self.sizes)

    def locate(self, row: int) -> str:
        index = int(np.searchsorted(np.cumsum(self.sizes), row, side="right"))
        return self.source.parts[index].locate(row - sum(self.sizes[:index]))


@dataclass(frozen=True)
class _Plan:
    """The spellings that a column may have. More than one remains only for dates."""

    spellings: tuple[str, ...]
    mark: str = "."
    plain: bool = False
    unpadded: bool = False


def read_table(source: Source, wanted: Sequence[Wanted]) -> Table:
    """Plan from a sample of cells and read. Cells that defy the plan join the sample, for a better plan."""
    wanted = list(dict.fromkeys(wanted))
    samples = _first_cells(source, wanted)
    plans = _plan(source, samples)
    while True:
        table, readings = _read(source, plans)
        faults = {want: rows for want in readings if len(rows := _settle(table, want, readings[want]))}
        if not faults:
            return table
        table.columns.clear()
        del readings
        cells = {want: _cells_at(table, want, rows) for want, rows in faults.items()}
        samples |= {want: list(dict.fromkeys(samples[want] + cells[want])) for want in faults}
        tried, plans = plans, _plan(source, samples)
        for want, rows in faults.items():
            if plans[want] == tried[want]:
                raise _fault(want, cells[want][0], table.locate(int(rows[0])))


def _fault(want: Wanted, cell: str, place: str) -> InputError:
    if want.kind == "time":
        what, remedy = "a time like the others", "give the format, as in --dates '%d.%m.%Y %H:%M'"
    else:
        what, remedy = "a finite number", f"check {want.flag} and --decimal"
        if want.flag == "--state":
            remedy = f"fit with --categorical {want.name!r} if the column holds labels"
    found = f"has {cell[:60]!r}, which is not {what}," if cell else "is empty"
    return InputError(f"Column {want.name!r} {found} on {place}. Mend the cell, or {remedy}.")


def _place(want: Wanted, part: Part) -> int:
    return names.position(want.name, part.header, want.flag)


def _type(want: Wanted, part: Part) -> str:
    kind = part.types[_place(want, part)]
    if re.search(r"\]$|^(STRUCT|MAP)", kind):
        raise InputError(f"Column {want.name!r} holds {kind}. Give each of its values a column of its own.")
    return "VARCHAR" if kind.startswith("ENUM") else kind


def _first_cells(source: Source, wanted: list[Wanted]) -> dict[Wanted, list[str]]:
    rows: list[tuple[str, ...]] = []
    for part in source.parts:
        cells = ", ".join(f"coalesce(trim(c{_place(want, part)}::VARCHAR), '')" for want in wanted)
        while len(rows) < _SAMPLE_ROWS:
            try:
                rows += source.connection.sql(
                    f"SELECT {cells} FROM {part.query()} LIMIT {_SAMPLE_ROWS}"
                ).fetchall()
                break
            except duckdb.Error as error:
                source.mend(part, error)
    return {want: list(dict.fromkeys(row[i] for row in rows)) for i, want in enumerate(wanted)}


def _cells_at(table: Table, want: Wanted, rows: Any) -> list[str]:
    """The text in some of these rows, beginning with the first."""
    start = 0
    for part, size in zip(table.source.parts, table.sizes, strict=True):
        if rows[0] < start + size:
            cell = f"c{_place(want, part)}::VARCHAR"
            cells = f"SELECT {cell} AS cell, row_number() OVER () - 1 AS n FROM {part.query()}"
            places = ", ".join(str(row - start) for row in rows[:_SAMPLE_ROWS])
            query = f"SELECT coalesce(trim(cell), '') FROM ({cells}) WHERE n IN ({places}) ORDER BY n"
            return [cell for (cell,) in table.source.connection.sql(query).fetchall()]
        start += size
    raise IndexError(rows[0])


def _plan(source: Source, samples: dict[Wanted, list[str]]) -> dict[Wanted, _Plan]:
    part, spelling = source.parts[0], source.spelling
    texts = [want for want in samples if want.kind != "text" and _type(want, part) in (UNTYPED, "VARCHAR")]
    shown = {mark for want in texts for mark in numbers.marks_shown(samples[want])}

    def plan(want: Wanted, cells: list[str]) -> _Plan:
        kind = _type(want, part)
        if want.kind == "text" or (want.kind == "either" and kind == "BOOLEAN"):
            return _Plan((_TEXT,))
        if want not in texts:
            return _Plan(("dates" if _CLOCK.fullmatch(kind) else times.NUMBER,))
        if (
            want.kind == "either"
            and numbers.filled(cells)
            and not numbers.holds_numbers(cells, kind != UNTYPED)
        ):
            return _Plan((_TEXT,))
        if want.kind == "time" and (spellings := _date_spellings(source, cells)):
            return _Plan(spellings)
        mark = spelling.decimal or numbers.decimal_mark(want.name, cells, shown)
        unpadded = want.kind == "either" and all(cell.isdecimal() for cell in numbers.filled(cells))
        padded = any(re.match(r"0\d", cell) for cell in cells)
        plain = mark == "." and not unpadded and numbers.is_plain(cells)
        return _Plan((times.NUMBER,), mark, plain, unpadded and not padded)

    return {want: plan(want, cells) for want, cells in samples.items()}


def _date_spellings(source: Source, cells: list[str]) -> tuple[str, ...]:
    """The spellings that read the most cells, or none if the cells are numbers."""
    dates = source.spelling.dates
    options = times.spellings("cell", dates)
    if "%" not in (dates or "") and 2 * sum(map(numbers.is_number, cells)) >= len(cells):
        return ()
    query = (
        f"SELECT {', '.join(f'count({sql})' for sql in options.values())} FROM unnest(?::VARCHAR[]) t(cell)"
    )
    try:
        (counts,) = source.connection.execute(query, [cells]).fetchall()
    except duckdb.Error as error:
        raise InputError(f"Bad value {dates!r} for --dates: {str(error).splitlines()[0]}") from error
    return tuple(name for name, count in zip(options, counts, strict=True) if count == max(counts))


def _sql(source: Source, part: Part, want: Wanted, plan: _Plan, spelled: str, parsed: set[int]) -> str:
    place, kind = _place(want, part), _type(want, part)
    cell = f"c{place}"
    if spelled == _TEXT:
        if kind in ("FLOAT", "DOUBLE"):
            return rf"regexp_replace(nullif({cell}, 'nan')::VARCHAR, '\.0$', '')"
        return cell if _WHOLE.fullmatch(kind) else f"{cell}::VARCHAR"
    if place in parsed or _QUANTITY.fullmatch(kind) or kind == "BOOLEAN":
        return f"{cell}::DOUBLE"
    if _CLOCK.fullmatch(kind):
        return f"epoch({cell})"
    if spelled == times.NUMBER:
        return numbers.number_sql(f"{cell}::VARCHAR", plan.mark, plan.unpadded)
    options = times.spellings(f"{cell}::VARCHAR", source.spelling.dates)
    return options.get(spelled) or options["year-first"]


def _read(source: Source, plans: dict[Wanted, _Plan]) -> tuple[Table, dict[Wanted, dict[str, Floats]]]:
    """A table of the text columns, and each other column under each of its spellings."""
    outputs = [(want, spelled) for want, plan in plans.items() for spelled in plan.spellings]
    hasty = True
    while True:
        table = Table(source)
        sinks: list[Any] = [LabelCollector() if spelled == _TEXT else bytearray() for _, spelled in outputs]
        for part in source.parts:
            careful = {_place(want, part) for want, plan in plans.items() if not plan.plain}
            parsed = {_place(want, part) for want in plans} - careful if hasty and part.layout else set()
            cells = [_sql(source, part, want, plans[want], spelled, parsed) for want, spelled in outputs]
            try:
                table.sizes.append(
                    _stream(source, f"SELECT {', '.join(cells)} FROM {part.query(parsed)}", sinks)
                )
            except (duckdb.Error, OSError) as error:
                if parsed:
                    hasty = False
                else:
                    source.mend(part, error)
                break
        else:
            break
    readings: dict[Wanted, dict[str, Floats]] = {}
    for (want, spelled), sink in zip(outputs, sinks, strict=True):
        if spelled == _TEXT:
            table.columns[want] = sink.finish()
        else:
            readings.setdefault(want, {})[spelled] = np.frombuffer(sink)
    return table, readings


def _stream(source: Source, query: str, sinks: list[Any]) -> int:
    rows = 0
    for batch in source.connection.sql(query).to_arrow_reader(_BATCH_ROWS):
        rows += len(batch)
        for sink, cells in zip(sinks, batch.columns, strict=True):
            if isinstance(sink, bytearray):
                sink.extend(cells.to_numpy(zero_copy_only=False).data)
            else:
                sink.add(cells)
    return rows


def _settle(table: Table, want: Wanted, readings: dict[str, Floats]) -> Any:
    """Keep the reading that suits the whole column, and return the rows that even it cannot read."""
    faults = {
        spelled: np.flatnonzero(~np.isfinite(values) if want.kind == "time" else np.isinf(values))
        for spelled, values in readings.items()
    }
    best = min(faults, key=lambda spelled: len(faults[spelled]))
    for other, values in readings.items():
        if other != best and not len(faults[other]) and len(rows := np.flatnonzero(values != readings[best])):
            cell, place = _cells_at(table, want, rows[:1])[0], table.locate(rows[0])
            raise InputError(
                f"In column {want.name!r}, {cell!r} on {place} "
                "could have the day or the month first, and no other row settles it. "
                "Pass --dates day-first or --dates month-first."
            )
    table.columns[want], table.spelled[want] = readings[best], best
    return faults[best]
