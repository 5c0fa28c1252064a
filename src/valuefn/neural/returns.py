"""What a state is worth, and the returns of steps laid end to end."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.returns import lambda_returns


def of(values: Any, actions: Any) -> Any:
    """Each row's value for its own action."""
    xp = values.__array_namespace__()
    return xp.where(actions[:, None] == xp.arange(values.shape[1]), values, 0).sum(axis=1)


def worth(method: Any, values: Any, steps: Mapping[str, Any], epsilon: Any) -> Any:
    """The value of the best action, of the one chosen or of the ε-greedy mean, as the method has it.

    Where an episode was cut no action is chosen, which `chosen` shows by −1, and the mean stands in.
    """
    if not method.control:
        return values[:, 0]
    xp, allowed, chosen = values.__array_namespace__(), steps["allowed"], steps["chosen"]
    best = xp.where(allowed, values, -xp.inf).max(axis=1)
    if method.bootstrap == "greedy":
        return best
    mean = best + epsilon * (xp.where(allowed, values, 0).sum(axis=1) / allowed.sum(axis=1) - best)
    return mean if method.bootstrap == "expected" else xp.where(chosen < 0, mean, of(values, chosen))


def lam_of(method: Any, time: int) -> float:
    """Monte Carlo and n-step returns have λ = 1."""
    return float(method.lam.at(time)) if getattr(method, "lam", None) else 1.0


def returns(method: Any, time: int, reward: Floats, discount: Floats, after: Floats, carry: Floats) -> Floats:
    """G = r + γ'(v' + λc'(G' − v')), for all the steps that follow or for n of them.

    `after` is v'. `carry` is c, which is 0 where a step does not continue the one before it, and otherwise ρ.
    """
    carry = lam_of(method, time) * np.append(carry[1:], 0.0)
    n, mixture = getattr(method, "n", None), getattr(method, "mixture", None)
    if not n and not mixture:
        return lambda_returns(*(np.ascontiguousarray(x, float) for x in (reward, discount, after, carry)))
    single, onward = reward + discount * after, discount * carry
    shares = {round(n.at(time)): 1.0} if n else mixture or {}
    return np.sum(
        [share * _n_step(single, single - onward * after, onward, n) for n, share in shares.items()], axis=0
    )


def _n_step(single: Floats, own: Floats, onward: Floats, n: int) -> Floats:
    total = single
    for _ in range(min(n, len(single)) - 1):
        shorter, total = total, own + onward * np.append(total[1:], 0.0)
        if np.array_equal(shorter, total):
            break
    return total
