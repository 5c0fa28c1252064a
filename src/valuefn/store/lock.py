"""One writer at a time, across threads and processes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from valuefn.errors import InputError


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
