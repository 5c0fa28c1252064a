"""From a log's rows to its transitions: which rows are steps, what each earned, and how episodes ended."""

from dataclasses import dataclass, replace

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.seeds import generator
from valuefn.core.transitions import States, Transitions, no_actions
from valuefn.errors import InputError
from valuefn.logs import names
from valuefn.logs.actions import read_actions
from valuefn.logs.design import clusters_of
from valuefn.logs.ends import Ends, find_ends
from valuefn.logs.history import Beginnings, Derived
from valuefn.logs.labels import Labels
from valuefn.logs.log import Log
from valuefn.logs.rows import Rows
from valuefn.logs.schema import Range, Schema
from valuefn.logs.settings import ELAPSED, STEP, Columns
from valuefn.logs.watch import LAST_ROW, Watch, shares_clock, show_moment

_OPENINGS = 50_000
_STRAY = 200
"""A time that is far beyond the others is in doubt if only one episode in so many reaches it."""


@dataclass(frozen=True)
class Needs:
    """What the plan of a fit asks of its log."""

    timed: bool = False
    """Whether time discounts or limits the value, so that the times are taken for a calendar."""
    open_ended: bool = False
    """Whether episodes go on unless a column says that they end."""
    history: bool = False
    summed: bool = False
    """Whether the reward is known to be earned on each row, however it repeats."""
    choosing: bool = False
    """Whether a policy is to be learned."""


def assemble(rows: Rows, columns: Columns, needs: Needs, named_propensity: bool, notes: list[str]) -> Log:
    order, starts, last = rows.order, rows.starts, rows.starts[1:] - 1
    finished, keys, states = (
        finished_episodes(rows, needs.open_ended),
        rows.episode_names(),
        [*rows.states.values()],
    )
    rows.keys.clear()
    ageing = [
        name for name in (columns.time, ELAPSED) if name in rows.states and rows.aged and not needs.timed
    ]
    calendar = _has_calendar(rows, columns, finished, needs) and not ageing
    watch = watch_of(rows, finished, calendar)
    idle = watch.until - rows.times_of(last)
    silent = ~finished & (idle > 0) & (calendar or bool(ageing)) & _acted(rows, order[last])
    stepless = last[~silent & (~finished | columns.ends_on_row) & (not rows.next_states)]
    durations = _durations(rows, idle) if calendar or not (columns.reward or columns.counts_rows) else None
    rewards, left_out = _rewards(rows, columns, durations, stepless, last[silent])
    steps, boundary, ending = (
        np.ones(len(order), bool),
        np.zeros(len(order), bool),
        np.zeros(len(order), bool),
    )
    steps[stepless], final = False, last - np.isin(last, stepless)
    stepping, following = final >= starts[:-1], np.roll(order, -1)
    boundary[final[stepping]], ending[final[stepping & finished]] = True, True
    following[ending], following[last[silent]] = order[ending], order[last[silent]]
    if rows.next_states:
        broken = np.append(rows.gaps(np.arange(len(order) - 1)), False) & ~boundary
        if broken.any():
            notes.append(
                f"In {broken.sum():,} rows the next state is not the following row's. The next state is used."
            )
        places = np.flatnonzero((boundary := boundary | broken) & ~ending)
        states, following[places] = (
            _with_next_states(rows, order[places]),
            len(order) + np.arange(len(places)),
        )
    elif ageing:  # a spell that was cut short leads to its own state, at a later age
        states = [
            np.append(x, x[order[last[silent]]] + (idle[silent] if name in ageing else 0)).astype(x.dtype)
            for name, x in rows.states.items()
        ]
        following[last[silent]] = len(order) + np.arange(silent.sum())
    if not steps.any():
        raise InputError(
            "No episode has a step to learn from: each is a single row. Check that --episode names "
            "the column that the rows of one episode share."
        )
    if left_out and len(order) == len(last) and rows.terminal is not None:
        raise InputError(
            f"Each episode is one row, and {len(stepless):,} are unfinished, so the others' mean would "
            f"mislead. If {columns.reward} is how long each has lasted, give it as --duration, not --reward."
        )
    if left_out and not calendar:
        notes.append(
            f"A reward of {left_out:,.6g} in all, on the last rows of unfinished episodes, is left out."
        )
    entered = rows.entered() if calendar else None
    if entered is not None and durations is not None:
        rewards = durations = durations + entered[order]
    kept, edges = (
        steps if len(stepless) else slice(None),
        np.append(0, np.cumsum((final + 1 - starts[:-1])[stepping])),
    )
    own = order[kept], following[kept], rewards[kept], 1.0 - ending[kept], boundary[kept]
    lengths = durations[kept] if calendar and durations is not None else None
    data = Transitions(States(rows.variables, states), *own, edges, no_actions(edges[-1]), duration=lengths)
    if rows.clusters:
        data = replace(data, cluster=clusters_of(rows, rows.clusters)[data.state])
    actions = read_actions(rows, columns, data.state, named_propensity) if columns.action else None
    columns = columns.replace(propensity=None) if actions and actions.propensities is None else columns
    historic = needs.history and bool(columns.episode and columns.time) and not rows.next_states
    timeline = rows.timeline() if calendar or historic or columns.needs_past else None
    schema = Schema(
        columns,
        rows.variables,
        find_ends(states, order[last[finished]], rows.terminal) if columns.ends_on_row else Ends(),
        rows.reading,
        {i: Range.of(states[i]) for i, each in enumerate(rows.variables) if each.labels is None},
        Beginnings.of(rows.variables, states, timeline) if timeline else Beginnings(),
        rows.aged,
        bool(columns.outcome) and bool(np.isin(rewards, (0, 1)).all()),
        rows.unit,
    )
    firsts = order[starts[:-1][stepping | ~finished]]
    log = Log(
        data,
        schema,
        len(order),
        len(last),
        int((~finished).sum()),
        left_out,
        notes,
        keys,
        data.states.take(np.sort(generator(0, "openings").permutation(firsts)[:_OPENINGS])),
        actions,
        rows.terminal_labels,
        watch,
        timeline if calendar or historic else None,
        rows.times_of(starts[:-1][stepping]) if rows.seconds else None,
        entered,
        rows.costs,
    )
    return replace(log, data=replace(data, keys=log.hashed_keys()[stepping])) if actions else log


