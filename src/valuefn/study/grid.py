"""The settings that a study tries."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from valuefn.core.schedules import Schedule
from valuefn.core.settings import Choice, parse_value
from valuefn.envs.wrappers import WRAPPER
from valuefn.errors import InputError
from valuefn.features.base import Features, as_features
from valuefn.features.memory import as_memory
from valuefn.methods.base import Method
from valuefn.methods.parts.base import Part
from valuefn.methods.plan import OWN

Grid = list[dict[str, Any]]
"""The varied settings, one mapping a combination."""
MOST_RUNS = 2_000_000
TASK = "env"
"""Varied, it gives a study several environments."""
POLICIES = ("policy", "behaviour", "baseline")
"""The settings that may name a policy's file, folder or function."""
_RANGE = re.compile(r"(?P<low>[-+.\deE]+?)\.\.(?P<high>[-+.\deE]+):(?P<count>\d+)(?P<log>:log)?")


def values_of(given: Any) -> list[Any]:
    """A list, or its text: `1,2,4`; `0.1..1:10` for ten values; or `0.001..1:4:log` on a log scale."""
    if not isinstance(given, str):
        values = [*given] if isinstance(given, Iterable) else [given]
        return [value.item() if isinstance(value, np.generic) else value for value in values]
    if not (match := _RANGE.fullmatch(given.strip())):
        # A comma before key=value continues a spelling such as tiles:tilings=8,tiles=4.
        return [parse_value(text.strip()) for text in re.split(r",(?!\s*\w+=)", given) if text.strip()]
    low, high, count = parse_value(match["low"]), parse_value(match["high"]), int(match["count"])
    numbers = not isinstance(low, str) and not isinstance(high, str)
    if not numbers or count > MOST_RUNS or (match["log"] and min(low, high) <= 0):
        raise InputError(f"{given} is not a range such as 0.1..1:10, or 0.001..1:4:log with positive ends.")
    spaced = (np.geomspace if match["log"] else np.linspace)(low, high, count)
    return [int(v) if v.is_integer() else v for v in (float(f"{value:.6g}") for value in spaced)]


def combinations(lists: Mapping[str, list[Any]], runs: int) -> Grid:
    for name, values in lists.items():
        if name in ("seed", "out", "overwrite"):
            raise InputError(f"{name} cannot be varied. Each setting is run on --runs seeds of its own.")
        if not values or len(set(map(str, values))) < len(values):
            raise InputError(f"Give {name} some values, each once: --vary {name}=A,B")
    if (total := runs * math.prod(map(len, lists.values()))) > MOST_RUNS:
        raise InputError(f"That makes {total:,} runs, and the limit is {MOST_RUNS:,}.")
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


def kind_of(parameters: Mapping[str, Any]) -> str:
    """What a combination shares with those that differ from it only in numbers."""
    return str({name: value for name, value in parameters.items() if not isinstance(value, int | float)})


def apply(settings: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of one run. `features.KEY`, `memory.KEY` and `env.KEY` reach inside those."""
    merged = {**settings, **{name: value for name, value in parameters.items() if "." not in name}}
    for name, value in parameters.items():
        owner, dot, key = name.partition(".")
        if not dot and name in Features.every_setting() - Method.every_setting():
            owner, key = "features", name
        if owner in ("env", "env_args", "env_arg") and key:
            merged["env_args"] = {**merged.get("env_args", {}), key: value}
        elif owner == "memory" and key:
            merged["memory"] = as_memory(merged.get("memory") or {}).replace(**{key: value})
        elif owner == "features" and key:
            if merged.get("features") is None:
                raise InputError(f"To vary {name}, say which --features.")
            kinds = as_features(merged["features"]).parts
            having = [kind for kind in kinds if key in kind.values()] or kinds
            merged["features"] = as_features([k.replace(**{key: value}) if k in having else k for k in kinds])
            merged.pop(name, None)
        elif dot:
            raise InputError(f"Cannot vary {name}. Before the dot must come features, memory or env.")
    if "wrapper" in merged:
        merged["env_args"] = {**merged.get("env_args", {}), WRAPPER: merged.pop("wrapper")}
    return merged


def plain(value: Any) -> Any:
    """A setting as JSON shows it."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    own = isinstance(value, Features) and any(kind.holds for kind in value.parts)
    if isinstance(value, type) and issubclass(value, Part):
        return value.name
    if isinstance(value, Choice | Schedule | PurePath) and not own:
        return str(value)
    return f"{OWN} {getattr(value, '__name__', type(value).__name__)}"
