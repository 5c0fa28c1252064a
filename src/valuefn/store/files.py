"""Files that are written whole or not at all, carry a format version, and run no code when opened."""

import json
import math
import os
import stat
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from valuefn.core.arrays import Arrays
from valuefn.core.bundle import Bundle
from valuefn.errors import InputError
from valuefn.store.migrate import FORMAT, migrated

FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r])"
"""How a cell begins that a spreadsheet would run. A quote before it keeps it text."""
_LOCK_SECONDS = 5.0
_RETRY_SECONDS = (0.01, 0.04, 0.15)
"""On Windows, a reader or a virus scanner blocks a file's replacement for the moment that it has it open."""


class InUse(InputError):
    """A file cannot be replaced while another program has it open, as on Windows."""


class NewFile(type(Path())):  # type: ignore[misc]
    """A path that was free when it was claimed, and may be written only if it still is."""


def claim_file(path: str | Path, overwrite: bool, inputs: Sequence[Path] = ()) -> Path:
    """The path for `replacing`, after checking, before any work is done, that it may be written."""
    path = Path(path) if overwrite else NewFile(path)
    with writing(path):
        check_not_input(path, inputs)
    _check_claim(path)
    make_folder(path.parent)
    return path


def check_not_input(path: Path, inputs: Sequence[Path]) -> None:
    if is_among(path, inputs):
        raise InputError(f"{path} is this job's input. Choose another --out.")


def is_among(path: Path, others: Sequence[Path]) -> bool:
    """Whether a file is one of these, under any name."""
    return path.exists() and any(each.exists() and path.samefile(each) for each in others)


def _check_claim(path: Path) -> None:
    with writing(path):
        if path.exists() and not path.is_file():
            kind = "folder" if path.is_dir() else "device"
            raise InputError(f"{path} is a {kind}. Give the name of a file.")
        if path.exists() and isinstance(path, NewFile):
            raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which then takes the place and the permissions of `path` in one step."""
    scratch = Path(path.parent, f".partial-{path.name}")
    with locked(Path(f"{scratch}.lock"), path, _LOCK_SECONDS), writing(path):
        _check_claim(path)
        try:
            scratch.unlink(missing_ok=True)
            scratch.touch()
            mode = stat.S_IMODE((path if path.exists() else scratch).stat().st_mode) | stat.S_IWUSR
            scratch.chmod(mode)
            yield scratch
            scratch.chmod(mode)  # some libraries make the file anew
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            move(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def locked(lock: Path, guarded: Path, wait: float = 0.0) -> Iterator[None]:
    """Hold the lock file of `guarded`, or refuse after `wait` seconds. A killed process holds nothing."""
    import filelock  # it takes 0.1 s, which readers are spared

    holder = filelock.FileLock(lock)
    try:
        holder.acquire(timeout=wait)
    except filelock.Timeout:
        raise InputError(
            f"Another job is writing {guarded}. Wait until it ends, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {guarded}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        # Removed while held, so nobody else's lock goes with it. On Windows, the release removes it.
        with suppress(OSError):
            lock.unlink()
        holder.release()


def move(source: Path, target: Path) -> None:
    """Rename `source`, which takes on the permissions of any file that it replaces."""
    if target.exists():
        old = target.stat()
        if (old.st_uid, old.st_gid) != (source.stat().st_uid, source.stat().st_gid):
            with suppress(PermissionError):  # only members may give a file to a group, and root to a user
                os.chown(source, -1, old.st_gid)
                os.chown(source, old.st_uid, -1)
        source.chmod(stat.S_IMODE(old.st_mode))
    for pause in _RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    raise InUse(f"Cannot replace {target}: it is read-only, or another program has it open.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failure to write."""
    try:
        yield
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or error}. What was saved earlier is "
            "intact. Check that the folder exists, can be written and has free space."
        ) from error


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}. Choose another --out.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def to_strict_json(value: Any) -> Any:
    """The same data in plain types, with null for the numbers that JSON cannot spell."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def write_json(path: Path, data: dict[str, Any]) -> None:
    write_text(path, json_text(data))


def json_text(data: dict[str, Any]) -> str:
    return sealed(to_strict_json(data), indent=1) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return unsealed(path, path.read_bytes())


def sealed(data: dict[str, Any], indent: int | None = None) -> str:
    """JSON with the format version and a checksum, which spacing and line endings do not affect."""
    return json.dumps({"format": FORMAT, **data, "checksum": _checksum(json.dumps(data), {})}, indent=indent)


def unsealed(path: Path, text: bytes) -> dict[str, Any]:
    """The data that `sealed` was given, which is the same in every format. Call it while `reading`."""
    data = dict(json.loads(text))
    _check_format(path, data.pop("format"))
    _verify(data.pop("checksum"), json.dumps(data), {})
    return data


def write_bundle(path: Path, bundle: Bundle) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in bundle.arrays.items()}
    text = json.dumps(bundle.data)
    header = {"format": str(FORMAT), "data": text, "checksum": _checksum(text, arrays)}
    with replacing(path) as scratch:
        safetensors.numpy.save_file(arrays, scratch, header)


def read_bundle(path: Path) -> Bundle:
    with reading(path), safetensors.safe_open(path, "numpy") as file:
        header = file.metadata()
        _check_format(path, version := int(header["format"]))
        names = file.keys()
        bundle = Bundle(json.loads(header["data"]), {name: file.get_tensor(name) for name in names})
        _verify(header["checksum"], header["data"], bundle.arrays)
        return migrated(bundle, version, lambda: read_bundle(path.with_stem("model")))


def _verify(checksum: str, text: str, arrays: Arrays) -> None:
    if checksum != _checksum(text, arrays):
        raise ValueError("it was altered: its checksum does not match")


def _checksum(text: str, arrays: Arrays) -> str:
    total = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer valuefn. Upgrade valuefn to open it.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Explain a failure to read."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing.") from error
    except KeyError as error:
        raise InputError(f"{path} is damaged (it has no {error}). Restore it from a copy.") from error
    except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
