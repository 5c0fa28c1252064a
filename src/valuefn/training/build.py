"""From what the user asked for to trainers."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from valuefn.core.bundle import Bundle
from valuefn.envs.source import Source
from valuefn.errors import InputError, unknown
from valuefn.features.spaces import is_image, leaves
from valuefn.methods.base import Method
from valuefn.methods.plan import GIVEN, Plan
from valuefn.methods.training import Trainer
from valuefn.models.env_model import EnvModel
from valuefn.online.trainer import LinearTrainer
from valuefn.training import init, planning
from valuefn.training.choice import choose
from valuefn.training.given import absolute, check_fits, playable, read_policy
from valuefn.training.objective import with_objective
from valuefn.training.profile import profile_of

_PLAN = Plan().values().keys()


class Contender(NamedTuple):
    """A trainer, with the plan in which it has made every choice."""

    plan: Plan
    trainer: Trainer


def make_plans(source: Source, settings: dict[str, Any]) -> tuple[list[Plan], dict[str, Any]]:
    """The plans worth trying, the likeliest first, and the settings of a method that is yet to be chosen."""
    plan, rest = _asked(source, settings)
    mdp, predicts = source.mdp, plan.policy is not None or plan.behaviour is not None
    if predicts or (mdp and (mdp.actions == 1 or mdp.policy is not None)):
        plan = plan.fill(method="td")
    control = not plan.method or plan.method.control
    if plan.baseline is not None and not control:
        raise InputError("--baseline is a rule for a learned policy to beat, and this run learns no policy.")
    choosing = control and not (plan.method or plan.features or plan.neural or plan.form or rest)
    plan = plan if choosing else plan.fill(method=_implied_method(plan, source))
    if plan.method:
        plan, rest = plan.replace(method=plan.method.replace(**rest)), {}
    planning.check(plan, source)
    if not (control or source.simulated):
        return [plan], rest
    profile = profile_of(plan, source, choosing)
    plan = plan.replace(profile=profile.to_json()).fill(endless=profile.endless if control else None)
    if not choosing:
        return with_objective(plan, profile, rest)[:1], rest
    if planned := planning.chosen(plan, profile, source):
        return [planned], {}
    return [each for chosen in choose(profile, plan) for each in with_objective(chosen, profile, {})], {}


def _asked(source: Source, settings: dict[str, Any]) -> tuple[Plan, dict[str, Any]]:
    """The user's settings as a plan, with what it inherits from a model to start from, and the rest."""
    settings = {name: value for name, value in settings.items() if value is not None}
    rest = {name: value for name, value in settings.items() if name not in _PLAN}
    plan = Plan(**{name: settings[name] for name in settings.keys() & _PLAN})
    if plan.method is None:
        for name in rest.keys() - (known := Method.every_setting()):
            raise unknown("setting", name, {*_PLAN, *known})
    named = {name: absolute(getattr(plan, name)) for name in GIVEN}
    plan = plan.replace(env=source.id, env_args=source.args, **named)
    baseline = playable(plan.baseline, source)
    if isinstance(baseline, EnvModel) and not (
        plan.method or plan.features or baseline.remembers or source.simulated
    ):
        plan = plan.fill(init=plan.baseline)
    if plan.init is not None:
        model = init.stored_model(plan)
        check_fits(model, source, acting=False)
        plan = init.inherited(plan, model)
    return plan, rest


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

    def linear(self) -> Contender:
        trainer = LinearTrainer(self.plan, self.source, self.rest, self.stored)
        return Contender(trainer.plan, trainer)

    def network(self) -> Contender:
        from valuefn.neural.setup import prepare

        return Contender(*prepare(self.plan, self.source, self.stored is not None))

    def lspi(self) -> Contender:
        from valuefn.batch.lspi_trainer import LSPITrainer  # SciPy loads slowly, and most runs do not need it

        trainer = LSPITrainer(self.plan, self.source, self.stored)
        return Contender(trainer.plan, trainer)

    def rollout(self) -> Contender:
        from valuefn.rollout.trainer import RolloutTrainer

        trainer = RolloutTrainer(self.plan, self.source)
        return Contender(trainer.plan, trainer)

    def exact(self) -> Contender:
        from valuefn.solver.trainer import ExactTrainer

        trainer = ExactTrainer(self.plan, self.source)
        return Contender(trainer.plan, trainer)


def make_trainer(
    plan: Plan, source: Source, rest: dict[str, Any] | None = None, stored: Bundle | None = None
) -> Contender:
    """The plan with every choice made, and its trainer. `stored` is the trainer's part of a checkpoint.

    A trainer is given the policies and the model themselves, and as its γ the discount that it learns with.
    """
    source.endless = bool(plan.endless)
    model = None if plan.init is None or stored else init.stored_model(plan)
    live = {name: read_policy(getattr(plan, name), source) for name in ("policy", "behaviour")}
    live |= {} if model is None else {"init": model}
    live |= {} if plan.discount is None else {"gamma": plan.discount}
    builder = _TrainerBuilder(plan.replace(**live), source, rest or {}, stored)
    resolved, trainer = plan.method.trainer(builder, plan.neural) if plan.method else builder.linear()
    if model is not None:
        trainer.start_from(model, partial(init.examples, model, resolved, source))
    elif init.imitates(resolved) and not stored:
        trainer.start_from(None, partial(init.examples_of_rule, resolved, source))
    return Contender(resolved.replace(**{name: getattr(plan, name) for name in live}), trainer)


def contenders(plans: list[Plan], source: Source, rest: dict[str, Any]) -> list[Contender]:
    """A trainer for each plan. All have the first's steps and evaluations. A run in episodes has no race."""
    with ExitStack() as opened:
        found: list[Contender] = []
        for plan in plans[:1] if plans[0].episodes else plans:
            pace = {"steps": found[0].plan.steps, "eval_every": found[0].plan.eval_every} if found else {}
            found.append(make_trainer(plan.replace(**pace), source, rest))
            opened.callback(found[-1].trainer.close)
        opened.pop_all()
    return found


def trainers(plan: Plan, source: Source, rest: dict[str, Any], seeds: Iterable[int]) -> Iterator[Contender]:
    """A fresh trainer for each seed, closed when the next is asked for. Linear ones share their set-up."""
    trainer = None
    for seed in seeds:
        if isinstance(trainer, LinearTrainer) and plan.init is None and plan.baseline is None:
            trainer.start(seed)
        else:
            resolved, trainer = make_trainer(plan.replace(seed=seed), source, rest)
        with closing(trainer):
            yield Contender(resolved, trainer)
