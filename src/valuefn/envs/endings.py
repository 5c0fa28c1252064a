"""The two ways in which an MDP ends its episodes without a flag: a short row of P, and an absorbing goal."""

from typing import TYPE_CHECKING

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.envs.checks import ROUNDING

if TYPE_CHECKING:
    from valuefn.envs.mdp import FiniteMDP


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


def goals(mdp: "FiniteMDP") -> Bools:
    """The absorbing states: those of each closed class in which no allowed action pays or terminates.

    A problem with no reward at all, such as Baird's star, has no goal.
    """
    possible = mdp.allowed.ravel()[mdp.pair]
    state, successor = mdp.pair[possible] // mdp.actions, mdp.successor[possible]
    eventful = ((mdp.reward != 0) | mdp.terminal)[possible]
    if not mdp.reward.any() or np.bincount(state, eventful, mdp.states).all():
        return np.zeros(mdp.states, bool)
    from scipy.sparse import csgraph, csr_array  # SciPy loads slowly, and most runs do not need it

    moves = csr_array((np.ones(len(state)), (state, successor)), shape=(mdp.states, mdp.states))
    count, group = csgraph.connected_components(moves, connection="strong")
    return (np.bincount(group[state], eventful | (group[state] != group[successor]), count) == 0)[group]
