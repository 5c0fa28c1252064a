"""Writing a log's own rows again, with further columns."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw
import numpy as np
import pyarrow as pa

from valuefn.core.arrays import Arrays, Ints
from valuefn.errors import InputError
from valuefn.logs.names import fold
from valuefn.logs.parts import Part, literal
from valuefn.logs.sources import Source, file_kind
from valuefn.store import files

_FORMATS = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "csv, DELIMITER '\t'",
    ".parquet": "parquet",
    ".jsonl": "json",
}
_PLACE = "@place"
"""A column that keeps the rows of several parts in order, which a union alone does not."""
_NUMBER = r"\s*[-+]([0-9][0-9., ]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*"


def check_format(path: Path, *others: str) -> None:
    if file_kind(path) not in _FORMATS or path.suffix == ".bz2":
        known = ", ".join([*others, *_FORMATS])
        raise InputError(f"Cannot write {path}. End --out in one of {known}, or .csv.gz.")


def write_rows(
    source: Source, added: Arrays, path: Path, sizes: Sequence[int], only: Ints | None = None
) -> None:
    """Write each part's rows, of which there are `sizes`, or `only` some of them, with the added columns."""
    form = _FORMATS[file_kind(path)]
    rows = _query(source, added, sizes, only, form.startswith("csv"))
    with files.replacing(path) as scratch:
        try:
            source.connection.execute(
                f"COPY ({rows}) TO {literal(scratch.absolute())} (FORMAT {form}, USE_TMP_FILE false)"
            )
        except duckdb.Error as error:
            raise OSError(str(error).splitlines()[0]) from error


def with_columns(log: Any, source: Source, added: Arrays, sizes: Sequence[int], only: Ints | None) -> Any:
    """The same rows in memory. A data frame keeps its kind, its types and its index; all else gives Arrow."""
    log = log.collect() if hasattr(log, "collect") else log
    if (frame := nw.from_native(log, eager_only=True, pass_through=True)) is log:
        return source.connection.sql(_query(source, added, sizes, only, False)).to_arrow_table()
    frame = frame if only is None else frame[only]
    frame = frame.rename({name: f"{name}_logged" for name in frame.columns if name in added})
    new = nw.from_arrow(_as_table(added), backend=frame.implementation)
    return frame.with_columns(**{name: new[name] for name in added}).to_native()


def _as_table(added: Arrays) -> pa.Table:
    arrays = (x.astype("M8[ms]") if x.dtype.kind == "M" else x for x in added.values())
    return pa.table([pa.array(x, from_pandas=x.dtype.kind != "M") for x in arrays], [*added])


def _query(source: Source, added: Arrays, sizes: Sequence[int], only: Ints | None, text: bool) -> str:
    """The SQL of those rows. As `text`, no cell can be taken for a formula.

    A column of the log that has the name of an added one gets `_logged` after it.
    """
    spellings = {fold(title): title for part in reversed(source.parts) for title in part.titles}
    last = [*added, _PLACE]
    taken = [name.lower() for name in last]
    answers = {f"a{i}": column for i, column in enumerate(_as_table(added).columns)}
    numbered = pa.table({**answers, "place": np.arange(sum(sizes)) if only is None else only})
    if only is not None:
        places = np.full(sum(sizes), -1)
        places[only] = np.arange(len(only))
        numbered = numbered.take(pa.array(places, mask=places < 0))

    def select(part: Part, start: int, size: int) -> str:
        titles, used = [], set(taken)
        for title in part.titles:
            title = title if part is source.parts[0] else spellings[fold(title)]
            title += "_logged" if title.lower() in taken else ""
            if text and title.lstrip()[:1] in tuple("=+-@"):
                title = f"'{title}"
            while title.lower() in used:
                title += "_again"
            used.add(title.lower())
            titles.append(title)
        source.connection.register(name := f"added{id(part)}", numbered.slice(start, size))
        rows = f"FROM (FROM {part.scan(range(len(titles)))} LIMIT {size}) POSITIONAL JOIN {name}"
        found, cells = source.connection.sql(rows), []
        for cell, kind, title in zip(found.columns, map(str, found.types), [*titles, *last], strict=True):
            is_text = kind in ("VARCHAR", "BLOB", "JSON") or kind.startswith("ENUM")
            safe = _defused(f"{cell}::VARCHAR") if text and is_text else cell
            cells.append(f"{safe} AS {_quoted(title)}")
        return f"(SELECT {', '.join(cells)} {rows} WHERE place IS NOT NULL)"

    selects = list(map(select, source.parts, accumulate(sizes, initial=0), sizes))
    while len(selects) > 1:  # in pairs, since a long chain of unions is too deep to plan
        selects = [f"({' UNION ALL BY NAME '.join(selects[i : i + 2])})" for i in range(0, len(selects), 2)]
    cells = ", ".join([f"* EXCLUDE ({', '.join(map(_quoted, last))})", *map(_quoted, added)])
    return f"SELECT {cells} FROM {selects[0]}" + (f" ORDER BY {_quoted(_PLACE)}" if sizes[1:] else "")


def _quoted(title: str) -> str:
    return '"' + title.replace('"', '""') + '"'


def _defused(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    formula, number = literal(files.FORMULA), literal(_NUMBER)
    risky = f"regexp_matches({cell}, {formula}) AND NOT regexp_full_match({cell}, {number})"
    return f"CASE WHEN {risky} THEN '''' || {cell} ELSE {cell} END"
