"""The backup of a next state, and the returns of steps laid end to end."""

from typing import Any

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.returns import lambda_returns
from valuefn.methods.online import Bootstrap
from valuefn.methods.parts.backups import select
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters


def bootstrap(backup: Bootstrap, values: Any, steps: Batch, epsilon: Any = 0.0) -> Any:
    """v', from the next states' action values: the greedy, the expected (ε-greedy) or the sampled one.

    Where an episode was cut no action is sampled, and the expectation stands in.
    """
    xp, allowed = values.__array_namespace__(), True if steps.allowed is None else steps.allowed
    best = xp.where(allowed, values, -xp.inf).max(axis=1)
    if backup == "greedy":
        return best
    mean = best + epsilon * (xp.where(allowed, values, 0).sum(axis=1) / steps.allowed.sum(axis=1) - best)
    sampled = steps.next_action
    return mean if backup == "expected" else xp.where(sampled < 0, mean, select(values, sampled))


def returns(hp: Hyperparameters, time: int, steps: Batch) -> Floats:
    """G = r + γ'(v' + λc'(G' − v')), over all the steps that follow, or n of them. c is the `carry`."""
    reward, discount, value = (np.array(x, float) for x in (steps.reward, steps.discount, steps.next_value))
    carry = hp.lam.at(time) * np.append(steps.carry[1:], 0.0)
    if not (shares := {round(hp.n.at(time)): 1.0} if hp.n else hp.mixture):
        return lambda_returns(reward, discount, value, carry)
    return np.sum([share * _n_step(reward, discount, value, carry, n) for n, share in shares.items()], axis=0)


def _n_step(reward: Floats, discount: Floats, value: Floats, carry: Floats, n: int) -> Floats:
    total = single = reward + discount * value
    own, onward = single - discount * carry * value, discount * carry
    for _ in range(min(n, len(single)) - 1):
        shorter, total = total, own + onward * np.append(total[1:], 0.0)
        if np.array_equal(shorter, total):
            break
    return total
