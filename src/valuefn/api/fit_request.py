"""The arguments of `fit`, checked and sorted by what they bear on."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from valuefn.core.settings import Count, Natural, Settings, Share, convert
from valuefn.errors import InputError, unknown
from valuefn.features.base import Features, as_features
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.steps import Needs
from valuefn.logs.watch import LAST_ROW
from valuefn.methods.base import Method
from valuefn.methods.fitting import Choosing, FitPlan

S = TypeVar("S", bound=Settings)
AUTOMATIC = "auto"
"""The name of the default method, and of the default features."""


class Request(NamedTuple):
    columns: Columns
    spelling: Spelling
    plan: FitPlan
    needs: Needs
    method: Method

    @classmethod
    def of(cls, method: Any, features: Any, options: dict[str, Any], spread: bool = False) -> "Request":
        """`spread` says that the log is read on a cluster."""
        options = {name: value for name, value in options.items() if value is not None}
        method, summed = None if method == AUTOMATIC else method, "reward_on" in options
        gamma, steps, horizon, per = (
            options.pop(name, None) for name in ("gamma", "steps", "horizon", "gamma_per")
        )
        seed = options.pop("seed", 0)
        columns, spelling = pop_settings(options, Columns), pop_settings(options, Spelling)
        choosing = pop_settings(options, Choosing)
        plan = _plan(features, gamma, steps, seed, columns, choosing)
        named = method or options or plan.features or spread or choosing.form or choosing.caution == 0
        plan = replace(plan, horizon=horizon, gamma_per=per, automatic=not named)
        timed, limited = horizon is not None or per is not None, spelling.as_of not in (None, LAST_ROW)
        needs = Needs(
            timed=timed,
            open_ended=(timed or limited) and not columns.time_to_go,
            history=plan.automatic and not columns.action,
            summed=summed,
            choosing=bool(columns.action),
        )
        usual = plan.features.fit_methods if plan.features else Features.fit_methods
        return cls(columns, spelling, plan, needs, _method(method or usual[bool(columns.action)], options))


def _plan(
    features: Any, gamma: float | None, steps: int | None, seed: int, columns: Columns, choosing: Choosing
) -> FitPlan:
    features = (
        None
        if features is None or (isinstance(features, str) and features == AUTOMATIC)
        else as_features(features)
    )
    if features and len(features.parts) > 1 and not all(part.linear for part in features.parts):
        raise InputError("Trees and networks learn their own features, so they cannot be joined with others.")
    check_goal(columns, choosing.goal)
    for name in (
        name for name, value in choosing.values().items() if value is not None and not columns.action
    ):
        raise InputError(f"{name} says how actions are chosen, so it needs --action.")
    numbers = (
        convert("gamma", gamma, Share | None),
        convert("steps", steps, Count | None),
        convert("seed", seed, Natural),
    )
    return FitPlan(features, *numbers, choosing if columns.action else None)


def check_goal(columns: Columns, goal: str | None) -> None:
    if columns.action and columns.time_to_go and not goal:
        raise InputError("Say whether the time to go should be short or long: --goal min or --goal max.")


def pop_settings(options: dict[str, Any], kind: type[S]) -> S:
    """Settings of this kind, from those of the options that belong to it. They are removed."""
    return kind(**{name: options.pop(name) for name in kind().values() if name in options})


def _method(given: Any, settings: dict[str, Any]) -> Method:
    method = Method.parse(given)
    for name in settings.keys() - method.values().keys():
        if name in Method.every_setting():
            raise InputError(
                f"The method {method.name} has no {name}. Leave it out, or choose another --method."
            )
        known = (each.values() for each in (Columns(), Spelling(), Choosing(), method))
        raise unknown("option", name, itertools.chain(*known))
    return method.replace(**settings)
