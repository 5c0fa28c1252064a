"""Pessimistic policy iteration: improving a policy until it settles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from valuefn.batch.fitted import fitted_iteration
from valuefn.batch.lstdq import LSTDQ, expected
from valuefn.batch.pessimism import Pessimism, best
from valuefn.core.arrays import Floats, one_hot
from valuefn.core.predictor import Regressor
from valuefn.errors import Diverged

Outcome = Literal["settled", "cycles", "unsettled"]
_SETTLED = 0.002
"""The share of the log's rows whose action may still change in a round."""
_STILL, _ROUGHLY = 2e-4, 0.02
"""How far the values may still move, as a share of their size."""
_WILD = 100.0
"""Values this many times larger than any that the rewards could add up to have diverged."""


class Rounds(NamedTuple):
    """A way to evaluate each policy in turn."""

    regressor: Regressor[Any]
    evaluate: Callable[[Floats, Floats, Floats], Any]
    """What the regressor fits, from the policy, its state values and pessimism's costs."""
    most: int
    noisy: bool = False
    """Whether it makes all its rounds, and need settle only roughly."""


def lspi_rounds(lstdq: LSTDQ, most: int) -> Rounds:
    return Rounds(
        lstdq, lambda pi, _, costs: lstdq.solve(pi, expected(pi, np.where(pi > 0, costs, 0.0))), most
    )


def fitted_q_rounds(regressor: Regressor[Any], most: int, sweeps: int, noisy: bool = False) -> Rounds:
    def evaluate(pi: Floats, values: Floats, costs: Floats) -> Any:
        return fitted_iteration(regressor, lambda q: (q - costs).max(axis=1), values, sweeps)

    return Rounds(regressor, evaluate, most, noisy)


@dataclass(frozen=True)
class Improved:
    regressor: Regressor[Any]
    fitted: Any
    """The action values that chose the policy, and so no fair measure of it."""
    variances: Floats
    pi: Floats
    outcome: Outcome
    rounds: int
    changing: float
    """The share of rows whose action changed in the last round."""


@np.errstate(over="ignore", invalid="ignore")
def improve(lstdq: LSTDQ, method: Rounds, pessimism: Pessimism, barred: Floats | float = 0.0) -> Improved:
    """Begin near the logged policy, and stop when neither the policy nor its values move.

    `lstdq` gives the support and the variances. `barred` is infinite for actions that a state does not allow.
    """
    data, support = lstdq.data, lstdq.support
    allowed = support * (barred == 0)  # so that the support of a barred action raises no bar for the others
    costs, values = pessimism.costs(0.0, allowed) + barred, np.zeros(len(support))
    pi = np.where(np.isinf(costs), 0.0, support + 1e-12)
    pi /= pi.sum(axis=1, keepdims=True)
    outcome: Outcome | None = None
    rounds, earlier = 0, dict[int, Floats]()
    while not outcome:
        q, rounds = method.regressor.q(fitted := method.evaluate(pi, values, costs)), rounds + 1
        if not np.abs(q).max() < 1e150:
            break
        variances = lstdq.variances(q, (q - costs).max(axis=1))
        costs = pessimism.costs(variances, allowed) + barred
        choices, before, old = best(q - costs, support), pi, values
        pi, values = one_hot(choices, data.actions), (q - costs).max(axis=1)
        changing = float(1 - expected(pi, before)[data.state].mean())
        moved = np.abs(values - old)[data.state].mean() / (scale := np.abs(values[data.state]).mean() or 1.0)
        some, key = values[:: 1 + len(values) // 1000].copy(), hash(choices.tobytes())
        if method.noisy:
            calm = max(changing, moved) <= _ROUGHLY
            outcome = None if rounds < method.most else "settled" if calm else "unsettled"
        elif (changing <= _SETTLED and moved <= _STILL) or moved <= _STILL**2:
            outcome = "settled"
        elif changing and key in earlier and np.abs(some - earlier[key]).mean() <= _STILL * scale:
            outcome = "settled" if changing <= _SETTLED else "cycles"
        elif rounds == method.most:
            outcome = "unsettled"
        earlier[key] = some
    limit = _WILD * (np.abs(data.reward).max() or 1.0) * min(1 / max(1 - data.gamma, 1e-12), 1e4)
    if not outcome or not np.abs(q[data.state, data.action]).mean() <= limit:
        raise Diverged(
            f"The action values diverged by round {rounds}. Try a larger --ridge, a lower --gamma, fewer "
            "features, or a smaller --alpha where there is one."
        )
    return Improved(method.regressor, fitted, variances, pi, outcome, rounds, changing)
