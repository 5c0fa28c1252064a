"""Numba's disk cache, made never to serve stale or damaged code. See `valuefn.compiled`.

Numba notices changes only in the file that defines a kernel, so our folder is named after all the source.
"""

import functools
import hashlib
import os
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import FunctionCache, IndexDataCacheFile


def enable_caching(dispatcher: Any) -> None:
    """Keep this compiled function on disk, if anything can be written."""
    if folder := _folder():
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher._cache = FunctionCache(dispatcher.py_func)
        finally:
            numba.config.CACHE_DIR = theirs
        dispatcher._cache._cache_file.__class__ = _CheckedFile


class _CheckedFile(IndexDataCacheFile):
    """An entry that is damaged, or is another key's, is a miss: it is compiled again and replaced."""

    def save(self, key: Any, data: Any) -> None:
        entry = self._dump((key, data))
        with suppress(OSError):  # a full disk only costs the next process its compile time
            super().save(key, (zlib.crc32(entry), entry))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            checksum, entry = super().load(key)
            if checksum == zlib.crc32(entry):
                # Two processes that save at once may give one file to different keys.
                stored_key, data = pickle.loads(entry)
                return data if stored_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


@functools.cache
def _folder() -> Path | None:
    """Where this exact source keeps its machine code, or None if nothing can be written."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("valuefn")
    folder = Path(root, digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None
