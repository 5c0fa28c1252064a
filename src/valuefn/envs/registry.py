"""Gymnasium ids: what the registry knows of them, and making them."""

import importlib
import sys
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from valuefn.envs import textbook  # noqa: F401 (which registers the textbook problems)
from valuefn.envs.mdp_files import is_data_file
from valuefn.errors import InputError, require, search_working_folder

ATARI = "ale_py.env:AtariEnv"


def is_atari(name: str | None) -> bool:
    """Whether Gymnasium's registry has this id for an Atari game."""
    spec = None if name is None or is_data_file(name) else registered(name)
    return spec is not None and spec.entry_point == ATARI


def registered(name: str) -> EnvSpec | None:
    """What the registry has for an id, which may name a module first and may leave out its version."""
    module, _, id = name.rpartition(":")
    try:
        if module:
            search_working_folder()
            importlib.import_module(module)
        namespace, problem, version = parse_env_id(id)
        if namespace == "MinAtar" and not any(known.startswith("MinAtar/") for known in gym.registry):
            importlib.import_module("minatar.gym").register_envs()
        if id not in gym.registry and (namespace == "ALE" or find_spec("ale_py")):
            require("ale_py", "atari")  # which registers the games
    except (gym.error.Error, ImportError) as error:
        raise InputError(f"Cannot make the environment {name!r}: {error}") from error
    version = find_highest_version(namespace, problem) if version is None else version
    return gym.registry.get(get_env_id(namespace, problem, version))


def named_object(name: str) -> Any:
    """What `module:name` is in that module, such as a simulator. A Gymnasium id stays as it is."""
    module, _, attribute = name.rpartition(":")
    if module and attribute.isidentifier() and not registered(name):
        found = getattr(sys.modules[module], attribute, None)
        if found is None:
            raise InputError(f"{module} has nothing named {attribute}, and registers no such Gymnasium id.")
        return found
    return name


def registrations(env: Any) -> dict[str, EnvSpec]:
    """The entries of the registry that another process may need, to make this id or call this maker."""
    if isinstance(env, str):
        spec = None if ":" in env or is_data_file(env) else registered(env)
        return {spec.id: spec} if spec and spec.entry_point != ATARI else {}
    return {id: spec for id, spec in gym.registry.items() if callable(env) and _is_portable(spec)}


def _is_portable(spec: EnvSpec) -> bool:
    """Whether it is no game, and is made by a name or by the user's own script."""
    return spec.entry_point != ATARI and getattr(spec.entry_point, "__module__", "__main__") == "__main__"


def make(name: str, args: dict[str, Any]) -> Any:
    """The environment of an id that is no Atari game, with these options."""
    try:
        return gym.make(name, **{"disable_env_checker": True, **args})
    except (gym.error.Error, ImportError, TypeError, ValueError, KeyError, AssertionError) as error:
        options = f" with the options {args}" if args else ""
        raise InputError(f"Cannot make the environment {name!r}{options}: {error}") from error
