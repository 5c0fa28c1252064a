"""Writing a log's own rows again, with further columns."""

from pathlib import Path

import duckdb
import pyarrow as pa

from valuefn.arrays import Arrays
from valuefn.errors import InputError
from valuefn.logs.names import fold
from valuefn.logs.sources import UNTYPED, Part, Source, file_kind, literal
from valuefn.store import files

_FORMATS = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "csv, DELIMITER '\t'",
    ".parquet": "parquet",
    ".jsonl": "json",
}
_FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r])"
_NUMBER = r"\s*[-+]([0-9][0-9., ]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*"


def check_format(path: Path) -> None:
    if file_kind(path) not in _FORMATS or path.suffix == ".bz2":
        raise InputError(f"Cannot write {path}. End --out in one of {', '.join(_FORMATS)}, or .csv.gz.")


def write_rows(source: Source, added: Arrays, path: Path) -> None:
    """A column of the log that has the name of an added one gets `_logged` after it."""
    form = _FORMATS[file_kind(path)]
    for_spreadsheet = form.startswith("csv")
    spellings = {fold(title): title for part in reversed(source.parts) for title in part.header}
    taken = [name.lower() for name in added]

    def select(part: Part) -> str:
        cells, used = [], list(taken)
        for i, (title, kind) in enumerate(zip(part.header, part.types, strict=True)):
            title = title if part is source.parts[0] else spellings[fold(title)]
            title += "_logged" if title.lower() in taken else ""
            if for_spreadsheet and title.lstrip()[:1] in tuple("=+-@"):
                title = f"'{title}"
            while title.lower() in used:
                title += "_again"
            used.append(title.lower())
            is_text = kind in (UNTYPED, "VARCHAR", "BLOB", "JSON") or kind.startswith("ENUM")
            cell = _defused(f"c{i}::VARCHAR") if for_spreadsheet and is_text else f"c{i}"
            cells.append(f"{cell} AS {_quoted(title)}")
        return f"SELECT {', '.join(cells)} FROM {part.query()}"

    rows = " UNION ALL BY NAME ".join(map(select, source.parts))
    if added:
        columns = {name: pa.array(values, from_pandas=True) for name, values in added.items()}
        source.connection.register("added", pa.table(columns))
        cells = [
            f"{_defused(name) if for_spreadsheet and column.type == pa.string() else name} AS {name}"
            for name, column in zip(map(_quoted, columns), columns.values(), strict=True)
        ]
        rows = f"FROM ({rows}) POSITIONAL JOIN (SELECT {', '.join(cells)} FROM added)"
    with files.replacing(path) as scratch:
        try:
            source.connection.execute(
                f"COPY ({rows}) TO {literal(scratch.absolute())} (FORMAT {form}, USE_TMP_FILE false)"
            )
        except duckdb.Error as error:
            raise OSError(str(error).splitlines()[0]) from error


def _quoted(title: str) -> str:
    return '"' + title.replace('"', '""') + '"'


def _defused(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    risky = (
        f"regexp_matches({cell}, {literal(_FORMULA)}) AND NOT regexp_full_match({cell}, {literal(_NUMBER)})"
    )
    return f"CASE WHEN {risky} THEN '''' || {cell} ELSE {cell} END"
