"""A file as people save it gives the clean file's episodes, or a message that names the cause."""

import gzip
import re
from datetime import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from valuefn import InputError
from valuefn.logs import table
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling

CLEAN = """case id,at,stage,size,cost
NA,2024-01-02 09:00:00,new,1.5,2.25
007,2024-01-03 10:30:00,new,,1000.5
7,2024-01-04 00:00:00,é,3,-1
NA,2024-01-20 15:00:00,010,2.5,0
007,2024-02-01 10:30:00,10,4,3
"""
COLUMNS = Columns(episode="case id", time="at", state="stage,size,@elapsed", reward="cost")
EXPECTED = [
    [("new", None, 0, 1000.5), ("10", 4, 29, 3)],
    [("é", 3, 0, -1)],
    [("new", 1.5, 0, 2.25), ("010", 2.5, 18.25, 0)],
]


def episodes(log, columns=COLUMNS, **spelling):
    read = read_log(log, columns, Spelling(**spelling)).episodes
    rows = [
        (*(each.show(x) for each, x in zip(read.variables, state, strict=True)), reward)
        for state, reward in zip(read.states().tolist(), read.rewards.tolist(), strict=True)
    ]
    return [rows[a:b] for a, b in zip(read.starts, read.starts[1:], strict=False)]


def saved(tmp_path, text, name="log.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / name


def dated(form):
    return re.sub(r"2024-\S+ [\d:]+", lambda found: datetime.fromisoformat(found[0]).strftime(form), CLEAN)


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
    "thousands": CLEAN.replace("1000.5", '"1,000.5"'),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "titles": "Costs by stage,,,,\nExported today\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n7,", "\n\n,,,,\n  \n7,") + ",,,,\n",
    "header": CLEAN.replace("case id,at,stage", " Case_ID , AT,Stage"),
    "spaces": CLEAN.replace(",", ", ").replace("new", '"new"'),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "n/a": CLEAN.replace("new,,", "new,n/a,"),
    "day first": dated("%d.%m.%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "month names": dated("%d %b %Y %H:%M:%S"),
    "slashes": dated("%Y/%m/%d %H:%M:%S.000"),
    "offsets": dated("%Y-%m-%dT%H:%M:%SZ").replace("15:00:00Z", "17:00:00+02:00"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_log_spelled_otherwise(tmp_path, name):
    assert episodes(saved(tmp_path, SAME[name])) == EXPECTED


def test_other_formats_and_frames(tmp_path):
    frame = pd.read_csv(saved(tmp_path, CLEAN), keep_default_na=False, na_values=[""], parse_dates=["at"])
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True, date_format="iso")
    frame[:2].to_csv(tmp_path / "part1.csv", index=False)
    frame[2:][frame.columns[::-1]].to_csv(tmp_path / "part2.csv", index=False, sep=";")
    packed = saved(tmp_path, gzip.compress(CLEAN.encode()), "log.csv.gz")
    paths = [packed, *(tmp_path / name for name in ("log.parquet", "log.jsonl", "part*.csv"))]
    for log in [*paths, frame, frame[::-1], pl.from_pandas(frame), pa.table(frame)]:
        assert episodes(log) == EXPECTED


def test_no_header_and_spaces(tmp_path):
    path = saved(tmp_path, "1 2  0.5 7  \n 1 1 0.25 8  \n2 1 1 9  \n")
    columns = Columns(episode=1, time=2, state="2-3", reward=4)
    assert episodes(path, columns) == [[(1, 0.25, 8), (2, 0.5, 7)], [(1, 1, 9)]]


AMBIGUOUS = dated("%d/%m/%Y %H:%M").replace("20/01", "10/01")
REFUSED = {
    "line 2 .* --dates day-first": AMBIGUOUS,
    "Line 4 .* 4 fields": CLEAN.replace(",3,-1", ",3"),
    "Line 4 .* 6 fields": CLEAN.replace(",3,-1", ",3,-1,5"),
    "'cost' has 'free'.* line 6": "Title\n\n" + CLEAN.replace(",-1", ",free"),
    "'cost' has 'inf'.* line 4": CLEAN.replace(",-1", ",inf"),
    "'cost' has no number on line 5": CLEAN.replace("2.5,0", "2.5,"),
    "'at' has 'soon'.* line 4.*--dates": CLEAN.replace("2024-01-04 00:00:00", "soon"),
    "'case id' is empty on line 4": CLEAN.replace("\n7,", "\n,"),
    "--reward column 'cost'. Did you mean 'costs'": CLEAN.replace("cost", "costs"),
    "line 4.*--encoding": CLEAN.encode("cp1252"),
    "not utf-8.*--encoding": CLEAN.encode("utf-16"),
    "quotation mark": CLEAN.replace("é", '"é'),
    "'1,000'.*--decimal": "case id;at;stage;size;cost\n1;1;a;1;1,000\n",
    "no rows": CLEAN.splitlines()[0],
    "is empty": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_fault_is_named(tmp_path, message):
    with pytest.raises(InputError, match=message):
        episodes(saved(tmp_path, REFUSED[message]))


def test_the_flags_that_settle_it(tmp_path):
    assert episodes(saved(tmp_path, CLEAN.encode("cp1252")), encoding="cp1252") == EXPECTED
    assert episodes(saved(tmp_path, CLEAN.encode("utf-16")), encoding="utf-16") == EXPECTED
    assert episodes(saved(tmp_path, dated("%Y%m%d-%H%M")), dates="%Y%m%d-%H%M") == EXPECTED
    assert episodes(saved(tmp_path, AMBIGUOUS), dates="day-first")[0] == EXPECTED[0]
    assert episodes(saved(tmp_path, AMBIGUOUS), dates="month-first")[0][1][2] == 59


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7", "8", "007"], ["7", "8", "007"]),
        (["1", "2", "done"], ["1", "2", "done"]),
        (["1", "2", "2,5"], [1, 2, 2.5]),
        (["", "", "word"], ["", "", "word"]),
        (["0.5", "1.5", "NA"], [0.5, 1.5, None]),
    ],
)
def test_rows_beyond_the_sample_count(tmp_path, monkeypatch, cells, expected):
    monkeypatch.setattr(table, "_SAMPLE_ROWS", 2)
    path = saved(tmp_path, "state;reward\n" + "".join(f"{cell};1\n" for cell in cells))
    assert [state for state, _ in episodes(path, Columns())[0]] == expected
