"""What Windows and macOS are known to do, simulated."""

import os
import queue
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from toys import ENVIRONMENT, command

import valuefn as vf
from valuefn.cli.commands.train import _free_folder
from valuefn.parallel import pool as cluster

WALK = "valuefn/RandomWalk5-v0"


@pytest.fixture
def held_open(monkeypatch):
    """Paths that another program has open, each for so many attempts to replace or delete it."""
    held = {}

    def guard(original):
        def guarded(*paths, **options):
            if held.get(name := Path(paths[-1]).as_posix(), 0) > 0:
                held[name] -= 1
                raise PermissionError(13, "The file is being used by another process")
            return original(*paths, **options)

        return guarded

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, guard(getattr(os, name)))
    return held


def test_a_run_goes_on_while_its_curve_is_open_in_excel(held_open):
    vf.train(WALK, steps=100, out="run")
    held_open["run/curve.csv"] = 10**6
    with pytest.warns(UserWarning, match="curve.csv.*has it open"):
        assert vf.resume("run", steps=300, checkpoint_every=200).status == "finished"
    with pytest.warns(UserWarning, match="curve.csv.*has it open"):
        vf.train(WALK, steps=400, out="run", overwrite=True)
    held_open.clear()
    assert vf.resume("run").steps == 400
    assert Path("run/curve.csv").read_text().splitlines()[-1].startswith("400,")


def test_a_virus_scanner_or_a_reader_stops_no_run(held_open):
    held_open |= {"run/model.safetensors": 2, "run/result.json": 4}
    with pytest.warns(UserWarning, match="result.json.*goes on") as warned:
        assert vf.train(WALK, steps=300, checkpoint_every=200, out="run").status == "finished"
    assert len(warned) == 1


def test_what_file_browsers_leave_in_a_folder_is_no_obstacle():
    litter = [Path("run", name) for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._settings.json")]
    Path("run").mkdir()
    for path in litter:
        path.write_bytes(b"\0\5")
    vf.train(WALK, steps=50, out="run")
    vf.sweep(WALK, {}, runs=1, steps=50, workers=1, out="run", overwrite=True)
    assert all(path.read_bytes() == b"\0\5" for path in litter)


def test_a_name_that_differs_only_in_case_is_the_same_file(monkeypatch):
    original = os.stat

    def ignoring_case(path, **options):
        return original("run/Curve.CSV" if str(path) == "run/curve.csv" else path, **options)

    Path("run").mkdir()
    Path("run/Curve.CSV").write_text("mine")
    monkeypatch.setattr(os, "stat", ignoring_case)
    with pytest.raises(vf.InputError, match=r"curve\.csv was not written by"):
        vf.train(WALK, steps=50, out="run", overwrite=True)


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("ALE/Pong-v5", "Pong-v5"),
        ("plant:Plant-v0", "Plant-v0"),
        (r"C:\mdps\Aux.JSON", "run-Aux"),
        ("com1.npz", "run-com1"),
        ('what?*"<now>. .json', "what-now-"),
    ],
)
def test_a_default_folder_has_a_name_that_windows_allows(env, name):
    assert _free_folder(env) == Path("runs", name)


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "cp932"])
def test_output_is_spelled_out_in_a_legacy_code_page(encoding):
    environment = ENVIRONMENT | {"PYTHONIOENCODING": encoding}
    text = subprocess.check_output(command("train", "--help"), env=environment).decode(encoding)
    assert ("λ: 0" if encoding == "cp932" else "lambda: 0") in text


def test_the_commands_need_nothing_that_only_unix_has():
    program = (
        "import os, signal, sys, filelock, psutil; sys.modules.update(fcntl=None, resource=None); "
        "del os.fork, os.chown, signal.SIGKILL, signal.SIGALRM; from valuefn.cli.app import main; main()"
    )
    line = [sys.executable, "-c", program, "train", WALK, "--steps", "50", "--out", "größe 値", "--overwrite"]
    vf.train(WALK, steps=20, out="größe 値")
    subprocess.run(line, env=ENVIRONMENT | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert vf.resume("größe 値").steps == 50


def test_workers_start_afresh_share_the_gpu_and_are_never_awaited_blindly(monkeypatch):
    class Timed(queue.SimpleQueue):
        def get(self, block=True, timeout=None):
            assert timeout is not None, "Windows would not notice Ctrl-C"
            return super().get(block, timeout)

    def look(shared, task):
        return os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], "pytest" in sys.modules

    monkeypatch.setattr(cluster, "queue", SimpleNamespace(SimpleQueue=Timed, Empty=queue.Empty))
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    with cluster.open_pool(2) as pool:
        assert dict(pool.map(look, None, [0])) == {0: ("false", False)}
