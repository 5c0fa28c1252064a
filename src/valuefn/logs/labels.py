"""Columns of text, held as whole numbers that stand for labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.arrays import Array
from valuefn.logs.episodes import chunks


@dataclass(frozen=True)
class Labels:
    codes: Array
    names: pa.Array
    """In sorted order, so that codes do not depend on the order of rows. A gap is the empty text."""

    def recoded(self, names: Sequence[str]) -> Array:
        """Each row's place among other names, or -1."""
        places = pc.index_in(self.names, value_set=pa.array(names, pa.string()))
        places = places.fill_null(-1).to_numpy()
        return self.codes if np.array_equal(places, np.arange(len(places))) else places[self.codes]


class LabelCollector:
    """Takes a column batch by batch, and keeps four bytes a row."""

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
        if not pc.all(pc.string_is_ascii(names)).as_py():
            names = pc.utf8_normalize(names, "NFC")
        lower = pc.ascii_lower(names)
        merged = pc.dictionary_encode(pc.if_else(pc.is_in(lower, pa.array(["true", "false"])), lower, names))
        order = pc.sort_indices(merged.dictionary).to_numpy()
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order))
        codes, final = np.frombuffer(self._codes, np.int32), rank[merged.indices.to_numpy()]
        for part in chunks(len(codes), 2**16):
            codes[part] = final.take(codes[part])
        return Labels(codes, merged.dictionary.take(order))
