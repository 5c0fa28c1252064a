"""Typed sources keep their types."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from toys import ENVIRONMENT, visits_of

import valuefn as vf
from valuefn import InputError
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.typed import as_arrow


def rows(log, spelling=None, **columns):
    read = visits_of(read_log(log, Columns(**columns), Spelling(**spelling or {})))
    return [(*state, reward) for episode in read for state, reward, _ in episode]


def cells_of(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def workbook(frame):
    book = openpyxl.Workbook()
    for row in [list(frame.columns), *zip(*cells_of(frame).values(), strict=True)]:
        book.active.append(row)
    book.save("log.xlsx")
    return "log.xlsx"


def event_log(frame, encoding="utf-8"):
    """XES has no durations, so a span is given in hours."""

    def attribute(key, cell):
        tags = {str: "string", int: "int", float: "float", bool: "boolean", pd.Timestamp: "date"}
        cell = cell / timedelta(hours=1) if isinstance(cell, timedelta) else cell
        text = cell.isoformat() if isinstance(cell, datetime) else cell
        return "" if cell is None else f'<{tags[type(cell)]} key="{key}" value="{text}"/>'

    cells = cells_of(frame)
    events = ("".join(map(attribute, cells, row)) for row in zip(*cells.values(), strict=True))
    traces = "".join(f"<trace><event>{event}</event></trace>" for event in events)
    text = f'<?xml version="1.0" encoding="{encoding}"?><log>{traces}</log>'
    Path("log.xes").write_bytes(text.encode(encoding))
    return "log.xes"


def containers(frame, rng):
    frame.to_parquet("log.parquet")
    frame.to_feather("log.arrow")
    arrays = {name: column.to_numpy(str if name == "desk" else None) for name, column in frame.items()}
    arrays["at"] = arrays["at"].astype(f"M8[{rng.choice(['h', 'm', '15m', 's', 'ns'])}]")
    arrays["span"] = arrays["span"].astype(f"m8[{rng.choice(['m', 's', 'ms'])}]")
    arrays["paid"] = arrays["paid"].astype(">f8")
    np.savez("log.npz", **arrays)
    records = np.rec.fromarrays([*arrays.values()], names=[*arrays])
    frames = [frame.astype(object), frame.convert_dtypes(), pl.from_pandas(frame), pa.table(frame)]
    files = ["log.parquet", "log.arrow", "log.npz", workbook(frame), event_log(frame)]
    return [*frames, *files, arrays, records, cells_of(frame), frame.to_dict("records")]


def random_log(rng, count=150):
    """Each column has values that would mean something else as text."""
    gaps = np.where(rng.random(count) < 0.1, np.nan, 1)
    columns = {
        "id": rng.permutation(np.arange(count) // 3) + rng.choice([0, 10**14]),
        "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(5000)[:count], "h"),
        "span": pd.to_timedelta(rng.integers(1, rng.choice([90, 300]), count) * 15, "min"),
        "desk": rng.choice(["10", "20", "30"] if rng.random() < 0.5 else ["a", "é", "07"], count),
        "urgent": rng.random(count) < 0.5,
        "size": rng.integers(1000, 9999, count) / rng.choice([1, 1000]) * gaps,
        "paid": rng.integers(1000, 9999, count) / 1000,
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("seed", range(3))
def test_one_log_gives_one_fit_from_every_typed_container(seed):
    rng = np.random.default_rng(seed)
    frame = random_log(rng)
    question = [
        {"episode": "id", "time": "at", "reward": "paid", "horizon": "30days"},
        {"episode": "id", "time": "at", "time_to_go": "days"},
        {"episode": "paid,id", "duration": "span", "time_to_go": "hours"},
    ][seed % 3]
    first, *others = (
        vf.fit(log, "mc", state="desk,urgent,size", **question) for log in [frame, *containers(frame, rng)]
    )
    assert first.categories.keys() == {"desk", "urgent"}
    for fit in others:
        assert fit.model.variables == first.model.variables
        np.testing.assert_allclose(fit.predict(frame), first.predict(frame), rtol=1e-6)


def test_a_duration_in_parquet_keeps_its_unit():
    Path("desk=a").mkdir()
    pd.DataFrame({"span": pd.to_timedelta([2, 30], "h")}).to_parquet("desk=a/log.parquet")
    assert rows("desk=a", state="desk", duration="span", time_to_go="hours") == [("a", 2), ("a", 30)]


@pytest.mark.parametrize("freq", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s"])
def test_periods_have_the_names_and_the_starts_that_pandas_gives(freq):
    periods = pd.Series([*pd.period_range("1969-12-28", periods=9, freq=freq), None])
    names, starts = as_arrow(periods)
    assert names.to_pylist() == [*map(str, periods[:-1]), None]
    assert starts.to_pylist() == [*periods[:-1].dt.start_time, None]


def test_a_period_in_parquet_is_a_date_or_a_label_without_pandas_too():
    quarters = pd.period_range("2024-01", periods=3, freq="Q")
    pd.DataFrame({"episode": 1, "at": quarters, "state": quarters}).to_parquet("log.parquet")
    assert rows("log.parquet", time="at", time_to_go="days") == [("2024Q1", 91), ("2024Q2", 91)]
    Path("pandas.py").write_text("raise ModuleNotFoundError")
    code = "import valuefn as vf; "
    code += "print(vf.fit('log.parquet', 'mc', time='at', time_to_go='days').start_value)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=ENVIRONMENT)
    assert float(done.stdout) == pytest.approx(182)


def json_lines(frame):
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
    return "log.jsonl"


@pytest.mark.parametrize("container", [workbook, json_lines, event_log, cells_of, lambda frame: frame])
@pytest.mark.parametrize(("text", "value"), [("4,6", 4.6), ("1.234,5", 1234.5), ("4.6", 4.6), ("4 €", 4)])
def test_a_text_cell_does_not_change_the_numbers_beside_it(container, text, value):
    log = container(pd.DataFrame({"state": [1.125, "n/a", 2.375], "reward": [1.125, 2.375, text]}))
    assert rows(log) == [(1.125, 1.125), (None, 2.375), (2.375, value)]


@pytest.mark.parametrize(("text", "message"), [("1,234", "--decimal"), ("5%", "'5%'"), ("#REF!", "#REF!")])
def test_a_text_cell_that_is_unclear_is_named(text, message):
    with pytest.raises(InputError, match=message):
        rows(workbook(pd.DataFrame({"state": 0, "reward": [1.125, text]})))


def test_dates_and_spans_of_several_types_in_one_column():
    log = {
        "episode": [1] * 3,
        "state": [0] * 3,
        "at": [datetime(2024, 1, 13), "14/01/2024", datetime(2024, 1, 17)],
    }
    assert rows(workbook(pd.DataFrame(log)), time="at", time_to_go="days") == [(0, 1), (0, 3)]
    log["at"] = [datetime(2024, 12, 1), "13/01/2024", "14/01/2024"]
    with pytest.raises(InputError, match="swapped"):
        rows(log, time="at", time_to_go="days")
    log["at"] = [time(2), timedelta(hours=30), "3:30:00"]
    assert [span for _, span in rows(log, duration="at", time_to_go="hours")] == [2, 30, 3.5]


def test_digits_that_are_stored_as_text_are_labels_unless_all_cells_are_text():
    frame = pd.DataFrame({"state": list(map(str, range(30))), "reward": 1})
    assert rows(workbook(frame))[0] == rows(event_log(frame))[0] == ("0", 1)
    assert rows(workbook(frame.astype(str)))[1] == rows(frame, numeric="state")[1] == (1, 1)
    assert "--numeric" in str(vf.fit(frame, "mc"))


def test_an_event_log_in_another_encoding_and_with_stray_events():
    log = event_log(pd.DataFrame({"state": ["受付"], "reward": 2}), "shift_jis")
    with pytest.raises(InputError, match="--encoding"):
        rows(log)
    Path(log).write_bytes(Path(log).read_bytes().replace(b"</log>", b"<event/><event/></log>"))
    assert rows(log, {"encoding": "shift_jis"}) == [("受付", 2)]
    assert "2 events" in str(vf.fit(log, "mc", encoding="shift_jis"))


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="it came with Polars 1.18")
def test_a_column_of_a_type_that_arrow_lacks():
    frame = pl.DataFrame({"state": [1, 2], "reward": [3, 4]}).with_columns(
        wide=pl.col("state").cast(pl.Int128)
    )
    assert rows(frame) == rows(frame, state="wide") == [(1, 3), (2, 4)]


def test_a_database_is_named_as_one():
    with closing(sqlite3.connect("log.db")) as database:
        database.execute("CREATE TABLE log (state, reward)")
    with pytest.raises(InputError, match=r"SQLite database.*CSV"):
        rows("log.db")


def test_a_lone_zone_that_is_not_known_is_refused():
    log = {"episode": [1, 1], "state": [0, 0], "at": ["2024-01-01 10:00:00 IST", "2024-01-01 12:00:00 IST"]}
    with pytest.raises(InputError, match=r"IST.*--dates"):
        rows(log, time="at", time_to_go="hours")
    assert rows(log, {"dates": "%Y-%m-%d %H:%M:%S IST"}, time="at", time_to_go="hours") == [(0, 2)]


def test_rows_with_no_episode_can_be_left_out():
    log = pd.DataFrame(
        {"episode": ["a", None, "a", None], "step": [0, 0, 1, 1], "state": [*"xxyx"], "reward": 1}
    )
    with pytest.raises(InputError, match=r"2 of 4 rows.*--unkeyed drop"):
        vf.fit(log, "mc")
    fit = vf.fit(log, "mc", "table", state="state,@step", unkeyed="drop")
    assert fit.rows == 2 and "2 rows have no --episode" in str(fit)
    assert list(vf.predict(fit, log).value) == pytest.approx([2, 2, 1, 2])


def test_a_state_column_is_no_flag_whatever_its_name():
    log = {"episode": [1, 1, 2, 2], "timeouts": [0, 1, 0, 1], "reward": [1] * 4}
    assert vf.fit(log, "mc", state="timeouts").unfinished == 0
