"""A log in memory: its transitions, and an account of how its rows were understood."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Array, Floats
from valuefn.core.transitions import States, Transitions
from valuefn.logs.actions import LoggedActions
from valuefn.logs.clock import DAY, are_whole_days
from valuefn.logs.flags import check_values
from valuefn.logs.schema import Schema
from valuefn.logs.settings import Columns
from valuefn.logs.timeline import Timeline
from valuefn.logs.watch import Unit, Watch

_LEAST_CUT = 20
_FEW_EPISODES, _STRETCHES = 10, 100


@dataclass(frozen=True)
class Log:
    data: Transitions
    """Undiscounted. An open episode's last silence is a censored step from its state to itself."""
    schema: Schema
    rows: int
    count: int
    unfinished: int
    reward_left_out: float
    notes: list[str]
    keys: list[pa.Array]
    """The labels of all `count` episodes, in each column of the key."""
    openings: States
    """The states in which episodes begin, or a sample of them."""
    actions: LoggedActions | None
    terminal_labels: list[str]
    """What the column of `--terminal` holds, if that names values to look for."""
    watch: Watch
    timeline: Timeline | None
    """None if nothing will need it."""
    began: Floats | None
    """When each of the data's episodes began, if the times are dates."""
    entered: Floats | None
    """For each state, the age at which its spell came under watch, if some were entered late."""
    costs: Floats | None = None
    """For each row, the cell of `--cost`, if that is a column."""

    @property
    def unit(self) -> Unit:
        return self.schema.unit

    @property
    def dated(self) -> bool:
        return self.began is not None

    @cached_property
    def grain(self) -> float:
        """The length of a day in the log's unit, if all its times are whole days. Otherwise 0."""
        if not (self.timeline and self.timeline.seconds):
            return 0.0
        day, ends = DAY / self.timeline.seconds, self.watch.until[self.watch.finished]
        return day if all(are_whole_days(times, day) for times in (self.timeline.times, ends)) else 0.0

    def entries(self, data: Transitions) -> Floats | None:
        """For each of these steps, how long its wait had lasted when it was first seen."""
        return None if self.entered is None else self.entered[data.state]

    @property
    def columns(self) -> Columns:
        return self.schema.columns

    def check_terminal(self) -> None:
        """Refuse a `--terminal` value that no row has."""
        check_values((self.columns.terminal or "").partition("=")[2], self.terminal_labels)

    def hashed_keys(self) -> Array:
        """A 64-bit hash of each episode's key or, without keys, its position."""
        if not self.keys:
            return np.arange(self.count, dtype=np.uint64)
        joined = pc.binary_join_element_wise(*self.keys, "\0").cast(pa.binary()).to_pylist()
        return np.frombuffer(b"".join(blake2b(key, digest_size=8).digest() for key in joined), np.uint64)

    def with_actions(self, logged: LoggedActions) -> tuple[Transitions, list[str]]:
        """The steps with their actions, in enough episodes to resample, and notes on how they were made."""
        data, notes = self.data, []
        propensity = None if logged.propensities is None else logged.propensities[data.state]
        data = replace(
            data, action=logged.codes[data.state], actions=len(logged.actions), propensity=propensity
        )
        if data.episodes < _FEW_EPISODES:
            data = data.cut(max(_FEW_EPISODES, len(data) // _STRETCHES))
        if data.episodes > self.data.episodes:
            notes.append(
                f"With so few episodes, {data.episodes:,} stretches of them stand for episodes. "
                "Returns are counted from the start of each stretch."
            )
        if self.actions and self.actions.amounts is not None:
            notes.append(
                f"{self.columns.action} is continuous, and is rounded to {len(logged.actions)} levels."
            )
        return data, notes

    def at_fixed_cut(self, even: bool) -> Self:
        """Deal with a log in which every episode that reached a certain row was cut there.

        The step from that row is then known only where it finished, so the end looks nearer than it is.
        With `even`, no step from that row counts. Otherwise the notes warn of the bias.
        """
        data, finished = self.data, self.data.discount[self.data.last] == 0
        rows = data.lengths + ~finished
        cut, lucky = np.count_nonzero((rows == rows.max()) & ~finished), (rows == rows.max()) & finished
        seen_whole = self.columns.ends_on_row or self.columns.next_state or data.duration is not None
        if (
            seen_whole
            or cut < max(_LEAST_CUT, self.unfinished / 2)
            or not 0 < lucky.sum() < 0.8 * finished.sum()
        ):
            return self
        note = f"Episodes are cut at row {rows.max()}, so a step from it is seen only if it finishes. "
        if even:
            data = data.take(np.arange(data.episodes), data.lengths - lucky)
            note += f"Those {lucky.sum():,} steps are left out, as they would make the end look nearer."
        else:
            note += (
                "That makes the end look nearer than it is, and the log cannot determine states seen only "
                "there. The default method, with λ left open, leaves those steps out."
            )
        return replace(self, data=data, notes=[*self.notes, note])
