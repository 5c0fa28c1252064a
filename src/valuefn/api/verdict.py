"""Whether a run has learned: its final score beside random play's, and what to try next."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from gymnasium import Space

from valuefn.api.driver import History
from valuefn.api.evaluate import Score, play
from valuefn.api.words import is_bounded, number
from valuefn.core.arrays import Floats
from valuefn.core.intervals import clearly_above
from valuefn.core.seeds import derive
from valuefn.envs.scoring import ENDLESS_STEPS
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.features.inputs import count_states
from valuefn.features.spaces import axes_of, flatten, size_of
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel

_MOST_EPISODES, _MOST_STEPS = 1000, 20_000
_MOST_VISITED = 2000
MOST_LISTED = 1_000_000
"""So many states can be exported as a table."""
_RETURNS = "mean_return", "interval", "random_return"
_RATES = "reward_rate", "reward_rate_interval", "random_reward_rate"
_RISE = 0.05
"""A score still rises if the last third of the evaluations added this share of its lead over random play."""


@dataclass(frozen=True)
class Verdict:
    score: Score
    random: Score
    """On the same seeds."""
    learned: bool
    rising: bool
    advice: str | None
    visited: Floats | None = field(repr=False, compare=False)
    """Some of the states that the policy met, if a report can draw them."""

    @classmethod
    def of(cls, model: EnvModel, source: Source, plan: Plan, history: History) -> Self:
        """Play the best policy and random actions on fresh seeds, for a time that goes with the run's."""
        taken, seed = history.noted.steps, derive(plan.seed, "final")
        longest = min(LONGEST_EPISODE, max(taken, 200))
        longest = min(ENDLESS_STEPS, max(taken // 20, 50)) if plan.endless else longest
        steps, spare = min(taken // 10, _MOST_STEPS), min(taken // 2, 2 * _MOST_STEPS)
        seen: list[Any] | None = [] if model.typical() and not model.remembers else None
        score = play(model, source, seed, _MOST_EPISODES, steps, spare, longest, seen)
        random = play(None, source, seed, len(score.returns), steps // 4, spare, longest)
        learned = clearly_above(score.returns, random.returns)
        scores = [row["evaluation"] for row in history.rows if "evaluation" in row]
        earlier = max(scores[: len(scores) * 2 // 3], default=np.inf)
        margin = _RISE * abs(score.headline - random.headline)
        # The fresh score must agree, since the best of the later evaluations may be luck.
        rising = learned and min(max(scores), score.headline) > earlier + margin
        visited = _visited(model.observation_space, seen) if seen else None
        return cls(score, random, learned, rising, _advice(plan, history, score, learned, rising), visited)

    def to_json(self) -> dict[str, Any]:
        rate = {"random_reward_rate": self.random.reward_rate} if self.score.reward_rate is not None else {}
        own = {"learned": self.learned, "rising": self.rising, "advice": self.advice}
        return {"random_return": self.random.mean_return, **rate, **own}

    def __str__(self) -> str:
        found = (
            "It has learned: random play gets" if self.learned else "It does not clearly beat random play, at"
        )
        trend = (
            " The score was still rising." if self.rising else " The score has levelled off." * self.learned
        )
        return " ".join(filter(None, [f"{found} {number(self.random.headline)}.{trend}", self.advice]))


def _visited(space: Space[Any], seen: list[Any]) -> Floats:
    """Every state that was met, if they can be listed, and otherwise a sample."""
    if 0 < count_states(axes_of(space)) <= MOST_LISTED:
        return np.unique(flatten(space, seen), axis=0)
    most = min(_MOST_VISITED, _MOST_STEPS // size_of(space) + 1)
    return flatten(space, seen[:: len(seen) // most + 1])


def _advice(plan: Plan, history: History, score: Score, learned: bool, rising: bool) -> str | None:
    more = f"resume with --steps {3 * history.noted.steps}"
    if rising:
        return f"To go further, {more}."
    if learned:
        return None
    returns = {row["mean_return"] for row in history.rows if row["mean_return"] == row["mean_return"]}
    if len(score.returns) < 10 or history.noted.steps < 10_000:
        return f"The run is too short to tell much: {more}."
    if len(returns) == 1:
        return (
            "Every episode earned the same, so no reward has been found. Reward progress toward the goal, "
            "start some episodes near it, or give a table or tiles high values with --set initial=X."
        )
    other = "--features tiles if few inputs matter" if plan.neural else "--method dqn"
    memory = "" if plan.memory else ", or --memory stack=4 if the observation hides something"
    return f"If the actions do affect the rewards, {more}. Or try {other}{memory}."


def answer(result: dict[str, Any]) -> list[str]:
    """What a run found and how far to trust it, in plain words, from its result's JSON."""
    steps, rated, learned = f"{result['steps']:,} steps", "reward_rate" in result, result.get("learned")
    if result["status"] == "diverged":
        return [f"Learning broke down after {steps}, so there is no usable model.", result["message"]]
    if "true_error" in result:
        return [f"After {steps}, the values are typically {result['true_error']:.3g} from the true ones."]
    if "mean_return" not in result:
        return [f"The run is {result['status']}, after {steps}. It was not scored."]
    own, interval, other = _RATES if rated else _RETURNS
    score, (low, high), random = result[own], result[interval], result.get(other)
    found = f"The policy earns {number(score)} {'a step' if rated else 'an episode'}"
    found += f" (95% interval {number(low)} to {number(high)})." if is_bounded((low, high)) else "."
    if random is not None:
        found += f" Random play earns {number(random)}, so it has {'' if learned else 'not '}clearly learned."
    trust = (
        f"It learned from {steps}, and was scored on seeds that played no part in learning or choosing it."
    )
    trend = (
        "The score was still rising." if result.get("rising") else learned and "The score had levelled off."
    )
    return [found, " ".join(filter(None, [trust, trend, result.get("advice")]))]
