"""A run folder: what was asked for, what was learned, and how it went."""

import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from valuefn.errors import InputError
from valuefn.store import files

SETTINGS = "settings.json"
RESULT = "result.json"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
CURVE = "curve.csv"
PICTURE = "values.png"
REPORT = "report.html"
TABLE = "results.csv"
RUNS = "runs.jsonl"
_OURS = (RESULT, MODEL, CHECKPOINT, CURVE, PICTURE, REPORT, TABLE, RUNS, SETTINGS)
_LIBRARIES = (
    "valuefn",
    "numpy",
    "scipy",
    "numba",
    "gymnasium",
    "duckdb",
    "jax",
    "optax",
    "equinox",
    "ale_py",
)


@dataclass(frozen=True)
class Folder:
    """`folder / MODEL` is the path of a file in it."""

    path: Path
    job: str
    """The command that wrote it, such as `train` or `fit`."""
    settings: dict[str, Any]

    @staticmethod
    def check_free(path: str | Path, overwrite: bool) -> None:
        """Refuse, before any work is done, a folder that already holds results."""
        if not overwrite and any(Path(path, name).exists() for name in _OURS):
            raise InputError(f"{path} already holds results. Choose another --out, or pass --overwrite.")

    @classmethod
    def create(cls, path: str | Path, job: str, settings: dict[str, Any], *, overwrite: bool = False) -> Self:
        """Start a folder. Overwriting removes valuefn's own files and no others."""
        path = Path(path)
        cls.check_free(path, overwrite)
        files.make_folder(path)
        for name in _OURS:
            (path / name).unlink(missing_ok=True)
        versions = {name: metadata.version(name) for name in _LIBRARIES if name in sys.modules}
        files.write_json(path / SETTINGS, {"job": job, "settings": settings, "versions": versions})
        return cls(path, job, settings)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path)
        if not (path / SETTINGS).is_file():
            raise InputError(f"{path} is not a run folder: it has no {SETTINGS}. Give the --out of a run.")
        stored = files.read_json(path / SETTINGS)
        return cls(path, stored["job"], stored["settings"])

    def with_settings(self, settings: dict[str, Any]) -> "Folder":
        """Store changed settings."""
        if settings != self.settings:
            files.write_json(self / SETTINGS, files.read_json(self / SETTINGS) | {"settings": settings})
        return Folder(self.path, self.job, settings)

    def __truediv__(self, name: str) -> Path:
        return self.path / name
