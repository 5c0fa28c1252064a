"""`--init`: starting from a stored model, by taking its weights or else by fitting to its values."""

from pathlib import Path
from typing import Any

import numpy as np

from valuefn.api.load import model_of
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
from valuefn.online.defaults import LARGEST_TABLE
from valuefn.store.folder import Folder

_STEPS = 20_000
_LEAD = 0.1
"""As a share of the values' spread."""
_EPSILONS = (0.05, 0.3)
"""The episodes that show where a model's values matter take turns with these."""


def stored_model(plan: Plan) -> Any:
    """The model that a plan starts from."""
    if isinstance(plan.init, str) and plan.init == OWN:
        raise InputError("This run was to start from a Python object, and has no checkpoint. Train it again.")
    return model_of(plan.init, plan.features if plan.features and plan.features.holds else None)


def inherited(plan: Plan, model: Any) -> Plan:
    """The plan, with the function and the kind of method that its model has, where it names no other."""
    settings = Folder.open(plan.init).settings if isinstance(plan.init, str | Path) else {}
    plan = plan.fill(gamma=getattr(getattr(plan.init, "plan", None), "gamma", settings.get("gamma")))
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
