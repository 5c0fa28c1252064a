"""Format 1 of the linear models and checkpoints that `train` stored, turned into format 2."""

from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Arrays
from valuefn.core.bundle import Bundle, nest, under

_SHARED = ("observation_space", "action_space", "candidates", "memory")
_RENAMED = {
    "agent/w/shared/": "trace/",
    "agent/w/": "weights/",
    "agent/rule/backlog/": "rule/buffer/",
    "agent/rule/alphas/first/visits": "rule/visits0",
    "agent/rule/alphas/second/visits": "rule/visits1",
    "agent/senses/chance/state": "rng",
    "agent/memory/state": "memory",
    "agent/offered/allowed": "allowed",
    "agent/": "",
    "world/seen/observation": "observation",
    "world/seen/mask": "twin/mask",
    "world/state": "twin/state",
    "world/chance/state": "twin/rng",
    "world/world/state": "twin/state",
    "world/world/chance/state": "twin/rng",
    "world/spare/chance/state": "spare/rng",
}
"""The first of these that a name starts with is replaced."""


def migrate_linear(old: Bundle, model: Callable[[], Bundle]) -> Bundle:
    """From a model of the kind `linear`, or from a checkpoint of such a `model`."""
    if "trainer" not in old.data:
        return _model(old)
    arrays = under("trainer", old.arrays)
    arrays = _lspi(arrays, model()) if "rows" in arrays else _agent(arrays)
    return Bundle(old.data, nest(trainer=arrays, best=under("best", old.arrays)))


def _model(old: Bundle) -> Bundle:
    data, arrays = dict(old.data), dict(old.arrays)
    design = {key: data[key] for key in _SHARED} | {
        key: data.pop(key) for key in ("form", "axes", "features")
    }
    own = {name: arrays.pop(name) for name in arrays.keys() & {"allowed", "true_values"}}
    own["best/weights"], arrays["weights"] = arrays.pop("best"), arrays.pop("last")
    data |= {"kind": "env", "control": design["form"] is not None, "eval_epsilon": 0.0}
    return Bundle(data, own).joined(last=Bundle({"kind": "env-linear"} | design, arrays))


def _agent(old: Arrays) -> Arrays:
    arrays = {_renamed(name): array for name, array in old.items()}
    if "rule/pair" in arrays:  # Double Q did not always store its visit counts, which then start afresh
        arrays = (
            dict.fromkeys(("rule/visits0", "rule/visits1"), np.zeros_like(arrays["weights/base"])) | arrays
        )
    return arrays


def _renamed(name: str) -> str:
    start = next((start for start in _RENAMED if name.startswith(start)), "")
    return _RENAMED.get(start, "") + name.removeprefix(start)


def _lspi(old: Arrays, model: Bundle) -> Arrays:
    """Named columns from rows of numbers. Only the run's `model`, in format 2, says how they divide.

    A row held an action, a reward, a flag, two states, the first one's mask and, later on, the second's.
    """
    from valuefn.features.actions import Actions  # Gymnasium and Numba load slowly, and a store needs neither
    from valuefn.features.spaces import from_json

    width = len(model.data["last"]["axes"])
    actions = len(Actions(from_json(model.data["action_space"]), model.data["candidates"]))
    given = old["rows"]
    rows = np.zeros((len(given), 3 + 2 * (width + actions)))
    rows[:, : given.shape[-1]] = given
    return {
        "action": rows[:, 0].astype(np.int64),
        "reward": rows[:, 1],
        "terminated": rows[:, 2] > 0,
        "states": rows[:, 3 : 3 + 2 * width].reshape(-1, 2, width),
        "masks": rows[:, 3 + 2 * width :].reshape(-1, 2, actions) > 0,
        "acting": old["acting"],
    }
