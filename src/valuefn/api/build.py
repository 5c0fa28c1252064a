"""From what the user asked for to a trainer."""

import pkgutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from valuefn.api import choice, init
from valuefn.api.load import load, model_of
from valuefn.api.result import Result
from valuefn.core.bundle import Bundle
from valuefn.envs.mdp_files import is_data_file, read_json_or_npz
from valuefn.envs.source import Source
from valuefn.envs.wrappers import WRAPPER, listed
from valuefn.errors import InputError, no_policy, search_working_folder, unknown
from valuefn.features.spaces import is_image, leaves, outline, size_of
from valuefn.methods.base import Method
from valuefn.methods.plan import Plan
from valuefn.methods.training import Trainer
from valuefn.online.trainer import LinearTrainer

Prepared = tuple[Plan, Trainer]
"""A trainer, with the plan in which it has made every choice."""
_PLAN = Plan().values().keys()
_OWN_MODULES = ("valuefn", "ale_py")
"""valuefn imports these anyway."""


def make_plans(source: Source, settings: dict[str, Any]) -> tuple[list[Plan], dict[str, Any]]:
    """The plans worth trying, the likeliest first, and the settings of a method that is yet to be chosen."""
    settings = {name: value for name, value in settings.items() if value is not None}
    rest = {name: value for name, value in settings.items() if name not in _PLAN}
    plan = Plan(**{name: settings[name] for name in settings.keys() & _PLAN})
    plan = plan.replace(policy=_absolute(plan.policy), behaviour=_absolute(plan.behaviour))
    if plan.method is None:
        for name in rest.keys() - (known := Method.every_setting()):
            raise unknown("setting", name, {*_PLAN, *known})
    plan = plan.replace(env=source.id, env_args=source.args, init=_absolute(plan.init))
    if plan.init is not None:
        model = init.stored_model(plan)
        check_fits(model, source, acting=False)
        plan = init.inherited(plan, model)
    mdp, predicts = source.mdp, plan.policy is not None or plan.behaviour is not None
    if predicts or (mdp and (mdp.actions == 1 or mdp.policy is not None)):
        plan = plan.fill(method="td")
    if not predicts and (not plan.method or plan.method.control):
        if not (plan.method or plan.features or plan.neural or plan.form or rest):
            return choice.contenders(plan, source), {}
        plan = choice.with_endless(plan, source)
    plan = plan.fill(method=_implied_method(plan, source))
    return ([plan.replace(method=plan.method.replace(**rest))], {}) if plan.method else ([plan], rest)


def _implied_method(plan: Plan, source: Source) -> str | None:
    """None for linear control, whose method depends on the features that its trainer chooses."""
    images = any(is_image(leaf) for _, leaf in leaves(source.observation_space))
    if plan.neural or (images and not plan.features):
        return "pqn" if source.simulated or (plan.features and plan.features.name == "gru") else "dqn"
    return None


@dataclass(frozen=True)
class _TrainerBuilder:
    """Builds whichever kind of trainer a method asks for."""

    plan: Plan
    source: Source
    rest: dict[str, Any]
    stored: Bundle | None

    def linear(self) -> Prepared:
        trainer = LinearTrainer(self.plan, self.source, self.rest, self.stored)
        return trainer.plan, trainer

    def network(self) -> Prepared:
        from valuefn.neural.setup import prepare

        return prepare(self.plan, self.source, self.stored is not None)

    def lspi(self) -> Prepared:
        from valuefn.batch.lspi_trainer import LSPITrainer  # SciPy loads slowly, and most runs do not need it

        trainer = LSPITrainer(self.plan, self.source)
        return trainer.plan, trainer


def make_trainer(
    plan: Plan, source: Source, rest: dict[str, Any] | None = None, stored: Bundle | None = None
) -> Prepared:
    """The plan with every choice made, and its trainer. `stored` is the trainer's part of a checkpoint."""
    source.endless = bool(plan.endless)
    named = {"policy": plan.policy, "behaviour": plan.behaviour}
    live = plan.replace(**{name: read_policy(policy, source) for name, policy in named.items()})
    named["init"], model = plan.init, None if plan.init is None or stored else init.stored_model(plan)
    live = live if model is None else live.replace(init=model)
    builder = _TrainerBuilder(live, source, rest or {}, stored)
    resolved, trainer = plan.method.trainer(builder, plan.neural) if plan.method else builder.linear()
    if model is not None:
        trainer.start_from(model, partial(init.examples, model, resolved, source))
    return resolved.replace(**named), trainer


def trainers(plan: Plan, source: Source, rest: dict[str, Any], seeds: Iterable[int]) -> Iterator[Prepared]:
    """A fresh trainer for each seed, closed when the next is asked for. Linear ones share their set-up."""
    trainer = None
    for seed in seeds:
        if isinstance(trainer, LinearTrainer) and plan.init is None:
            trainer.start(seed)
        else:
            resolved, trainer = make_trainer(plan.replace(seed=seed), source, rest)
        with closing(trainer):
            yield resolved, trainer


def _absolute(policy: Any) -> Any:
    """A path in full, so that the run can be resumed from anywhere."""
    return str(Path(policy).resolve()) if isinstance(policy, str | Path) and Path(policy).exists() else policy


def read_policy(policy: Any, source: Source) -> Any:
    """Open a policy that is named: a run folder, a table's file, or `module:function`."""
    if isinstance(policy, str | Path) and policy != "uniform":
        policy = open_policy(Path(policy))
    policy = model_of(policy) if isinstance(policy, Result) else policy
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
