"""Starting from a stored model, by taking its weights or fitting to its values, or from a baseline rule."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.seeds import derive
from valuefn.envs.acting import Actor, episode
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.inputs import count_states
from valuefn.features.memory import Memory
from valuefn.features.table import all_states
from valuefn.methods.plan import OWN, Plan
from valuefn.models.env_model import EnvModel
from valuefn.models.load import model_of
from valuefn.online.defaults import LARGEST_TABLE
from valuefn.online.probe import LONG
from valuefn.scoring.scorer import Scorer
from valuefn.store.folder import Folder
from valuefn.training import values
from valuefn.training.given import code_named, playable

_STEPS = 20_000
_LEAD = 0.1
"""As a share of the values' spread."""
_RULE_LEAD = 10.0
"""A rule's action leads by more, since its values are single returns, and noisy."""
_EPSILONS = (0.05, 0.3)
"""The episodes that show where a model's values matter take turns with these."""


def stored_model(plan: Plan) -> Any:
    """The model that a plan starts from."""
    if isinstance(plan.init, str) and plan.init == OWN:
        raise InputError("This run was to start from a Python object, and has no checkpoint. Train it again.")
    if callable(plan.init) or code_named(policies=[plan.init]):
        raise InputError("--init takes a stored model. To start from a rule, give it as --baseline.")
    return model_of(plan.init, plan.features if plan.features and plan.features.holds else None)


def inherited(plan: Plan, model: Any) -> Plan:
    """The plan, with the function and the kind of method that its model has, where it names no other."""
    settings = Folder.open(plan.init).settings if isinstance(plan.init, str | Path) else {}
    settings = plan.init.plan.values() if hasattr(plan.init, "plan") else settings
    if _was_planned(model, settings):  # the choice is made afresh, and then imitates the model
        return plan.fill(gamma=settings.get("gamma") if settings.get("objective") == "discounted" else None)
    if settings.get("objective") in ("total", "rate") and plan.gamma is None:
        kept = plan.method is None and plan.features is None  # other methods may need another discount
        plan = plan.fill(**{name: settings[name] for name in ("objective", "gamma", "discount") if kept})
    elif plan.init is not plan.baseline:  # a baseline has no say in what is learned
        plan = plan.fill(gamma=settings.get("gamma"))
    plan = plan if model.control else plan.fill(method="td")
    if not isinstance(model, EnvModel):
        return plan
    plan = plan.fill(
        memory=None if model.memory == Memory() else model.memory, candidates=model.actions.candidates
    )
    features, form = model.last.function
    if plan.features is None and (plan.method is None or not plan.method.neural or features.neural):
        plan = plan.replace(features=features).fill(form=form)
    return plan


def _was_planned(model: Any, settings: dict[str, Any]) -> bool:
    """Whether a model came from `rollout` or `exact`, whose functions no other method can take over."""
    method = settings.get("method")
    name = method.get("name") if isinstance(method, dict) else getattr(method, "name", method)
    return name in ("rollout", "exact") or (isinstance(model, EnvModel) and model.last.kind == "env-table")


