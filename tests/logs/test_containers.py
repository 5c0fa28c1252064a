"""Workbooks, XES, vectors and frames give the rows that they hold."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from toys import visits_of

from valuefn import InputError
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling


def rows(log, sheet=(), **columns):
    read = visits_of(read_log(log, Columns(**columns), Spelling(sheet=sheet)))
    return [(*state, reward) for episode in read for state, reward, _ in episode]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, cells in sheets.items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save("log.xlsx")
    return book


HEADER = ["Episode", "At", "State", "Reward"]
JANUARY = [[1, date(2024, 1, 1), 1.234, 5], [1, datetime(2024, 1, 1, 12), "2.5", "1,5"]]


def test_a_workbook_as_people_lay_it_out():
    cells = [["Costs"], [], HEADER, JANUARY[0], [], [None, *JANUARY[1][1:3], 7], ["Total", None, None, 12]]
    book = workbook(
        About=[["Exported by the help desk"]], Old=[HEADER, [9, date(2020, 1, 1), 0, 0]], Log=cells
    )
    book["Old"].sheet_state = "hidden"
    book["Log"].merge_cells("A4:A6")
    book.save("log.xlsx")
    assert rows("log.xlsx", time="at", state="state,@elapsed") == [(1.234, 0, 5), (2.5, 0.5, 7)]


def test_sheets_with_one_header_are_one_log():
    workbook(Jan=[HEADER, JANUARY[0]], Feb=[HEADER, [2, date(2024, 2, 1), 3, 4]])
    assert rows("log.xlsx") == [(1.234, 5), (3, 4)]
    assert rows("log.xlsx", sheet="feb") == [(3, 4)]


def test_a_workbooks_faults_are_named():
    workbook(A=[HEADER, *JANUARY], B=[[*HEADER, "Note"], [*JANUARY[0], ""]])
    with pytest.raises(InputError, match=r"A, B.*--sheet"):
        rows("log.xlsx")
    workbook(A=[["Title"], HEADER, JANUARY[0], [], [2, None, 1, "soon"]])
    with pytest.raises(InputError, match=r"'soon'.* row 5 of log\.xlsx"):
        rows("log.xlsx")
    Path("log.xlsx").write_bytes(Path("log.xlsx").read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        rows("log.xlsx")


def event(name, hour, more=""):
    time = f'<date key="time:timestamp" value="2024-01-01T{hour:02}:00:00.000+01:00"/>'
    return f'<event><string key="concept:name" value="{name}"/>{time}{more}</event>'


CASE = '<string key="concept:name" value="7"/>'
INNER = '<string key="org:resource" value="112"><string key="concept:name" value="inner"/></string>'
XES = f"""<?xml version="1.0" encoding="UTF-8"?>
<log xmlns="http://www.xes-standard.org/">
<string key="concept:name" value="a log"/>
<global scope="event"><string key="concept:name" value="UNKNOWN"/></global>
<trace>{CASE}{event("end", 9)}{event("R&amp;D", 1, INNER)}<float key="amount" value="500"/></trace>
<trace>{CASE}<int key="amount" value="20"/>{event("é", 2)}{event("end", 4)}</trace>
<trace/>
</log>"""
EVENTS = {"state": "concept:name,org:resource,case:amount", "time_to_go": "hours"}


def test_an_event_log_needs_no_episode_or_time():
    Path("log.xes.gz").write_bytes(gzip.compress(XES.encode()))
    assert rows("log.xes.gz", **EVENTS) == [("R&D", "112", 500, 8), ("é", "", 20, 2)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.xes", XES.replace("<log ", '<!DOCTYPE log [<!ENTITY a "b">]><log ').encode(), "entities"),
        ("log.xes", XES[: XES.rindex("<trace>")].encode(), "cut short"),
        ("log.xes.gz", gzip.compress(XES.encode())[:-30], "cut short"),
        ("log.xes", b"<html></html>", "not an XES log"),
        ("log.xes", b"<log/>", "no trace"),
    ],
    ids=range(5),
)
def test_a_broken_event_log_is_refused(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        rows(name, **EVENTS)


def test_a_vector_in_each_row():
    x, rest = np.array([[0.5, 1], [1.5, 2], [2.5, 3]]), {"rewards": [1, 2, 3], "terminals": [0, 0, 1]}
    frame = pd.DataFrame({"observations": list(x), **rest})
    frame.to_parquet("log.parquet")
    frame.to_json("log.jsonl", orient="records", lines=True)
    frame.to_csv("log.csv", index=False)
    np.savez("log.npz", observations=x[:, None], seed=0, **{k: np.array(v)[:, None] for k, v in rest.items()})
    records = frame.assign(observations=[{"a": a, "b": b} for a, b in x])
    others = [frame, records, {"observations": x, **rest}, pl.DataFrame({"observations": x, **rest})]
    for log in ["log.parquet", "log.jsonl", "log.csv", "log.npz", *others]:
        assert rows(log) == rows(log, state="Observations") == [(0.5, 1, 1), (1.5, 2, 2), (2.5, 3, 3)]


def test_uneven_vectors_matter_only_if_they_are_used():
    log = {"state": [1, 2], "tags": [[1, 2], [3, 4, 5]], "reward": [1, 2]}
    assert rows(log) == [(1, 1), (2, 2)]
    with pytest.raises(InputError, match="'tags' differ in length"):
        rows(log, state="tags")


def test_an_npz_file_is_never_unpickled():
    np.savez("log.npz", state=np.array([{}, {}]), reward=[1, 2])
    with pytest.raises(InputError, match="plain arrays"):
        rows("log.npz")


def test_json_lines_with_many_and_late_keys():
    wide = {f"x{k}": k for k in range(300)}
    lines = [{"state": 1, "reward": 2} | wide, {"reward": 0.5, "state": "3", "late": 1} | wide]
    Path("log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-16")
    assert rows("log.jsonl", state="state,late") == [(1, None, 2), (3, 1, 0.5)]


def test_json_keys_in_another_letter_case():
    Path("log.jsonl").write_text('{"state": 1, "reward": 2}\n{"State": 3, "reward": 4}\n')
    with pytest.raises(InputError, match="'State' and 'state'"):
        rows("log.jsonl")


@pytest.mark.parametrize("rare", [0.25, Decimal("0.25"), "0.25", np.float32(0.25)])
def test_every_cell_of_a_column_of_objects_counts(rare):
    frame = pd.DataFrame({"state": 0, "reward": pd.Series([*[0] * 5000, rare], dtype=object)})
    frame = frame.assign(band=pd.cut(frame.index, 2), odd=object(), month=pd.Period("2024-01"))
    assert rows(frame.set_index("state", drop=False))[-1] == (0, 0.25)
