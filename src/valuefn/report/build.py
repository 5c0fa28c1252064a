"""`write_report`: the page of a run folder or of a result."""

import importlib
from pathlib import Path
from typing import Any

from valuefn.api.result import Result
from valuefn.errors import InputError
from valuefn.report.page import render
from valuefn.store import files, inventory
from valuefn.store.folder import REPORT, Folder
from valuefn.store.inputs import files_of_runs

_JOBS = ("train", "fit", "analyze", "sweep")
"""Each has a module here. Its `describe(folder, features)` gives a `Page`, and so does any `of_result`."""


def write_report(
    run: Any, out: str | Path | None = None, *, features: Any = None, overwrite: bool = False
) -> Path:
    """Write one HTML page to `out`, or else to the folder's `report.html`, and return its path.

    `run` is a run folder, or what `train`, `fit` or `sweep` returned. `features` is as in `load`.
    """
    stored = not isinstance(run, Result) or getattr(run, "path", None)
    path = files.claim_file(out or REPORT, overwrite, files_of_runs(run)) if out or not stored else None
    if stored:
        folder = Folder.open(run)
        if folder.job not in _JOBS:
            raise InputError(f"{folder.path} was written by {folder.job!r}, which has no report.")
        page = render(*_module(folder.job).describe(folder, features))
    else:
        page = render(*_module(run.job).of_result(run))
    if path:
        files.write_text(path, page)
    else:
        inventory.export(folder.path / REPORT, page)
    return Path(path or folder.path / REPORT)


def _module(job: str) -> Any:
    return importlib.import_module(f"valuefn.report.{job}")
