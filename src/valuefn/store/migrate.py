"""Stored files of earlier formats, as the present one has them."""

from valuefn.core.bundle import Bundle
from valuefn.store.migrate_fits import migrate_fit


def migrated(bundle: Bundle, version: int) -> Bundle:
    if version == 1 and bundle.data.get("kind") in ("log", "neural-log", "policy"):
        return migrate_fit(bundle)
    return bundle
