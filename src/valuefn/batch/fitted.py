"""Fitted iteration: repeated regression on bootstrapped targets, with any regressor.

It is fitted value iteration, fitted Q iteration or fitted Q evaluation, by what `bootstrap` makes of q.
"""

from collections.abc import Callable
from typing import TypeVar

from valuefn.core.arrays import Floats
from valuefn.core.predictor import Regressor

W = TypeVar("W")
Bootstrap = Callable[[Floats], Floats]
"""From each state's action values to what the state is worth."""


def fitted_iteration(
    regressor: Regressor[W], bootstrap: Bootstrap, values: Floats, sweeps: int, lam: float = 0.0
) -> W:
    """The last of so many fits, beginning from these values of the data's states."""
    for sweep in range(sweeps):
        if lam:
            fitted = regressor.fit(regressor.data.returns(values[regressor.data.next_state], lam))
        else:
            fitted = regressor.regress(values)
        if sweep + 1 < sweeps:
            values = bootstrap(regressor.q(fitted))
    return fitted
