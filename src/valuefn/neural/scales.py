"""Samples of play, from which a network's inputs and rewards take their scales."""

from collections.abc import Callable

import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.returns import lambda_returns
from valuefn.envs.vector import Observations, VectorEnv
from valuefn.envs.world import StepResult, discount_of
from valuefn.scoring.policies import any_allowed

_MOST_BYTES = 50e6
_EPSILONS = (0.3, 0.003)
"""ε of the first copy and of the last, under a policy. With none, a good one holds the state too still."""
Sample = tuple[list[Array], list[StepResult]]
"""Observations, leaf by leaf, and steps."""


def sample_of(
    envs: VectorEnv, seed: int, steps: int, policy: Callable[[Observations], Ints] | None = None
) -> Sample:
    """About so many steps in all: at random from the start, or by a policy from where the copies are.

    Copies that begin at exploring starts are left out, as they would blur the states that matter most.
    """
    rng = seeds.generator(seed, "probe", "actions")
    if not policy:
        envs.start(seeds.derive(seed, "probe"))
    (first, allowed), outcomes = envs.current, []
    epsilons = np.geomspace(*_EPSILONS, len(allowed))
    for _ in range(max(1, int(min(steps / len(allowed), _MOST_BYTES / sum(x.nbytes for x in first))))):
        now = envs.current
        actions = any_allowed(now.allowed, rng)
        if policy:
            actions = np.where(rng.random(len(actions)) < epsilons, actions, policy(now))
        outcomes.append(envs.step(actions))
    seen = [first, *(outcome.reached.leaves for outcome in outcomes)]
    own = ~(np.zeros(len(allowed), bool) | outcomes[0].practice)
    steps_taken = [StepResult._make(column[own] for column in each.result) for each in outcomes]
    return [np.concatenate([rows[own] for rows in leaf]) for leaf in zip(*seen, strict=True)], steps_taken


def reward_unit(steps: list[StepResult], clip: float, gamma: float) -> float:
    """The size of a typical reward or, if that is larger, of a return with this discount. To two digits."""
    rewards = np.array([step.reward for step in steps]).clip(-(clip or np.inf), clip or np.inf).T.ravel()
    discount = np.array([discount_of(step, gamma) * ~step.ended for step in steps])
    discount[-1] = 0
    returns = lambda_returns(rewards, discount.T.ravel(), np.zeros(len(rewards)), np.ones(len(rewards)))
    return float(f"{max(_typical(rewards), _typical(returns)):.2g}")


def _typical(numbers: Floats) -> float:
    """The root mean square of those that are not zero."""
    return float(np.sqrt(np.mean(numbers[numbers != 0] ** 2))) if numbers.any() else 1.0
