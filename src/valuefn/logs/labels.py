"""Columns of text, held as whole numbers that stand for labels, and the ways one label gets spelled."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Array, Bools, chunks
from valuefn.errors import InputError
from valuefn.logs.numbers import GAPS, are_gaps

TRUE = ("true", "yes", "wahr", "vrai", "verdadero", "vero", "waar", "ja", "oui")
FALSE = ("false", "no", "falsch", "faux", "falso", "onwaar", "nein", "non")
_SLIPS = ((r"\p{Cf}", ""), (r"\s+", " "), (r"^(-?\d+)\.0+$", r"\1"), (r"(\pL\pL)\.$", r"\1"))
"""What tells two spellings apart without making two labels: unseen characters, spacing, and a last point."""


@dataclass(frozen=True)
class Labels:
    codes: Array
    names: pa.Array
    """A gap is the empty text. Once `merged`, they are distinct and sorted, whatever the order of rows."""

    @classmethod
    def of(cls, values: Array) -> Self:
        distinct, codes = np.unique(values, return_inverse=True)
        return cls(codes.astype(np.int32), pa.array(map(as_label, distinct.tolist()), pa.string()))

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.codes[rows], self.names)

    def recoded(self, names: Sequence[str]) -> Array:
        """Each row's place among other names, or -1."""
        exact = pc.index_in(self.names, value_set=pa.array(names, pa.string()))
        places = exact.fill_null(-1).to_numpy().copy()
        places[places < 0] = list(map(Vocabulary(names).code, self.names.filter(places < 0).to_pylist()))
        return self.codes if np.array_equal(places, np.arange(len(places))) else places[self.codes]


class LabelCollector:
    """Takes a column batch by batch, and keeps four bytes a row. A name may recur."""

    def __init__(self) -> None:
        self._codes = bytearray()
        self._names = [pa.nulls(0, pa.string())]
        self._count = 0

    def add(self, cells: pa.Array) -> None:
        batch = pc.dictionary_encode(cells, null_encoding="encode")
        self._codes += (batch.indices.to_numpy() + np.int32(self._count)).data
        self._names.append(batch.dictionary.cast(pa.string()))
        self._count += len(batch.dictionary)

    def finish(self) -> Labels:
        names = pc.utf8_trim_whitespace(pa.concat_arrays(self._names).fill_null(""))
        return Labels(np.frombuffer(self._codes, np.int32), names)


def merged(columns: Sequence[Labels | Array], column: str, case: str | None) -> tuple[Labels, list[str]]:
    """One column from its pieces, and a note if several spellings were taken for one label.

    `case` is `keep`, `ignore`, or None to judge whether letter case matters. The commonest spelling stays.
    """
    pieces = [each if isinstance(each, Labels) else Labels.of(each) for each in columns]
    offsets = np.cumsum([0, *(len(piece.names) for piece in pieces[:-1])], dtype=np.int32)
    shifted = [piece.codes + k if k else piece.codes for piece, k in zip(pieces, offsets, strict=True)]
    names = pa.concat_arrays([piece.names for piece in pieces])
    if not pc.all(pc.string_is_ascii(names)).as_py():
        names = pc.utf8_normalize(names, "NFC")
    lower = pc.ascii_lower(names)
    names = pc.if_else(pc.is_in(lower, pa.array(["true", "false"])), lower, names)
    labels = _sorted(shifted[0] if len(shifted) == 1 else np.concatenate(shifted), names)
    groups = _spellings(labels.names, column, case)
    if not groups:
        return labels, []
    counts, spelled = np.bincount(labels.codes, minlength=len(labels.names)), np.arange(len(labels.names))
    for group in groups:
        spelled[group] = max(reversed(group), key=counts.__getitem__)
    shown = " and ".join(map(repr, labels.names.take(groups[0][:2]).to_pylist()))
    note = f"In column {column!r}, {shown} count as one label" + (", and so on." if len(groups) > 1 else ".")
    return _sorted(labels.codes, labels.names.take(spelled)), [note]


def are_missing(column: Labels) -> Bools:
    """Which rows are empty, or have a word such as `NA` or `null`."""
    return np.asarray(are_gaps(column.names), bool)[column.codes]


