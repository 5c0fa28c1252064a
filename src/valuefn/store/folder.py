"""A run folder, as readers see it: what was asked for, what was learned, and how it went."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from valuefn.errors import InputError
from valuefn.store import files, trust

T = TypeVar("T")

SETTINGS = "settings.json"
RESULT = "result.json"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
RUNS = "runs.jsonl"
CURVE = "curve.csv"
PICTURE = "values.png"
REPORT = "report.html"
TABLE = "results.csv"
RUN_TABLE = "runs.csv"

DRAFT = ".valuefn-draft"
"""The subfolder in which new results grow, while the old ones stay as they are."""
RESUMABLE = ".resumable"
"""Marks a draft that holds saved work."""
READY = ".valuefn-ready"
"""A draft's name once it is whole. From then on its files count, and are moved up one by one."""


@dataclass(frozen=True)
class Folder:
    """`folder / MODEL` is the path of a file in it."""

    path: Path
    job: str
    """The command that wrote it, such as `train` or `fit`."""
    settings: dict[str, Any]
    signature: str | None = None
    fingerprint: str | None = None
    """Of the files and the Python objects that a study's settings only name."""

    @classmethod
    def open(cls, run: Any) -> Self:
        """The results at a path, or in the folder of what `train`, `fit` or `sweep` returned."""
        path = path_of(run)
        if not any(os.path.isfile(place / SETTINGS) for place in (path / READY, path)):  # noqa: PTH113
            raise InputError(f"{path} is not a run folder: it has no {SETTINGS}. Give the --out of a run.")
        stored = read(path, SETTINGS, files.read_json)
        with files.reading(path / SETTINGS):
            job, settings = stored["job"], stored["settings"]
        return cls(path, job, settings, stored.get("signature"), stored.get("fingerprint"))

    @classmethod
    def latest(cls, run: Any) -> Self:
        """The job to resume: the one that was stopped while overwriting this folder, or else its own."""
        path = path_of(run)
        return cls.open(path / DRAFT if has_draft(path) else path)

    @property
    def is_mine(self) -> bool:
        """Whether this user gave these very settings."""
        return self.signature is not None and self.signature == trust.signature(self.settings)

    def check_trusted(self, named: Sequence[str], trusted: bool) -> None:
        """Refuse to run the code that someone else's folder names, unless the user has said so."""
        if named and not trusted and not self.is_mine:
            raise InputError(
                f"{self.path} names {', '.join(map(repr, named))}, which would run code, and it does not "
                "bear your signature. If you trust it, pass --trust, or trust=True in Python."
            )

    def __truediv__(self, name: str) -> Path:
        return _locate(self.path, name)


def path_of(run: Any) -> Path:
    """The folder that a path or a result stands for."""
    path = run if isinstance(run, str | os.PathLike) else getattr(run, "path", None)
    if path is None:
        raise InputError(f"This {type(run).__name__} has no run folder. Give the folder that out= wrote.")
    return Path(path)


def has_draft(path: Path) -> bool:
    return (path / DRAFT / RESUMABLE).exists()


def read(path: Path, name: str, reader: Callable[[Path], T]) -> T:
    """What `reader` makes of a folder's file, even if a writer moves it up meanwhile."""
    file = _locate(path, name)
    try:
        return reader(file)
    except InputError:
        if file == _locate(path, name):
            raise
        return reader(path / name)


def _locate(path: Path, name: str) -> Path:
    return path / READY / name if (path / READY / name).exists() else path / name
