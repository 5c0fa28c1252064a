"""Whole models: their inputs, their choice of action and their outputs."""

import json
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from valuefn.batch.pessimism import Policy
from valuefn.core.transitions import Variable
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.masks import mask_inputs
from valuefn.features.table import numbering
from valuefn.graphs.allowed import code_of, listed
from valuefn.graphs.features import number
from valuefn.graphs.functions import preferences, values
from valuefn.graphs.graph import Graph, Tensor, beside, last_below
from valuefn.logs.labels import Vocabulary
from valuefn.logs.schema import Range
from valuefn.models.env_model import EnvModel
from valuefn.models.log_model import LogModel

Outputs = dict[str, tuple[Tensor, tuple[int, ...]]]
_NO_ACTION = -(2**63)
"""What stands for a numbered action where a row allows none."""


def as_onnx(model: EnvModel | LogModel, mask: bool) -> bytes:
    """With `mask`, the graph also takes which actions each row allows."""
    if model.remembers:
        raise InputError(
            "This model has memory, and an exported one reads a single state. Learn one without."
        )
    graph = Graph()
    if isinstance(model, EnvModel):
        listed = model.actions.coordinates.tolist() if model.control else None
        return graph.model(_trained(graph, model, mask), {"actions": json.dumps(listed)})
    about = {"actions": json.dumps(model.actions if model.control else None)}
    return graph.model(_fitted(graph, model, mask), about)


def _trained(graph: Graph, model: EnvModel, mask: bool) -> Outputs:
    space, actions = model.observation_space, model.actions
    x = graph.input("observation", np.float32, spaces.size_of(space)).astype(float)
    if not model.control:
        return {"values": (values(model.last, x).astype(np.float32).rows(), ())}
    allowed = _allowed(graph, model, x, mask)

    def masked(q: Tensor) -> Tensor:
        return q if allowed is None else q.where(allowed, -np.inf)

    q, ranked = masked(values(model.acting, x)), masked(preferences(model.acting, x))
    if model.best:
        last, last_ranked = masked(values(model.last, x)), masked(preferences(model.last, x))
        q = (q - q.pick(ranked.argmax())) + last.pick(last_ranked.argmax())
    q = q - model.level
    table = actions.coordinates[:, 0] if isinstance(model.action_space, Discrete) else actions.coordinates
    action = ranked.argmax().rows().look_up(table.astype(np.float32 if actions.continuous else np.int64))
    return {"values": (q.astype(np.float32), (len(actions),)), "action": (action, table.shape[1:])}


def _allowed(graph: Graph, model: EnvModel, x: Tensor, mask: bool) -> Tensor | None:
    """Each row's mask: from an input of its own, from the observation, or as it was in training."""
    space, actions = model.observation_space, model.actions
    held = mask_inputs(space, model.action_space)
    if held and not mask and (len(actions.counts) > 1 or len(held) != len(actions)):
        raise InputError("This observation holds a mask for several axes. Export it with --mask.")
    if mask or held:
        flags = graph.input("mask", bool, len(actions)) if mask else x.columns(held) > 0
        return flags | _none(flags)
    if model.allowed is None:
        return None
    seen = model.allowed | ~model.allowed.any(axis=1, keepdims=True)
    return number(numbering(spaces.axes_of(space)), x).rows().look_up(seen)