def joined(columns: Sequence[Labels]) -> Labels:
    """One label for each mix of theirs, such as `email + 10`. It is a gap only where all of them are."""
    if len(columns) == 1:
        return columns[0]
    mixes, codes = np.unique(np.column_stack([each.codes for each in columns]), axis=0, return_inverse=True)
    parts = zip(
        *(each.names.take(own).to_pylist() for each, own in zip(columns, mixes.T, strict=True)), strict=True
    )
    return _sorted(
        codes.astype(np.int32), pa.array([" + ".join(each) * any(each) for each in parts], pa.string())
    )


def _sorted(codes: Array, names: pa.Array) -> Labels:
    """With each name once, in order. The codes are changed in place."""
    distinct = pc.dictionary_encode(names)
    order = pc.sort_indices(distinct.dictionary).to_numpy()
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    final = rank[distinct.indices.to_numpy()]
    for part in chunks(len(codes), 2**16):
        codes[part] = final.take(codes[part])
    return Labels(codes, distinct.dictionary.take(order))


def _spellings(names: pa.Array, column: str, case: str | None) -> list[list[int]]:
    """The groups of names that spell one label."""
    if pc.all(pc.ascii_is_decimal(names)).as_py():
        return []
    tidy = pc.utf8_normalize(names, "NFKC")
    for pattern, replacement in _SLIPS:
        tidy = pc.replace_substring_regex(tidy, pattern, replacement)
    groups = _alike(tidy if case == "keep" else pc.utf8_lower(tidy))
    if case is None and _case_matters([set(tidy.take(group).to_pylist()) for group in groups], column):
        return _alike(tidy)
    return groups


def _alike(keys: pa.Array) -> list[list[int]]:
    codes, groups = pc.dictionary_encode(keys).indices.to_numpy(), defaultdict(list)
    for place in np.flatnonzero(np.bincount(codes)[codes] > 1).tolist():
        groups[codes[place]].append(place)
    return list(groups.values())


def _case_matters(groups: list[set[str]], column: str) -> bool:
    """Whether labels that differ only in case are codes, such as `xXo` and `XxO`, and not words as typed."""
    groups = [group for group in groups if len(group) > 1]
    for group in groups:
        if sum(x not in (x.lower(), x.upper(), x.title(), x.capitalize()) for x in group) > 1:
            return True
    if groups and not any(re.search(r"[^\W\d_]{3}|^(no|ok)$", min(group).lower()) for group in groups):
        one, other, *_ = sorted(groups[0])
        raise InputError(
            f"In column {column!r}, {one!r} and {other!r} differ only in letter case. "
            "Pass --case ignore if they are one label, or --case keep if they are two."
        )
    return False


def as_label(value: Any) -> str:
    """A Python value, as the readers spell it."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if value is None or value != value:
        return ""
    return value.strip() if isinstance(value, str) else str(value).removesuffix(".0")


def meaning(label: str) -> str:
    """What remains of a label whatever its type and spelling: the same for `1`, `1.0`, `01` and `TRUE`."""
    visible = (c for c in unicodedata.normalize("NFKC", label) if unicodedata.category(c) != "Cf")
    words = "".join(visible).split()
    plain = re.sub(r"([ t]00:00:00|(?<=\w\w)\.)$", "", " ".join(words).casefold())
    if number := re.fullmatch(r"(-?)0*(\d+)(?:[.,](\d*?)0*)?", plain):
        return f"{float(plain.replace(',', '.')):.7g}" if number[3] else number[1] + number[2]
    return "1" if plain in TRUE else "0" if plain in FALSE else plain


@dataclass(frozen=True)
class Vocabulary:
    """Known labels, among which to find one that may have another type or spelling."""

    names: Sequence[str]

    def code(self, label: str) -> int:
        """The place of this label or, failing that, of the only one with its meaning. Otherwise -1."""
        exact = self._exact.get(label)
        return self._loose.get(self._key(label), -1) if exact is None else exact

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.names)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        keys = list(map(self._key, self.names))
        counts = Counter(keys)
        return {key: code for code, key in enumerate(keys) if counts[key] == 1}

    @staticmethod
    def _key(label: str) -> str:
        return "" if label.lower() in GAPS else meaning(label)
