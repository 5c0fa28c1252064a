"""The files that a job reads, none of which it may replace."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from valuefn.store import inventory


def files_named(*given: Any) -> list[Path]:
    """The files among some arguments, which may be lists or mappings of others."""
    found = []
    for each in given:
        if isinstance(each, Mapping | list | tuple):
            found += files_named(*(each.values() if isinstance(each, Mapping) else each))
        elif isinstance(each, str | os.PathLike) and os.path.isfile(each):  # noqa: PTH113 (any text will do)
            found.append(Path(each))
    return found


def files_of_runs(*given: Any) -> list[Path]:
    """The same, for arguments that may also be run folders, or results that were stored in one."""
    paths: Iterable[Any] = (getattr(each, "path", each) for each in given)
    named = [Path(each) for each in paths if isinstance(each, str | os.PathLike)]
    folders = [path for path in named if os.path.isdir(path)]  # noqa: PTH112
    return files_named(named) + [folder / name for folder in folders for name in inventory.records(folder)]
