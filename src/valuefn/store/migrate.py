"""Converting the models and checkpoints of earlier formats to the present one, as they are read."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.core.arrays import Arrays, Bools, Floats
from valuefn.core.bundle import Bundle, nest, under
from valuefn.errors import InputError

FORMAT = 3
_OWN = "<your own>"
_SHARED = ("observation_space", "action_space", "candidates", "memory")
_LINEAR_NAMES = {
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
_NEURAL_NAMES = {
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
_SCHEMA = ("columns", "variables", "ends", "reading", "ranges")
_BLANK_SCHEMA: dict[str, Any] = {
    "reading": {},
    "ranges": [],
    "beginnings": {},
    "aged": False,
    "chance": False,
}
_BLANK_SCHEMA["unit"] = {"name": "steps"}
_SCALER = {"numbers": "numbers", "mean": "middle", "std": "spread", "flagged": "flagged", "levels": "levels"}


def migrated(old: Bundle, version: int, model: Callable[[], Bundle]) -> Bundle:
    """A bundle of this version, in the present format. Only checkpoints and models differ.

    `model` reads the model beside it, which some checkpoints need.
    """
    if version == FORMAT:
        return old
    new = _completed(_from_first(old, model) if version == 1 else old)
    return _second_checkpoint(new, model) if "trainer" in new.data else _from_second(new)


def _second_checkpoint(old: Bundle, model: Callable[[], Bundle]) -> Bundle:
    """Every step took one unit of time, none was from an exploring start, and scores had other seeds."""
    trainer, history = old.part("trainer"), old.data["history"]
    data, arrays = dict(trainer.data), dict(trainer.arrays)
    if "tally" in data:
        count, mean, total = data.pop("rewards")
        data |= {"tally": _timed(data["tally"]) | {"total_reward": total}, "recent": [count, mean, 1.0]}
    elif "acting" in arrays:  # LSPI keeps each step
        data["ended"] = _timed(data["ended"])
        arrays["duration"] = np.ones(len(arrays["action"]))
    else:
        steps = arrays["clock/steps"]
        blank = {
            "starts": steps * 0,
            "practised": steps * 0,
            "practising": steps < 0,
            "departure": steps * 0.0,
        }
        arrays |= nest(clock=blank | {"time": steps.astype(float)})
    trainer = Bundle(data, arrays)
    if "tally" not in data and "design" not in data:
        with suppress(InputError):  # a run that was killed before its first model finds its ranges again
            trainer = trainer.joined(design=model().part("last"))
    best = under("best", old.arrays)
    history = history | {"noted": _timed(history["noted"])} | ({"best_score": math.nan} if best else {})
    return Bundle(old.data | {"history": history}, nest(best=best)).joined(trainer=trainer)


def _timed(totals: dict[str, Any]) -> dict[str, Any]:
    return totals | {"total_time": float(totals["steps"])}


def _from_second(old: Bundle) -> Bundle:
    """A fit's hours are in UTC, and its forest with history has a name of its own."""
    if old.data.get("kind") == "log":
        schema = old.data["schema"] | {"reading": old.data["schema"]["reading"] | {"local": False}}
        old = Bundle(old.data | {"schema": schema}, old.arrays)
    if not isinstance(outlook := old.data.get("outlook"), dict) or "informed" not in outlook:
        return old
    outlook = {"informed_forest" if name == "informed" else name: each for name, each in outlook.items()}
    arrays = {
        name.replace("outlook/informed/", "outlook/informed_forest/"): x for name, x in old.arrays.items()
    }
    return Bundle(old.data | {"outlook": outlook}, arrays)


def _from_first(old: Bundle, model: Callable[[], Bundle]) -> Bundle:
    if (trainer := old.data.get("trainer")) is not None:
        return _neural_checkpoint(old) if "learner" in trainer else _linear_checkpoint(old, model)
    if (kind := old.data.get("kind")) in ("log", "neural-log", "policy"):
        return _fitted_model(old)
    return _linear_model(old) if kind == "linear" else _neural_model(old) if kind == "neural" else old


def _completed(old: Bundle) -> Bundle:
    """With the entries that the first files of format 2 lack, so that readers need no defaults."""
    data = old.data
    if "trainer" in data:
        return _completed_checkpoint(old)
    if data.get("kind") == "env" and data["last"]["kind"] == "env-network":
        data = data | {"last": {"axes": []} | data["last"]}
    if data.get("kind") == "log":
        schema = _BLANK_SCHEMA | data["schema"]
        data = data | {"schema": schema | {"reading": {"given": {}} | schema["reading"]}}
    if "decisions" in data:
        policy = {"folds": 0, "rules": None} | data["decisions"]["policy"]
        data = data | {"decisions": data["decisions"] | {"policy": policy}}
    return Bundle(data, old.arrays)


