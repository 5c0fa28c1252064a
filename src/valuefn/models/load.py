"""`load`: the model in a run folder."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from valuefn.errors import InputError, unknown
from valuefn.store import files
from valuefn.store.folder import MODEL, Folder, read

if TYPE_CHECKING:
    from valuefn.models.env_model import EnvModel
    from valuefn.models.log_model import LogModel


def load(run: str | Path, *, features: Any = None, trust: bool = False) -> "EnvModel | LogModel":
    """Open the model that `train` or `fit` wrote.

    A model built on your own feature function or network needs it again, as `features`. The only code that
    a folder can name is the module of a custom head, and someone else's imports it only with `trust`.
    """
    folder = Folder.open(run)
    if folder.job not in ("train", "fit"):
        raise InputError(f"{run} was written by {folder.job}, and holds no model.")
    bundle = read(folder.path, MODEL, files.read_bundle)
    if bundle.data.get("diverged"):
        warnings.warn(f"The weights in {run} diverged, so its values mean nothing.", stacklevel=2)
    kind = str(bundle.data.get("kind"))
    if kind == "log":  # each kind's imports take a while, and the other has no use for them
        from valuefn.models.log_model import LogModel

        return LogModel.open(bundle, features)
    if kind == "env":
        from valuefn.methods.parts.base import Unimported
        from valuefn.methods.parts.heads import Head
        from valuefn.models.env_model import EnvModel

        head = Head.read((folder.settings.get("method") or {}).get("head") or "mean")
        if isinstance(head, Unimported):
            folder.check_trusted([head.name], trust)
            head.imported()
        return EnvModel.open(bundle, features)
    raise unknown("kind of model", kind, ("env", "log"))


def model_of(run: Any, features: Any = None, trust: bool = False) -> Any:
    """The model of a run folder or of what `fit` or `train` returned, or the model itself."""
    return (
        load(run, features=features, trust=trust)
        if isinstance(run, str | Path)
        else getattr(run, "model", run)
    )
