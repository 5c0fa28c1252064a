"""XES event logs (IEEE 1849), streamed into a table with one event a row and pm4py's column names."""

import io
from pathlib import Path
from typing import Any
from xml.parsers import expat

import pyarrow as pa

from valuefn.errors import InputError
from valuefn.logs.frames import Frame
from valuefn.logs.names import XES_CASE
from valuefn.logs.parts import Connection

_ATTRIBUTES = ("string", "date", "int", "float", "boolean", "id")
_NUMBER = "\0"
"""Comes before the key of an attribute whose type is a number. No XML holds this character."""
_BATCH = 2**15
_MOST_COLUMNS = 10_000
_MOST_DEPTH = 100


def open_xes(connection: Connection, name: str, path: Path, encoding: str | None) -> Frame:
    """Without an `encoding`, the file's own declaration gives it."""

    def refuse(*_: Any) -> None:
        raise InputError(f"{name} declares a document type or entities, which an XES log has no need of.")

    events, parser = _Events(name), expat.ParserCreate("utf-8" if encoding else None)
    parser.StartElementHandler, parser.EndElementHandler = events.start, events.end
    parser.StartDoctypeDeclHandler = refuse
    try:
        with pa.input_stream(path) as stream:
            file = io.TextIOWrapper(stream, encoding) if encoding else stream
            while block := file.read(2**20):
                parser.Parse(block, False)
        parser.Parse(b"", True)
    except InputError:
        raise
    except (ValueError, LookupError) as error:
        raise InputError(
            f"Cannot decode {name} ({error}). Name its encoding, as in --encoding shift_jis."
        ) from error
    except (expat.ExpatError, OSError) as error:
        raise InputError(f"{name} is cut short or damaged ({error}). Export or copy it again.") from error
    table = events.table()
    titles = list(dict.fromkeys(key.removeprefix(_NUMBER) for key in table.column_names))
    columns = [_column(table, title) for title in titles]
    return Frame(connection, name, titles, columns, typed=range(len(titles)), notes=events.notes)


def _column(table: pa.Table, title: str) -> Any:
    """An attribute's values: numbers where their type says so, and otherwise text."""
    if _NUMBER + title not in table.column_names:
        return table[title]
    numbers = [_number(text) for text in table[_NUMBER + title].to_pylist()]
    texts = table[title].to_pylist() if title in table.column_names else [None] * len(numbers)
    return [text if number is None else number for number, text in zip(numbers, texts, strict=True)]


def _number(text: str | None) -> int | float | str | None:
    try:
        return None if not text else int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:  # the program that wrote it used its own decimal mark, say
        return text


class _Events:
    """Collects the events of each trace. Attributes of attributes, and of the log itself, are left out."""

    def __init__(self, name: str) -> None:
        self._name, self.notes = name, list[str]()
        self._open = [""]
        self._case: dict[str, str] = {}
        self._trace: list[dict[str, str]] = []
        self._rows: list[dict[str, str]] = []
        self._batches: list[pa.Table] = []
        self._seen: dict[str, int] = {}
        self._strays = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, parent, depth = tag.rpartition(":")[2], self._open[-1], len(self._open)
        self._open.append(tag)
        if tag in _ATTRIBUTES and "key" in attributes:
            mark = _NUMBER if tag in ("int", "float") else ""
            key, value = attributes["key"], attributes.get("value", "")
            if parent == "event" and depth == 4 and self._trace:
                self._trace[-1][mark + key] = value
            elif parent == "trace" and depth == 3:
                self._case[XES_CASE if key == "concept:name" else f"{mark}case:{key}"] = value
        elif tag == "event" and depth == 2:
            self._strays += 1
        elif tag == "event" and parent == "trace" and depth == 3:
            self._trace.append({})
        elif (depth == 1 and tag != "log") or depth > _MOST_DEPTH:
            raise InputError(f"{self._name} is not an XES log: <{tag}> is out of place.")

    def end(self, _: str) -> None:
        if self._open.pop() == "trace" and len(self._open) == 2:
            self._case[XES_CASE] = self._own_name(self._case.get(XES_CASE, "").strip())
            self._rows += (event | self._case for event in self._trace)
            self._case, self._trace = {}, []
            if len(self._rows) >= _BATCH:
                self._flush()

    def table(self) -> pa.Table:
        self._flush()
        table = pa.concat_tables(self._batches, promote_options="default")
        if not len(table):
            raise InputError(f"{self._name} has no trace with events.")
        if self._strays:
            self.notes.append(
                f"{self._strays:,} events of {self._name} belong to no trace, and are left out."
            )
        return table

    def _own_name(self, name: str) -> str:
        """Each trace is a case of its own, even if it has no name or another's."""
        count = self._seen[name] = self._seen.get(name, 0) + 1
        if name and count == 2 and not self.notes:
            self.notes.append(f"Several traces are named {name!r}. Each counts as an episode of its own.")
        return name if name and count == 1 else f"{name} ({count})".strip()

    def _flush(self) -> None:
        keys = dict.fromkeys(key for row in self._rows for key in row)
        if len(keys) > _MOST_COLUMNS:
            raise InputError(f"{self._name} has more than {_MOST_COLUMNS:,} different attributes.")
        self._batches.append(pa.Table.from_pylist(self._rows, pa.schema(dict.fromkeys(keys, pa.string()))))
        self._rows = []
