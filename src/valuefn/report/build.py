"""`write_report`: the page of a run folder."""

import importlib
from pathlib import Path
from typing import Any

from valuefn.errors import InputError
from valuefn.report.page import render
from valuefn.store import inventory
from valuefn.store.folder import REPORT, Folder

_JOBS = ("train", "fit", "analyze", "sweep")
"""Each has a module here whose `describe(folder, features)` gives the page's title and sections."""


def write_report(run: Any, *, features: Any = None) -> Path:
    """Write the folder's `report.html`, and return its path.

    `run` is a run folder, or what `train`, `fit` or `sweep` returned for one. `features` is as in `load`.
    """
    folder = Folder.open(run)
    if folder.job not in _JOBS:
        raise InputError(f"{folder.path} was written by {folder.job!r}, which has no report.")
    title, sections = importlib.import_module(f"valuefn.report.{folder.job}").describe(folder, features)
    inventory.export(folder.path / REPORT, render(title, sections))
    return folder.path / REPORT
