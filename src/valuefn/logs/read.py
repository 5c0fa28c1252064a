"""From a table to episodes, with an account of how it was understood."""

from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.errors import InputError
from valuefn.logs import names
from valuefn.logs.clock import DAY, NUMBER, TYPED
from valuefn.logs.ends import Ends, find_ends
from valuefn.logs.episodes import GOES_ON, STOPS, TERMINATES, Episodes, Variable
from valuefn.logs.flags import check_values
from valuefn.logs.order import joint_key, sort_rows
from valuefn.logs.rows import Rows, counts_rows, read_rows
from valuefn.logs.schema import Range, Schema
from valuefn.logs.settings import STEP, Columns, Spelling
from valuefn.logs.sources import open_source
from valuefn.logs.taken import Taken, read_taken
from valuefn.logs.times import TIME_OF_DAY, YEAR_FIRST

_LEAST_CUT = 20


@dataclass(frozen=True)
class Log:
    episodes: Episodes
    schema: Schema
    rows: int
    count: int
    """How many episodes there are, including any that is nothing but its end."""
    unfinished: int
    reward_left_out: float
    notes: list[str]
    keys: list[pa.Array]
    """The labels of each of `episodes`, in each column of its key."""
    taken: Taken | None
    terminal_labels: list[str]
    """What the column of `--terminal` holds."""

    @property
    def columns(self) -> Columns:
        return self.schema.columns

    def check_terminal(self) -> None:
        """Refuse a `--terminal` value that no row has."""
        _, equals, value = (self.columns.terminal or "").partition("=")
        check_values(value if equals else None, self.terminal_labels)

    def hashed_keys(self) -> Array:
        """A 64-bit hash of each episode's key or, without keys, its position."""
        if not self.keys:
            return np.arange(len(self.episodes), dtype=np.uint64)
        joined = pc.binary_join_element_wise(*self.keys, "\0").cast(pa.binary()).to_pylist()
        return np.frombuffer(b"".join(blake2b(key, digest_size=8).digest() for key in joined), np.uint64)

    def at_fixed_cut(self, even: bool) -> Self:
        """Deal with a log in which every episode that reached a certain row was cut there.

        The step from that row is then known only where it finished, so the end looks nearer than it is.
        With `even`, no step from that row counts. Otherwise the notes warn of the bias.
        """
        episodes, lengths = self.episodes, np.diff(self.episodes.starts)
        last, longest = episodes.starts[1:] - 1, lengths == lengths.max()
        finished = episodes.fates[last] == TERMINATES
        cut, lucky = (longest & ~finished).sum(), last[longest & finished]
        seen_whole = self.columns.ends_on_row or self.columns.next_state
        if (
            seen_whole
            or cut < max(_LEAST_CUT, self.unfinished / 2)
            or not 0 < len(lucky) < 0.8 * finished.sum()
        ):
            return self
        note = f"Episodes are cut at row {lengths.max()}, so a step from it is seen only if it finishes. "
        if not even:
            note += (
                "That makes the end look nearer than it is, and the log cannot determine states seen only "
                "there. The default method, with λ left open, leaves those steps out."
            )
            return replace(self, notes=[*self.notes, note])
        fates, rewards = episodes.fates.copy(), episodes.rewards.copy()
        fates[lucky], rewards[lucky] = STOPS, 0.0
        note += (
            f"Those {len(lucky):,} steps are left out, since they would make the end look nearer than it is."
        )
        return replace(
            self, episodes=replace(episodes, fates=fates, rewards=rewards), notes=[*self.notes, note]
        )


