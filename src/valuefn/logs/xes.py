"""XES event logs (IEEE 1849), streamed into a table with one event a row and pm4py's column names."""

from pathlib import Path
from typing import Any
from xml.parsers import expat

import pyarrow as pa

from valuefn.errors import InputError
from valuefn.logs.frames import Frame
from valuefn.logs.names import XES_CASE
from valuefn.logs.parts import Connection

_ATTRIBUTES = ("string", "date", "int", "float", "boolean", "id")
_NAMES = ("concept:", "org:", "identity:", "lifecycle:")
"""The standard extensions whose values are names, even where they are digits."""
_BATCH = 2**15
_MOST_COLUMNS = 10_000
_MOST_DEPTH = 100


def open_xes(connection: Connection, name: str, path: Path) -> Frame:
    def refuse(*_: Any) -> None:
        raise InputError(f"{name} declares a document type or entities, which an XES log has no need of.")

    events, parser = _Events(name), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = events.start, events.end
    parser.StartDoctypeDeclHandler = refuse
    try:
        with pa.input_stream(path) as file:
            while block := file.read(2**20):
                parser.Parse(block, False)
        parser.Parse(b"", True)
    except (expat.ExpatError, OSError, LookupError) as error:
        raise InputError(f"{name} is cut short or damaged ({error}). Export or copy it again.") from error
    table = events.table()
    titles = table.column_names
    typed = [i for i, title in enumerate(titles) if title.removeprefix("case:").startswith(_NAMES)]
    return Frame(connection, name, titles, table.columns, typed=typed, notes=events.notes)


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

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, parent, depth = tag.rpartition(":")[2], self._open[-1], len(self._open)
        self._open.append(tag)
        if tag in _ATTRIBUTES and "key" in attributes:
            if parent == "event" and depth == 4 and self._trace:
                self._trace[-1][attributes["key"]] = attributes.get("value", "")
            elif parent == "trace" and depth == 3:
                self._case[f"case:{attributes['key']}"] = attributes.get("value", "")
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