def _completed_checkpoint(old: Bundle) -> Bundle:
    data, arrays = dict(old.data), dict(old.arrays)
    data["history"] = {"best_epsilon": 0.0} | data["history"]
    if "tally" in data["trainer"]:
        data["trainer"] = {"offset": 0.0, "rewards": [0.0] * 3} | data["trainer"]
        steps = data["trainer"]["tally"]["steps"]
    elif "trainer/acting" in arrays:  # LSPI keeps each step
        steps = len(arrays["trainer/action"])
    else:
        steps = int(arrays["trainer/clock/steps"][0])
    if (first := arrays.get("trainer/learner/first")) is not None:
        arrays.setdefault("trainer/learner/discount", np.ones(len(first)))
    return Bundle({"env_steps": steps} | data, arrays)


def export_marks(job: str, settings: dict[str, Any]) -> dict[str, bytes]:
    """How each export begins, by its name. A folder of format 1 has no checksums by which to know them."""
    marks = {"report.html": rb"<!doctype html>.*img-src data:;.*color: #1c2430;"} if job else {}
    if job == "train":
        marks["curve.csv"] = rb"step,episodes,mean_return,mean_length\b"
        marks["values.png"] = rb"\x89PNG.{16}\x00\x00\x01\xa2.*Matplotlib"  # 418 pixels high
    if job == "sweep":
        marks["results.csv"] = rb"[^\n]*mean,low,high,runs,diverged,failed\r?\n"
    return marks | {f"{name}.png": rb"\x89PNG" for name in settings.get("experiments", ())}


def same_study(settings: Path, inputs: Iterable[Path]) -> bool:
    """Whether a study of format 1, which has no fingerprint, used no Python object and no newer file."""
    begun = settings.stat().st_mtime
    return _OWN not in settings.read_text("utf-8") and all(file.stat().st_mtime <= begun for file in inputs)


def _linear_checkpoint(old: Bundle, model: Callable[[], Bundle]) -> Bundle:
    arrays = under("trainer", old.arrays)
    arrays = _lspi(arrays, model()) if "rows" in arrays else {_renamed(k): v for k, v in arrays.items()}
    if "rule/pair" in arrays:  # Double Q did not always store its visit counts, which then start afresh
        for name in ("rule/visits0", "rule/visits1"):
            arrays.setdefault(name, np.zeros_like(arrays["weights/base"]))
    return Bundle(old.data, nest(trainer=arrays, best=under("best", old.arrays)))


def _renamed(name: str) -> str:
    start = next((start for start in _LINEAR_NAMES if name.startswith(start)), "")
    return _LINEAR_NAMES.get(start, "") + name.removeprefix(start)


def _linear_model(old: Bundle) -> Bundle:
    data, arrays = dict(old.data), dict(old.arrays)
    design = {key: data[key] for key in _SHARED}
    design |= {key: data.pop(key) for key in ("form", "axes", "features")}
    own = {name: arrays.pop(name) for name in arrays.keys() & {"allowed", "true_values"}}
    own["best/weights"], arrays["weights"] = arrays.pop("best"), arrays.pop("last")
    data |= {"kind": "env", "control": design["form"] is not None, "eval_epsilon": 0.0}
    return Bundle(data, own).joined(last=Bundle({"kind": "env-linear"} | design, arrays))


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


def _neural_checkpoint(old: Bundle) -> Bundle:
    others = {name: array for name, array in old.arrays.items() if not name.startswith("trainer/")}
    data, arrays = (
        dict(old.data["trainer"]),
        old.part("trainer").arrays,
    )
    data["learner"] = {"rng": data["learner"]}
    if explorer := data.get("explorer"):
        data["explorer"] = explorer | {"rng": explorer["random"]}
    for pattern, new in _NEURAL_NAMES.items():
        arrays = {re.sub(pattern, new, name): array for name, array in arrays.items()}
    return Bundle(old.data, others).joined(trainer=Bundle(data, _with_allowed(arrays)))


def _neural_model(old: Bundle) -> Bundle:
    data, arrays = dict(old.data), _with_allowed(old.arrays)
    about = {key: data[key] for key in _SHARED}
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


def _with_allowed(arrays: Arrays) -> Arrays:
    """The earliest files hold the actions that each state barred. A state never seen barred none."""
    if (barred := arrays.get("barred")) is None or not barred.any():
        return arrays
    return arrays | {"allowed": ~barred & barred.any(axis=1, keepdims=True)}


