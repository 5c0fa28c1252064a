"""A job that overwrites a folder is killed, or fails, at every point at which it changes the disk."""

import errno
import itertools
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import valuefn as vf
from valuefn.store import files, inventory
from valuefn.store.folder import READY, RESULT, Folder, has_draft

WALK = "valuefn/RandomWalk5-v0"
MINE = {"notes.txt": b"notes", "values.png": b"a sketch", ".DS_Store": b"\0", "logs/result.json": b"{}"}
CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.truncate"}
listeners, already_read = [], {}


def audit(event, args):
    if not listeners or not (event in CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))):
        return
    if Path(str(args[0])).absolute().is_relative_to(Path.cwd()):
        listener = listeners.pop()  # it does not hear its own changes
        try:
            listener()
        finally:
            listeners.append(listener)


sys.addaudithook(audit)


@contextmanager
def before_each_change(listener):
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.clear()


def fit(seed, out):
    rng = np.random.default_rng(seed)
    log = {"episode": np.arange(12) // 3, "state": list("abc") * 4, "reward": rng.normal(size=12)}
    log["terminated"] = np.arange(12) % 3 == 2
    vf.fit(log, lam=1, ridge=0, seed=seed, out=out, overwrite=True)


def train(seed, out):
    vf.train(WALK, "td", steps=60, checkpoint_every=40, seed=seed, out=out, overwrite=True)


def sweep(seed, out):
    vf.sweep(WALK, {"alpha": [0.1]}, runs=1, steps=50, workers=1, seed=seed, out=out, overwrite=True)


def contents(path):
    return {str(f.relative_to(path)): f.read_bytes() for f in Path(path).rglob("*") if f.is_file()}


def results(path):
    """All that readers get from a folder, but for timings. Folders with the same bytes are read once."""
    if (key := frozenset(contents(path).items())) not in already_read:
        already_read[key] = read(path)
    return already_read[key]


def read(path):
    folder = Folder.open(path)
    found = [folder.job, folder.settings, files.read_json(folder / RESULT) | {"seconds": 0}]
    if folder.job == "sweep":
        return [*found, (folder / "runs.jsonl").read_text()]
    states = {"state": list("abc")} if folder.job == "fit" else [1, 2, 3]
    return [*found, vf.load(path).predict(states).tolist()]


def killed(job):
    """Copies of the folder, as a kill would leave it just before each change."""
    states = []

    def copy():
        if (state := contents("run")) not in states:
            states.append(state)
            shutil.copytree("run", f"killed{len(states)}")

    shutil.copytree("old", "run")
    with before_each_change(copy):
        job(2, "run")
    return [*(f"killed{k + 1}" for k in range(len(states))), "run"]


def failed(job):
    """Copies of the folder after one change has failed, for each change."""
    for point in itertools.count():
        changes = itertools.count()

        def fail(point=point, changes=changes):
            if next(changes) == point:
                raise OSError(errno.ENOSPC, "No space left on device")

        folder = shutil.copytree("old", f"failed{point}")
        with before_each_change(fail), suppress(vf.InputError):
            job(2, folder)
        yield folder
        if next(changes) <= point:
            return


@pytest.mark.parametrize(
    ("old_job", "job", "mishap"),
    [
        *((job, job, mishap) for job in (fit, train, sweep) for mishap in (killed, failed)),
        (train, fit, killed),
    ],
)
@pytest.mark.slow
def test_a_folder_holds_the_old_results_or_the_new(old_job, job, mishap):
    old_job(1, "old")
    inventory.export(Path("old/report.html"), "the old report")
    for name, content in MINE.items():
        Path("old", name).parent.mkdir(exist_ok=True)
        Path("old", name).write_bytes(content)
    job(2, "new")
    old, new, seen = results("old"), results("new"), set()
    assert old != new
    for folder in mishap(job):
        found = results(folder)
        assert found in (old, new) and MINE.items() <= contents(folder).items()
        names = frozenset(name for name in contents(folder) if "lock" not in name and "partial" not in name)
        if (state := (found == new, Path(folder, READY, RESULT).exists(), names)) in seen:
            continue
        if state[:2] == (True, True) and not any(each[:2] == (True, True) for each in seen):
            assert "data:image/png" in vf.write_report(folder).read_text(encoding="utf-8")
        seen.add(state)
        if (kind := Folder.latest(folder).job) != "fit":
            expected = new if has_draft(Path(folder)) else found
            vf.resume(folder) if kind == "train" else vf.resume_sweep(folder, workers=1)
            assert results(folder) == expected
        job(2, folder)
        assert results(folder) == new and MINE.items() <= contents(folder).items()
        assert contents(folder).keys() == contents("new").keys() | MINE.keys()
    assert {state[:2] for state in seen} == {(False, False), (True, True), (True, False)}


def test_ctrl_c_while_overwriting_keeps_the_old_model_and_the_new_work():
    def press(plan, totals, history):
        if totals.steps > 100:
            raise KeyboardInterrupt

    train(1, "run")
    old = results("run")
    with pytest.raises(vf.Interrupted):
        vf.train(WALK, "td", steps=5000, out="run", overwrite=True, watch=press)
    assert results("run") == old
    vf.resume("run")
    vf.train(WALK, "td", steps=5000, out="whole")
    assert results("run") == results("whole")
