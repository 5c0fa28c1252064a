"""Spells that earn a reward as they go, as subscriptions do."""

from typing import TYPE_CHECKING

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.errors import InputError

if TYPE_CHECKING:
    from valuefn.logs.rows import Rows

_LEAST_SPELLS, _VARIED, _GROWS = 30, 0.3, 0.2
"""Among this many spells whose lengths vary by this share, totals correlate with lengths by this much."""


def rates_of(rows: "Rows", fitting: bool) -> Floats:
    """What each row earns in a unit of time, until its episode's next row or its end.

    An open spell's total is what it had earned by the end of the log.
    """
    assert rows.clock and rows.ends is not None and rows.rewards is not None
    starts, ends = rows.clock.times / rows.clock.ticks, rows.ends / rows.clock.ticks
    latest = max(starts.max(), np.nanmax(ends, initial=-np.inf), rows.moment or -np.inf)
    lengths = (np.where(np.isnan(ends), latest, ends) - starts).clip(min=0)
    if rows.columns.reward_per:
        rates = rows.rewards / rows.unit.amount(rows.columns.reward_per, "--reward-per")
    else:
        if fitting:
            _check_totals(rows, lengths)
        usual = np.nansum(rows.rewards) / (lengths.sum() or 1.0)
        rates = np.divide(rows.rewards, lengths, out=np.full(len(lengths), usual), where=lengths > 0)
    spans = lengths.copy()
    earlier = np.delete(np.arange(len(rows.order)), rows.starts[1:] - 1)
    spans[rows.order[earlier]] = starts[rows.order[earlier + 1]] - starts[rows.order[earlier]]
    return rates * np.divide(lengths, spans, out=np.ones(len(spans)), where=spans > 0)


def _check_totals(rows: "Rows", lengths: Floats) -> None:
    """Refuse rewards that do not grow with their spells, and so are no totals."""
    assert rows.rewards is not None
    rewards = np.abs(np.nan_to_num(rows.rewards))
    if len(lengths) < _LEAST_SPELLS or lengths.std() < _VARIED * lengths.mean():
        return
    ranks = [np.unique(each, return_inverse=True)[1] for each in (rewards, lengths)]
    if not rewards.std() or np.asarray(np.corrcoef(ranks))[0, 1] < _GROWS:
        raise InputError(
            f"Column {rows.columns.reward!r} is no greater for longer spells, so it is not their total. "
            "If it is a rate, say so, as in --reward-per month. If it comes once, give it as --outcome."
        )