def read_log(
    log: Any, columns: Columns, spelling: Spelling, fitted: Schema | None = None, whole: bool = True
) -> Log:
    """Read a log to learn from or, given a model's schema, to judge that model on.

    Unless it is `whole`, it may be a piece of a log in which no episode finishes.
    """
    with open_source(log, spelling, columns.mentioned(), fitted.reading if fitted else None) as source:
        inherited = fitted is not None and columns.propensity == fitted.columns.propensity
        if inherited and not names.has(columns.propensity or "", source.header):
            columns = columns.replace(propensity=None)
        resolved = names.resolve(columns, source.header)
        if fitted and len(resolved.state) != len(fitted.variables):
            raise InputError(
                f"The model's --state has {len(fitted.variables)} columns. Give as many, or none."
            )
        pairs = zip(resolved.state, fitted.variables if fitted else (), strict=False)
        rows = read_rows(source, resolved, [Variable(name, each.labels) for name, each in pairs])
        if not len(rows.order):
            raise InputError(f"{source.parts[0].name} has no rows.")
        if fitted:
            rows.states = dict(zip(rows.states, fitted.familiar([*rows.states.values()]), strict=True))
            rows.table.notes += fitted.unfamiliar([*rows.states.values()]).notes()
        _check_rows(rows, resolved)
        read = _assemble(
            rows, resolved, named_propensity=resolved.propensity is not None and bool(columns.propensity)
        )
    if whole and not (fitted and columns.terminal == fitted.columns.terminal):
        read.check_terminal()
    return read


def _check_rows(rows: Rows, columns: Columns) -> None:
    """Refuse a last row that only sums the others, and times of day that pass midnight."""
    if rows.rewards is not None and len(rows.rewards) > 2 and rows.rewards[-1]:
        pairs = zip(rows.variables, rows.states.values(), strict=True)
        shown = [each.show(float(column[-1])) for each, column in pairs if each.name in columns.logged_state]
        if set(shown) <= {"", None} and shown and np.isclose(rows.rewards[-1], np.nansum(rows.rewards[:-1])):
            raise InputError(
                f"The last row seems to be a total. Remove {rows.table.locate(len(rows.order) - 1)}."
            )
    if rows.clock and rows.clock.spelled == TIME_OF_DAY and columns.episode:
        order = sort_rows(joint_key(rows.keys), None)[0]
        gaps = np.diff(rows.clock.times[order], prepend=np.nan)
        gaps[rows.starts[:-1]] = np.nan
        if (gaps < 0).any() and (gaps > 0).any() and gaps[gaps < 0].max() < -DAY / 2 < -gaps[gaps > 0].max():
            raise InputError(
                f"The times of day in column {columns.time!r} pass midnight on "
                f"{rows.table.locate(order[np.argmax(gaps < 0)])}. Write the date with each."
            )


def _assemble(rows: Rows, columns: Columns, named_propensity: bool) -> Log:
    order, starts = rows.order, rows.starts
    last = starts[1:] - 1
    finished = _finished(rows, columns, order[last])
    fates = np.full(len(order), GOES_ON, np.int8)
    fates[last] = np.where(finished, TERMINATES, GOES_ON if rows.next_states else STOPS)
    rewards, left_out = _rewards(rows, columns, fates)
    notes = _notes(rows, columns, finished)
    states, ends, keys = list(rows.states.values()), Ends(), rows.episode_names()
    rows.keys.clear()
    if columns.ends_on_row:
        ends = find_ends(states, order[last[finished]], rows.terminal)
        fates[last[finished & (last > starts[:-1])] - 1] = TERMINATES
        keys = [key.filter(~finished | (last > starts[:-1])) for key in keys]
        kept = np.ones(len(order), bool)
        kept[last[finished]] = False
        order, rewards, fates = order[kept], rewards[kept], fates[kept]
        starts = np.unique(starts - np.concatenate([[0], np.cumsum(finished)]))
    elif rows.next_states:
        broken = np.append(rows.gaps(np.arange(len(order) - 1)), False)
        broken[last] = False
        if broken.any():
            notes.append(
                f"In {broken.sum():,} rows the next state is not the following row's. The next state is used."
            )
        broken[last] = ~finished
        places = np.flatnonzero(broken)
        states = _with_next_states(rows, order[places])
        order = np.insert(order, places + 1, len(order) + np.arange(len(places)))
        rewards, fates = np.insert(rewards, places + 1, 0.0), np.insert(fates, places + 1, STOPS)
        starts = starts + np.searchsorted(places, starts)
    if (fates == STOPS).all():
        raise InputError(
            "No episode has a step to learn from: each is a single row. Check that --episode names "
            "the column that the rows of one episode share."
        )
    if left_out:
        notes.append(
            f"A reward of {left_out:,.6g} in all, on the last rows of unfinished episodes, is left out."
        )
    dated = bool(rows.clock and rows.clock.dated)
    episodes = Episodes(rows.variables, tuple(states), order, rewards, fates, starts, dated)
    taken = read_taken(rows, columns, order[fates != STOPS], named_propensity) if columns.action else None
    if taken and taken.propensities is None:
        columns = columns.replace(propensity=None)
    ranges = {i: Range.of(states[i]) for i, each in enumerate(rows.variables) if each.labels is None}
    schema = Schema(columns, rows.variables, ends, rows.reading, ranges)
    counts = len(rows.order), len(last), int((~finished).sum())
    return Log(episodes, schema, *counts, left_out, notes, keys, taken, rows.terminal_labels)


