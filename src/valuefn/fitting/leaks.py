"""Target leakage: state columns that give away an episode's outcome."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions

_SAMPLE_VISITS, _SAMPLE_EPISODES = 200_000, 2000
_LEAST_VARIED = 10
"""Outcomes other than the commonest. Fewer could be matched by chance."""
_EXACT = 0.05
"""The error, in standard deviations, of a copy of the outcome that is rounded to a sixth of one."""
_GAP = -1e150
"""Stands for a missing number, far from all others."""


def find_leaks(data: Transitions, gamma: float) -> list[str]:
    """The names of the columns that alone tell, at its first row, what an episode will earn.

    A clock tells nothing there. Where nothing else is in the state and the column also gives each step's
    reward, as the position in a corridor does, the problem is deterministic and the column is no leak.
    """
    order = generator(0, "leaks").permutation(data.episodes)[:_SAMPLE_EPISODES]
    data = data.take_about(order, _SAMPLE_VISITS, least=3 * _LEAST_VARIED)
    totals, unfinished = data.observed()
    outcomes = [totals, data.discounted(gamma).observed()[0]][: 1 + (gamma < 1)]
    firsts, visits = data.starts[:-1][unfinished[data.starts[:-1]] == 0], np.flatnonzero(unfinished == 0)
    rewards, later = data.reward[visits], ~np.isin(visits, firsts)
    leaks, honest = [], True
    for variable, column in zip(data.states.variables, data.states.columns, strict=True):
        if variable.name.startswith("@"):  # counted from the rows so far
            continue
        x = np.nan_to_num(column[data.state[visits]].astype(float), nan=_GAP)
        fixed = not np.diff(x, prepend=0)[later].any()
        if any(
            _determines(x[~later], outcome[firsts]) and (fixed or _determines(x, outcome[visits]))
            for outcome in outcomes
        ):
            leaks.append(variable.name)
            honest = honest and _error(x, rewards) <= _EXACT * np.abs(rewards).mean()
        elif np.diff(x).any():
            honest = False
    return [] if honest else leaks


def leak_notes(leaks: list[str]) -> list[str]:
    return [
        f"Column {name!r} gives away the outcome: it alone tells almost exactly what an episode will earn. "
        "Unless it is really known beforehand, leave it out of --state, as the fit will not hold on new rows."
        for name in leaks
    ]


def _determines(x: Floats, y: Floats) -> bool:
    varied = len(y) - np.unique(y.round(9), return_counts=True)[1].max(initial=0)
    return varied >= _LEAST_VARIED and _error(x, y) <= _EXACT * y.std()


def _error(x: Floats, y: Floats) -> float:
    """The RMSE of interpolating each half of the pairs from the other half, within that one's range.

    The two worst errors are left out, since each half misplaces a jump in `y`.
    """
    half, errors = generator(0, "halves").permutation(len(x)) % 2 == 0, []
    for known in (half, ~half):
        points, codes, counts = np.unique(x[known], return_inverse=True, return_counts=True)
        asked = ~known & (x >= points[0]) & (x <= points[-1])
        errors.append(np.interp(x[asked], points, np.bincount(codes, y[known]) / counts) - y[asked])
    return float(np.sqrt(np.mean(np.sort(np.concatenate(errors) ** 2)[:-2])))
