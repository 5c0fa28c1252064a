"""What a study is given to work on: whether it is a log, and a fingerprint of its content."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from valuefn.api.result import Result
from valuefn.core.fingerprint import fingerprint, is_users
from valuefn.envs.gymnasium_internals import layers
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.mdp_files import is_data_file, read_json_or_npz
from valuefn.envs.source import Source
from valuefn.errors import InputError, require
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.sources import files_of, is_minari, is_path
from valuefn.methods.base import Method
from valuefn.methods.parts.backups import Backup
from valuefn.methods.parts.base import Part, Unimported, imported
from valuefn.methods.parts.exploration import Exploration
from valuefn.methods.parts.heads import Head
from valuefn.methods.parts.losses import Loss
from valuefn.methods.parts.samplers import Sampler
from valuefn.methods.plan import OWN
from valuefn.store.folder import MODEL
from valuefn.store.inputs import files_of_runs
from valuefn.study.grid import POLICIES, TASK, Grid, apply, kind_of, plain
from valuefn.study.trials import Workload
from valuefn.training.given import code_named, open_policy

_FILE_NAME = re.compile(r"[^:]*\.[a-z]\w*", re.IGNORECASE)
_PARTS: dict[str, type[Part]] = {each.family: each for each in (Backup, Exploration, Head, Loss, Sampler)}


def is_log(problem: Any, names: Collection[str]) -> bool:
    """Whether the problem is one for `fit`. `names` are those of the fixed and the varied settings."""
    if {*names} & {*Columns().values(), *Spelling().values()}:
        return True
    if not is_path(problem):
        return not (isinstance(problem, FiniteMDP | gym.Env) or callable(problem))
    if is_data_file(problem) and Path(problem).is_file():
        return not _holds_mdp(Path(problem))
    if problem in gym.registry:
        return False
    with suppress(InputError):
        return is_minari(problem) or bool(files_of(problem))
    return bool(_FILE_NAME.fullmatch(str(problem)))  # a missing file, as the readers will say


def _holds_mdp(path: Path) -> bool:
    with suppress(InputError):
        if isinstance(content := read_json_or_npz(path), dict):
            keys = {key.strip().lower() for key in content}
            return len(keys & {"p", "r", "start", "probability", "successor"}) > 1
    return False


def files_read(work: Workload, grid: Grid) -> list[Path]:
    """The files that the study reads: a log, an MDP, a policy, or an environment's options."""
    log = files_of(work.problem) if work.fits and not is_minari(work.problem) else []
    given = _leaves([None if work.fits else work.problem, work.settings, grid])
    found = [file for file in log if file.is_file()]
    for path in dict.fromkeys(Path(each) for each in given if is_path(each)):
        with suppress(OSError, ValueError):  # text that cannot be a path
            found += [file for file in (path, path / MODEL) if file.is_file()]
    return found


def stored_runs(work: Workload, grid: Grid) -> list[Path]:
    """The files of the results that the study was given as Python objects."""
    return files_of_runs(*(each for each in _leaves([work.settings, grid]) if isinstance(each, Result)))


def content_fingerprint(work: Workload, grid: Grid) -> str:
    """A hash of what the stored settings only name: files, Python objects, and the user's own modules."""
    given = _leaves([work.settings, grid])
    objects = [each for each in given if not isinstance(each, str) and OWN in str(plain(each))]
    content = _table(work.problem) if work.fits else _code(work, grid)
    objects += dict.fromkeys(type(imported(part)) for part in parts_in(work.settings, grid))
    return fingerprint([content, *objects], files_read(work, grid))


def parts_in(settings: Mapping[str, Any], grid: Grid) -> list[Any]:
    """The user's own parts, whether they are settings or lie inside a method."""
    found = []
    for given in (settings, *{kind_of(row): row for row in grid}.values()):
        method = Method.parse(given["method"]).values() if given.get("method") else {}
        for name, family in _PARTS.items():
            found += [family.read(each[name]) for each in (method, given) if each.get(name) is not None]
    return [part for part in found if isinstance(part, Unimported) or is_users(type(part))]


def _table(log: Any) -> Any:
    """A log that is not in files of its own."""
    if is_minari(log):
        return require("valuefn.logs.minari", "minari").as_table(log)
    return None if files_of(log) else log.collect() if hasattr(log, "collect") else log


def _code(work: Workload, grid: Grid) -> list[Any]:
    """The environment, and the policies that are named as `module:function`."""
    runs = [apply(work.settings, parameters) for parameters in grid]
    named = {str(run[role]) for run in runs for role in POLICIES if is_path(run.get(role))}
    policies = [open_policy(Path(name)) for name in code_named(policies=sorted(named))]
    envs = {str(env): env for env in (run.get(TASK, work.problem) for run in runs)}
    return [*(each for env in envs.values() for each in _made_of(env, runs[0].get("env_args"))), *policies]


def _made_of(problem: Any, env_args: dict[str, Any] | None) -> list[Any]:
    if not is_path(problem):
        return [problem]
    source = Source(problem, env_args)
    with source.opened() as env:
        spec, own = env.unwrapped.spec, [type(layer) for layer in layers(env) if is_users(type(layer))]
    return [own, source.limit, spec.entry_point, spec.kwargs] if spec else []


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value
