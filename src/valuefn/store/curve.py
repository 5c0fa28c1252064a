"""The learning curve, as a plain CSV table."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from valuefn.core.arrays import Floats

Curve = dict[str, Floats]
"""Columns by name. What was not measured in a row is NaN."""
_ALWAYS = ("step", "episodes", "mean_return", "mean_length")


def from_rows(rows: Sequence[Mapping[str, float]]) -> Curve:
    names = dict.fromkeys([*_ALWAYS, *(name for row in rows for name in row)])
    return {name: np.array([row.get(name, math.nan) for row in rows], float) for name in names}


def to_csv(curve: Curve) -> str:
    lines = [",".join(curve)]
    for row in zip(*(column.tolist() for column in curve.values()), strict=True):
        lines.append(",".join("" if math.isnan(value) else repr(value).removesuffix(".0") for value in row))
    return "\n".join(lines) + "\n"
