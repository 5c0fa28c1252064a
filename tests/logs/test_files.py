"""A file as people save it gives the clean file's episodes, or a message that names the cause."""

import errno
import gzip
import re
import shutil
from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from toys import visits_of

from valuefn import InputError
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling

CLEAN = """case id,at,stage,size,cost
NA,2024-01-02 09:00:00,new,1.5,2.25
007,2024-01-03 10:30:00,new,,1000.5
7,2024-01-04 00:00:00,é,3,-1
NA,2024-01-20 15:00:00,010,2.5,0
007,2024-02-01 10:30:00,10,4,3
"""
DATE = r"2024-\S+ [\d:]+"
COLUMNS = Columns(episode="case id", time="at", state="stage,size,@elapsed", reward="cost")
EXPECTED = [
    [("new", None, 0, 1000.5), ("10", 4, 29, 3)],
    [("é", 3, 0, -1)],
    [("new", 1.5, 0, 2.25), ("010", 2.5, 18.25, 0)],
]


def episodes(log, columns=COLUMNS, **spelling):
    read = visits_of(read_log(log, columns, Spelling(**spelling)))
    return [[(*state, reward) for state, reward, _ in episode] for episode in read]


def saved(tmp_path, text, name="log.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / name


def since(date, *origin):
    return datetime.fromisoformat(date) - datetime(*origin)


def dated(form):
    return re.sub(DATE, lambda found: datetime.fromisoformat(found[0]).strftime(form), CLEAN)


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
    "zone names": dated("%Y-%m-%d %H:%M:%S GMT").replace("15:00:00 GMT", "16:00:00 BST"),
    "one zone throughout": dated("%d.%m.%Y %H:%M CET"),
    "compact": dated("%Y%m%dT%H%M"),
    "compact digits": dated("%Y%m%d%H%M%S"),
    "in words": dated('"%A, %B %d, %Y at %I:%M%p"').replace("PM", " p.m."),
    "year first, twelve hours": dated("%Y-%m-%d %I:%M %p"),
    "epoch seconds": re.sub(
        DATE, lambda x: str(since(x[0], 1970, 1, 1).days * 86400 + since(x[0], 1970, 1, 1).seconds), CLEAN
    ),
    "spreadsheet serials": re.sub(DATE, lambda x: str(since(x[0], 1899, 12, 30) / timedelta(1)), CLEAN),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "currency": CLEAN.replace("2.25", "$2.25").replace("1000.5", '"$1,000.50"').replace(",-1", ",($1.00)"),
    "units": re.sub(r",(1.5|2.5|3|4),", r",\1 kg,", CLEAN),
    "percentages": re.sub(r",(1.5|2.5|3|4),", lambda x: f",{float(x[1]) * 100:g}%,", CLEAN),
    "trailing minus": CLEAN.replace(",-1", ",1-"),
    "full-width digits": CLEAN.replace("2.25", "２.２５"),
    "a total": CLEAN + "Total,,,11,1004.75\n",
    "a repeated header": CLEAN.replace("\n7,", "\n" + CLEAN.splitlines()[0] + "\n7,"),
    "a label in capitals": CLEAN.replace("new", "NEW", 1),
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
    "line 1 .*--encoding": CLEAN.replace("é", "e").encode("utf-16-le"),
    "'1.000'.*--decimal": "case id;at;stage;size;cost\n1;1;a;1;1.000\n",
    "9999-12-31 on line 6.*unfinished": CLEAN.replace("2024-02-01", "9999-12-31"),
    "1900-01-01 on line 2": CLEAN.replace("2024-01-02 09", "1900-01-01 00"),
    "zone IST has several meanings": dated("%Y-%m-%d %H:%M IST").replace("IST", "UTC", 1),
    "rounded its long numbers": CLEAN.replace("007", "1.23457E+15"),
    "'a' and 'A'|'A' and 'a'.*--case": CLEAN.replace("new", "a", 1).replace("new", "A"),
    "'cost' has '€2.25'": CLEAN.replace("2.25", "€2.25").replace("1000.5", "$1000.5"),
    "'size' has '5%'": CLEAN.replace("2.5,0", "5%,0") + "8,2024-01-04,a,7.5,1\n",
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
    assert episodes(saved(tmp_path, CLEAN.encode("mac-roman")), encoding="mac-roman") == EXPECTED
    assert episodes(saved(tmp_path, CLEAN.encode("utf-16-be")), encoding="utf-16-be") == EXPECTED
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
        (["1,000", "2,000", "2,5"], [1, 2, 2.5]),
        (["950", "1.234", "2,5"], [950, 1234, 2.5]),
    ],
)
def test_the_last_row_counts_as_much_as_the_first(tmp_path, cells, expected):
    rows = [*[cells[0]] * 5000, *cells[1:]]
    path = saved(tmp_path, "state;reward\n" + "".join(f"{cell};1\n" for cell in rows))
    assert [state for state, _ in episodes(path, Columns())[0]][-3:] == expected


