"""Writing a run folder: one job at a time, whose results replace the old ones only once they are whole.

They grow in a draft, which one rename makes the folder's results. Its files are then moved up. If that is cut
short, readers still find them, and the next writer finishes it.
"""

import functools
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from valuefn.errors import InputError
from valuefn.store import files, inventory, trust
from valuefn.store.folder import DRAFT, READY, RESUMABLE, SETTINGS, Folder, has_draft, path_of

_LOCK = ".valuefn-lock"
_LIBRARIES = ("numpy", "scipy", "numba", "gymnasium", "duckdb", "jax", "optax", "equinox", "ale_py")
_version = functools.cache(metadata.version)


class Writer:
    """The holder of a run folder's lock. `writer / MODEL` is where to write that file."""

    def __init__(self, path: Path) -> None:
        self.path = self.place = path
        self.job = ""
        self.inputs: Sequence[Path] = ()
        self._started = False

    def claim(
        self, job: str, overwrite: bool, exports: Sequence[str] = (), inputs: Sequence[Path] = ()
    ) -> None:
        """Check, before any work is done, that a new job may write its records and these exports.

        The files that it reads, its `inputs`, are never replaced, even if they were the folder's own.
        """
        self.job, self.inputs = job, inputs
        self._check_free([*inventory.records(self.path), *inventory.RECORDS[job], *exports])
        if not overwrite and inventory.records(self.path):
            raise InputError(f"{self.path} already holds results. Choose another --out, or pass --overwrite.")

    def draft(self, settings: dict[str, Any], **more: Any) -> None:
        """Begin the job's results, out of sight until `publish`."""
        self.place = self.path / DRAFT
        with files.writing(self.path):
            _discard(self.place)
            self.place.mkdir()
        versions = {name: _version(name) for name in ("valuefn", *_LIBRARIES) if name in sys.modules}
        stored = {"job": self.job, "settings": settings, "versions": versions, **more}
        files.write_json(self / SETTINGS, stored | {"signature": trust.signature(settings)})

    def start(self, settings: dict[str, Any], first: Callable[[], None] | None = None, **more: Any) -> None:
        """Begin a long job. With no results to lose, it is written in plain sight, once `first` is done."""
        self.draft(settings, **more)
        if first:
            first()
        self._started = True
        if not inventory.records(self.path):
            self.publish()

    def reopen(self, folder: Folder, settings: dict[str, Any], **more: Any) -> None:
        """Go on with a stored job under these settings, which are from now on in the present format."""
        self.job, self.place = folder.job, folder.path
        if settings != folder.settings:
            more |= {"settings": settings, "signature": trust.signature(settings) if folder.is_mine else None}
        text = files.json_text(files.read_json(self / SETTINGS) | more)
        if text != (self / SETTINGS).read_text(encoding="utf-8"):
            files.write_text(self / SETTINGS, text)

    def amend(self, changes: dict[str, Any]) -> None:
        """Change some of the stored settings."""
        folder = Folder.open(self.place)
        self.reopen(folder, folder.settings | changes)

    def keep(self) -> None:
        """Work has been saved: if the job stops now, its draft stays, and `resume` goes on with it."""
        if self.place != self.path:
            with files.writing(self.path):
                (self / RESUMABLE).touch()

    def abandon(self) -> None:
        """Remove all that this job has written. Older results that it was to overwrite stay."""
        with files.writing(self.path):
            if self.place != self.path:
                _discard(self.place)
            elif self._started:
                for name in inventory.exports(self.path):
                    inventory.withdraw(self.path / name)
                for name in inventory.RECORDS[self.job]:
                    (self.path / name).unlink(missing_ok=True)
        self.place, self._started = self.path, False

    def publish(self) -> None:
        """Make the draft the folder's results."""
        if self.place != self.path:
            self._check_free(inventory.RECORDS[self.job])
            with files.writing(self.path):
                inventory.relist(self.path, but=filter(self._is_input, inventory.exports(self.path)))
                files.move(self.place, self.path / READY)
            self.place = self.path
            _move_up(self.path)

    def __truediv__(self, name: str) -> Path:
        return self.place / name

    def _check_free(self, names: Sequence[str]) -> None:
        with files.writing(self.path):
            own = {*inventory.records(self.path), *inventory.exports(self.path)}
            for name in names:
                files.check_not_input(self.path / name, self.inputs)
                if (self.path / name).exists() and name not in own:
                    raise inventory.NotOurs(self.path / name)

    def _is_input(self, name: str) -> bool:
        return files.is_among(self.path / name, self.inputs)


def writing(out: str | Path | None) -> AbstractContextManager[Writer | None]:
    """The folder's one writer, or None if there is no `out`."""
    return nullcontext() if out is None else _writer(Path(out))


@contextmanager
def resuming(run: Any, job: str) -> Iterator[tuple[Writer, Folder]]:
    """The folder's one writer, and the stored job to go on with."""
    Folder.latest(run)  # before any folder is made
    with _writer(path_of(run)) as writer:
        folder = Folder.latest(run)
        if folder.job != job:
            raise InputError(f"{writer.path} was written by {folder.job}, so it cannot be resumed as {job}.")
        yield writer, folder


@contextmanager
def _writer(path: Path) -> Iterator[Writer]:
    """A job that stores nothing leaves no trace."""
    with files.writing(path):
        made = [folder for folder in (path, *path.parents) if not folder.exists()]
    files.make_folder(path)
    try:
        with files.locked(path / _LOCK, path):
            if (path / DRAFT).is_symlink() or (path / READY).is_symlink():
                raise InputError(f"{path} has a link in place of {DRAFT} or {READY}. Remove the link.")
            _move_up(path)
            try:
                yield Writer(path)
            finally:
                if not has_draft(path):
                    shutil.rmtree(path / DRAFT, ignore_errors=True)
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _move_up(path: Path) -> None:
    """Put a whole draft's files in the place of the old ones. Every step can be taken twice."""
    ready = path / READY
    try:
        if new := inventory.records(ready):
            fresh = inventory.exports(ready)
            for name in inventory.exports(path).keys() - fresh.keys():
                inventory.withdraw(path / name)
            for name in fresh:
                inventory.offer(path / name, (ready / name).read_bytes())
            for name in set(inventory.records(path)) - set(new):
                (path / name).unlink(missing_ok=True)
            for name in new:  # the settings are last, and until then say which job the old files are of
                if (ready / name).exists():
                    files.move(ready / name, path / name)
        _discard(ready)
    except (OSError, InputError) as error:
        raise InputError(
            f"The new results are whole, and {path} opens with them, but some of their files are still in "
            f"{ready}. The next job that writes there moves them up. The cause: {error}"
        ) from error


def _discard(draft: Path) -> None:
    if draft.exists():
        (draft / RESUMABLE).unlink(missing_ok=True)
        shutil.rmtree(draft)