def _fitted(graph: Graph, model: LogModel, mask: bool) -> Outputs:
    schema, decisions = model.schema, model.decisions
    given = [graph.input(each.name, float if each.labels is None else object) for each in schema.variables]
    columns = [
        _coded(own, each, schema.ranges.get(j))
        for j, (own, each) in enumerate(zip(given, schema.variables, strict=True))
    ]
    allowed = None
    if decisions and decisions.policy.masks is not None:
        allowed = listed(given[-1], decisions.actions)
        columns[-1] = columns[-1].where(columns[-1] >= 0, code_of(allowed, decisions.policy.masks))
    if mask:
        flags = graph.input("mask", bool, len(model.actions))
        flags |= _none(flags) if allowed is None else _none(flags) & allowed
        allowed = flags
    x = beside(columns)
    going_on, q = x.zeros(1) + 1, values(model.function, x).clip(*model.bounds)
    for column, mark in schema.ends.marks:
        going_on = going_on.where(~x.columns([column]).equals(mark), 0)
    taken, outputs = {each.name for each in schema.variables}, Outputs()
    value, action, uplifts = (
        name if name not in taken else f"{name}_exported" for name in ("value", "action", "uplifts")
    )
    if decisions:
        chosen = _choice(decisions.policy, x, allowed)
        table = (
            np.array([*model.actions, ""], object)
            if isinstance(model.actions[0], str)
            else np.array([*model.actions, _NO_ACTION])
        )
        place = chosen if allowed is None else chosen.where(~_none(allowed), len(model.actions))
        outputs[action] = place.rows().look_up(table), ()
        if decisions.control is not None:
            gains = (q - q.columns([decisions.control])).where(going_on > 0, 0)
            outputs[uplifts] = gains, (len(model.actions),)
        if decisions.costs:
            q = q - decisions.sign * values(decisions.costs, x).at_least(0)
        q = values(decisions.worth, x).columns([0]).clip(*model.bounds) if decisions.worth else q.pick(chosen)
        q = q if allowed is None else q.where(~_none(allowed), np.nan)
    return {value: (q.where(going_on > 0, 0).rows(), ())} | outputs


def _none(flags: Tensor) -> Tensor:
    """Which rows have no flag set, as a column."""
    return flags.astype(float).reduce("Max").equals(0)


def _coded(given: Tensor, variable: Variable, seen: Range | None) -> Tensor:
    """One state column, as the model codes it."""
    if variable.labels is None:
        x = given.rows(1)
        if not (seen and seen.levels):
            return x
        levels = np.array(seen.levels)
        nearest = last_below(np.append(-np.inf, (levels[1:] + levels[:-1]) / 2), x).look_up(levels)
        return nearest.where(abs(x - nearest) <= abs(nearest) * 2.0**-23, x)
    known = Vocabulary(variable.labels)
    spellings = {
        each for x in variable.labels for each in (x, x.lower(), x.upper(), x.title(), x.capitalize())
    }
    codes: dict[str, Any] = {each: known.code(each) for each in sorted(spellings)}
    return (
        given.graph.op(
            "LabelEncoder",
            np.int64,
            given,
            domain="ai.onnx.ml",
            keys_strings=[*codes],
            values_int64s=[*codes.values()],
            default_int64=-1,
        )
        .astype(float)
        .rows(1)
    )


def _choice(policy: Policy, x: Tensor, allowed: Tensor | None) -> Tensor:
    """The place of each row's action, as a column."""
    q, support, variances = values(policy.q, x), values(policy.evidence, x), values(policy.evidence, x, 1)
    if allowed is not None:
        allowed = allowed | _none(allowed)
        q, support = q.where(allowed, -np.inf), support * allowed.astype(float)
    enough = (support.reduce("Max") / 2).at_most(policy.pessimism.least)
    errors = policy.pessimism.errors * (variances / support.at_least(1)).apply("Sqrt")
    costs = errors.where(support >= enough * (1 - 1e-9), np.inf)
    top = (scores := q - (costs - costs.reduce("Min"))).reduce("Max")
    chosen = (support + 1e-6 * policy.usual).where(scores >= top - 1e-10 * abs(top), -1).argmax()
    for rule in policy.rules.rules if policy.rules else ():
        covered = x.zeros(1) <= 0 if allowed is None else allowed.columns([rule.action])
        for column, value, labelled, holds in rule.conditions:
            met = x.columns([column]).equals(value) if labelled else x.columns([column]) <= value
            covered &= met if holds else ~met
        chosen = chosen.where(~covered, rule.action)
    return chosen