def _finished(rows: Rows, columns: Columns, last: Ints) -> Bools:
    cut = np.zeros(len(last), bool) if rows.truncated is None else rows.truncated[last]
    if rows.terminal is not None:
        return rows.terminal[last] & ~(cut & names.is_done_flag(columns.terminal or ""))
    return ~cut & bool(columns.episode or not rows.next_states)


def _rewards(rows: Rows, columns: Columns, fates: Array) -> tuple[Floats, float]:
    """What was earned on leaving each row, in order, and the sum of the rewards that cannot be used."""
    order, last = rows.order, rows.starts[1:] - 1
    if rows.rewards is not None:
        logged = np.roll(order, -1) if columns.reward_on == "arrival" else order
        rewards = rows.rewards[logged]
    elif rows.clock is None or counts_rows(columns):
        logged, rewards = order, np.ones(len(order))
    else:
        logged, rewards = order, np.diff(rows.clock.times[order], append=0.0) / rows.clock.ticks
    unused = last if columns.ends_on_row else np.flatnonzero(fates == STOPS)
    left_out = 0.0 if columns.ends_on_row else float(np.nansum(rewards[unused]))
    rewards[unused] = 0.0
    if len(gaps := logged[np.isnan(rewards)]):
        raise InputError(
            f"Column {columns.reward!r} has no number on {rows.table.locate(int(gaps.min()))}. "
            "Every step needs its --reward: write 0 if nothing was earned. "
            "If a row holds what was earned on reaching it, pass --reward-on arrival."
        )
    if max(rewards.max(), -rewards.min()) > 1e100:
        raise InputError(
            f"Column {columns.reward or columns.time!r} has numbers beyond 1e100. Scale it down."
        )
    return rewards, left_out


def _with_next_states(rows: Rows, after: Ints) -> list[Array]:
    """The state columns, followed by the next states of these rows."""
    columns = []
    for name, now in rows.states.items():
        if name in rows.next_states:
            columns.append(np.concatenate([now, rows.next_states[name][after]]))
        else:
            gaps = np.diff(now[rows.order])
            typical = 1.0 if name == STEP or not (gaps > 0).any() else np.median(gaps[gaps > 0])
            columns.append(np.concatenate([now, now[after] + typical]))
    return columns


def _notes(rows: Rows, columns: Columns, finished: Bools) -> list[str]:
    notes = list(dict.fromkeys(rows.table.notes))
    for variable, column in zip(rows.variables, rows.states.values(), strict=True):
        if variable.labels == ("",) or (np.isnan(column[0]) and np.isnan(column).all()):
            notes.append(f"Column {variable.name!r} is empty in every row.")
    if rows.terminal is None and rows.truncated is None and finished.all():
        notes.append(
            "No column says how episodes end, so every episode counts as finished. "
            "If some are not, pass --terminal."
        )
    if not columns.episode and len(finished) == 1:
        notes.append("The whole log is one episode. If it holds several, pass --episode.")
    if rows.terminal is not None:
        matches = rows.terminal[rows.order]
        resumed = matches & ~np.roll(matches, -1)
        resumed[rows.starts[1:] - 1] = False
        if resumed.any():
            notes.append(
                f"Episodes go on after {resumed.sum():,} rows that match {columns.terminal}. "
                "Only a last row ends one. To end each at its first match, pass --end-at first."
            )
    if columns.time_to_go and counts_rows(columns):
        notes.append("Each row counts as one unit of time.")
    if rows.clock and rows.clock.spelled not in (NUMBER, TYPED, YEAR_FIRST):
        notes.append(f"The times were read as {rows.clock.spelled}. To read them otherwise, pass --dates.")
    if columns.reward in columns.state and columns.reward_on == "leaving":
        notes.append(
            f"{columns.reward} is both the reward and part of the state. "
            "Make sure that it is known beforehand."
        )
    return notes
