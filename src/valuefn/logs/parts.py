"""One file, sheet or frame of a log, as a query that DuckDB can run."""

import glob
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NoReturn

import duckdb
import numpy as np

from valuefn.errors import InputError

LONGEST_VECTOR = 10_000
Connection = duckdb.DuckDBPyConnection


def literal(text: object) -> str:
    """Text as an SQL string. Columns go by position, so this is the only way that users' text enters SQL."""
    return "'" + str(text).replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


class Field(NamedTuple):
    """A column of single values: one of a part's own, or an element of one that holds vectors or records."""

    title: str
    place: int
    """Which of the part's own columns it comes from."""
    sql: str


@dataclass
class Part:
    """A table whose columns are `c0`, `c1` and so on in SQL. Each format says how it is scanned."""

    laid_out: ClassVar[bool] = False
    """Whether people lay such tables out by hand, so that a last row may hold totals."""
    connection: Connection
    name: str
    titles: list[str]
    typed: Collection[int] = field(default=(), kw_only=True)
    """The columns whose type was stated, so that digits in them are labels if the type is text."""
    notes: list[str] = field(default_factory=list, kw_only=True)

    def scan(self, places: Collection[int], numeric: Collection[int] = ()) -> str:
        """A subquery with at least these columns. Those in `numeric` may be parsed on the way."""
        raise NotImplementedError

    def stated(self, place: int) -> str | None:
        """If a column of text had some cells that were numbers or times, a subquery of those as `cell`."""
        return None

    def zone(self, place: int) -> str | None:
        """The time zone that a column's type states."""
        return None

    def nested(self) -> Mapping[int, tuple[str, Any]]:
        """The SQL and a first value of each column that holds vectors or records."""
        return {}

    def mend(self, error: Exception) -> None:
        """After a scan has failed, prepare the one further scan that is made, or say what is wrong."""
        unreadable(self.name, error)

    def locate(self, row: int) -> str:
        return f"row {row + 1} of {self.name}"

    @cached_property
    def fields(self) -> list[Field]:
        """A vector's first element takes its column's position, and the others follow the last column."""
        fields = [Field(title, place, f"c{place}") for place, title in enumerate(self.titles)]
        for place, (sql, value) in self.nested().items():
            title = self.titles[place]
            found = [Field(title + suffix, place, each) for suffix, each in _elements(sql, value, title)]
            if len(found) == 1 and not isinstance(value, Mapping):
                fields[place] = found[0]._replace(title=title)
            elif 0 < len(found) <= LONGEST_VECTOR:
                fields[place], *rest = found
                fields += rest
        return fields

    @cached_property
    def header(self) -> tuple[str, ...]:
        return tuple(each.title for each in self.fields)

    def rows_at(self, rows: Sequence[int]) -> dict[int, tuple[Any, ...]]:
        """Every cell of these rows, as text."""
        places = range(len(self.titles))
        numbered = f"SELECT row_number() OVER () - 1 AS n, * FROM {self.scan(places)}"
        cells = ", ".join(f"c{place}::VARCHAR" for place in places)
        query = f"SELECT n, {cells} FROM ({numbered}) WHERE n IN ({', '.join(map(str, rows))})"
        return {row[0]: row[1:] for row in self.connection.sql(query).fetchall()}


def _elements(sql: str, value: Any, title: str) -> Iterator[tuple[str, str]]:
    """The suffix and the SQL of each single value in a column whose cells are shaped like this one."""
    if isinstance(value, Mapping):
        inner = [(f".{key}", f"({sql})[{literal(key)}]", each) for key, each in value.items()]
    elif isinstance(value, list | tuple):
        fault = literal(f"the vectors in column {title!r} differ in length.")
        even = f"(CASE WHEN len({sql}) <> {len(value)} THEN error({fault}) ELSE ({sql})[:] END)"
        fits = np.size(np.array(value, object)) <= LONGEST_VECTOR
        inner = [(f"_{k}", f"{even}[{k + 1}]", each) for k, each in enumerate(value if fits else ())]
    else:
        yield "", sql
        return
    for suffix, element, each in inner:
        yield from ((suffix + more, leaf) for more, leaf in _elements(element, each, title))


def unreadable(name: object, error: Exception) -> NoReturn:
    reason = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
    raise InputError(f"Cannot read {name}: {reason}") from error
