"""Which actions each state has allowed."""

import math

import numpy as np

from valuefn.arrays import Arrays, Bools, Ints
from valuefn.neural.inputs import VECTOR, Inputs

_MOST_CELLS = 10_000_000


class Offers:
    """A forbidden action is never trained, so its value means nothing. Where states can be counted, their
    masks are kept, and a model needs none to give right answers.
    """

    def __init__(self, inputs: Inputs, actions: int) -> None:
        self._levels = [axis.levels if axis.category else 0 for axis in inputs.axes]
        states = 0 if inputs.pictures else math.prod(self._levels)
        self.barred = np.zeros((states if states * actions <= _MOST_CELLS else 0, actions), dtype=bool)

    def note(self, states: Arrays, allowed: Bools) -> None:
        if len(self.barred):
            self.barred[self._rows(states)] = ~allowed

    def allowed(self, states: Arrays) -> Bools:
        return ~self.barred[self._rows(states)] if len(self.barred) else np.ones((1, 1), dtype=bool)

    def _rows(self, states: Arrays) -> Ints:
        return np.asarray(np.ravel_multi_index(tuple(states[VECTOR].T.astype(int)), self._levels))
