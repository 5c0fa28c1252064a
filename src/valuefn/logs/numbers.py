"""Numbers as people write them: with either decimal mark, thousands marks, signs and units."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Bools, Floats

MARKS = ".,"
GAPS = ("", "na", "n/a", "#n/a", "#nv", "<na>", "nan", "nat", "null", "none", "\\n", "-", "–", "—", "?", ".")
FEW_VALUES = 20
_UNIT = r"\p{Sc}|%|°?\p{L}[\p{L}/²³]*\.?"
_WITH_UNIT = (
    rf"^(?P<sign>[-+(]?) ?(?P<before>[A-Z]{{0,2}}\p{{Sc}}|USD|EUR|GBP|CHF)? ?(?P<inner>[-(]?)"
    rf"(?P<digits>[0-9.,][0-9., ]*?(?:[eE][-+]?[0-9]+)?)(?P<close>[-)]?) ?(?P<after>{_UNIT})?(?P<end>\)?)$"
)


def _pattern(mark: str) -> str:
    point, group = re.escape(mark), f"[{MARKS.replace(mark, '')} ]"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?({group}[0-9]{{2}})+{group}[0-9]{{3}})"
    return f"^[-+]?({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?$"


_NUMBER = {mark: re.compile(_pattern(mark)) for mark in MARKS}


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in _NUMBER.values())


def are_gaps(cells: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_lower(cells), pa.array(GAPS))


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks without which some of these cells would not be numbers."""
    fits = ([mark for mark, pattern in _NUMBER.items() if pattern.match(cell.strip())] for cell in cells)
    return {marks[0] for marks in fits if len(marks) == 1}


def is_plain(cells: Sequence[str]) -> bool:
    """Whether these cells prove a decimal point, and have nothing else that a plain parser would miss."""
    plain = all(re.fullmatch(r"(-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?)?", cell) for cell in cells)
    return plain and marks_shown(cells) == {"."}


def readings(cells: pa.Array, marks: str = MARKS) -> dict[str, Floats]:
    """The cells' values under each decimal mark: NaN for a gap, and infinity for what is no number."""
    if pc.all(pc.ascii_is_decimal(cells)).as_py():
        return dict.fromkeys(marks, _floats(cells))
    odd = pc.match_substring_regex(cells, r"[^-+0-9.,eE]|[-.]$")
    alone = not _has(cells.filter(pc.invert(odd)), "[1-9]")  # no cell is a bare number other than 0
    cells = pc.replace_with_mask(cells, odd, _bare(cells.filter(odd), alone))
    unread = np.where(pc.equal(cells, ""), np.nan, np.inf)
    found = {}
    for mark in marks:
        valid = np.asarray(pc.match_substring_regex(cells, _pattern(mark)))
        plain = cells.filter(valid)
        for old, new in ((MARKS.replace(mark, ""), ""), (" ", ""), (",", ".")):
            plain = pc.replace_substring(plain, old, new)
        found[mark] = unread.copy()
        found[mark][valid] = _floats(plain)
    return found


def holds_numbers(cells: pa.Array, numeric: Bools, words: Bools, typed: bool) -> bool:
    """Whether these cells are quantities, as opposed to labels such as `010` or `5G`.

    Among many numbers, a few words are faults to report, and do not turn the rest into labels.
    """
    numbers = cells.filter(numeric)
    whole = not _has(numbers, r"[^0-9\pL]")
    if whole and len(numbers) and (typed or _has(numbers, r"^0[0-9]|[0-9]{16}")):
        return False
    if not words.any() and not (whole and _has(numbers, r"\pL")):
        return True
    count, faults = pc.count_distinct(numbers).as_py(), pc.count_distinct(cells.filter(words)).as_py()
    return count > (FEW_VALUES if whole else 3) and count >= 3 * faults


def _has(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _floats(cells: pa.Array) -> Floats:
    return np.asarray(cells.cast(pa.float64()))


def _bare(cells: pa.Array, alone: bool) -> pa.Array:
    """The cells with gaps emptied, and without a unit that they share. Other words stay as they are.

    A percentage is read only where the cells are `alone` in their column, since 5 beside 5% could be either.
    """
    cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKC"), "[−–](.)", r"-\1")
    cells = pc.replace_substring_regex(cells, r"([0-9])['’]([0-9])", r"\1 \2")
    cells = pc.if_else(are_gaps(cells), "", cells)
    found = pc.extract_regex(cells, _WITH_UNIT)
    sign, before, inner, digits, close, after, end = found.flatten()
    signs = pc.index_in(_joined(sign, inner, close, end), pa.array(["", "+", "-", "()"]))
    percent = pc.if_else(pc.equal(after, "%"), "e-2", "")
    bare, unit = _joined(pa.array(["", "", "-", "-"]).take(signs), digits, percent), _joined(before, after)
    units = {each.lower().removesuffix("s") or each for each in unit.unique().to_pylist() if each}
    if len(units) > 1 or ("%" in units and not alone):
        bare = pc.if_else(pc.equal(unit, ""), bare, None)
    return pc.coalesce(bare, cells)


def _joined(*pieces: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")
