"""The evaluations along a run, by which it keeps its best weights."""

import itertools
import math
import statistics
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np

from valuefn.core.arrays import NEVER
from valuefn.core.seeds import derive
from valuefn.envs.budget import allowance
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.features.actions import Actions
from valuefn.methods.plan import Plan
from valuefn.methods.training import Trainer
from valuefn.models.env_model import EnvModel
from valuefn.scoring.budget import Budget
from valuefn.scoring.score import Score
from valuefn.scoring.scorer import Scorer, Scoring
from valuefn.training.history import History

_LONGEST = 2_000
"""Where an episode with no time limit is cut, unless random play's are long."""
_EPISODES, _GAMES = 16, 4
_SIMULATED_STEPS, _ENDLESS_STEPS = 200_000, 32_000
"""The least steps in a twin."""
_LONGEST_PERIOD = 400_000
"""Evaluations that are further apart than this play no more, unless the state changes slowly."""
_USUAL_PERSISTENCE, _MOST_SLOWNESS = 2, 20
_UNDER_LIMITS = 5
"""It takes this many times the play to tell whether a policy keeps to a limit."""
_LEAST_EPSILON, _MOST_EPSILON = 0.05, 0.2


class Evaluator:
    """Scores policies on one set of episodes for each seed, without disturbing what learns."""

    def __init__(self, source: Source, plan: Plan) -> None:
        self._source, self._plan = source, plan

    @cached_property
    def scorer(self) -> Scorer:
        plan, source = self._plan, self._source
        return Scorer(source, Actions(source.action_space, plan.candidates), twin=bool(plan.twin))

    @cached_property
    def scoring(self) -> Scoring:
        """The score is discounted only if the problem states a discount, or the user does for a simulator."""
        plan, source = self._plan, self._source
        stated = source.gamma is not None or plan.objective == "discounted"
        long = ((plan.profile or {}).get("length") or 0) > _LONGEST / 4 or not plan.twin
        gamma = plan.gamma if stated and plan.gamma is not None else 1.0
        return Scoring.of(source, gamma, LONGEST_EPISODE if long else _LONGEST)

    @property
    def is_noisy(self) -> bool:
        """Whether policies differ by little beside the noise, and more play is cheap."""
        return bool(self._source.simulated and self.scorer.twin)

    @property
    def _slowness(self) -> float:
        """A state that changes slowly needs long runs. Short ones would favour a short-sighted policy."""
        persistence = (self._plan.profile or {}).get("persistence", 1) if self.scoring.rate else 1
        return float(np.clip(persistence / _USUAL_PERSISTENCE, 1, _MOST_SLOWNESS))

    def budget(self, steps: int) -> Budget:
        """For an evaluation after this many steps of learning."""
        period = min(self._plan.eval_every or NEVER, steps or self._plan.steps or _SIMULATED_STEPS)
        if self.scorer.twin:
            least = _SIMULATED_STEPS if self.is_noisy else _ENDLESS_STEPS * self.scoring.rate
            if self.is_noisy:
                longest = int(_LONGEST_PERIOD * self._slowness)
                period = min(period, longest) * (_UNDER_LIMITS if self._plan.require else 1)
            # An episode gives one total, where a run's rate is a mean over all its steps.
            steps = 2 * period if self.is_noisy and not self.scoring.rate else period // 2
            return Budget(max(steps, least), least=_EPISODES, runs=128)
        if self.scorer.cheap:
            return Budget(0, least=_GAMES, most=_GAMES)
        steps = allowance(period)
        return Budget(steps, runs=int(np.clip(steps // _LONGEST, 1, 8)), strict=True)

    def score(self, trainer: Trainer, model: EnvModel, seed: int, budget: Budget | None = None) -> Score:
        budget = budget or self.budget(trainer.totals().steps)
        shared = self._source.single and not self.scorer.twin
        with trainer.lending(budget.steps) if shared else nullcontext():
            return self.scorer.score(self.scorer.policy(model), self.scoring, seed, budget)

    def evaluated(self, trainer: Trainer, plan: Plan, history: History) -> History:
        """The history with a score in its last row, and with the present weights if they are the best."""
        seed = derive(plan.seed, "evaluation")
        if math.isnan(history.best_score):
            history = replace(history, best_score=self.score(trainer, history.model(trainer), seed).headline)
        score, epsilon = self._with_epsilon(trainer, plan, history, seed)
        history = history.with_columns({"evaluation": score.headline}) if history.rows else history
        if not (merit := score.merit(plan.requirements)) >= history.best_score:
            return history
        return replace(
            history,
            best=trainer.weights(),
            best_score=merit,
            best_step=history.noted.steps,
            best_epsilon=epsilon,
        )

    def close(self) -> None:
        if "scorer" in vars(self):
            self.scorer.close()

    def _with_epsilon(self, trainer: Trainer, plan: Plan, history: History, seed: int) -> tuple[Score, float]:
        """A score and its ε: the greedy policy's, or that of one that explores if it is far better.

        A greedy policy can repeat a useless action for ever, where training gets past it by chance.
        """
        model = trainer.model(None)
        score = self.score(trainer, model, seed)
        greedy = score.headline
        column = "reward_rate" if plan.endless else "mean_return"
        since = itertools.takewhile(lambda row: "evaluation" not in row, reversed(history.rows))
        recent = [row[column] for row in since if not math.isnan(row[column])][:5]
        training = statistics.fmean(recent) if recent else -math.inf
        schedule = plan.method and plan.method.values().get("epsilon")
        far_worse = training - greedy > max(abs(training), abs(greedy)) / 2 and training > history.best_score
        if not (far_worse and schedule):
            return score, 0.0
        epsilon = min(max(schedule.at(history.noted.steps), _LEAST_EPSILON), _MOST_EPSILON)
        budget = self.budget(history.noted.steps)
        budget = replace(budget, steps=budget.steps // 2 + 1)  # only a large lead counts
        exploring = self.score(trainer, replace(model, epsilon=epsilon), seed, budget)
        return (
            (exploring, epsilon) if exploring.headline > greedy + (training - greedy) / 10 else (score, 0.0)
        )
