"""A finished run's values, as they were asked for.

They are fitted afresh to the policy's own play where the method had a discount of its own, for a network,
whose returns count its exploratory actions too, and for `rollout`, which learns only differences.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np

from valuefn.compiled.rng import fingerprints
from valuefn.core.arrays import Floats
from valuefn.core.returns import lambda_returns, pooled
from valuefn.core.seeds import derive, generator
from valuefn.envs.budget import affordable
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.envs.world import StepResult, discount_of
from valuefn.methods.plan import Plan
from valuefn.methods.training import Trainer
from valuefn.models.env_model import EnvModel, EnvPredictor
from valuefn.online.experience import Experience
from valuefn.scoring.policies import Policy
from valuefn.scoring.scorer import Scorer
from valuefn.scoring.trajectories import Trajectories
from valuefn.training.objective import can_be_refitted

_TOTAL_STEPS, _RATE_STEPS, _STEPS_IN_PYTHON = 1_500_000, 400_000, 20_000
"""A whole episode gives one total, so totals take more steps."""
_MOST_FITTED = 300_000
_MOST_VALUES = 2**25
_RUN = 4000
"""Steps, in a task that never ends."""
_MEMORIES = 3
"""A differential return reaches this many times as far as the rewards are correlated."""


def as_asked(model: EnvModel, trainer: Trainer, plan: Plan, source: Source, steps: int) -> EnvModel:
    """The model, with the same policy, and the values of the plan's objective. The run has taken `steps`."""
    planned = bool(plan.method and plan.method.plans)
    if planned and not plan.neural:  # solved exactly
        return model
    refit = planned or plan.discount is not None
    refit |= plan.neural and plan.objective == "total" and can_be_refitted(plan)
    if not model.control or model.remembers or not (refit or plan.objective == "rate"):
        return model
    with closing(Scorer(source, model.actions, twin=bool(plan.twin))) as scorer:
        wanted = min(_RATE_STEPS if plan.endless else _TOTAL_STEPS, 20 * steps)
        own, elsewhere = played(scorer, scorer.policy(model), plan, wanted, steps)
    if not refit:
        return replace(model, level=float(_taken(model.last, own).mean()))
    both = own + elsewhere if elsewhere else own
    if plan.objective == "rate":
        targets = _differential_returns(model.last if planned else model.acting, own, both)
    else:
        gamma = 1.0 if plan.gamma is None else plan.gamma
        targets = discounted_returns(both, len(own.rewards), gamma, bool(plan.endless))[0]
    rows = generator(plan.seed, "values").permutation(len(targets))[:_MOST_FITTED]
    targets = by_observation(both.observations, targets)[rows]
    values = np.broadcast_to(targets[:, None], (len(targets), len(model.actions)))
    fitted = trainer.model(trainer.fitted(both.observations[rows], values)).acting
    return replace(model, last=fitted, best=model.acting)


def played(
    scorer: Scorer, policy: Policy, plan: Plan, steps: int, run_steps: int | None
) -> tuple[Trajectories, Trajectories | None]:
    """A policy's own play, and its play from any exploring starts. In Python, `run_steps` limit it."""
    source, seed = scorer.source, derive(plan.seed, "values")
    steps = min(steps, _MOST_VALUES // len(scorer.actions))
    in_twin = scorer.arena(policy) is scorer.twin
    if not in_twin:
        steps = min(steps, _STEPS_IN_PYTHON, affordable(run_steps))
    limit = source.limit or (_RUN if plan.endless else LONGEST_EPISODE)
    own = Trajectories.of(scorer, policy, seed, steps, limit)
    starts, _ = Experience(plan, source, control=True).starts if in_twin else (None, 0)
    if not starts:
        return own, None
    limit = min(limit, round(4 * reach(own))) if plan.endless else limit
    return own, Trajectories.of(scorer, policy, derive(seed, "starts"), steps // 4, limit, starts)


def by_observation(observations: Floats, targets: Floats) -> Floats:
    """Each target as the mean of those with the same observation. That leaves gradient descent less noise."""
    group = np.unique(fingerprints(observations), return_inverse=True)[1]
    return (np.bincount(group, targets) / np.bincount(group))[group]


def discounted_returns(play: Trajectories, own: int, gamma: float, endless: bool) -> tuple[Floats, float]:
    """Each step's return, and the usual return of the first `own` steps, with which an endless run ends."""
    steps = StepResult(play.rewards, play.durations, 1.0, play.last & (not endless), play.last)
    discount = discount_of(steps, gamma)
    usual = pooled(play.rewards[:own].sum(), (1 - discount[:own]).sum())
    return lambda_returns(play.rewards, discount, np.full(len(discount), usual), play.going_on), usual


def _differential_returns(function: EnvPredictor, own: Trajectories, play: Trajectories) -> Floats:
    """λ-returns of the rewards less their rate, on the learned values less their mean in `own` play.

    The last step of a run has no next state, so it keeps its learned value.
    """
    learned = _taken(function, play)
    learned -= learned[: len(own.actions)].mean()
    excess = play.rewards - _rate(own) * play.durations
    carry = np.full(len(learned), 1 - 1 / reach(own))
    return lambda_returns(np.where(play.last, learned, excess), play.going_on, np.roll(learned, -1), carry)


def _taken(function: EnvPredictor, play: Trajectories) -> Floats:
    """The value of each action that was taken."""
    return function.values(play.observations)[np.arange(len(play.actions)), play.actions]


def _rate(play: Trajectories) -> float:
    return float(play.rewards.sum() / (play.durations.sum() or 1.0))


def reach(play: Trajectories) -> float:
    """The steps that a differential return should span, from the rewards' integrated autocorrelation time."""
    excess = play.rewards - _rate(play) * play.durations
    runs = np.bincount(play.first.cumsum() - 1, excess)
    memory = (runs @ runs) / (excess @ excess or 1.0)
    return float(np.clip(_MEMORIES * memory, 4, _RUN))
