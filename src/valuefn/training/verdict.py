"""How good a run's policy is: its score on fresh draws, beside the user's rule or the simplest policies."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.intervals import clearly_above
from valuefn.core.seeds import derive
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel
from valuefn.scoring.budget import Budget, settled
from valuefn.scoring.policies import Constant
from valuefn.scoring.score import Gain, Score
from valuefn.scoring.scorer import Scorer, Scoring
from valuefn.training.given import playable
from valuefn.training.history import History
from valuefn.training.visits import Watched

_MOST_EPISODES, _MOST_STEPS = 1000, 20_000
"""In Python."""
_SIMPLE_STEPS = 500_000
"""In a twin: for random play, for the best constant action, and to find that action."""
_CONSTANTS, _CONSTANTS_IN_PYTHON = 32, 8
"""Of more actions than these, an even spread is tried."""
_RISE = 0.05
"""A curve still rises if the last third of the evaluations added this share of its lead."""


@dataclass(frozen=True)
class Verdict:
    score: Score
    """With the baseline's, if there is one."""
    random: Score
    constant: Score | None
    """Of always taking the best single action. None with a baseline, or where steps are too dear."""
    constant_action: Any
    learned: bool
    """Whether the policy clearly beats random play, and is not clearly beaten by the constant action."""
    rising: bool
    advice: str | None
    findings: dict[str, Any]
    """In a simulator: how much is left to gain, and whether any limits are met."""
    model: EnvModel = field(repr=False, compare=False)
    """With the states that its policy met."""

    @classmethod
    def of(cls, model: EnvModel, source: Source, plan: Plan, history: History) -> Self:
        taken, seed = history.noted.steps, derive(plan.seed, "final")
        baseline = playable(plan.baseline, source)
        with closing(Scorer(source, model.actions, twin=bool(plan.twin) and source.is_own_twin)) as scorer:
            own = Watched(scorer.policy(model), model)
            policies = [own] if plan.baseline is None else [own, scorer.policy(baseline)]
            if scorer.arena(*policies) is scorer.twin:
                scoring, budget = Scoring.of(source), settled(all(each.quick for each in policies))
                budget = replace(budget, steps=budget.ceiling // 2) if plan.require else budget
            else:
                scoring, budget = _in_python(source, taken)
            score = scorer.settle(policies, scoring, seed, budget)
            scoring = replace(scoring, rate=score.reward_rate is not None)
            simple = _simple_budget(scorer, score, budget)
            random = scorer.score(scorer.policy(None), scoring, seed, simple)
            alone = score.baseline or plan.require  # a constant action need not keep to the limits
            position = None if alone else _best_constant(scorer, scoring, plan.seed, score, budget)
            constant = None if position is None else scorer.score(Constant(position), scoring, seed, simple)
        beaten = constant is not None and Gain.of(score, constant).verdict == "worse"
        learned = _clearly_beats(score, random) and not beaten
        findings = _findings(model, source, plan, score, taken)
        rising = learned and _is_rising(history, score, score.baseline or constant or random, plan)
        return cls(
            score=score,
            random=random,
            constant=constant,
            constant_action=None if position is None else _as_json(model.actions.coordinates, position),
            learned=learned,
            rising=rising,
            advice=_advice(plan, history, score, learned, rising),
            findings=findings,
            model=own.with_visits(baseline),
        )

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"random_return": self.random.mean_return}
        if self.score.reward_rate is not None:
            data["random_reward_rate"] = self.random.headline
        if self.constant:
            data |= {
                "constant_action": self.constant_action,
                "constant_return": self.constant.headline,
                "constant_verdict": Gain.of(self.score, self.constant).verdict,
            }
        return data | {"learned": self.learned, "rising": self.rising, "advice": self.advice} | self.findings


def _findings(model: EnvModel, source: Source, plan: Plan, score: Score, steps: int) -> dict[str, Any]:
    if not source.simulated:
        return {}
    from valuefn.training.remaining import left_to_gain  # SciPy loads slowly

    limits = {"requirements": score.requirements(plan.requirements)} if plan.require else {}
    return left_to_gain(model, source, plan, score, steps) | limits


def _in_python(source: Source, taken: int) -> tuple[Scoring, Budget]:
    """Play for a time that goes with the run's."""
    scoring = Scoring.of(source, longest=min(LONGEST_EPISODE, max(taken, 200)))
    steps, spare = min(taken // 10, _MOST_STEPS), min(taken // 2, 2 * _MOST_STEPS)
    return scoring, Budget(steps, least=3, most=_MOST_EPISODES, spare=spare, runs=10)


def _simple_budget(scorer: Scorer, score: Score, budget: Budget) -> Budget:
    """For random play and a constant action: no more episodes than the policy had, and fewer steps."""
    count = len(score.returns)
    if scorer.twin:
        return Budget(_SIMPLE_STEPS, least=min(count, budget.least), most=count, runs=budget.runs)
    return replace(budget, steps=budget.steps // 4, most=count)


def _best_constant(scorer: Scorer, scoring: Scoring, seed: int, score: Score, budget: Budget) -> int | None:
    """The position of the action that does best alone, on other draws. None if steps are too dear."""
    count = min(len(scorer.actions), _CONSTANTS if scorer.twin else _CONSTANTS_IN_PYTHON)
    positions: Ints = np.linspace(0, len(scorer.actions) - 1, count).round().astype(int)
    share = (_SIMPLE_STEPS if scorer.twin else budget.spare // 2) // count
    usual = 100 if scoring.rate else score.steps / len(score.returns)
    if count < 2 or (not scorer.twin and share < usual):
        return None
    each = Budget(share, least=4, runs=32) if scorer.twin else Budget(share, most=100, strict=True)
    scores = [scorer.score(Constant(int(k)), scoring, derive(seed, "constants"), each) for k in positions]
    return int(positions[np.argmax([each.headline for each in scores])])


def _as_json(coordinates: Floats, position: int) -> Any:
    numbers = [int(x) if x.is_integer() else x for x in coordinates[position].tolist()]
    return numbers[0] if len(numbers) == 1 else numbers


def _clearly_beats(score: Score, other: Score) -> bool:
    """By the scores themselves, or by their differences on the same draws."""
    gaps = score.values[: len(other.values)] - other.values[: len(score.values)]
    return clearly_above(score.values, other.values) or clearly_above(gaps, np.zeros(len(gaps)))


def _is_rising(history: History, score: Score, yardstick: Score, plan: Plan) -> bool:
    scores = [row["evaluation"] for row in history.rows if "evaluation" in row]
    earlier = max(scores[: len(scores) * 2 // 3], default=np.inf)
    low, high = score.reward_rate_interval or score.interval
    margin = max(_RISE * abs(score.headline - yardstick.headline), (high - low) / 2)
    # The fresh score must agree, since the best of the later evaluations may be luck.
    fresh = np.inf if plan.objective == "discounted" else score.headline
    return history.best_step > 0 and bool(min(max(scores), fresh) > earlier + margin)


def _advice(plan: Plan, history: History, score: Score, learned: bool, rising: bool) -> str | None:
    if plan.method and plan.method.name == "exact":
        return None
    more = f"resume with --steps {3 * history.noted.steps}"
    if rising or (learned and score.verdict == "worse"):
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