def test_a_late_letter_tells_the_encoding(tmp_path):
    path = saved(tmp_path, ("state,reward\n" + "open,1\n" * 40_000 + "fermé,1\n").encode("cp1252"))
    assert episodes(path, Columns())[0][-1] == ("fermé", 1)


def test_each_file_has_its_own_spelling(tmp_path):
    header, *rows = CLEAN.splitlines(keepends=True)
    saved(tmp_path, header + "".join(rows[:3]), "1.csv")
    german = dated("%d.%m.%Y %H:%M").splitlines(keepends=True)[4:]
    saved(tmp_path, (header + "".join(german)).replace(",", ";").replace("2.5", "2,5"), "2.csv")
    assert episodes(tmp_path) == EXPECTED


def test_a_folder_is_read_without_what_is_hidden_in_it(tmp_path):
    for name in ("log.csv", ".ipynb_checkpoints/a.csv", "_temporary/0/a.csv", "~$log.xlsx", "._log.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        saved(tmp_path, CLEAN if name == "log.csv" else CLEAN.replace("NA", "other"), name)
    assert episodes(tmp_path) == episodes(tmp_path / "**" / "*.csv") == EXPECTED


def test_a_folders_name_gives_only_a_column_that_the_file_lacks(tmp_path):
    (folder := tmp_path / "reward=7" / "state=north").mkdir(parents=True)
    pd.DataFrame({"reward": [1, 2]}).to_parquet(folder / "0.parquet")
    assert episodes(tmp_path, Columns()) == [[("north", 1), ("north", 2)]]


@pytest.mark.parametrize(
    ("cells", "unit", "expected"),
    [
        (["9:15 AM", "1:45:00 pm"], "hours", 4.5),
        (["12:30 AM", "12:30 PM"], "hours", 12),
        (["0 days 02:00:00", "1 days 03:00:00"], "hours", 25),
        (["202312", "202402"], "days", 62),
        (["20240131", "20240201"], "hours", 24),
        (["2024-03-10 01:00 EST", "2024-03-10 04:00 EDT"], "hours", 2),
        (["100", "160"], "hours", 60),
    ],
)
def test_the_time_between_two_rows(cells, unit, expected):
    log = {"episode": [1, 1], "at": cells, "state": ["a", "b"]}
    assert episodes(log, Columns(time="at", time_to_go=unit)) == [[("a", pytest.approx(expected))]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["45292.25", "45292.5", "45292.75"], "--dates excel"),
        (["22:00", "23:00", "01:00"], "pass midnight on row 3"),
        (["24-01-13", "24-01-20", "24-02-28"], "--dates day-first or --dates %y-%m-%d"),
    ],
)
def test_times_that_could_mean_two_things(cells, message):
    with pytest.raises(InputError, match=message):
        episodes({"episode": [1] * 3, "at": cells, "state": [0] * 3}, Columns(time="at", time_to_go="hours"))


@pytest.mark.parametrize(
    ("cells", "options", "labels"),
    [
        (["Open", "open", "open", "OPEN ", "open."], {}, ["open"]),
        (["on  hold", "on hold", "on hold", "ｏｎ hold"], {}, ["on hold"]),
        (["xXo", "XxO"], {}, ["XxO", "xXo"]),
        (["k", "K"], {"case": "keep"}, ["K", "k"]),
        (["k", "k", "K"], {"case": "ignore"}, ["k"]),
        (["4G", "5G"], {}, ["4G", "5G"]),
    ],
)
def test_which_spellings_are_one_label(cells, options, labels):
    read = episodes({"state": cells, "reward": [1] * len(cells)}, Columns(), **options)
    assert sorted({state for state, _ in read[0]}) == labels


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfileobj", full)
    with pytest.raises(InputError, match="TMPDIR"):
        episodes(saved(tmp_path, CLEAN.encode("utf-16")))
