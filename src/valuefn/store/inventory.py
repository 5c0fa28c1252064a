"""Which files in a run folder are its own. No others are ever removed or replaced.

A job's *records* are the files that valuefn reads again, and are known by name. Its *exports* (tables,
pictures and the report) are for people, who have such files too and may edit ours, so they are known by
checksum.
"""

import hashlib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from valuefn.errors import InputError
from valuefn.store import files, migrate
from valuefn.store.folder import CHECKPOINT, MODEL, RESULT, RUNS, SETTINGS

RECORDS = {
    "train": (CHECKPOINT, MODEL, RESULT, SETTINGS),
    "fit": (MODEL, RESULT, SETTINGS),
    "analyze": (MODEL, RESULT, SETTINGS),
    "sweep": (RUNS, RESULT, SETTINGS),
    "reproduce": (RESULT, SETTINGS),
}
_CHECKSUMS = ".exports.json"
_JOB = re.compile(rb'\W*"format":\s*\d+,\s*"job":\s*"(\w+)"')


class NotOurs(InputError):
    """A file of the user's has the name that a job would write."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} was not written by this folder's job, or was edited since, so it is not replaced. "
            "Move or rename it."
        )


def records(folder: Path) -> tuple[str, ...]:
    """The names of the records of the job that wrote the folder, even if its settings are damaged."""
    return RECORDS.get(_job(folder), ())


def _job(folder: Path) -> str:
    found = _JOB.match(_head(folder / SETTINGS))
    return found[1].decode() if found else ""


def exports(folder: Path) -> dict[str, str]:
    """The checksum of each export that is as valuefn wrote it."""
    try:
        listed = files.read_json(folder / _CHECKSUMS)["exports"]
    except InputError:
        return {name: _checksum((folder / name).read_bytes()) for name in _recognised(folder)}
    present = [file for name in listed if (file := folder / name).name == name and file.is_file()]
    found = {file.name: _checksum(file.read_bytes()) for file in present}
    return {name: checksum for name, checksum in found.items() if checksum in listed[name]}


def _recognised(folder: Path) -> list[str]:
    settings = {}
    with suppress(InputError):
        settings = files.read_json(folder / SETTINGS).get("settings", {})
    marks = migrate.export_marks(_job(folder), settings)
    marked = [name for name, mark in marks.items() if re.match(mark, _head(folder / name), re.DOTALL)]
    return [name for name in marked if Path(name).name == name]


def export(path: Path, content: str | bytes) -> None:
    """Write an export. It is listed first, beside the one it replaces, so a kill leaves either known."""
    content = content.encode() if isinstance(content, str) else content
    with _listing(path.parent) as listed:
        if path.exists() and path.name not in listed:
            raise NotOurs(path)
        listed.setdefault(path.name, []).append(_checksum(content))
    with files.replacing(path) as scratch:
        scratch.write_bytes(content)


def offer(path: Path, content: str | bytes) -> bool:
    """Whether an export could be written. No job fails because the user holds the file: it only warns."""
    try:
        export(path, content)
    except (NotOurs, files.InUse) as error:
        warnings.warn(str(error), stacklevel=1)
        return False
    return True


def withdraw(path: Path) -> None:
    """Remove an export that is out of date."""
    with files.writing(path):
        if path.exists() and path.name in exports(path.parent):
            try:
                path.unlink()
            except PermissionError:
                warnings.warn(f"{path} is out of date, and another program has it open.", stacklevel=1)


def relist(folder: Path, but: Iterable[str]) -> None:
    """Write the list of checksums. The exports that it leaves out become the user's."""
    with _listing(folder) as listed:
        for name in but:
            listed.pop(name, None)


@contextmanager
def _listing(folder: Path) -> Iterator[dict[str, list[str]]]:
    """The checksums to change, under the lock of their file."""
    with files.replacing(folder / _CHECKSUMS) as scratch:
        listed = {name: [checksum] for name, checksum in exports(folder).items()}
        yield listed
        scratch.write_text(files.sealed({"exports": listed}), encoding="utf-8")


def _checksum(content: bytes) -> str:
    """Line endings do not count, since version control changes them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096)
