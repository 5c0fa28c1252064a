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

from valuefn.errors import InputError, require
from valuefn.logs import text
from valuefn.logs.frames import open_frame, open_npz
from valuefn.logs.names import USUAL
from valuefn.logs.parts import Connection, Part
from valuefn.logs.scanned import open_json, open_parquet
from valuefn.logs.settings import Reading, Spelling
from valuefn.logs.xes import open_xes

_COMPRESSED = (".gz", ".zst", ".bz2")
_PARQUET = (".parquet", ".pq")
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_BINARY = dict.fromkeys(_PARQUET, open_parquet) | {".npz": open_npz, ".xes": open_xes}
_IN_FOLDERS = (".csv", ".tsv", ".jsonl", ".ndjson", *_PARQUET)
_FAILING_THOSE = (".xes", ".npz", *_WORKBOOKS)
_REFUSED = (".zip", ".xz", ".pkl", ".npy", ".h5", ".hdf5", ".feather", ".numbers")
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
        spelling = spelling.fill(repeats=fitted.given.repeats, case=fitted.given.case)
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
        kinds = "CSV, Excel, Parquet, JSON Lines, XES or .npz"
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
    if kind in _WORKBOOKS:
        from valuefn.logs.workbook import open_workbook

        return open_workbook(connection, name, path, spelling, expected)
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


def _copied(path: Path, folder: Path) -> Path:
    """A copy that can be read twice, as a pipe cannot, and whose extension the readers know."""
    with path.open("rb") as file, (folder / f"copy{path.suffix.lower()}").open("wb") as copy:
        shutil.copyfileobj(file, copy)
    return Path(copy.name)
