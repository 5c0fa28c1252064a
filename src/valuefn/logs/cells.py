"""Reading the wanted columns of one part, as numbers where their type says so, and otherwise as text."""

import re
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Floats, Ints
from valuefn.errors import InputError
from valuefn.logs import names
from valuefn.logs.clock import NUMBER, TYPED
from valuefn.logs.labels import LabelCollector, Labels
from valuefn.logs.parts import LONGEST_VECTOR, Field, Part, literal, unreadable
from valuefn.logs.scanned import NESTED
from valuefn.logs.settings import FILE

_BATCH_CELLS, _BATCH_ROWS = 2**22, 2**17
_WHOLE = re.compile(r"U?(TINY|SMALL|BIG)?INT(EGER)?")
_QUANTITY = re.compile(rf"{_WHOLE.pattern}|U?HUGEINT|FLOAT|DOUBLE|DECIMAL\(.*\)")
_CLOCK = re.compile(r"DATE|TIME.*|INTERVAL")
_FAILURES = (duckdb.Error, pa.ArrowException, OSError)
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt(summe|ergebnis)?|totale?|totaal|suma) ?:?", re.I)


@dataclass(frozen=True)
class Wanted:
    """A column, the flag that named it, and what it must hold. `either` is text or numbers."""

    name: str
    flag: str
    kind: Literal["text", "number", "time", "either"]
    case: str | None = "keep"
    """For text, what `merged` is to make of letter case."""


class Stated(NamedTuple):
    """The cells that arrived as numbers or times, in a column that also has text."""

    values: Floats
    """One for each of the column's names, which is NaN for text."""
    spelled: str


@dataclass(frozen=True)
class Cells:
    """One column of one part."""

    values: Labels | Floats
    spelled: str | None
    """None for text, which has yet to be understood."""
    typed: bool
    rows: Ints | None = None
    """If some rows have been left out, where these are in the part."""
    stated: Stated | None = None

    def __len__(self) -> int:
        return len(self.values.codes if isinstance(self.values, Labels) else self.values)

    def take(self, rows: Ints) -> "Cells":
        values = self.values
        if isinstance(values, Labels):
            used, codes = np.unique(values.codes[rows], return_inverse=True)
            labels = Labels(codes.astype(np.int32), values.names.take(used))
            stated = self.stated and self.stated._replace(values=self.stated.values[used])
            return replace(self, values=labels, rows=rows, stated=stated)
        return replace(self, values=values[rows], rows=rows)

    def locate(self, part: Part, row: int) -> str:
        return part.locate(row if self.rows is None else int(self.rows[row]))


def read_cells(part: Part, wanted: Sequence[Wanted]) -> dict[Wanted, Cells]:
    fields = [
        Field(FILE, 0, literal(part.name))
        if want.name == FILE
        else part.fields[names.position(want.name, part.header, want.flag)]
        for want in wanted
    ]
    try:
        found = _stream(part, wanted, fields)
    except _FAILURES as first:
        part.mend(first)
        try:
            found = _stream(part, wanted, fields)
        except _FAILURES as error:
            unreadable(part.name, error)
    found = list(map(partial(_with_stated, part), wanted, fields, found))
    if part.laid_out and any(map(_ends_in_total, found)):
        part.notes.append(f"The total on {part.locate(len(found[0]) - 1)} is left out.")
        found = [cells.take(np.arange(len(cells) - 1)) for cells in found]
    return dict(zip(wanted, found, strict=True))


def _stream(part: Part, wanted: Sequence[Wanted], fields: list[Field]) -> list[Cells]:
    places = {field.place for field in fields}
    texts = {field.place for want, field in zip(wanted, fields, strict=True) if want.kind == "text"}
    scan = part.scan(places, numeric=places - texts)
    types = part.connection.sql(f"SELECT {', '.join(field.sql for field in fields)} FROM {scan}").types
    queries, spellings = zip(*map(_query, wanted, fields, map(str, types)), strict=True)
    sinks: list[Any] = [bytearray() if spelled else LabelCollector() for spelled in spellings]
    relation = part.connection.sql(f"SELECT {', '.join(queries)} FROM {scan}")

    def collect(batch: pa.RecordBatch) -> None:
        for sink, cells in zip(sinks, batch.columns, strict=True):
            if isinstance(sink, bytearray):
                sink.extend(cells.to_numpy(zero_copy_only=False).data)
            else:
                sink.add(cells)

    with ThreadPoolExecutor(1) as pool:  # one batch is collected while the next is read
        collected: Future[None] = pool.submit(lambda: None)
        for batch in relation.to_arrow_reader(min(_BATCH_ROWS, 1 + _BATCH_CELLS // len(fields))):
            collected.result()
            collected = pool.submit(collect, batch)
        collected.result()
    return [
        Cells(np.frombuffer(sink) if spelled else sink.finish(), spelled, field.place in part.typed)
        for sink, spelled, field in zip(sinks, spellings, fields, strict=True)
    ]


def _with_stated(part: Part, want: Wanted, field: Field, cells: Cells) -> Cells:
    """Text, with the values of those of its cells that had a type of their own."""
    own = want.kind != "text" and field.sql == f"c{field.place}"
    if not (own and isinstance(labels := cells.values, Labels) and (scan := part.stated(field.place))):
        return cells
    (kind,) = part.connection.sql(f"FROM {scan}").types
    sql, spelled = _query(want, field._replace(sql="cell"), str(kind))
    values = np.asarray(part.connection.sql(f"SELECT {sql} FROM {scan}").to_arrow_table()[0], float)
    keys, firsts, codes = np.unique(
        2 * labels.codes + np.isnan(values), return_index=True, return_inverse=True
    )
    labels = Labels(codes.astype(np.int32), labels.names.take(keys // 2))
    return Cells(labels, None, typed=False, stated=Stated(values[firsts], spelled or NUMBER))


def _query(want: Wanted, field: Field, kind: str) -> tuple[str, str | None]:
    """The SQL for a column of this type, and its spelling if it gives numbers."""
    cell = f"({field.sql})"
    if NESTED.fullmatch(kind):
        raise InputError(
            f"Column {want.name!r} holds {kind}. Give {want.flag} single values, or vectors of one length "
            f"with 1 to {LONGEST_VECTOR:,} numbers."
        )
    if want.kind == "text" and kind in ("FLOAT", "DOUBLE"):
        return rf"regexp_replace(nullif({cell}, 'nan')::VARCHAR, '\.0$', '')", None
    if want.kind == "text":
        return cell if _WHOLE.fullmatch(kind) else f"{cell}::VARCHAR", None
    if _QUANTITY.fullmatch(kind) or (kind == "BOOLEAN" and want.kind != "either"):
        return f"{cell}::DOUBLE", NUMBER
    return (f"epoch({cell})", TYPED) if _CLOCK.fullmatch(kind) else (f"{cell}::VARCHAR", None)


def _ends_in_total(cells: Cells) -> bool:
    """Whether the last cell, and no other, is a word such as `Total`."""
    if not isinstance(labels := cells.values, Labels) or len(cells) < 3:
        return False
    last = labels.names[labels.codes[-1]]
    if not _TOTAL.fullmatch(last.as_py()):
        return False
    return np.asarray(pc.equal(labels.names, last))[labels.codes].sum() == 1
