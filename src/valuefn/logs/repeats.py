"""Rows that a log has twice because its exports overlap, told apart from events that merely look alike.

A *moment* is an episode and a time. Rows of one moment that agree in all that is read are *twins*. Two
purchases on one day can be twins, but any sorted export keeps them together. So twins that lie apart come
from different exports, and so do twins at one step of a counter.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints, chunks
from valuefn.errors import InputError
from valuefn.logs.names import fold
from valuefn.logs.order import time_gaps
from valuefn.logs.settings import Columns
from valuefn.logs.table import Table

_MANY = 10
"""Fewer twins than this can be chance."""
_COMPARED = 100
"""How many pairs of twins are compared in the columns that play no part."""
_LEAST_FILE = 50
"""Files with fewer rows than this can be equal by chance."""
_REMEDY = "Pass --repeats drop to count them once, or --repeats keep if they are separate events."


@dataclass(frozen=True)
class Sorted:
    """A table's rows by episode and time."""

    table: Table
    order: Ints
    starts: Ints
    times: Floats | None
    contents: Sequence[Array]
    """The columns in which twins agree."""

    @property
    def repeats(self) -> str | None:
        return self.table.source.spelling.repeats

    def hashes(self, rows: Array, seeds: Array) -> Array:
        hashes = _mixed(seeds.astype(np.uint64))
        for column in self.contents:
            hashes = _mixed(hashes ^ np.nan_to_num(column[rows] + 0.0, nan=np.inf).view(np.uint64))
        return hashes


def find_copies(log: Sorted, columns: Columns, ending: Bools) -> tuple[Ints, Ints]:
    """The rows that are copies, and the row that each is a copy of. `ending` marks where episodes end."""
    if log.repeats == "keep" or not len(log.order):
        return _NONE
    if log.times is not None:
        return _copied_moments(log, log.times, columns)
    return _copied_episodes(log, ending) if columns.episode else _copied_files(log)


_NONE = np.empty(0, np.int64), np.empty(0, np.int64)


def _mixed(x: Array) -> Array:
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return x ^ (x >> np.uint64(29))


