"""Putting rows in order: by episode, then by time, then as the file has them, forwards or backwards."""

from collections.abc import Sequence

import numpy as np

from valuefn.compiled import kernel
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.logs.labels import Labels

_SAMPLE_ROWS = 200_000
_BACKWARDS = 20
"""A file is newest first if its times fall this many times as often as they rise."""
_SHORT = 100
"""The longest episode that is sorted by insertion. On 10M rows the kernels take 0.2 s, `np.lexsort` 2.6 s."""


def joint_key(keys: Sequence[Labels]) -> Array:
    """One code a row for a key of several columns, in the sorted order of their labels."""
    codes = keys[0].codes
    for key in keys[1:]:
        codes = np.unique(codes.astype(np.int64) * len(key.names) + key.codes, return_inverse=True)[1]
    return codes.astype(np.int32, copy=False)


def sort_rows(key: Array, times: Floats | None) -> tuple[Ints, Ints]:
    """The rows in order, and where each episode starts among them, with the end as a last entry."""
    order, starts = np.empty(len(key), np.int64), np.zeros(int(key.max(initial=-1)) + 2, np.int64)
    _group(key, order, starts)
    if times is not None:
        if _newest_first(times, order, starts):
            order[:] = order[np.repeat(starts[:-1] + starts[1:] - 1, np.diff(starts)) - np.arange(len(order))]
        _sort_short(order, starts, times)
        for episode in np.flatnonzero(np.diff(starts) > _SHORT):
            rows = order[starts[episode] : starts[episode + 1]]
            rows[:] = rows[np.argsort(times[rows], kind="stable")]
    return order, starts


def _newest_first(times: Floats, order: Ints, starts: Ints) -> bool:
    """Whether the file lists each episode's rows backwards, so that it lists ties backwards too."""
    starts = sample_starts(starts)
    gaps = time_gaps(times, order[: starts[-1]], starts)
    return bool(np.sum(gaps < 0) > _BACKWARDS * np.sum(gaps > 0))


def time_gaps(times: Floats, order: Ints, starts: Ints) -> Floats:
    """For each place in `order`, the time since the row before, or NaN where an episode starts."""
    gaps = np.diff(times[order], prepend=np.nan)
    gaps[starts[:-1]] = np.nan
    return gaps


def sample_starts(starts: Ints) -> Ints:
    """The `starts` of the first episodes: one at least, and enough to judge a log by."""
    return starts[: max(2, int(np.searchsorted(starts, _SAMPLE_ROWS, "right")))]


@kernel
def _group(key: Array, order: Ints, starts: Ints) -> None:
    for code in key:
        starts[code] += 1
    for code in range(1, len(starts)):
        starts[code] += starts[code - 1]
    for row in range(len(key) - 1, -1, -1):
        starts[key[row]] -= 1
        order[starts[key[row]]] = row


@kernel
def _sort_short(order: Ints, starts: Ints, times: Floats) -> None:
    for episode in range(len(starts) - 1):
        first, stop = starts[episode], starts[episode + 1]
        if stop - first <= _SHORT:
            for place in range(first + 1, stop):
                row = order[place]
                while place > first and times[order[place - 1]] > times[row]:
                    order[place] = order[place - 1]
                    place -= 1
                order[place] = row
