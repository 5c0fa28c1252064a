"""Dates and times of day as text, in seconds."""

import re

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Floats
from valuefn.errors import InputError
from valuefn.logs.parts import Connection, literal

YEAR_FIRST, TIME_OF_DAY, _SHORT_YEAR_FIRST = "year-first", "time of day", "%y-%m-%d"
ORDERS = ("day-first", "month-first")
WHOLE_DATE = r"^(\d{4}[./-]\d\d?[./-]\d\d?|\w{1,9}[ ./-]+\w{1,9}[ ./,-]+(19|20)\d\d)($|[ ,T])"
_CLOCKS = (
    *(f" %H:%M{rest}" for rest in (":%S", "", ":%S.%n", ":%S%z", ":%S %z", ":%S.%n%z", ":%S.%n %z", "%z")),
    *(" %I:%M:%S %p", " %I:%M %p", " %I:%M:%S.%n %p", " %I %p", " %I:%M:%S %p%z", " %I:%M %p%z", ""),
)
_DAYS = {
    "day-first": ("%d %m %y", "%d %m %Y"),
    "month-first": ("%m %d %y", "%m %d %Y"),
    _SHORT_YEAR_FIRST: ("%y %m %d",),
    "month names": ("%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
}
_SHAPES = {
    YEAR_FIRST: r"\d{4}[./-]\d+[./-]\d",
    "compact": r"\d{8}[T ]\d{4}",
    TIME_OF_DAY: r"\d+(:\d| [AP]M| day)",
    "year and month": r"\d{4}[/-]\d\d?$|[A-Za-z]+[ -]\d{4}$",
    "month names": r"\d+[ ./-]+[A-Za-z]+[ ./,-]+\d|[A-Za-z]+[ .]+\d+[ ,]+\d",
    _SHORT_YEAR_FIRST: r"\d\d[./-]\d\d[./-]\d\d($|\D)",
    **dict.fromkeys(ORDERS, r"\d\d?[ ./-]+\d\d?[ ./-]+\d"),
}
_ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2}
_ZONES |= {"EEST": 3, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9}
_ZONES |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_PAIRED_ZONES = {"BST": ("GMT", 1), "CST": ("CDT", -6)}
"""Abbreviations with several meanings, each with the other season's, which tells the one that is meant."""
_REWRITES = (
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"(\d) ?[aA]\.?[mM]\b\.?", r"\1 AM"),
    (r"(\d) ?[pP]\.?[mM]\b\.?", r"\1 PM"),
    (r" at | Uhr$", " "),
    (r" ?(UTC|GMT)([-+]\d\d)", r"\2"),
)


def readings(
    connection: Connection, cells: pa.Array, name: str, dates: str | None, usual: str | None
) -> dict[str, Floats]:
    """The cells' seconds under each spelling that the first could have, with infinity where one has another.

    `dates` is the user's order or format, and `usual` the spelling of a fitted model's log.
    """
    if dates and "%" in dates:
        spellings = [dates]
    else:
        cells, first = (tidy := _tidy(cells, name)), next((cell.as_py() for cell in tidy if cell.as_py()), "")
        spellings = [spelling for spelling, shape in _SHAPES.items() if re.match(shape, first)]
        if dates in ORDERS and dates in spellings:
            spellings = [dates]
        elif usual and "%" in usual and usual not in spellings:
            spellings.append(usual)
    spellings = spellings or [YEAR_FIRST]
    connection.register("cells", pa.table({"cell": cells}))
    try:
        query = ", ".join(f"coalesce({_sql(spelling)}, 'inf')::DOUBLE" for spelling in spellings)
        columns = connection.sql(f"SELECT {query} FROM cells").to_arrow_table().columns
    except duckdb.Error as error:
        raise InputError(f"Bad value {dates!r} for --dates: {str(error).splitlines()[0]}") from error
    finally:
        connection.unregister("cells")
    found = {spelling: np.array(column) for spelling, column in zip(spellings, columns, strict=True)}
    spans = {spelling: np.ptp(values) for spelling, values in found.items() if np.isfinite(values).all()}
    # A two-digit year seldom comes first, so that is believed only where it makes far better sense.
    usual_span = min(spans.get(order, np.inf) for order in ORDERS)
    if _SHORT_YEAR_FIRST in found and 5 * spans.get(_SHORT_YEAR_FIRST, np.inf) >= usual_span:
        del found[_SHORT_YEAR_FIRST]
    return found


