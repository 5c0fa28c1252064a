"""pandas' periods, which Arrow and Parquet keep as a frequency and a count of periods since 1970."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from valuefn.core.arrays import Array, Ints

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
"""Where NumPy has another name than pandas has or had."""


def read_periods(counts: Any, description: bytes) -> tuple[pa.Array, pa.Array]:
    """Each period's name as pandas prints it, and its start."""
    missing = np.asarray(counts.is_null())
    ordinals, places = np.unique(counts.fill_null(0), return_inverse=True)
    unit, _, anchor = json.loads(description)["freq"].lstrip("0123456789").partition("-")
    starts, names = _starts_and_names(ordinals, unit, anchor)
    places = pa.array(places, mask=missing)
    return pa.array(names).take(places), pa.array(starts.astype("M8[us]")).take(places)


def _starts_and_names(ordinals: Ints, unit: str, anchor: str) -> tuple[Array, list[str]]:
    """`anchor` is the month or the weekday with which a year or a week ends."""
    if unit in ("Y", "A"):
        starts = (12 * ordinals + _MONTHS.index(anchor) - 11).astype("M8[M]")
        return starts, [str(1970 + k) for k in ordinals]
    if unit == "Q":
        starts = (3 * ordinals + _MONTHS.index(anchor) - 11).astype("M8[M]")
        return starts, [f"{1970 + k // 4}Q{1 + k % 4}" for k in ordinals]
    if unit == "W":
        starts = (7 * ordinals - 10 + _WEEKDAYS.index(anchor)).astype("M8[D]")
        return starts, [f"{start}/{start + 6}" for start in starts]
    if unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), ordinals)
    else:
        starts = ordinals.astype(f"M8[{_UNITS.get(unit, unit)}]")
    shown = starts.astype("M8[m]") if starts.dtype == "M8[h]" else starts
    return starts, [str(each).replace("T", " ") for each in shown]
