"""Dynamic programming: the values of a policy, and the best policy."""

from dataclasses import dataclass

import numpy as np

from valuefn.core.arrays import Bools, Floats, one_hot
from valuefn.envs.mdp import FiniteMDP
from valuefn.errors import InputError
from valuefn.exact.chains import Chain, NeverEnds

_MOST_SWEEPS, _MOST_WORK = 100_000, 300_000_000
_UNBOUNDED = (
    "With gamma = 1, some policy earns reward for ever, so there is no best one. Use a gamma below 1."
)


@dataclass(frozen=True)
class Optimum:
    values: Floats
    policy: Floats
    """The probability of each action in each state. Actions that tie may share it."""
    start_value: float
    iterations: int


def _gamma(mdp: FiniteMDP, gamma: float | None) -> float:
    if (stated := mdp.with_(gamma=gamma).gamma) is None:
        raise InputError("This problem states no discount. Give gamma.")
    return stated


def _uniform_over(actions: Bools) -> Floats:
    """The policy that takes each of a state's marked actions equally often."""
    return actions / actions.sum(axis=1, keepdims=True)


def policy_values(mdp: FiniteMDP, policy: Floats | None = None, gamma: float | None = None) -> Floats:
    """The value of each state under a policy: the MDP's own, or uniform, unless one is given."""
    target = mdp.with_(policy=policy, behaviour=policy).target
    return Chain(mdp, target).values(_gamma(mdp, gamma))


def action_values(mdp: FiniteMDP, values: Floats, gamma: float) -> Floats:
    """One step of lookahead, with −∞ for the actions that a state does not allow."""
    worth = mdp.probability * (mdp.reward + gamma * np.where(mdp.terminal, 0, values[mdp.successor]))
    q = np.bincount(mdp.pair, worth, mdp.states * mdp.actions).reshape(mdp.states, mdp.actions)
    return np.where(mdp.allowed, q, -np.inf)


def policy_iteration(mdp: FiniteMDP, gamma: float | None = None) -> Optimum:
    """With γ = 1, the best among the policies that end."""
    gamma = _gamma(mdp, gamma)
    # The uniform policy ends if any does, and changing it only for a strict gain keeps it so.
    policy = mdp.uniform
    values = Chain(mdp, policy).values(gamma)
    for iteration in range(1, _MOST_SWEEPS):
        q = action_values(mdp, values, gamma)
        better = np.flatnonzero(q.max(axis=1) > values + 1e-10 * np.abs(q.max(axis=1)).max())
        if not len(better):
            return Optimum(values, policy, float(mdp.start @ values), iteration)
        policy[better] = one_hot(q[better].argmax(axis=1), mdp.actions)
        try:
            values = Chain(mdp, policy).values(gamma)
        except NeverEnds:
            raise NeverEnds(_UNBOUNDED) from None
    raise InputError(f"Policy iteration did not settle in {_MOST_SWEEPS:,} rounds. Use a smaller gamma.")


def value_iteration(mdp: FiniteMDP, gamma: float | None = None, tolerance: float = 1e-10) -> Optimum:
    """Sweeps until no value changes by more than `tolerance` times the largest."""
    gamma, values = _gamma(mdp, gamma), np.zeros(mdp.states)
    for sweep in range(1, _MOST_SWEEPS):
        q = action_values(mdp, values, gamma)
        before, values = values, q.max(axis=1)
        slack = tolerance * np.abs(values).max()
        if np.abs(values - before).max() <= slack:
            best = q >= values[:, None] - slack
            return Optimum(values, _uniform_over(best), float(mdp.start @ values), sweep)
    raise InputError(f"Value iteration did not settle in {_MOST_SWEEPS:,} sweeps. Use a smaller gamma.")


def best_rate(mdp: FiniteMDP, tolerance: float = 1e-9) -> Optimum:
    """The most reward a step, as `start_value`, of a problem that never ends. Its values are relative.

    It is relative value iteration, with half steps so that a periodic chain settles too.
    """
    if mdp.terminal.any():
        raise InputError("This problem ends, so it has no reward a step. Use policy_iteration.")
    values, gains, slack = np.zeros(mdp.states), np.zeros(mdp.states), tolerance * np.abs(mdp.reward).max()
    for sweep in range(1, min(_MOST_SWEEPS, _MOST_WORK // len(mdp.reward) + 2)):
        q = action_values(mdp, values, 1.0)
        before, gains = gains, q.max(axis=1) - values
        values = values + (gains - gains[0]) / 2
        # The best rate lies among the gains. They stay apart only where some states cannot reach others.
        if np.ptp(gains) <= slack or (sweep > mdp.states and np.abs(gains - before).max() <= slack / 1000):
            best = q >= q.max(axis=1, keepdims=True) - slack
            return Optimum(values, _uniform_over(best), float(mdp.start @ gains), sweep)
    raise InputError(f"The reward a step did not settle in {sweep:,} sweeps.")
