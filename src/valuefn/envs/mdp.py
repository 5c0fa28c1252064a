"""Finite Markov decision processes, held as lists of outcomes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.settings import Share, convert
from valuefn.envs.checks import ROUNDING, distributions, flags, numbers, policy_table, positions
from valuefn.envs.endings import absorbing, shortfall
from valuefn.errors import InputError
from valuefn.features.custom import SparseRows, as_rows


def importance_ratios(target: Floats, behaviour: Floats) -> Floats:
    if (missed := np.argwhere((target > 0) & (behaviour == 0))).size:
        raise InputError(
            f"The policy takes action {missed[0, 1]} in state {missed[0, 0]}, and the behaviour never does, "
            "so its experience says nothing about it. Give the behaviour some chance of every such action."
        )
    return np.divide(target, behaviour, out=np.zeros_like(target), where=behaviour > 0)


@dataclass(frozen=True, eq=False, repr=False)
class FiniteMDP:
    """A finite MDP. Outcome `k` follows `pair[k] = state * actions + action`, in that order.

    Build one with `from_arrays`, `from_outcomes` or `valuefn.read_mdp`. They take reaching a goal that is
    written as a loop with no reward for termination.
    """

    actions: int
    pair: Ints
    probability: Floats
    successor: Ints
    reward: Floats
    terminal: Bools
    start: Floats
    gamma: float | None = None
    features: SparseRows | None = None
    initial_weights: Floats | None = None
    policy: Floats | None = None
    behaviour: Floats | None = None
    weighting: Floats | None = None
    mask: Bools | None = None
    """Which actions each state allows."""
    first_state: int = 0
    """The observation that stands for state 0."""

    @property
    def states(self) -> int:
        return len(self.start)

    @cached_property
    def first(self) -> Ints:
        """Where the outcomes of each pair begin, and where the last pair's end."""
        return np.searchsorted(self.pair, np.arange(self.states * self.actions + 1))

    @property
    def _described(self) -> Bools:
        """Which actions have outcomes in each state."""
        return np.diff(self.first).reshape(self.states, self.actions) > 0

    @property
    def allowed(self) -> Bools:
        return np.ones((self.states, self.actions), bool) if self.mask is None else self.mask

    @property
    def uniform(self) -> Floats:
        """The policy that takes each allowed action as often as any other."""
        return self.allowed / self.allowed.sum(axis=1, keepdims=True)

    @property
    def target(self) -> Floats:
        """The policy to evaluate: uniform over the allowed actions unless one is stated."""
        return self.uniform if self.policy is None else self.policy

    @property
    def followed(self) -> Floats:
        """The policy that produces the experience."""
        return self.target if self.behaviour is None else self.behaviour

    @property
    def ratios(self) -> Floats:
        return importance_ratios(self.target, self.followed)

    @classmethod
    def from_arrays(cls, P: Any, R: Any, start: Any, gamma: float | None = None, **extras: Any) -> Self:
        """From `P[s][a][s']` and `R[s][a]` or `R[s][a][s']`. What a row of `P` lacks of 1 is termination.

        `P` may also be a SciPy sparse matrix with the row `s * actions + a`. A reward of −∞ forbids its
        action, as `mask` does. `extras` are as in `with_`.
        """
        R = numbers("R", R, minus_infinity=True)
        if hasattr(P, "tocoo"):
            P = P.tocoo()
            shape = P.shape[1], P.shape[0] / P.shape[1], P.shape[1]
            pair, successor, probability = P.row.astype(np.int64), P.col, numbers("P", P.data)
        else:
            P = numbers("P", P)
            shape = P.shape
            if P.ndim != 3 or shape[0] != shape[2] or not P.size:
                remedy = " If the action comes first, swap the first two axes." * (P.ndim == 3)
                raise InputError(f"P must have the shape (states, actions, states), not {shape}.{remedy}")
            pair, successor = np.nonzero(P.reshape(-1, shape[0]))
            probability = P.reshape(-1, shape[0])[pair, successor]
        if R.shape not in (shape, shape[:2]):
            raise InputError(f"R must have the shape {shape[:2]} or {shape} to agree with P, not {R.shape}.")
        states, actions = R.shape[:2]
        if (forbidden := np.isinf(R).reshape(states, actions, -1).any(axis=2)).any():
            given = extras.get("mask")
            extras["mask"] = ~forbidden & (True if given is None else flags("mask", given, forbidden.shape))
        R = np.where(np.isinf(R), 0.0, R).reshape(states * actions, *R.shape[2:])
        rest = shortfall(pair, probability, states * actions)
        ending = np.flatnonzero(rest)
        rewards = (R[pair], R[ending]) if R.ndim == 1 else (R[pair, successor], np.zeros(len(ending)))
        state, action = np.divmod(np.concatenate([pair, ending]), actions)
        probability = np.concatenate([probability, rest[ending]])
        successor = np.concatenate([successor, ending // actions])
        reward, terminal = np.concatenate(rewards), np.arange(len(state)) >= len(pair)
        outcomes = state, action, probability, successor, reward, terminal
        return cls.from_outcomes(*outcomes, numbers("start", start, (states,)), gamma, **extras)

    @classmethod
    def from_outcomes(
        cls,
        state: Any,
        action: Any,
        probability: Any,
        successor: Any,
        reward: Any,
        terminal: Any,
        start: Any,
        gamma: float | None = None,
        **extras: Any,
    ) -> Self:
        """From one entry an outcome in each of the first six arguments.

        An action that `mask` forbids needs no outcomes, nor does a state in which no episode ever acts.
        """
        start, probability = numbers("start", start), numbers("probability", probability).ravel()
        start, shape = distributions("start", start, (start.size,)), probability.shape
        states, mask = len(start), extras.get("mask")
        width = None if mask is None else numbers("mask", mask).size // states
        state = positions("state", state, shape, states)
        action = positions("action", action, shape, width or len(state))
        successor = positions("successor", successor, shape, states)
        reward, terminal = numbers("reward", reward, shape), flags("terminal", terminal, shape)
        actions = width or int(action.max(initial=0)) + 1
        pair = state * actions + action
        if (probability < 0).any():
            k = probability.argmin()
            raise InputError(f"State {state[k]}, action {action[k]} has a negative probability.")
        total = np.bincount(pair, probability, states * actions)
        if (wrong := np.flatnonzero((total > 0) & (abs(total - 1) > ROUNDING))).size:
            (s, a), found = divmod(wrong[0], actions), total[wrong[0]]
            side = "more" if found > 1 else "less"
            raise InputError(f"The probabilities of state {s}, action {a} sum to {found:.7g}, {side} than 1.")
        kept = np.argsort(pair, kind="stable")
        kept = kept[probability[kept] > 0]
        normalised = probability[kept] / total[pair[kept]]
        mdp = cls(actions, pair[kept], normalised, successor[kept], reward[kept], terminal[kept], start)
        mdp = mdp._with_final_states(mask).with_(gamma=gamma, **extras)
        return mdp._ending_at_goals() if mdp.reward.any() else mdp  # Baird's star has no goal

    def _ending_at_goals(self) -> Self:
        """A copy that terminates on entering a closed class in which no allowed action pays or ends."""
        possible, eventful = self.allowed.ravel()[self.pair], (self.reward != 0) | self.terminal
        outcomes = self.pair[possible] // self.actions, self.successor[possible], eventful[possible]
        return replace(self, terminal=self.terminal | absorbing(*outcomes, self.states)[self.successor])

    def _with_final_states(self, mask: Any) -> Self:
        """A copy in which a state with no outcomes is worth 0, provided that no episode acts in it."""
        acted_in = (self.start > 0) | (np.bincount(self.successor, ~self.terminal, self.states) > 0)
        if mask is not None:
            acted_in &= flags("mask", mask, (self.states, self.actions)).any(axis=1)
        final = np.flatnonzero(np.repeat(~acted_in & ~self._described.any(axis=1), self.actions))
        ends: dict[str, Any] = {"probability": 1, "reward": 0, "terminal": True}
        ends |= {"pair": final, "successor": final // self.actions}
        ends = {name: np.insert(getattr(self, name), self.first[final], ends[name]) for name in ends}
        return replace(self, **ends)

    def with_(
        self,
        *,
        gamma: float | None = None,
        features: Any = None,
        initial_weights: Any = None,
        policy: Any = None,
        behaviour: Any = None,
        weighting: Any = None,
        mask: Any = None,
        first_state: int | None = None,
    ) -> Self:
        """A copy in which the things given, once checked, replace the problem's own."""
        grid = self.states, self.actions
        changes: dict[str, Any] = {}
        if gamma is not None:
            changes["gamma"] = convert("gamma", gamma, Share)
        if features is not None:
            rows = as_rows(features)
            if (count := len(rows.first) - 1) != self.states:
                raise InputError(f"features has {count} rows, and there are {self.states} states.")
            changes |= {"features": rows, "initial_weights": None}
        if initial_weights is not None:
            matrix = changes.get("features", self.features)
            size = matrix.columns if matrix else self.states
            changes["initial_weights"] = numbers("initial_weights", initial_weights, (size,))
        for name, table in (("policy", policy), ("behaviour", behaviour)):
            if table is not None:
                changes[name] = policy_table(name, table, *grid)
        if weighting is not None:
            weights = numbers("weighting", weighting, (self.states,))
            if weights.min() < 0 or not weights.any():
                raise InputError("weighting must have no negative entry, and at least one positive one.")
            changes["weighting"] = weights / weights.sum()
        if mask is not None:
            allowed = flags("mask", mask, grid)
            changes["mask"] = allowed | ~allowed.any(axis=1, keepdims=True)
        if first_state is not None:
            changes["first_state"] = convert("first_state", first_state, int)
        changed = replace(self, **changes)
        usable = changed.allowed | (changed.target + changed.followed > 0)
        if (missing := np.argwhere(usable & ~changed._described)).size:
            raise InputError(
                f"State {missing[0, 0]}, action {missing[0, 1]} has no outcomes. List them, or forbid the "
                "action in mask and keep the policy and the behaviour from taking it."
            )
        importance_ratios(changed.target, changed.followed)
        return changed

    def __repr__(self) -> str:
        return f"FiniteMDP({self.states} states, {self.actions} actions)"
