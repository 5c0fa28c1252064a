"""Run folders that earlier versions wrote must open whole, and damaged ones must be refused."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toys import SHOP, Beacon, own_features

import valuefn as vf
from valuefn.store.migrate import FORMAT

STORED = sorted(path.parent for path in Path(__file__).parents[1].glob("stored/*/*/settings.json"))
NEWEST = STORED[-1].parent
VERSION = re.compile(rb'"format": ?"?(\d)')


def contents():
    return {path.name: path.read_bytes() for path in Path("run").iterdir()}


@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_folder_gives_what_it_gave(folder):
    shutil.copytree(folder, "run")
    expected = json.loads((folder.parent / "expected.json").read_text())[folder.name]
    features = own_features(folder.name)
    assert "data:image/png" in vf.write_report("run").read_text(encoding="utf-8")
    if "values" in expected:
        model = vf.load("run", features=features)
        np.testing.assert_allclose(model.predict(expected["states"]), expected["values"], 1e-4, 1e-6)
    if "actions" in expected:
        model.reset()
        assert [np.asarray(model.act(state)).tolist() for state in expected["states"]] == expected["actions"]
    if "intervals" in expected:
        np.testing.assert_allclose(model.intervals(expected["states"]), expected["intervals"], 1e-4, 1e-5)
    if "quantiles" in expected:
        np.testing.assert_allclose(model.quantiles(expected["states"]), expected["quantiles"], 1e-4, 1e-5)
    if running := expected.get("running"):
        values = [*model.predict(running["rows"]), *model.predict(running["rows"], as_of=running["as_of"])]
        assert values == pytest.approx(running["values"])
    for key, options in (("answers", {}), ("open", {"as_of": expected.get("as_of")})):
        if then := expected.get(key):
            now = vf.predict("run", pd.DataFrame(expected["rows"]), **options)[then["columns"]]
            np.testing.assert_allclose(now, np.array(then["data"], float).reshape(now.shape), 1e-4, 1e-6)
    if "resumed" in expected:
        env = {"cnn": Beacon, "simulator": SHOP}.get(folder.name.partition("-")[0])
        model = vf.resume("run", steps=expected["steps"], features=features, env=env).model
        values = model.predict(expected["states"])
        np.testing.assert_allclose(values, expected["resumed"], 1e-3, 1e-4)
    if "means" in expected:
        study = vf.resume_sweep("run", workers=1, progress=lambda *_: pytest.fail("a run was made again"))
        assert [setting.mean for setting in study.settings] == pytest.approx(expected["means"])
    if "resumed" in expected or "means" in expected:
        stated = {version for data in contents().values() for version in VERSION.findall(data)}
        assert stated == {str(FORMAT).encode()}


def altered(data):
    """One digit of the last number in the text is another, or one bit of the last array."""
    at = data.rindex(b"0", 0, data.rindex(b'"checksum"')) if data.startswith(b"{") else len(data) - 9
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def newer(data):
    return VERSION.sub(lambda found: found[0][:-1] + b"9", data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: b"", "damaged"),
        (altered, "altered"),
        (newer, "newer"),
    ],
)
@pytest.mark.parametrize(
    ("folder", "name", "opening"),
    [
        ("sarsa", "checkpoint.safetensors", vf.resume),
        ("sarsa", "model.safetensors", vf.load),
        ("sarsa", "settings.json", vf.resume),
        ("sarsa", "result.json", vf.write_report),
        ("dqn", "checkpoint.safetensors", vf.resume),
        ("fit", "model.safetensors", vf.load),
        ("analyze", "result.json", vf.write_report),
        ("sweep", "settings.json", vf.resume_sweep),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(folder, name, opening, damage, message):
    path = shutil.copytree(NEWEST / folder, Path("run")) / name
    path.write_bytes(damage(path.read_bytes()))
    before = contents()
    with pytest.raises(vf.InputError, match=f"{name}.*{message}"):
        opening("run")
    assert contents() == before


def test_an_altered_run_of_a_study_is_refused():
    path = shutil.copytree(NEWEST / "sweep", Path("run")) / "runs.jsonl"
    path.write_bytes(altered(path.read_bytes()))
    with pytest.raises(vf.InputError, match=r"runs\.jsonl.*altered"):
        vf.resume_sweep("run", workers=1)


def test_line_endings_do_not_count_as_damage():
    path = shutil.copytree(NEWEST / "sarsa", Path("run")) / "settings.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert vf.load("run").control
