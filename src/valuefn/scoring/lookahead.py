"""What one more step of look-ahead would gain over a policy: Bertsekas's rollout policy, to first order.

In states from the policy's own play, a few rival actions are each played beside the policy's own, on the same
draws. Some draws choose the best action, and others measure its lead, so the choice is not flattered by luck.
Those leads, at every step, add up to the gain.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.intervals import of_mean
from valuefn.core.seeds import derive, generator
from valuefn.envs.compiled_vector import results_of
from valuefn.envs.snapshots import Snapshots, rows_of
from valuefn.envs.world import discount_of
from valuefn.models.env_model import EnvModel
from valuefn.scoring.arenas import NAMED, Arena, TwinArena
from valuefn.scoring.play import rounds
from valuefn.scoring.policies import Greedy
from valuefn.scoring.score import Gain

_STATES = 256
_BEST_RIVALS = 3
"""They are the next best by the policy's own values. One more is drawn from the rest."""
_COPIES = 4096
_MOST_DRAWS = 256
_CHOOSING = 2 / 3
"""The share of the draws that choose the action."""
_RUNS = 64


class _Sampling(Greedy):
    """It keeps each copy's state at every step."""

    def __init__(self, model: EnvModel) -> None:
        super().__init__(model)
        self.met: list[Snapshots] = []

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Ints:
        assert isinstance(arena, TwinArena)
        self.met.append(rows_of(arena.copies, rows))
        return super().choose(arena, rows, rewards)


@dataclass(frozen=True)
class Lookahead:
    model: EnvModel
    twin: Any
    limit: int | None
    """The simulator's time limit."""
    horizon: int
    """A branch that has neither ended nor rejoined the other by then is worth what the model predicts."""
    gamma: float
    rate: float | None
    """The policy's steady rate, if that is its score."""
    seed: int

    def gain(self, run: int, warm_up: int, steps: int) -> Gain:
        """In the score's unit, from about this many `steps`. States come from `run` steps of each episode."""
        states, decisions = self._states(run, warm_up)
        own, rivals = self._candidates(states)
        origins, places = np.nonzero(rivals >= 0)
        if not len(origins):
            return Gain(0.0, (0.0, 0.0))
        arena = TwinArena(self.twin, self.limit, _COPIES)
        draws, began = list[Floats](), int(self.twin.calls[0])
        while len(draws) < 3 or (len(draws) < _MOST_DRAWS and self.twin.calls[0] - began < steps):
            leads = np.zeros(rivals.shape)
            leads[origins, places] = self._leads(
                arena, states, origins, own, rivals[origins, places], len(draws)
            )
            draws.append(leads)
        choosing, measuring = (
            each.mean(axis=0) for each in np.split(np.array(draws), [int(_CHOOSING * len(draws))])
        )
        rows, chosen = np.arange(len(own)), choosing.argmax(axis=1)
        gains = decisions * np.where(choosing[rows, chosen] > 0, measuring[rows, chosen], 0.0)
        return Gain(float(gains.mean()), of_mean(gains))

    def _states(self, run: int, warm_up: int) -> tuple[Snapshots, float]:
        """A sample of the policy's states, and how many decisions there are in the score's unit."""
        arena, policy = TwinArena(self.twin, self.limit, _RUNS), _Sampling(self.model)
        played = rounds(policy, arena, derive(self.seed, "states"), range(arena.width), run)
        steps = [results_of(each.results[:NAMED]) for each in played][warm_up:]
        met = Snapshots._make(map(np.concatenate, zip(*policy.met[warm_up:], strict=True)))
        durations = np.concatenate([each.duration for each in steps])
        weights = self.gamma ** (met.lengths * durations.mean())
        drawn = generator(self.seed, "lookahead").choice(len(weights), _STATES, p=weights / weights.sum())
        decisions = weights.sum() / arena.width if self.rate is None else 1 / (durations.mean() or np.nan)
        return rows_of(met, drawn), float(decisions)

    def _candidates(self, states: Snapshots) -> tuple[Ints, Ints]:
        """The policy's action in each state, and a row of its rivals. A rival that is not allowed is −1."""
        preferences = np.where(states.masks, self.model.acting.preferences(states.observations), -np.inf)
        ranked = np.argsort(-preferences, axis=1, kind="stable")
        rows, allowed = np.arange(len(ranked)), states.masks.sum(axis=1)
        others = np.maximum(allowed - _BEST_RIVALS - 1, 1)
        ranks = np.tile(np.arange(1, _BEST_RIVALS + 2), (len(rows), 1))
        ranks[:, -1] += generator(self.seed, "rivals").integers(others)
        rivals = ranked[rows[:, None], np.minimum(ranks, ranked.shape[1] - 1)]
        return ranked[:, 0], np.where(ranks < allowed[:, None], rivals, -1)

    def _leads(
        self, arena: TwinArena, states: Snapshots, origins: Ints, own: Ints, rivals: Ints, draw: int
    ) -> Floats:
        """Each rival's return less that of the policy's own action, on one draw."""
        leads = []
        for first in range(0, len(origins), pairs := arena.width // 2):
            some = origins[first : first + pairs]
            arena.place(rows_of(states, some.repeat(2)))
            streams = generator(self.seed, "draw", draw).integers(2**63, size=len(own), dtype=np.uint64)
            arena.copies.bits[: 2 * len(some)] = streams[some].repeat(2)
            returns = self._returns(
                arena, np.column_stack([own[some], rivals[first : first + pairs]]).ravel()
            )
            leads.append(returns[1::2] - returns[::2])
        return np.concatenate(leads)

    def _returns(self, arena: TwinArena, actions: Ints) -> Floats:
        """Of copies that lie in pairs, until they rejoin."""
        policy, rows = Greedy(self.model), np.arange(len(actions))
        policy.begin(self.seed, 0, len(rows))
        returns, discounts = np.zeros(len(rows)), np.ones(len(rows))
        for age in range(self.horizon):
            step = results_of(
                arena.step(rows, policy.choose(arena, rows, returns) if age else actions)[:NAMED]
            )
            returns[rows] += discounts[rows] * (step.reward - (self.rate or 0.0) * step.duration)
            discounts[rows] *= discount_of(step, self.gamma) * ~step.truncated
            others, states = rows ^ 1, arena.copies.states
            rejoined = (states[rows] == states[others]).all(axis=1) & (discounts[rows] == discounts[others])
            rows = rows[~rejoined & (discounts[rows] > 0)]
            if not len(rows):
                return returns
        values = self.model.last.values(arena.observations[rows])
        returns[rows] += discounts[rows] * np.where(arena.masks[rows], values, -np.inf).max(axis=1)
        return returns
