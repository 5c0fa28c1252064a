"""Which of a run's stored settings would run code."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from valuefn.envs.mdp_files import SUFFIXES

_OWN_MODULES = ("valuefn", "ale_py")
"""valuefn imports these anyway."""


def code_named(envs: Iterable[Any] = (), policies: Iterable[Any] = ()) -> list[str]:
    """The environments that are `module:Id`, and the policies that are `module:function`."""
    ids = [env for env in filter(_names_module, envs) if env.rpartition(":")[0] not in _OWN_MODULES]
    return ids + [policy for policy in filter(_names_module, policies) if not Path(policy).is_dir()]


def _names_module(name: Any) -> bool:
    """A file's path has a colon too, on Windows."""
    return isinstance(name, str) and ":" in name and Path(name).suffix.lower() not in SUFFIXES
