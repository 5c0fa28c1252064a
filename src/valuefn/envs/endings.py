"""The two ways in which an MDP ends its episodes without a flag: a short row of P, and an absorbing goal."""

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.envs.checks import ROUNDING


def shortfall(row: Ints, probability: Floats, rows: int) -> Floats:
    """What each row of probabilities lacks of 1, or 0 where rounding its entries explains that.

    Three times 0.3333333 is a whole row. A lone 0.9999999 is not, since 1 needs no rounding.
    """
    rest, count = 1 - np.bincount(row, probability, rows), np.bincount(row, minlength=rows)
    precisions = [(probability.astype(np.float32).astype(float), float(np.finfo(np.float32).eps))]
    precisions += [(probability.round(digits), 0.51 * 10.0**-digits) for digits in range(6, 16)]
    error = np.full(rows, 2 * np.finfo(float).eps)
    for rounded, most in precisions:
        written_so = np.bincount(row, rounded != probability, rows) == 0
        error[written_so] = np.maximum(error[written_so], most)
    slack = np.clip((count - 1) * error, 4 * np.finfo(float).eps, ROUNDING)
    return np.where(rest > slack, rest, 0)


def absorbing(state: Ints, successor: Ints, eventful: Bools, states: int) -> Bools:
    """The states of each closed class that has no `eventful` outcome, given each outcome's two states."""
    if np.bincount(state, eventful, states).all():
        return np.zeros(states, bool)
    from scipy.sparse import csgraph, csr_array  # SciPy loads slowly, and most runs do not need it

    moves = csr_array((np.ones(len(state)), (state, successor)), shape=(states, states))
    count, group = csgraph.connected_components(moves, connection="strong")
    return (np.bincount(group[state], eventful | (group[state] != group[successor]), count) == 0)[group]
