"""A model reads new rows as it read its own log, whatever they are saved in, and says what is new to it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import valuefn as vf

COLUMNS = {"episode": "id", "time": "at", "state": "stage,urgent,size,@elapsed", "terminal": "done"}
TARGETS = [{"reward": "cost"}, {"time_to_go": "days"}]
DATES = [
    "%Y-%m-%d %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%d %b %Y %H:%M",
    "%Y%m%dT%H%M%SZ",
    "%Y%m%d%H%M",
]
DIALECTS = [(",", ".", "utf-8"), (";", ",", "cp1252"), ("\t", ",", "utf-16"), ("|", ".", "utf-8-sig")]
CONTAINERS = ["csv", "csv.gz", "xlsx", "jsonl", "parquet", "frame", "records", "two files"]


def random_log(rng, rows=120):
    log = pd.DataFrame({"id": np.sort(rng.integers(30, size=rows))})
    log["at"] = pd.Timestamp("2024-01-13") + pd.to_timedelta(np.cumsum(rng.integers(1, 900, rows)), "min")
    log["stage"], log["urgent"] = (
        rng.choice(["Ouvert", "En révision", "Geprüft"], rows),
        rng.random(rows) < 0.4,
    )
    log["size"], log["cost"] = rng.choice([0.1, 2.7, 1250.3, np.nan], rows), rng.normal(size=rows).round(2)
    return log.assign(done=(log.id != log.id.shift(-1)) & (log.id % 4 > 0))


def respelled(log, rng, name):
    """The same log in a container and spellings drawn at random."""

    def pick(options):
        return options[rng.integers(len(options))]

    container, (sep, decimal, encoding) = pick(CONTAINERS), pick(DIALECTS)
    clocks = [
        log["at"].dt.strftime(pick(DATES)),
        (log["at"] - pd.Timestamp(0)) // pd.Timedelta(pick(["1s", "1ms"])),
    ]
    log = log.assign(at=pick([*clocks, log["at"]]), id=log.id.astype(pick([int, float, str])))
    log["stage"] = log.stage.map(pick([str, str.upper, str.lower, " {} ".format]))
    log["done"] = log.done.map(
        pick([bool, int, float, {True: "Yes", False: "No"}.get, {True: "WAHR", False: "FALSCH"}.get])
    )
    log["urgent"] = log.urgent.map(pick([bool, {True: "TRUE", False: "FALSE"}.get]))
    log = log[list(rng.permutation(log.columns))].rename(columns=pick([str, str.upper, str.title]))
    if container in ("frame", "records"):
        return log if container == "frame" else log.to_dict("records")
    path = f"{name}.{container}"
    if container == "xlsx":
        log.to_excel(path, index=False, startrow=pick([0, 2]))
    elif container == "jsonl":
        log.to_json(path, orient="records", lines=True, date_format="iso")
    elif container == "parquet":
        log.to_parquet(path)
    elif container == "two files":
        log[:70].to_csv(f"{name}1.csv", index=False)
        log[50:].to_csv(f"{name}2.csv", index=False)
        return [f"{name}1.csv", f"{name}2.csv"]
    else:
        log.to_csv(path, index=False, sep=sep, decimal=decimal, encoding=encoding)
    return path


@pytest.mark.parametrize("seed", range(30))
def test_a_log_gives_the_same_values_however_it_is_saved(seed):
    rng, target = np.random.default_rng(seed), TARGETS[seed % 2]
    log, options = random_log(rng), {**COLUMNS, **target, "lam": 0.5, "ridge": 1.0}
    expected = vf.fit(log, **options).predict(log)
    vf.fit(respelled(log, rng, "fitted"), **options, out="run")
    values = vf.load("run").predict(respelled(log, rng, "asked"))
    np.testing.assert_allclose(values[:70], expected[:70], 1e-5, 1e-6)
    np.testing.assert_allclose(values[-70:], expected[-70:], 1e-5, 1e-6)


def written(text, name="asked.csv"):
    Path(name).write_text(text)
    return name


def test_the_fits_spelling_settles_what_a_file_leaves_open():
    rows = "".join(
        f"{i};{day}.01.2024;{1 + k}.000;{k},5\n" for i in range(9) for k, day in enumerate((12, 13))
    )
    vf.fit(written(f"episode;at;x;reward\n{rows}"), time="at", state="x,@elapsed", out="run")
    model = vf.load("run")
    assert model.predict(written("episode;at;x\n1;01.02.2024;1.000\n1;02.02.2024;2.000\n")) == pytest.approx(
        [2, 1.5]
    )
    assert model.predict(written("episode,at,x\n1,1/30/2024,1000.0\n1,1/31/2024,2000.0\n")) == pytest.approx(
        [2, 1.5]
    )


def test_a_format_that_was_given_is_remembered():
    log = {"episode": [1, 1], "at": ["2024#001", "2024#003"], "reward": [1, 2]}
    fit = vf.fit(log, time="at", state="@elapsed", dates="%Y#%j")
    assert fit.predict(log) == pytest.approx([3, 2])
    assert fit.predict(log | {"at": ["2025-01-01", "2025-01-03"]}) == pytest.approx([3, 2])


def test_times_in_an_unknown_unit_are_refused():
    log = {"episode": [1, 1], "at": ["2024-01-01", "2024-01-03"], "reward": [1, 2]}
    fit = vf.fit(log, time="at", state="@elapsed")
    with pytest.raises(vf.InputError, match="another unit"):
        fit.predict(log | {"at": [0, 48]})
    assert fit.predict(log | {"at": [0, 2]}, dates="number") == pytest.approx([3, 2])


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        ([0.1, 0.7], np.float32([0.1, 0.7])),
        (np.float32([0.1, 0.7]), ["0.1", "0.7"]),
        ([False, True], [0, 1]),
        ([0, 1], ["false", "TRUE"]),
        (["no", "yes"], [False, True]),
        (["007", "010"], [7.0, 10.0]),
        (["Open", ""], ["OPEN", "NA"]),
        (pd.to_datetime(["2024-01-13", "2024-05-01"]), ["13/01/2024", "01/05/2024"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_values_match_across_types(fitted, asked):
    log = pd.DataFrame({"state": fitted, "reward": [3, 8], "done": True})
    fit = vf.fit(pd.concat([log] * 20), features="table")
    assert fit.predict(pd.DataFrame({"state": asked})) == pytest.approx([3, 8], abs=1e-3)


def test_what_is_new_is_counted_and_shown():
    log = {"kind": ["a", "b"] * 10, "x": range(20), "reward": [1] * 20, "done": [True] * 20}
    vf.fit(log, state="kind,x", out="run")
    asked = written("kind,x\na,3\nc,20\nc,\na,500\nb,-40\nb,1e6\n")
    counts = {"unseen": {"kind": 2}, "new_gaps": {"x": 1}, "out_of_range": {"x": 3}}
    assert vf.load("run").unfamiliar(asked) == counts
    assert counts.items() <= vf.predict("run", asked, "valued.csv").items()
    with pytest.warns(vf.UnfamiliarRows, match="2 rows, kind .* 1 row, x is missing.* 3 rows, x is outside"):
        vf.load("run").predict(asked)


def test_what_is_new_is_counted_for_one_row():
    log = {"kind": ["a", "b"] * 10, "x": range(20), "reward": [1] * 20, "done": [True] * 20}
    model, row = vf.fit(log, state="kind,x").model, {"kind": "c", "x": 500}
    for given in (row, pd.Series(row), ("c", 500)):
        assert model.unfamiliar(given) == {"unseen": {"kind": 1}, "new_gaps": {}, "out_of_range": {"x": 1}}


def test_several_files_are_written_in_order():
    edges = [0, 300_000, 300_005, 500_000, 500_001]
    for number, rows in enumerate(map(np.arange, edges, edges[1:])):
        pd.DataFrame({"row": rows, "state": rows % 3}).to_parquet(f"part{number}.parquet")
    fit = vf.fit({"state": [0, 1, 2], "reward": [0, 1, 2], "done": [1] * 3})
    vf.predict(fit, "part*.parquet", "valued.parquet")
    valued = pd.read_parquet("valued.parquet")
    assert list(valued) == ["row", "state", "value", "value_low", "value_high"]
    np.testing.assert_array_equal(valued.row, np.arange(edges[-1]))
    np.testing.assert_allclose(valued.value, valued.state, atol=1e-6)


def test_a_vector_is_asked_about_and_written_whole():
    x = np.random.default_rng(0).normal(size=(300, 2))
    fit = vf.fit({"obs": x, "reward": x @ [1, 2], "done": np.ones(300)})
    assert fit.predict([(x[0],)]) == fit.predict(x[:1]) == pytest.approx(x[:1] @ [1, 2], abs=0.05)
    vf.predict(fit, {"obs": x[:1]}, "valued.jsonl")
    assert json.loads(Path("valued.jsonl").read_text())["obs"] == x[0].tolist()