def offsets(cells: pa.Array, name: str) -> Floats:
    """The seconds by which each cell's zone is ahead of UTC, or 0 if it names none."""
    pattern = r":\d\d[.\d]*(?: ?[AP]M)? ?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?$"
    sign, *numbers = pc.extract_regex(_tidy(cells, name), pattern).flatten()
    hours, minutes = (
        np.asarray(pc.utf8_lpad(each.fill_null(""), 1, "0").cast(pa.float64())) for each in numbers
    )
    return np.where(np.asarray(sign.fill_null("+")) == "-", -60, 60) * (60 * hours + minutes)


def _sql(spelling: str) -> str:
    spaced = r"trim(regexp_replace(cell, '^(\w+)[ ./,-]+(\w+)[ ./,-]+(\d+)(?:[ ,T]+|$)', '\1 \2 \3 '))"

    def parse(cell: str, *days: str, clocks: tuple[str, ...] = _CLOCKS) -> str:
        formats = ", ".join(literal((day + clock).strip()) for clock in clocks for day in days)
        return f"epoch(try(try_strptime({cell}, [{formats}])))"

    if spelling in _DAYS:
        return parse(spaced, *_DAYS[spelling])
    if spelling == YEAR_FIRST:
        dashed = r"regexp_replace(cell, '^(\d{4})[./-](\d\d?)[./-]', '\1-\2-')"
        casts = ", ".join(f"epoch(try_cast({cell} AS TIMESTAMPTZ))" for cell in ("cell", dashed))
        shaped = r"regexp_matches(cell, '^\d{4}[./-]')"
        return f"CASE WHEN {shaped} THEN coalesce({casts}, {parse(spaced, '%Y %m %d')}) END"
    if spelling == "compact":
        iso = r"regexp_replace(cell, '^(\d{4})(\d\d)(\d\d)[T ](\d\d)(\d\d)(\d\d)?', '\1-\2-\3 \4:\5:0\6')"
        return rf"epoch(try_cast(regexp_replace({iso}, ':0(\d\d)', ':\1') AS TIMESTAMPTZ))"
    if spelling == TIME_OF_DAY:
        plain = r"regexp_full_match(cell, '(\d+ days?,? ?)?(\d+:[\d:.]+)?') AND cell <> ''"
        interval = "epoch(try_cast(replace(cell, ',', '') AS INTERVAL))"
        since_1900 = f"{parse('cell', '', clocks=_CLOCKS[:-1])} - epoch(DATE '1900-01-01')"
        return f"CASE WHEN {plain} THEN {interval} ELSE {since_1900} END"
    if spelling == "year and month":
        return "epoch(try_strptime(cell, ['%Y-%m', '%Y/%m', '%b %Y', '%B %Y', '%b-%Y']))"
    return f"epoch(try_strptime(cell, {literal(spelling)}))"


def _tidy(cells: pa.Array, name: str) -> pa.Array:
    """The cells without weekdays and ordinals, with AM and PM in one spelling and zones as offsets."""
    if not pc.any(pc.match_substring_regex(cells, "[^-+0-9:./, TZ]")).as_py():
        return cells
    cells = pc.utf8_normalize(cells, "NFKC")
    for pattern, replacement in _REWRITES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    found = pc.extract_regex(cells, r":\d\d.*?\b(?P<zone>[A-Z]{3,5})$").flatten()[0]
    zones = set(found.unique().drop_null().to_pylist())
    offsets = _ZONES | {zone: hours for zone, (other, hours) in _PAIRED_ZONES.items() if other in zones}
    for zone in zones:
        if zone not in offsets:
            raise InputError(
                f"In column {name!r}, the time zone {zone} has several meanings, or none that is known. "
                "Write zones as offsets, such as +05:30. To read the times as they stand, give their format, "
                f"as in --dates '%Y-%m-%d %H:%M:%S {zone}'."
            )
        cells = pc.replace_substring_regex(cells, rf" ?{zone}$", f"{offsets[zone]:+03}:00")
    return pc.utf8_trim_whitespace(cells)