def finished_episodes(rows: Rows, open_ended: bool) -> Bools:
    columns, last, cut = rows.columns, rows.last_rows, rows.cut
    closed = np.ones(len(last), bool) if rows.ends is None else ~np.isnan(rows.ends[last])
    if rows.terminal is not None:
        return closed & rows.terminal[last] & ~(cut & names.is_done_flag(columns.terminal or ""))
    endless = open_ended and not columns.spells
    return closed & ~cut & bool(columns.episode or not rows.next_states) & (not endless)


def watch_of(rows: Rows, finished: Bools, calendar: bool) -> Watch:
    """Until when each was watched: on a `calendar`, an open one until `--as-of` or the log's latest time."""
    ends, cut, moment = rows.times_of(rows.starts[1:] - 1), rows.cut, rows.moment
    if rows.ends is not None and rows.clock:
        spells = rows.ends[rows.last_rows] / rows.clock.ticks
        ends, cut = np.fmax(ends, spells), cut | ~np.isnan(spells)
    if (
        moment is None
        and calendar
        and rows.table.source.spelling.as_of != LAST_ROW
        and (rows.ends is None or not cut.all())
    ):
        moment = _export_time(rows, ends, silent=bool(rows.columns.time) and not (finished | cut).all())
    return Watch.of(ends, finished, cut, moment)


