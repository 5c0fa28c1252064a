"""The scorer. The same seed gives every policy the same episodes, on the same draws."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import NEVER, Floats
from valuefn.core.intervals import of_mean
from valuefn.envs import atari
from valuefn.envs.acting import Actor
from valuefn.envs.batched import BatchedEnv
from valuefn.envs.compiled_vector import DURATION, REWARD
from valuefn.envs.registry import is_atari
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.envs.world import DURATION as DURATION_NAME
from valuefn.features.actions import Actions
from valuefn.models.env_model import EnvModel
from valuefn.scoring import steady
from valuefn.scoring.arenas import Arena, PythonArena, TwinArena, VectorArena
from valuefn.scoring.budget import PRECISION, Budget
from valuefn.scoring.play import Ledger, rounds
from valuefn.scoring.policies import Acting, Greedy, Policy, Uniform
from valuefn.scoring.score import EPISODE, STEP, TIME, Score

_LONGEST_GAME = 27_000
"""The customary 108,000 frames, at 4 a step."""
_GAMES = 4
_LONGEST_RUN = 2**16
_HORIZONS = 10
"""The most horizons, 1/(1 − γ), that are played. A later reward counts for less than e⁻¹⁰ of itself."""


@dataclass(frozen=True)
class Scoring:
    """What a score is: the steady `rate`, or the mean of Σ γᵗrₜ over an episode's first `limit` steps."""

    limit: int
    gamma: float = 1.0
    rate: bool = False

    @classmethod
    def of(cls, source: Source, gamma: float = 1.0, longest: int = LONGEST_EPISODE) -> Self:
        """`longest` is where an episode with no time limit is cut."""
        limit = source.limit or (_LONGEST_GAME if is_atari(source.id) else longest)
        if gamma == 1:
            return cls(limit, rate=source.endless)
        if DURATION_NAME in source.named:  # a horizon may then be any number of steps
            return cls(limit, gamma)
        return cls(min(limit, math.ceil(_HORIZONS / (1 - gamma))), gamma)


