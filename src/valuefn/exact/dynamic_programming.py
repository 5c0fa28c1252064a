"""Dynamic programming: the values of a policy, and the best policy."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from valuefn.core.arrays import Floats, one_hot
from valuefn.envs.mdp import FiniteMDP
from valuefn.errors import InputError
from valuefn.exact.chains import Chain, NeverEnds
from valuefn.exact.process import Best, Process, Work

_MOST_SWEEPS, _MOST_WORK = 100_000, 2e9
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


def policy_values(mdp: FiniteMDP, policy: Floats | None = None, gamma: float | None = None) -> Floats:
    """The value of each state under a policy: the MDP's own, or uniform, unless one is given."""
    target = mdp.with_(policy=policy, behaviour=policy).target
    return Chain(mdp, target).values(_gamma(mdp, gamma))


def policy_iteration(mdp: FiniteMDP, gamma: float | None = None) -> Optimum:
    """With γ = 1, the best among the policies that end."""
    gamma = _gamma(mdp, gamma)
    # The uniform policy ends if any does, and changing it only for a strict gain keeps it so.
    policy, process = mdp.uniform, _process(mdp, gamma)
    values = Chain(mdp, policy).values(gamma)
    for iteration in range(1, _MOST_SWEEPS):
        q = process.action_values(values, Work(np.inf))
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
    best = _process(mdp, _gamma(mdp, gamma)).best_total(Work(np.inf), tolerance, _MOST_SWEEPS)
    if best.sweeps == _MOST_SWEEPS:
        raise InputError(f"Value iteration did not settle in {best.sweeps:,} sweeps. Use a smaller gamma.")
    return _optimum(best)


def best_rate(mdp: FiniteMDP, tolerance: float = 1e-9) -> Optimum:
    """The most reward a step, as `start_value`, of a problem that never ends. Its values are relative."""
    if mdp.terminal.any():
        raise InputError("This problem ends, so it has no reward a step. Use policy_iteration.")
    return _optimum(_process(mdp, 1.0).best_rate(Work(_MOST_WORK), tolerance))


def _process(mdp: FiniteMDP, gamma: float) -> Process:
    pairs, going_on = mdp.states * mdp.actions, ~mdp.terminal
    places = mdp.pair[going_on], mdp.successor[going_on]
    moves = csr_array((mdp.probability[going_on], places), shape=(pairs, mdp.states))
    rewards = np.bincount(mdp.pair, mdp.probability * mdp.reward, pairs).reshape(mdp.states, mdp.actions)
    return Process(moves, np.where(mdp.allowed, rewards, -np.inf), mdp.start, gamma)


def _optimum(best: Best) -> Optimum:
    tied = best.q >= best.q.max(axis=1, keepdims=True) - best.slack
    return Optimum(best.values, tied / tied.sum(axis=1, keepdims=True), best.score, best.sweeps)