def _copied_moments(log: Sorted, times: Floats, columns: Columns) -> tuple[Ints, Ints]:
    tied = np.zeros(len(times), bool)
    for part in chunks(len(times) - 1, 2**16):
        tied[1:][part] = times[log.order[1:][part]] == times[log.order[part]]
    tied[log.starts[:-1]] = False
    if not tied.any():
        return _NONE
    gaps = time_gaps(times, log.order, log.starts)
    places = np.flatnonzero(tied | np.append(tied[1:], False))
    rows, moments = log.order[places], np.cumsum(~tied[places]) - 1
    hashes = log.hashes(rows, moments)
    counter = not (gaps > 1).any() and not (gaps % 1 > 0).any()
    if counter and fold(columns.time or "") in ("step", "timestep"):
        exports = rows
    else:
        onward = np.diff(log.order[~tied])[gaps[~tied][1:] > 0] > 0
        shuffled = len(onward) > 0 and 0.1 < onward.mean() < 0.9
        runs = 0 if shuffled else np.cumsum(np.diff(times, prepend=np.nan) != 0)[rows]
        exports = log.table.parts_of(rows) * len(times) + runs
    copies, originals, twinned = _superseded(rows, moments, exports, hashes)
    odd = np.flatnonzero(~twinned)[:1]
    restarts = counter and (exports is rows or (~twinned).sum() > max(_MANY, len(times) / 10))
    if len(odd) and restarts and not log.repeats:
        raise InputError(
            f"{_pair(log, copies[odd[0]], originals[odd[0]])} differ, but have one episode and one "
            f"{columns.time}. If they belong to different episodes, add to --episode a column that tells "
            "them apart, or @file. If one replaces the other, pass --repeats drop. Otherwise, --repeats keep."
        )
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    last = np.empty(len(sizes), np.int64)
    last[groups] = rows
    twins = rows[last[groups] != rows], last[groups][last[groups] != rows]
    if log.repeats:
        return _once(rows, groups, copies, originals)
    if twinned.any() and twinned.mean() >= 0.5:
        identical = exports is rows or _identical(log, copies[twinned], originals[twinned])
        if identical and not len(odd):
            return copies, originals
        if identical or twinned.sum() >= _MANY:
            one = odd[0] if len(odd) else 0
            raise InputError(
                f"Exports seem to overlap: {twinned.sum():,} rows repeat others. But they do not "
                f"agree in everything: see {_pair(log, copies[one], originals[one])}. {_REMEDY}"
            )
    if not len(twins[0]):
        return _NONE
    doubled = np.unique(np.cumsum(~tied)[places[sizes[groups] > 1]])
    followed = (np.diff(doubled) == 1).sum() >= max(min(_MANY, (~tied).sum() // 2), len(doubled) / 2)
    if followed and (sizes[sizes > 1] == 2).mean() > 0.8 and _identical(log, *twins):
        example = _pair(log, twins[0][0], twins[1][0])
        raise InputError(f"Whole stretches of the log are there twice, as on {example}. {_REMEDY}")
    log.table.notes.append(
        f"{len(twins[0]):,} rows look like the one beside them, and count as events of their own. "
        "To count them once, pass --repeats drop."
    )
    return _NONE


def _superseded(rows: Ints, moments: Ints, exports: Ints, hashes: Array) -> tuple[Ints, Ints, Bools]:
    """The rows that are not in the fullest export of their moment, or the last of several.

    Also, for each, a row in that export, and whether it is its twin.
    """
    opens = np.append(True, (np.diff(moments) != 0) | (np.diff(exports) != 0))
    blocks, firsts = np.cumsum(opens) - 1, np.flatnonzero(opens)
    ranked = np.lexsort((np.bincount(blocks), moments[firsts]))
    best = ranked[np.append(np.diff(moments[firsts][ranked]) != 0, True)]
    kept = blocks == best[moments]
    by_hash = np.argsort(hashes[kept])
    found = by_hash[np.searchsorted(hashes[kept][by_hash], hashes[~kept]).clip(max=len(by_hash) - 1)]
    twinned = hashes[kept][found] == hashes[~kept]
    return rows[~kept], np.where(twinned, rows[kept][found], rows[firsts[best[moments[~kept]]]]), twinned


def _once(rows: Ints, groups: Ints, copies: Ints, originals: Ints) -> tuple[Ints, Ints]:
    """These copies, and every other row but the last among its twins."""
    rest = ~np.isin(rows, copies)
    last, stands = np.empty(groups.max() + 1, np.int64), np.arange(rows.max() + 1)
    last[groups[rest]] = rows[rest]
    stands[rows[rest]] = last[groups[rest]]
    stands[copies] = stands[originals]
    return (found := np.flatnonzero(stands != np.arange(len(stands)))), stands[found]


def _copied_episodes(log: Sorted, ending: Bools) -> tuple[Ints, Ints]:
    """Without times, a copy is a stretch of an episode's rows with which a longer or later one begins."""
    parts = log.table.parts_of(log.order)
    opens = np.append(True, (np.diff(log.order) != 1) | (np.diff(parts) != 0))
    opens[log.starts[:-1]] = True
    firsts = np.flatnonzero(opens)
    lengths = np.diff(firsts, append=len(opens))
    episodes = np.searchsorted(log.starts, firsts, "right") - 1
    early = np.append(np.diff(episodes) == 0, False)
    ended = ending[log.order[firsts + lengths - 1]][early]
    if not early.any() or (lengths.mean() < 2 and not ended.all()):
        return _NONE
    steps = np.arange(len(opens)) - np.repeat(firsts, lengths)
    moments = np.unique(np.repeat(episodes, lengths) * len(opens) + steps, return_inverse=True)[1]
    by_moment = np.lexsort((np.repeat(lengths, lengths), moments))
    rows, moments, stretches = log.order[by_moment], moments[by_moment], np.cumsum(opens)[by_moment]
    copies, originals, twinned = _superseded(rows, moments, stretches, log.hashes(rows, moments))
    if twinned.all() and (ended.all() or len(np.unique(log.hashes(copies, 0 * copies))) > 1):
        return (copies, originals) if _identical(log, copies, originals) or ended.mean() > 0.5 else _NONE
    if ended.mean() > 0.5 and (np.diff(parts[firsts]) != 0)[early[:-1]].mean() > 0.5:
        again = log.table.locate(log.order[firsts[np.flatnonzero(early)[ended][0] + 1]])
        raise InputError(
            f"Episodes that have ended begin again in another file, as on {again}. "
            "If each file numbers its own, add @file to --episode. Otherwise pass --time, or --repeats keep."
        )
    return _NONE


def _copied_files(log: Sorted) -> tuple[Ints, Ints]:
    """Without keys or times, a copy is a file with which a longer or later one begins."""
    sizes, edges = log.table.sizes, np.cumsum([0, *log.table.sizes])
    openings, found = defaultdict[bytes, list[tuple[int, Array]]](list), [_NONE]
    for part in np.argsort(sizes, kind="stable")[::-1] if sizes[1:] else ():
        rows = np.arange(edges[part], edges[part + 1])
        hashes = log.hashes(rows, 0 * rows)
        if len(rows) >= _LEAST_FILE and (hashes != hashes[0]).any():
            longer = openings[hashes[:_LEAST_FILE].tobytes()]
            same = [start for start, theirs in longer if np.array_equal(theirs[: len(rows)], hashes)]
            found += [(rows, rows - rows[0] + start) for start in same[:1]]
            longer += [] if same else [(rows[0], hashes)]
    copies, originals = zip(*found, strict=True)
    return np.concatenate(copies), np.concatenate(originals)


def _identical(log: Sorted, these: Ints, those: Ints) -> bool:
    """Whether most of these pairs of twins also agree in every other column that their files share."""
    table, step = log.table, 1 + len(these) // _COMPARED
    rows = np.concatenate([these[::step], those[::step]])
    parts, edges, rows = table.parts_of(rows), np.cumsum([0, *table.sizes]), table.origin(rows)
    cells = {}
    for index in np.unique(parts).tolist():
        part = table.source.parts[index]
        for row, values in part.rows_at((rows[parts == index] - edges[index]).tolist()).items():
            cells[row + edges[index]] = dict(zip(map(fold, part.titles), values, strict=True))
    pairs = [(cells[a], cells[b]) for a, b in rows.reshape(2, -1).T]
    return 2 * sum(all(a[k] == b[k] for k in a.keys() & b.keys() - table.played) for a, b in pairs) >= len(
        pairs
    )


def _pair(log: Sorted, one: int, other: int) -> str:
    return " and ".join(map(log.table.locate, sorted([one, other])))
