"""Someone else's folder imports nothing until the user says so."""

import sys
from pathlib import Path

import platformdirs
import pytest
from toys import valuefn

import valuefn as vf
from valuefn.store import files
from valuefn.training.given import code_named

WALK = "valuefn/RandomWalk5-v0"
STUDY = {"runs": 1, "steps": 50, "workers": 1, "out": "run"}


@pytest.fixture(autouse=True)
def become(in_empty_folder, monkeypatch):
    """Change the user, and forget that the module was imported."""
    Path("theirs.py").write_text("def left(state):\n    return 0\n")
    monkeypatch.syspath_prepend(Path.cwd())

    def become(user):
        for name in ("user_data_path", "user_cache_path"):
            monkeypatch.setattr(platformdirs, name, lambda *_, **__: Path(user).resolve())
        sys.modules.pop("theirs", None)

    become("author")
    return become


def resume_study(run, **trust):
    return vf.resume_sweep(run, workers=1, **trust)


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda: vf.train("theirs:FrozenLake-v1", steps=50, out="run"), vf.evaluate),
        (lambda: vf.train("theirs:FrozenLake-v1", steps=50, out="run"), vf.resume),
        (lambda: vf.train(WALK, policy="theirs:left", steps=50, out="run"), vf.resume),
        (
            lambda: vf.train(WALK, policy="theirs:left", behaviour="theirs:left", steps=50, out="run"),
            vf.resume,
        ),
        (lambda: vf.sweep("theirs:FrozenLake-v1", {}, **STUDY), resume_study),
    ],
)
def test_only_its_author_may_import_what_a_folder_names_unasked(become, make, use):
    make()
    use("run")
    become("reader")
    with pytest.raises(vf.InputError, match=r"theirs:.*--trust"):
        use("run")
    assert "theirs" not in sys.modules
    use("run", trust=True)
    assert "theirs" in sys.modules


def test_reading_a_strangers_folder_imports_nothing_and_signs_nothing(become):
    vf.train("theirs:FrozenLake-v1", steps=50, out="run")
    become("reader")
    vf.record("FrozenLake-v1", "log.csv", policy="run", episodes=2)
    vf.predict("run", "log.csv", "values.csv")
    vf.write_report("run")
    vf.resume("run", steps=60, env="FrozenLake-v1")
    with pytest.raises(vf.InputError, match="--trust"):
        vf.evaluate("run")
    assert "theirs" not in sys.modules
    valuefn("evaluate", "run", "--episodes", 1, "--trust")
    valuefn("resume", "run", "--trust")


@pytest.mark.parametrize(
    "edit",
    [
        {"problem": "theirs:FrozenLake-v1"},
        {"settings": {"behaviour": "theirs:left"}},
        {"vary": {" policy": "uniform,theirs:left"}},
    ],
)
def test_a_signature_does_not_outlive_an_edit(edit):
    vf.sweep(WALK, {}, **STUDY)
    stored = files.read_json(Path("run/settings.json"))
    files.write_json(Path("run/settings.json"), stored | {"settings": stored["settings"] | edit})
    with pytest.raises(vf.InputError, match="--trust"):
        resume_study("run")
    assert "theirs" not in sys.modules


def test_a_path_on_windows_is_not_a_module():
    assert code_named([r"C:\mdps\repair.JSON", "a:B-v0"], [r"C:\policy.npz", "uniform"]) == ["a:B-v0"]