def _fitted_model(old: Bundle) -> Bundle:
    """From what `fit` stored: a bundle of the kind `log`, `neural-log` or `policy`."""
    data, least = old.data, 0.0 if old.data["columns"].get("time_to_go") else -np.inf
    schema = {key: data[key] for key in _SCHEMA if key in data}
    about = {"kind": "log", "schema": schema, "gamma": data["gamma"]}
    new = Bundle(about, {"bounds": old.arrays.get("bounds", np.array([least, np.inf]))})
    if data["kind"] != "policy":
        return new.joined(function=_values(old) if data["kind"] == "log" else _ensemble(old.part("encoder")))
    (q, evidence), (critic, seen) = _action_values(old.part("rater")), _action_values(old.part("critic"))
    q = _fitted_q(old.part("network"), old.part("scaler")) if "network" in data else q
    policy = Bundle(data["caution"], {name: old.arrays[name] for name in ("usual", "chosen_by")})
    decisions = Bundle({key: data[key] for key in ("actions", "continuous", "goal")})
    decisions = decisions.joined(policy=policy.joined(q=q, evidence=evidence), seen=seen)
    return new.joined(function=critic, decisions=decisions)


def _values(old: Bundle) -> Bundle:
    encoder, weights, resampled = old.part("encoder"), old.arrays["weights"], old.arrays["resampled"]
    if encoder.data["kind"] != "table":
        linear = Bundle({"kind": "linear"}, {"weights": weights[:, None, None], "resampled": resampled})
        return linear.joined(features=_features(encoder))
    fallback, arrays = old.part("fallback"), {"resampled": resampled, "undetermined": old.arrays["lost"]}
    linear = Bundle({"kind": "linear"}, {"weights": fallback.arrays["weights"][:, None, None]})
    table = _table(encoder, np.append(weights, 0.0)[:, None, None])
    table.arrays.update(arrays)
    counts = old.part("counts") if "counts/state" in old.arrays else None
    return table.joined(fallback=linear.joined(features=_features(fallback)), counts=counts)


def _action_values(old: Bundle) -> tuple[Bundle, Bundle]:
    """The values, and the evidence for them."""
    weights, spreads, variances = (old.arrays[name] for name in ("weights", "spreads", "variances"))
    if old.data["kind"] == "table":
        return _table(old, weights[..., None]), _table(old, np.stack([spreads, variances], axis=-1))
    features = _features(old)
    values = Bundle({"kind": "linear"}, {"weights": weights.reshape(len(spreads), -1).T[..., None]})
    evidence = Bundle({"kind": "support", "variance": variances.item()}, {"inverse_gram": spreads})
    return values.joined(features=features), evidence.joined(features=features)


def _table(old: Bundle, entries: Floats) -> Bundle:
    cells = Bundle({"kind": "table"}, {"states": old.arrays["states"]})
    return Bundle({"kind": "table"}, {"entries": entries}).joined(cells=cells)


def _features(old: Bundle) -> Bundle:
    kind, actions = old.data["kind"], old.arrays.get("actions", np.array(1))
    if kind == "bumps":
        basis = Bundle(old.data | {"kind": "rbf"}, old.arrays).joined(scaler=_standard(old))
    elif kind == "chosen":
        levels = Bundle({"size": old.data.get("size")}, old.arrays) if "terms" in old.arrays else None
        basis = Bundle(old.data | {"kind": "named"}, old.arrays).joined(levels=levels)
    else:
        basis = old
    if actions.ndim:
        return Bundle({"actions": len(actions)}, {"coordinates": actions}).joined(basis=basis)
    return Bundle({"actions": int(actions)}).joined(basis=basis)


def _standard(old: Bundle) -> Bundle:
    return Bundle({"kind": "standard"}, {new: old.arrays[name] for new, name in _SCALER.items()})


def _ensemble(old: Bundle) -> Bundle:
    about = {"kind": "network", "actions": 1} | {key: old.data[key] for key in ("network", "centre", "unit")}
    scaler = Bundle({"kind": "quantile"}, under("coding", old.arrays))
    names = [f"member{k}" for k in range(old.data["members"])]
    members = {name: Bundle(about).joined(scaler=scaler, weights=old.part(name)) for name in names}
    return Bundle({"kind": "ensemble", "members": len(members)}).joined(**members)


def _fitted_q(old: Bundle, scaler: Bundle) -> Bundle:
    layers = [*(f"hidden.{k}" for k in range(len(old.arrays) // 2 - 1)), "head"]
    names = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    weights = Bundle({}, {name: old.arrays[str(place)] for place, name in enumerate(names)})
    about = {"kind": "network", "network": old.data["spec"], "actions": old.data["shape"][1]}
    units = {"centre": 0.0, "unit": old.data["unit"]}
    return Bundle(about | units).joined(scaler=_standard(scaler), weights=weights)
