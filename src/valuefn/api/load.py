"""`load`: the model in a run folder."""

import warnings
from pathlib import Path
from typing import Any

from valuefn.errors import InputError, require, unknown
from valuefn.store import files
from valuefn.store.folder import MODEL, Folder, read

_KINDS = {
    "linear": "valuefn.online.model",
    "neural": "valuefn.neural.model",
}
"""The module whose `open_model(bundle, features)` opens each kind. A file never names a module."""


def load(run: str | Path, *, features: Any = None) -> Any:
    """Open the model that `train` or `fit` wrote. This runs no code from the folder.

    A model built on your own feature function or network needs it again, as `features`.
    """
    folder = Folder.open(run)
    if folder.job not in ("train", "fit"):
        raise InputError(f"{run} was written by {folder.job}, and holds no model.")
    bundle = read(folder.path, MODEL, files.read_bundle)
    if bundle.data.get("diverged"):
        warnings.warn(f"The weights in {run} diverged, so its values mean nothing.", stacklevel=2)
    kind = str(bundle.data.get("kind"))
    if kind == "log":
        from valuefn.models.log_model import LogModel

        return LogModel.open(bundle, features)
    if kind not in _KINDS:
        raise unknown("kind of model", kind, _KINDS)
    return require(_KINDS[kind], "neural").open_model(bundle, features)
