"""Joining the pieces of a log that were read apart, each with its own codes for labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from valuefn.core.arrays import Array
from valuefn.core.transitions import States, Transitions, Variable, no_actions
from valuefn.errors import InputError
from valuefn.logs.ends import Ends
from valuefn.logs.labels import Labels, merged
from valuefn.logs.log import Log

_MOST_NOTES = 10


def recoded(columns: Iterable[Array], own: Sequence[Variable], common: Sequence[Variable]) -> list[Array]:
    return [
        column
        if ours.labels is None
        else Labels(column.astype(np.int32), pa.array(ours.labels)).recoded(theirs.labels or ())
        for column, ours, theirs in zip(columns, own, common, strict=True)
    ]


def joined(pieces: Sequence[Log], paths: Sequence[Path]) -> Log:
    first = pieces[0]
    for path, piece in zip(paths, pieces, strict=True):
        if piece.columns != first.columns:
            raise InputError(
                f"{path} and {paths[0]} differ in their columns. Name them, with --state and so on."
            )
        for ours, theirs in zip(piece.schema.variables, first.schema.variables, strict=True):
            if (ours.labels is None) != (theirs.labels is None):
                raise InputError(
                    f"Column {ours.name!r} holds numbers in one of {paths[0]} and {path}, and words in the "
                    f"other. Pass --categorical '{ours.name}'."
                )
    variables = tuple(
        _common_variable(alike, first.schema.reading.given.case)
        for alike in zip(*(piece.schema.variables for piece in pieces), strict=True)
    )
    data = _concatenated([piece.data for piece in pieces], variables)
    counts: dict[str, Any] = {
        name: sum(getattr(piece, name) for piece in pieces)
        for name in ("rows", "count", "unfinished", "reward_left_out")
    }
    told = [(path, note) for path, piece in zip(paths, pieces, strict=True) for note in piece.notes]
    notes = dict.fromkeys(
        note if all(note in each.notes for each in pieces) else f"{path}: {note}" for path, note in told
    )
    ranges = {i: reduce(or_, (piece.schema.ranges[i] for piece in pieces)) for i in first.schema.ranges}
    ends = _common_ends([piece for piece in pieces if piece.count > piece.unfinished], variables)
    return replace(
        first,
        schema=replace(first.schema, variables=variables, ends=ends, ranges=ranges),
        terminal_labels=sorted({label for piece in pieces for label in piece.terminal_labels}),
        data=data,
        openings=_stacked([piece.openings for piece in pieces], variables),
        notes=list(notes)[:_MOST_NOTES],
        **counts,
    )


def _stacked(parts: Sequence[States], variables: tuple[Variable, ...]) -> States:
    columns = [recoded(part.columns, part.variables, variables) for part in parts]
    return States(variables, list(map(np.concatenate, zip(*columns, strict=True))))


def _concatenated(parts: Sequence[Transitions], variables: tuple[Variable, ...]) -> Transitions:
    offsets = accumulate((len(part.states) for part in parts), initial=0)
    columns = [
        (
            part.state + offset,
            part.next_state + offset,
            part.reward,
            part.discount,
            part.boundary,
            part.lengths,
        )
        for part, offset in zip(parts, offsets, strict=False)
    ]
    state, next_state, reward, discount, boundary, lengths = map(np.concatenate, zip(*columns, strict=True))
    states, starts = _stacked([part.states for part in parts], variables), np.append(0, np.cumsum(lengths))
    durations = [part.duration for part in parts if part.duration is not None]
    data = Transitions(states, state, next_state, reward, discount, boundary, starts, no_actions(len(state)))
    return replace(data, duration=np.concatenate(durations)) if len(durations) == len(parts) else data


def _common_variable(alike: Sequence[Variable], case: str | None) -> Variable:
    if alike[0].labels is None:
        return alike[0]
    names = [label for each in alike for label in each.labels or ()]
    labels, _ = merged([Labels(np.arange(len(names), dtype=np.int32), pa.array(names))], alike[0].name, case)
    return Variable(alike[0].name, tuple(labels.names.to_pylist()))


def _common_ends(pieces: Sequence[Log], variables: Sequence[Variable]) -> Ends:
    """What marks the end in every piece."""

    def marks(piece: Log) -> set[tuple[int, float]]:
        own = piece.schema.variables
        return {
            (i, float(recoded([np.array([x])], [own[i]], [variables[i]])[0][0]))
            for i, x in piece.schema.ends.marks
        }

    if not pieces:
        return Ends()
    chance = np.average(
        [each.schema.ends.after_terminal for each in pieces], weights=[each.count for each in pieces]
    )
    return Ends(sorted(set.intersection(*map(marks, pieces))), float(chance))
