"""Files that DuckDB reads by itself, and JSON Lines among them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from valuefn.errors import InputError
from valuefn.logs import names
from valuefn.logs.parts import Connection, Part, file_literal, literal, unreadable

NESTED = re.compile(r".*\]|(STRUCT|MAP).*", re.DOTALL)
_FAITHFUL = ("BOOLEAN", "BIGINT", "UBIGINT", "DOUBLE")
"""The types that DuckDB finds in JSON without guessing what a string means."""


@dataclass
class Scanned(Part):
    query: str
    types: list[str]
    mixed: Mapping[int, str] = field(default_factory=dict)
    """For each column that holds both numbers and text, the subquery of its numbers."""

    def stated(self, place: int) -> str | None:
        return self.mixed.get(place)

    def scan(self, places: Collection[int], numeric: Collection[int] = ()) -> str:
        return f"(FROM ({self.query}) t({', '.join(f'c{i}' for i in range(len(self.titles)))}))"

    def nested(self) -> Mapping[int, tuple[str, Any]]:
        places = [place for place, kind in enumerate(self.types) if re.match(r"STRUCT|.*\]$", kind)]
        firsts = (f"SELECT c{i} FROM {self.scan([i])} WHERE c{i} IS NOT NULL LIMIT 1" for i in places)
        cells = (self.connection.sql(query).to_arrow_table()[0].to_pylist() for query in firsts)
        return {i: (f"c{i}", found[0]) for i, found in zip(places, cells, strict=True) if found}


def open_json(connection: Connection, name: str, path: Path) -> Part:
    """Every line counts towards the keys and their types."""
    source = f"{file_literal(path)}, hive_partitioning=false, maximum_object_size={2**26}"
    whole = "sample_size=-1, map_inference_threshold=-1, field_appearance_threshold=0"
    keys, types = describe(connection, name, f"read_json({source}, {whole})")
    if types == ["JSON"] and keys == ["json"]:
        raise InputError(f"{name} is empty, or its lines are not objects with named values.")
    stems = [names.fold(re.sub(r"_\d+$", "", key)) for key in keys]  # DuckDB numbers the keys that clash
    if len(set(stems)) < len(stems):
        _check_keys(connection, name, source)
    mixed = {place: _numbers_in(source, keys[place]) for place, kind in enumerate(types) if kind == "JSON"}
    types = [kind if kind in _FAITHFUL or NESTED.fullmatch(kind) else "VARCHAR" for kind in types]
    columns = ", ".join(f"{literal(key)}: {literal(kind)}" for key, kind in zip(keys, types, strict=True))
    return Scanned(connection, name, keys, f"FROM read_json({source}, columns={{{columns}}})", types, mixed)


def _numbers_in(source: str, key: str) -> str:
    cells = f"read_json({source}, columns={{{literal(key)}: 'JSON'}}) t(cell)"
    is_number = "json_type(cell) IN ('DOUBLE', 'BIGINT', 'UBIGINT')"
    return f"(SELECT CASE WHEN {is_number} THEN cell::DOUBLE END AS cell FROM {cells})"


def _check_keys(connection: Connection, name: str, source: str) -> None:
    spellings: dict[str, str] = {}
    query = f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({source}) ORDER BY ALL"
    for (key,) in connection.sql(query).fetchall():
        if (other := spellings.setdefault(key.strip().lower(), key)) != key:
            raise InputError(f"{name} has the keys {other!r} and {key!r}. Spell them alike, or rename one.")


def describe(connection: Connection, name: str, scan: str) -> tuple[list[str], list[str]]:
    try:
        relation = connection.sql(f"FROM {scan}")
    except duckdb.Error as error:
        unreadable(name, error)
    return list(relation.columns), [str(kind) for kind in relation.types]
