"""Logs on a calendar that cannot show how far their episodes have got."""

import numpy as np

from valuefn.errors import InputError
from valuefn.logs.log import Log
from valuefn.survival.payoff import Payoff

_LEAST_EPISODES, _RUNNING = 30, 0.1
"""A log of this many episodes is refused if this share of their last silences are shorter than a gap."""


def check_watched(log: Log, payoff: Payoff) -> None:
    """Refuse a log whose finished episodes would stand for others that are unlike them."""
    line = log.timeline
    columns = log.columns
    watch = log.watch
    if not line or watch.moment is None or columns.spells:
        return
    if columns.outcome and log.unfinished and (np.diff(line.starts)[watch.finished] == 1).all():
        raise InputError(
            f"Each finished episode is one row, and {log.unfinished:,} others have no outcome yet. Outcomes "
            "that come soon would count too often. Give the column of closing times as --until. If the empty "
            "outcomes are just missing, pass --as-of last-row."
        )
    unmarked = not (columns.terminal or columns.truncated or log.unfinished or payoff.horizon or payoff.per)
    if not (unmarked and columns.reward and line.seconds and log.count >= _LEAST_EPISODES):
        return
    assert line.rewards is not None
    gaps = line.at_rows().gap()
    gaps = np.sort(gaps[gaps > 0])
    if len(gaps) and np.delete(line.rewards, line.last).any():
        running = 1 - np.searchsorted(gaps, watch.moment - line.times[line.last], "right") / len(gaps)
        if running.mean() > _RUNNING:
            raise InputError(
                "No column says which episodes have ended, and many still have rows when the log ends, so "
                "their totals are not whole. For customers, say how far to look ahead, as in --horizon "
                "1year. Otherwise pass --terminal or, if every episode is whole, --as-of last-row."
            )
