"""Stored files of earlier formats, as the present one has them. No other reader knows of earlier formats."""

from collections.abc import Callable

from valuefn.core.bundle import Bundle
from valuefn.store.migrate_fits import migrate_fit
from valuefn.store.migrate_linear import migrate_linear
from valuefn.store.migrate_neural import migrate_neural

FORMAT = 2


def migrated(bundle: Bundle, version: int, model: Callable[[], Bundle]) -> Bundle:
    """What a file of this version holds, in the present format. A JSON file is a bundle with no arrays.

    `model` reads the model beside it, which some checkpoints need.
    """
    return _from_first(bundle, model) if version == 1 else bundle


def _from_first(old: Bundle, model: Callable[[], Bundle]) -> Bundle:
    """Format 2 from format 1. Only models, which have a `kind`, and checkpoints differ."""
    kind = old.data.get("kind")
    if "trainer" in old.data:
        kind = "neural" if "learner" in old.data["trainer"] else "linear"
    if kind in ("log", "neural-log", "policy"):
        return migrate_fit(old)
    if kind == "linear":
        return migrate_linear(old, model)
    return migrate_neural(old) if kind == "neural" else old