class Scorer:
    """Plays policies in a source: in its twin if `twin`, and otherwise in up to `width` copies of it."""

    def __init__(self, source: Source, actions: Actions, twin: bool, width: int = 8) -> None:
        self.source, self.actions, self._width = source, actions, width
        twins = source.twins(actions) if twin else None
        self.twin = TwinArena(twins(0), source.limit) if twins else None
        self.is_game = is_atari(source.id) and atari.from_pixels(str(source.id), source.args)
        self.cheap = bool(self.twin or self.is_game)
        """Whether steps run in compiled code."""
        self._opened: list[Arena] = []

    def policy(self, given: Any) -> Policy:
        """None for random play, a model, a function of the observation, a table, or an object with `act`."""
        space, actions = self.source.observation_space, self.actions
        if isinstance(given, EnvModel) and given.actions.counts == actions.counts:
            return Greedy(given)
        if given is None and (self.twin or not actions.continuous):
            return Uniform()
        if self.twin and callable(given) and not hasattr(given, "act") and not actions.continuous:
            from valuefn.scoring.rules import Rule  # which loads Numba's front end

            if rule := Rule.of(given, space, actions, self._sample(self.twin)):
                return rule
        return Acting(Actor(given, space, actions, getattr(given, "eval_epsilon", 0.0)))

    def arena(self, *policies: Policy) -> Arena:
        """Where these policies can all be played."""
        if any(isinstance(each, Acting) for each in policies):
            return self._python
        if self.twin:
            return self.twin
        return self._vector if self.is_game or self.source.copies else self._python

    def score(self, policy: Policy, scoring: Scoring, seed: int, budget: Budget) -> Score:
        return self.compare([policy], scoring, seed, budget)[0]

    def compare(self, policies: Sequence[Policy], scoring: Scoring, seed: int, budget: Budget) -> list[Score]:
        """Each policy's score on the same draws. The first decides how many episodes there are."""
        arena = self.arena(*policies)
        if scoring.rate:
            return self._rates(policies, arena, seed, budget)
        first = self._settled_total(policies[0], arena, scoring, seed, budget)
        count = len(first.returns)
        # Another policy's episodes may be far longer, and then it plays fewer.
        same = Budget(max(4 * first.steps, budget.ceiling), least=min(count, budget.least), most=count)
        return [first, *(self._total(each, arena, scoring, seed, same, []) for each in policies[1:])]

    def settle(self, policies: Sequence[Policy], scoring: Scoring, seed: int, budget: Budget) -> Score:
        """The first policy's score, with any second as its baseline. If its runs end, they are episodes."""
        scores = self.compare(policies, scoring, seed, budget)
        if scoring.rate and scores[0].cut < len(scores[0].returns):
            scores = self.compare(policies, replace(scoring, rate=False), seed, budget)
        return replace(scores[0], baseline=scores[1] if len(scores) > 1 else None)

    def close(self) -> None:
        for arena in self._opened:
            arena.close()

    def waves(self, policy: Policy, arena: Arena, episodes: range) -> Iterator[range]:
        """These episodes, in as many at a time as can be played."""
        width = 1 if isinstance(policy, Acting) else arena.width
        return (episodes[first : first + width] for first in range(0, len(episodes), width))

    def _settled_total(
        self, policy: Policy, arena: Arena, scoring: Scoring, seed: int, budget: Budget
    ) -> Score:
        ledgers = list[Ledger]()
        score = self._total(policy, arena, scoring, seed, budget, ledgers)
        while score.steps < budget.ceiling and len(score.returns) < budget.most:
            if (shortfall := _shortfall(score)) <= 1:
                break
            wanted = min(1.2 * shortfall * len(score.returns), budget.most)
            score = self._total(
                policy, arena, scoring, seed, Budget(budget.ceiling, most=math.ceil(wanted)), ledgers
            )
        return score

    def _total(
        self, policy: Policy, arena: Arena, scoring: Scoring, seed: int, budget: Budget, ledgers: list[Ledger]
    ) -> Score:
        """The score of the episodes in `ledgers`, to which it adds as many as the budget wants."""
        share = budget.steps // arena.least
        limit = max(min(scoring.limit, share), 1) if budget.strict else scoring.limit
        budget = replace(budget, least=min(max(budget.least, arena.least), budget.most))
        lengths = np.concatenate([np.zeros(0, np.int64), *(each.lengths for each in ledgers)])
        while wanted := budget.wanted(lengths, limit):
            wanted = min(max(wanted, arena.least), budget.most - len(lengths))
            wave = next(self.waves(policy, arena, range(len(lengths), len(lengths) + wanted)))
            left = (budget.steps - int(lengths.sum())) // len(wave) if budget.strict and ledgers else NEVER
            played = rounds(policy, arena, seed, wave, min(limit, left))
            offsets = np.zeros(len(wave), np.int64)
            ledger = Ledger.of(played, offsets, len(self.source.named), 1, NEVER, scoring.gamma)
            if left < limit and not ledger.ended.all():
                break  # its short episodes alone would be no fair sample
            ledgers.append(ledger)
            lengths = np.append(lengths, ledger.lengths)
        whole, source = Ledger.joined(ledgers), self.source
        sums = whole.sums[:, 0]
        return Score(
            returns=sums[:, REWARD],
            cut=0 if source.limit else int(np.count_nonzero(~whole.ended)),
            sticky_actions=atari.is_sticky(str(source.id), source.args) if is_atari(source.id) else None,
            longest=limit,
            unit=EPISODE,
            named=self._named(sums),
            steps=int(lengths.sum()),
        )

    def _rates(self, policies: Sequence[Policy], arena: Arena, seed: int, budget: Budget) -> list[Score]:
        """Runs are made longer until each policy's are steady and the first's score is settled."""
        runs = max(budget.runs, arena.least)
        length = max(budget.steps, budget.spare) // runs
        longest = min(budget.ceiling // runs, _LONGEST_RUN)
        while True:
            scores = [self._rate(each, arena, seed, runs, length) for each in policies]
            factor = max(1.2 * _shortfall(scores[0]), 1 if all(each.steady for each in scores) else 4)
            if factor <= 1.2 or 2 * length > longest or scores[0].cut < runs:
                return scores
            length = min(math.ceil(length * max(factor, 2)), longest) if factor < longest else longest

    def _rate(self, policy: Policy, arena: Arena, seed: int, runs: int, length: int) -> Score:
        """The runs' blocks begin at different steps, so that a cycle in the rewards is met in every phase."""
        size = max(length // (steady.BLOCKS + 1), 1)
        length, ledgers = size * (steady.BLOCKS + 1), []
        for wave in self.waves(policy, arena, range(runs)):
            played, offsets = rounds(policy, arena, seed, wave, length), np.array(wave) % size
            ledgers.append(Ledger.of(played, offsets, len(self.source.named), steady.BLOCKS, size, 1.0))
        whole = Ledger.joined(ledgers)
        blocks, is_steady = steady.warm_up(whole.sums[..., REWARD], whole.sums[..., DURATION])
        blocks = 0 if whole.ended.any() else blocks
        sums = whole.sums[:, blocks:].sum(axis=1)
        return Score(
            returns=sums[:, REWARD],
            cut=int(np.count_nonzero(~whole.ended)),
            longest=length,
            unit=TIME if DURATION_NAME in self.source.named else STEP,
            durations=sums[:, DURATION],
            warm_up=blocks * size,
            steady=is_steady,
            named={name: steady.rates(each, sums[:, DURATION]) for name, each in self._named(sums).items()},
            steps=int(whole.lengths.sum()),
        )

    def _named(self, sums: Floats) -> dict[str, Floats]:
        """The side measures, from a ledger's sums by episode."""
        named = dict(zip(self.source.named, sums.T[2:], strict=True))
        return {name: column for name, column in named.items() if name != DURATION_NAME}

    def _sample(self, twin: TwinArena) -> Floats:
        """Some observations from random play."""
        played = rounds(Uniform(), twin, 0, range(min(8, twin.width)), 32, watched=True)
        return np.vstack([each.observations for each in played if each.observations is not None])

    @cached_property
    def _python(self) -> Arena:
        self._opened.append(PythonArena(self.source, self.actions, self._width))
        return self._opened[-1]

    @cached_property
    def _vector(self) -> Arena:
        source = self.source
        if self.is_game:
            self._opened.append(
                VectorArena(atari.GameVectorEnv(str(source.id), source.args, _GAMES, source.calls.add))
            )
        else:
            self._opened.append(
                VectorArena(BatchedEnv(source.open(), self.actions, source.release, source.calls.add))
            )
        return self._opened[-1]


def _shortfall(score: Score) -> float:
    """How many times as much play would settle a score."""
    low, high = of_mean(score.values)
    if not high > low:
        return 0.0
    return ((high - low) / 2 / (PRECISION * abs(score.headline))) ** 2 if score.headline else math.inf