def examples(model: Any, plan: Plan, source: Source) -> tuple[Floats, Floats]:
    """Flat observations, and a row of the model's values for each, with one for each action in control."""
    if plan.memory or getattr(model, "remembers", False):
        raise InputError("With memory, --init needs the same features and memory as the stored model.")
    space, actions = source.observation_space, Actions(source.action_space, plan.candidates)
    control, axes = bool(plan.method and plan.method.control), spaces.axes_of(space)
    if 0 < count_states(axes) <= LARGEST_TABLE:
        states = all_states(axes)
    else:
        most = min(_STEPS, 100 + (plan.steps or 20 * _STEPS) // 20)
        states = _visited(model if model.control else None, source, actions, most)
    given = [spaces.unflatten(space, row) for row in states] if isinstance(model, EnvModel) else states
    if not (control and model.control):
        return states, np.repeat(model.predict(given)[:, None], len(actions) if control else 1, axis=1)
    if isinstance(model, EnvModel):
        q = model.acting_values(given)
        return states, _with_clear_best(q, q.argmax(axis=1))
    q = np.full((len(states), len(actions)), np.nan)
    q[:, [actions.index(each) for each in model.actions]] = model.action_values(states)
    return states, _with_clear_best(q, np.array([*map(actions.index, model.best_actions(states).tolist())]))


def imitates(plan: Plan) -> bool:
    """Whether a plan starts from its baseline's actions."""
    recurrent = plan.features is not None and plan.features.name == "gru"
    able = plan.method is not None and plan.method.starts_warm and not (plan.memory or recurrent)
    return plan.baseline is not None and plan.init is None and able


def examples_of_rule(plan: Plan, source: Source) -> tuple[Floats, Floats]:
    """States that the baseline meets, and values under which its action is the best in each."""
    with closing(
        Scorer(source, Actions(source.action_space, plan.candidates), twin=bool(plan.twin))
    ) as scorer:
        policy = scorer.policy(playable(plan.baseline, source))
        own, elsewhere = values.played(scorer, policy, plan, 2 * _STEPS, plan.steps)
    play = own + elsewhere if elsewhere else own
    relative = plan.objective == "rate" or (bool(plan.endless) and plan.gamma == 1)
    gamma = (1 - 1 / LONG) ** (1 / (play.durations.mean() or 1)) if relative else plan.gamma or 0.0
    count = len(own.rewards)
    returns, usual = values.discounted_returns(play, count, gamma, bool(plan.endless))
    returns = values.by_observation(play.observations, returns - usual * relative)
    lead = _RULE_LEAD * (returns[:count].std() or np.abs(returns).mean() or 1.0)
    rows = _balanced(play.actions)
    shortfalls = lead * _remoteness(scorer.actions, play.actions[rows])
    return play.observations[rows], returns[rows, None] - shortfalls


def _balanced(chosen: Ints) -> Ints:
    """As many rows again, in which rare actions count for more: a seldom repair must not be missed."""
    weights = np.cumsum(np.bincount(chosen)[chosen] ** -0.5)
    return np.searchsorted(weights, (np.arange(len(chosen)) + 0.5) / len(chosen) * weights[-1])


def _remoteness(actions: Actions, chosen: Ints) -> Floats:
    """Of every action from each chosen one: 0 for itself, and from 1 up for the others.

    Actions are often amounts, and a value that falls away smoothly is far easier to fit than a spike.
    """
    places, taken = actions.coordinates, np.unique(chosen)
    steps = np.column_stack([np.unique(column, return_inverse=True)[1] for column in places.T])
    apart = np.array([np.abs(steps - steps[each]).sum(axis=1) for each in taken])
    return np.sqrt(apart)[np.searchsorted(taken, chosen)]


def _visited(policy: Any, source: Source, actions: Actions, most: int) -> Floats:
    seen, number = list[Any](), 0
    with source.opened() as env:
        while len(seen) < most:
            actor = Actor(policy, source.observation_space, actions, _EPSILONS[number % 2])
            limit = min(source.limit or 1000, most - len(seen))
            seen += [step.observation for step in episode(env, actor, derive(0, "init", number), limit)]
            number += 1
    return spaces.flatten(source.observation_space, seen)


def _with_clear_best(q: Floats, best: Ints) -> Floats:
    """Action values whose `best` leads by enough to survive a fit. A log's may have gaps."""
    rows = np.arange(len(q))
    usual, spread = (float(np.nanmean(q)), float(np.nanstd(q)) or 1.0) if np.isfinite(q).any() else (0.0, 1.0)
    own = np.nan_to_num(q[rows, best], nan=usual)
    q = np.fmin(q, own[:, None] - _LEAD * spread)
    q[rows, best] = own
    return q
