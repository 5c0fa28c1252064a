"""Opening a log: finding its files, and the reader for each."""

import codecs
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from valuefn.errors import InputError, require
from valuefn.logs import text
from valuefn.logs.columnar import open_arrow, open_parquet
from valuefn.logs.frames import open_frame, open_npz
from valuefn.logs.names import USUAL
from valuefn.logs.parts import Connection, Part
from valuefn.logs.scanned import open_json
from valuefn.logs.settings import Reading, Spelling
from valuefn.logs.xes import open_xes

_COMPRESSED = (".gz", ".zst", ".bz2")
_PARQUET = (".parquet", ".pq")
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARROW = (".arrow", ".feather", ".ipc")
_BINARY = dict.fromkeys(_PARQUET, open_parquet) | dict.fromkeys(_ARROW, open_arrow) | {".npz": open_npz}
_IN_FOLDERS = (".csv", ".tsv", ".jsonl", ".ndjson", *_PARQUET)
_FAILING_THOSE = (".xes", ".npz", *_ARROW, *_WORKBOOKS)
_REFUSED = (".zip", ".xz", ".pkl", ".npy", ".h5", ".hdf5", ".numbers")
_EXPORT = "Export the log's table as CSV or Parquet"
_SIGNATURES = {
    rb"SQLite format 3\0": f"an SQLite database. {_EXPORT}, as with: sqlite3 -csv -header FILE 'SELECT ...'",
    rb".{8}DUCK": f"a DuckDB database. {_EXPORT}, as with: COPY name TO 'log.parquet'",
    rb"\0\x01\0\0Standard (Jet|ACE) DB": f"an Access database. {_EXPORT}",
    rb"\$FL[23]@|<stata_dta>|\0{12}\xc2\xea\x81": f"a data set of SPSS, Stata or SAS. {_EXPORT}",
    rb"\x89HDF|\x93NUMPY|\x80[\x02-\x05]": f"an HDF5, NumPy or pickle file. {_EXPORT}",
    rb"%PDF-": f"a PDF document. {_EXPORT}",
    rb"PAR1\x15": "a Parquet file. End its name in .parquet",
    rb"ARROW1\0": "an Arrow file. End its name in .arrow",
    rb"PK\x03\x04": "a workbook or a ZIP archive. End its name in .xlsx, or unpack it",
    rb"\xd0\xcf\x11\xe0": "an Excel 97 workbook. End its name in .xls",
    rb"\x1f\x8b": "compressed with gzip. End its name in .gz",
}
"""How files begin that are taken for text by their names, with what each is and what to do."""
_HIDDEN = (".", "_", "~$")
_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def file_kind(path: Path) -> str:
    """The extension that says what a file holds, whether or not it is compressed."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


@dataclass(frozen=True)
class Source:
    """The parts of one log, in order."""

    connection: Connection
    spelling: Spelling
    fitted: Reading | None
    """How the log of the model in use was read, which settles what this one leaves open."""
    scratch: Path
    parts: list[Part] = field(default_factory=list)

    @property
    def header(self) -> Sequence[str]:
        return self.parts[0].header

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self.parts for note in part.notes))


@contextmanager
def open_source(
    log: Any, spelling: Spelling, expected: Sequence[str], fitted: Reading | None = None
) -> Iterator[Source]:
    """Open a path, a glob, a folder, a list of paths or a frame. The expected names help to find a header."""
    if fitted:
        spelling = spelling.fill(
            repeats=fitted.given.repeats, case=fitted.given.case, unkeyed=fitted.given.unkeyed
        )
    try:
        with (
            tempfile.TemporaryDirectory(prefix="valuefn-", ignore_cleanup_errors=True) as scratch,
            duckdb.connect(config=_CONFIG | {"temp_directory": scratch}) as connection,
        ):
            connection.execute("SET TimeZone='UTC'; SET enable_progress_bar=false")
            source = Source(connection, spelling, fitted, Path(scratch))
            if is_minari(log):
                source.parts.append(require("valuefn.logs.minari", "minari").open_minari(connection, log))
            elif paths := files_of(log):
                for path in paths:
                    source.parts.extend(_open_file(source, path, [*expected, *USUAL]))
            else:
                source.parts.append(open_frame(connection, log))
            yield source
    except OSError as error:
        no_room = re.search("No space|too large|quota|No usable temporary", str(error))
        remedy = " Make room in the temporary folder, or set TMPDIR to another." if no_room else ""
        raise InputError(f"Cannot read {log if is_path(log) else 'the log'}: {error}.{remedy}") from error


def is_path(log: Any) -> bool:
    return isinstance(log, str | os.PathLike)


def files_of(log: Any) -> list[Path]:
    """The files that a path, a glob, a folder or a list of those names, each once. Any other log has none."""
    patterns = log if isinstance(log, list | tuple) else [log]
    paths = [path for each in patterns for path in _expand(each)] if all(map(is_path, patterns)) else []
    return list({path.resolve(): path for path in paths}.values())


def is_minari(log: Any) -> bool:
    if is_path(log):
        return str(log).startswith("minari:") or os.path.isfile(Path(log, "data", "metadata.json"))  # noqa: PTH113
    return hasattr(log, "iterate_episodes")


def _expand(pattern: str | Path) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        shown = _shown(list(path.rglob("*")), path)
        found = [each for each in shown if file_kind(each) in _IN_FOLDERS]
        others = [each for each in shown if file_kind(each) in _FAILING_THOSE]
        if found and others:
            raise InputError(
                f"{path} holds both {found[0].name} and {others[0].name}. Say which files are the log, "
                f"with a pattern such as '{path / '*'}{found[0].suffix}', or by listing them."
            )
        found = found or others
    elif os.path.exists(path):  # noqa: PTH110 (Windows raises on a pattern otherwise)
        found = [path]
    else:
        fixed = next((each for each in path.parents if not glob.has_magic(str(each))), Path())
        matches = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        found = _shown(matches, fixed) or [each for each in matches if not each.is_dir()]
    if not found:
        kinds = "CSV, Excel, Parquet, Arrow, JSON Lines, XES or .npz"
        raise InputError(f"Found no log at {pattern}. Give a {kinds} file.")
    return sorted(found, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(each)))


def _shown(paths: list[Path], root: Path) -> list[Path]:
    """The files that are not hidden or temporary, and are in no such folder under `root`."""
    visible = (p for p in paths if not any(name.startswith(_HIDDEN) for name in p.relative_to(root).parts))
    return [path for path in visible if not path.is_dir()]


def _open_file(source: Source, path: Path, expected: Sequence[str]) -> Sequence[Part]:
    kind, name, connection, spelling = file_kind(path), str(path), source.connection, source.spelling
    if kind in _REFUSED:
        raise InputError(f"Cannot read {kind} files. Save {path} as CSV or Parquet.")
    scratch = Path(tempfile.mkdtemp(dir=source.scratch))
    if not path.is_file() or path.suffix.lower() in set(_COMPRESSED) - {path.suffix}:
        path = _copied(path, scratch)
    if kind in _BINARY:
        return [_BINARY[kind](connection, name, path)]
    if kind == ".xes":
        return [open_xes(connection, name, path, spelling.encoding)]
    if kind in _WORKBOOKS:
        from valuefn.logs.workbook import open_workbook

        return open_workbook(connection, name, path, spelling, expected)
    _refuse_binary(name, path)
    legacy = (source.fitted and source.fitted.given.encoding) or "cp1252"
    encoding = spelling.encoding or text.encoding_of(path, legacy)
    if codecs.lookup(encoding).name != "utf-8" or path.suffix == ".bz2":
        text.transcode(name, path, encoding, path := scratch / "utf-8")
    if kind in _JSON:
        part = open_json(connection, name, path)
    else:
        part = text.open_text(connection, name, path, spelling, expected, scratch / "regular.csv")
    if not spelling.encoding and not encoding.startswith("utf"):
        part.notes.append(f"The text was read as {encoding}. If its letters look wrong, pass --encoding.")
    return [part]


def _refuse_binary(name: str, path: Path) -> None:
    with pa.input_stream(path) as file:
        head = file.read(32)
    for signature, told in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"{name} is {told}.")


def _copied(path: Path, folder: Path) -> Path:
    """A copy that can be read twice, as a pipe cannot, and whose extension the readers know."""
    with path.open("rb") as file, (folder / f"copy{path.suffix.lower()}").open("wb") as copy:
        shutil.copyfileobj(file, copy)
    return Path(copy.name)
