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
                *lines, torn = path.read_bytes().split(b"\n")
                # A run that failed is tried again, since the cause may have been put right.
                found = [(line, files.unsealed(path, line)) for line in lines]
                kept = [(line, trial) for line, trial in found if trial["status"] != "failed"]
                self.trials = {tuple(trial.pop("key")): trial for _, trial in kept}
            if torn or len(kept) < len(lines):
                with files.replacing(path) as scratch:
                    scratch.write_bytes(b"".join(line + b"\n" for line, _ in kept))

    def add(self, trials: dict[Key, Trial]) -> None:
        self.trials |= trials
        if self.writer:
            path = self.writer / RUNS
            with files.writing(path), path.open("a", encoding="utf-8") as file:
                for key, trial in trials.items():
                    file.write(files.sealed({"key": key, **trial}) + "\n")
            if any(trial["status"] != "failed" for trial in trials.values()):
                self.writer.keep()
