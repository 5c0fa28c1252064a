"""The policies and models that a user names: opening them, and checking that they fit an environment."""

import pkgutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from valuefn.envs.mdp_files import is_data_file, read_json_or_npz
from valuefn.envs.source import Source
from valuefn.envs.wrappers import WRAPPER, listed
from valuefn.errors import InputError, no_policy, search_working_folder
from valuefn.features.spaces import outline, size_of
from valuefn.models.load import load

_OWN_MODULES = ("valuefn", "ale_py")
"""valuefn imports these anyway."""


def absolute(policy: Any) -> Any:
    """A path in full, so that the run can be resumed from anywhere."""
    return str(Path(policy).resolve()) if isinstance(policy, str | Path) and Path(policy).exists() else policy


def read_policy(policy: Any, source: Source) -> Any:
    """Open a policy that is named: a run folder, a table's file, or `module:function`."""
    if isinstance(policy, str | Path):
        policy = "uniform" if str(policy) == "uniform" else open_policy(Path(policy))
    if not (callable(policy) or hasattr(policy, "act")):  # what `train` or `fit` returned has a model
        policy = getattr(policy, "model", policy)
    if hasattr(policy, "act"):
        check_fits(policy, source)
    return policy


def open_policy(path: Path) -> Any:
    if path.is_dir():
        return load(path)
    if is_data_file(path):
        table = read_json_or_npz(path)
        if isinstance(table, dict) and "policy" not in table:
            raise InputError(f"{path} should hold a table, or an object with the key policy.")
        return table["policy"] if isinstance(table, dict) else table
    if ":" not in str(path):
        raise InputError(f"The policy {path} is not uniform, a run folder, a .json table or module:function.")
    search_working_folder()
    try:
        return pkgutil.resolve_name(str(path))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot find the policy {path}: {error}.") from error


def code_named(envs: Iterable[Any] = (), policies: Iterable[Any] = (), env_args: Any = None) -> list[str]:
    """Those that would run code when opened: environments, policies and wrappers with a `module:`."""
    envs = [*envs, *listed((env_args or {}).get(WRAPPER))]
    ids = [env for env in filter(_names_module, envs) if env.rpartition(":")[0] not in _OWN_MODULES]
    return ids + [policy for policy in filter(_names_module, policies) if not Path(policy).is_dir()]


def _names_module(name: Any) -> bool:
    """A file's path has a colon too, on Windows."""
    return isinstance(name, str) and ":" in name and not is_data_file(name)


def check_fits(model: Any, source: Source, acting: bool = True) -> None:
    """Refuse a model that cannot act in this environment or, if it need not be `acting`, value its states."""
    if acting and not getattr(model, "control", True):
        raise no_policy("choose actions")
    if hasattr(model, "variables"):  # fitted to a log
        state, shown = [variable.name for variable in model.variables], source.observation_space
        if len(state) != size_of(shown):
            raise InputError(f"The model's state is {', '.join(state)}, and {source.name} shows {shown}.")
        actions, space = model.actions if model.control else (), source.action_space
        foreign = (isinstance(a, str) or (not space.shape and a not in space) for a in actions)
        if actions and (size_of(space) != 1 or any(foreign)):
            raise InputError(f"The model's actions are {actions[:20]}, and {source.name} takes {space}.")
    for name in ("observation_space", "action_space"):
        theirs, ours = getattr(source, name), getattr(model, name, None)
        if ours is not None and outline(ours) != outline(theirs):
            raise InputError(f"The model's {name} is {ours}, and that of {source.name} is {theirs}.")


def playable(policy: Any, source: Source) -> Any:
    """`read_policy`, with None for random play."""
    policy = read_policy(policy, source)
    return None if isinstance(policy, str) else policy