def _export_time(rows: Rows, ends: Floats, silent: bool) -> float:
    """The log's latest time, unless it is a stray one that would lengthen every silence."""
    latest, first = np.sort(ends), rows.times_of(rows.starts[:-1]).min()
    latest = latest[-2 - len(ends) // _STRAY :]
    jumps = np.flatnonzero((np.diff(latest) > latest[:-1] - first) & (latest[:-1] > first))
    if silent and len(ends) >= _STRAY / 10 and len(jumps):
        place, usual = rows.last_rows[ends.argmax()], show_moment(float(latest[jumps[0]]), rows.seconds)
        raise InputError(
            f"The time on {rows.table.locate(int(place))} is long after nearly all others, which end at "
            f"{usual}. Correct it, or say with --as-of when the log was exported."
        )
    return float(latest[-1])


def _has_calendar(rows: Rows, columns: Columns, finished: Bools, needs: Needs) -> bool:
    """Whether the length of each wait is known, and how long each open episode has been silent."""
    if not rows.clock or rows.next_states or (columns.time_to_go and columns.counts_rows):
        return False
    return (
        needs.timed
        or columns.spells
        or rows.moment is not None
        or shares_clock(rows.clock, rows.order, rows.starts, finished)
    )


def _acted(rows: Rows, last: Ints) -> Bools | bool:
    """Which of these rows have an action and its propensity, if the log has such columns."""
    actions, known = rows.actions, rows.propensities is None or ~np.isnan(rows.propensities[last])
    if isinstance(actions, Labels):
        return known & ((actions.codes[last] > 0) | bool(actions.names[0].as_py()))
    return known if actions is None else known & ~np.isnan(actions[last])


def _durations(rows: Rows, idle: Floats) -> Floats:
    """The time from each row to the next, in order, or from a last row to when its episode was last seen."""
    assert rows.clock
    durations = np.diff(rows.clock.times[rows.order], append=0.0) / rows.clock.ticks
    durations[rows.starts[1:] - 1] = idle
    return durations


def _rewards(
    rows: Rows, columns: Columns, durations: Floats | None, unused: Ints, silent: Ints
) -> tuple[Floats, float]:
    """What was earned on leaving each row, in order, and the sum of the rewards that cannot be used."""
    if rows.rewards is None:
        return np.ones(len(rows.order)) if durations is None else durations, 0.0
    logged = np.roll(rows.order, -1) if columns.ends_on_row else rows.order
    rewards = rows.rewards[logged]
    left_out = 0.0 if columns.ends_on_row else float(np.nansum(rewards[unused]))
    rewards[unused], rewards[silent] = 0.0, 0.0 if columns.ends_on_row else np.nan_to_num(rewards[silent])
    if len(gaps := logged[np.isnan(rewards)]):
        raise InputError(
            f"Column {columns.reward!r} has no number on {rows.table.locate(int(gaps.min()))}. "
            "Every step needs its --reward: write 0 if nothing was earned. "
            "If a row holds what was earned on reaching it, pass --reward-on arrival."
        )
    if max(rewards.max(), -rewards.min()) > 1e100:
        raise InputError(f"Column {columns.reward!r} has numbers beyond 1e100. Scale it down.")
    return rewards, left_out


def _with_next_states(rows: Rows, after: Ints) -> list[Array]:
    """The state columns, followed by the next states of these rows.

    A log has no next value for an input from history. Where the row does not settle it, `@last` stays as
    it is, and the others grow by their median step.
    """
    columns, derived = [], rows.columns.derived
    for name, now in rows.states.items():
        if name in rows.next_states:
            then = rows.next_states[name][after]
        elif derived[name].copies:
            then = now[after]
        elif derived[name] == Derived("total") and rows.rewards is not None:
            then = now[after] + rows.rewards[after]
        else:
            gaps = np.diff(now[rows.order])
            typical = 1.0 if name == STEP or not (gaps > 0).any() else np.median(gaps[gaps > 0])
            then = now[after] + typical
        columns.append(np.concatenate([now, then]))
    return columns
