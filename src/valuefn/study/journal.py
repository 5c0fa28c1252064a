"""The finished runs of a study, one JSON line each, so that a killed study loses only those under way."""

import os

from valuefn.store import files
from valuefn.store.folder import RUNS
from valuefn.store.writer import Writer
from valuefn.study.trials import Trial

Key = tuple[int, str, int]
"""A setting's position in the grid, the stream of seeds, and the run's number in it."""


class Journal:
    def __init__(self, writer: Writer | None) -> None:
        self.writer, self.trials = writer, dict[Key, Trial]()
        if writer and os.path.lexists(path := writer / RUNS):
            with files.reading(path):
                stored = path.read_bytes()
                found = [files.unsealed(path, line) for line in stored.split(b"\n")[:-1]]  # less a torn one
                # A run that failed is tried again, since the cause may have been put right.
                self.trials = {tuple(each.pop("key")): each for each in found if each["status"] != "failed"}
            if (kept := _lines(self.trials)) != stored:
                with files.replacing(path) as scratch:
                    scratch.write_bytes(kept)

    def add(self, trials: dict[Key, Trial]) -> None:
        self.trials |= trials
        if self.writer:
            path = self.writer / RUNS
            with files.writing(path), path.open("ab") as file:
                file.write(_lines(trials))
            if any(trial["status"] != "failed" for trial in trials.values()):
                self.writer.keep()


def _lines(trials: dict[Key, Trial]) -> bytes:
    return "".join(files.sealed({"key": key, **trial}) + "\n" for key, trial in trials.items()).encode()
