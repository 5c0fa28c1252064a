"""Draws that follow a script in place of chance, so that all the outcomes of a step can be listed.

A script has a row for each draw of a step, in order. The caller sets its `QUANTILE`, and the draw is the
inverse of its distribution function there. A discrete draw writes its `END`: the quantile at which its value
next changes. Any value of `random` is a new one, so that writes `SMOOTH`. The last row counts the draws.
"""

import math
from typing import Any

import numpy as np

from valuefn.compiled import inline, vectorised
from valuefn.compiled.numpy_internals import SCRIPT
from valuefn.compiled.pointers import pointer_to
from valuefn.core.arrays import Floats

MOST_DRAWS = 32
QUANTILE, END = range(2)
SMOOTH = -1.0
_NUDGE = 1e-13
"""A quantile is read as this much larger, so that one at an `END` gives the next value despite rounding."""
_MOST_TERMS = 10_000
_ROW_BYTES = 16


def blank_script() -> Floats:
    return np.zeros((MOST_DRAWS + 1, 2))


@inline
def script_of(bit_generator: int) -> int:
    """The address of a bit generator's script, or 0."""
    return int(pointer_to(bit_generator, np.int64)[SCRIPT])


@inline
def _next_row(address: int) -> Any:
    counter = pointer_to(address + MOST_DRAWS * _ROW_BYTES, np.float64)
    draws = int(counter[0])
    counter[0] = draws + 1
    return pointer_to(address + min(draws, MOST_DRAWS - 1) * _ROW_BYTES, np.float64)


@inline
def random(address: int) -> float:
    row = _next_row(address)
    row[END] = SMOOTH
    return float(row[QUANTILE])


@inline
def between(address: int, low: int, high: int) -> int:
    row = _next_row(address)
    count = int(high - low)
    place = min(int((row[QUANTILE] + _NUDGE) * count), count - 1)
    row[END] = (place + 1) / count
    return int(low) + place


@inline
def poisson(address: int, lam: float) -> int:
    return _panjer(address, math.exp(-lam), 0.0, float(lam))


@inline
def geometric(address: int, p: float) -> int:
    return 1 + _panjer(address, float(p), 1.0 - p, 0.0)


@inline
def negative_binomial(address: int, n: float, p: float) -> int:
    return _panjer(address, float(p) ** n, 1.0 - p, (n - 1.0) * (1 - p))


@inline
def binomial(address: int, n: int, p: float) -> int:
    """It counts the rarer of successes and failures, whose first term is the less likely to underflow."""
    trials, rarer = int(n), min(p, 1.0 - p)
    odds = rarer / (1 - rarer)
    count = min(_panjer(address, (1 - rarer) ** trials, -odds, (trials + 1) * odds), trials)
    return count if p <= 0.5 else trials - count


@vectorised
def _panjer(address: int, first: float, a: float, b: float) -> int:
    """A draw from the distribution with P(0) = `first` and P(k) = (a + b/k) P(k − 1) (Panjer, 1981).

    If its terms underflow or are too many, the count of draws is raised past `MOST_DRAWS`.
    """
    row = _next_row(address)
    count, term, total = 0, first, first
    while total <= row[QUANTILE] + _NUDGE and term > 0 and count < _MOST_TERMS:
        count += 1
        term *= a + b / count
        total += term
    row[END] = total
    if total <= row[QUANTILE]:
        for _ in range(MOST_DRAWS):
            _next_row(address)
    return count
