"""Signatures that tell this user's run folders from other people's."""

import hmac
import json
import os
import secrets
from contextlib import suppress
from typing import Any

import platformdirs

from valuefn.errors import InputError
from valuefn.store import files


def signature(settings: dict[str, Any]) -> str | None:
    """An HMAC of the settings under the user's private key, or None if there is nowhere to keep a key."""
    kept = platformdirs.user_data_path("valuefn", appauthor=False) / "key"  # only the user writes there
    path = kept if os.path.exists(kept) else platformdirs.user_cache_path("valuefn") / "key"  # noqa: PTH110
    with suppress(InputError, OSError):
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_text(files.NewFile(path), secrets.token_hex())
            path.chmod(0o600)
    with suppress(OSError):
        if key := path.read_bytes():
            return hmac.new(key, json.dumps(files.to_strict_json(settings)).encode(), "sha256").hexdigest()
    return None
