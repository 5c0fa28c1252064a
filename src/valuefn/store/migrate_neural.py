"""Format 1 of the networks that `train` stored, turned into format 2."""

import re
from typing import Any

from valuefn.core.arrays import Arrays, Bools
from valuefn.core.bundle import Bundle

_RENAMED = {
    "^blueprint/": "",
    "^lanes/": "envs/",
    "^envs/taken": "envs/actions",
    "^envs/seen": "envs/observation",
    "^envs/fleet/(sights/)?": "envs/",
    "^envs/chances": "envs/rngs",
    "^envs/choosing/state": "envs/policy_rng",
    "^learner/descent/": "learner/optimiser/",
    "^learner/backlog/": "learner/buffer/",
    "/before/": "/state/",
    "/after/": "/next_state/",
    "/buffer/after$": "/buffer/next_value",
    "/buffer/chosen$": "/buffer/next_action",
    "/buffer/lane$": "/buffer/copy",
}
"""Patterns in the names of a trainer's arrays, and what replaces each, in order."""


def migrate_neural(old: Bundle) -> Bundle:
    """From a model of the kind `neural`, or a checkpoint whose trainer has a network."""
    if "trainer" not in old.data:
        return _model(old)
    others = {name: array for name, array in old.arrays.items() if not name.startswith("trainer/")}
    return Bundle(old.data, others).joined(trainer=_trainer(old.part("trainer")))


def _model(old: Bundle) -> Bundle:
    data, arrays = dict(old.data), _with_allowed(old.arrays)
    about = {key: data[key] for key in ("observation_space", "action_space", "candidates", "memory")}
    about |= {key: data.pop(key) for key in ("network", "action_in", "dueling", "unit")}
    about |= {"kind": "env-network", "state_values": not data["control"]}
    own = {name: arrays[name] for name in ("allowed", "true_values") if len(arrays.get(name, ()))}
    if data["memory"] and "allowed" in own:
        own["allowed"] = _by_observation(own["allowed"], data["observation_space"])
    new = Bundle(data | {"kind": "env", "memory": data["memory"] or {}}, own)
    last = Bundle(about).joined(weights=old.part("last"), scales=old.part("scales"))
    return new.joined(last=last, best=Bundle().joined(weights=old.part("best")))


def _by_observation(allowed: Bools, space: dict[str, Any]) -> Bools:
    """One row an observation, from one for each agent state."""
    from valuefn.features import inputs, spaces  # these load slowly, and a store does not need them

    states = inputs.count_states(spaces.axes_of(spaces.from_json(space)))
    return allowed.reshape(states, -1, allowed.shape[1]).max(axis=1)


def _trainer(old: Bundle) -> Bundle:
    data: dict[str, Any] = {"score_gamma": 1.0} | old.data | {"learner": {"rng": old.data["learner"]}}
    arrays = old.arrays
    for pattern, new in _RENAMED.items():
        arrays = {re.sub(pattern, new, name): array for name, array in arrays.items()}
    if explorer := data.get("explorer"):
        data["explorer"] = explorer | {"rng": explorer["random"]}
    return Bundle(data, _with_allowed(arrays))


def _with_allowed(arrays: Arrays) -> Arrays:
    """The earliest files hold the actions that each state barred. A state never seen barred none."""
    if (barred := arrays.get("barred")) is None or not barred.any():
        return arrays
    return arrays | {"allowed": ~barred & barred.any(axis=1, keepdims=True)}
