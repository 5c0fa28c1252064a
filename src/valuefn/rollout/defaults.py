"""The settings of `rollout` that the user leaves open."""

from valuefn.core.schedules import following
from valuefn.errors import InputError
from valuefn.methods.plan import Plan
from valuefn.neural.methods import MLP
from valuefn.rollout.method import Rollout

STEPS = 60_000_000
_USUAL_ACTIONS, _USUAL_LINES = 64, 1000
"""A default run is shorter in proportion, if a step has more actions to value or more lines to run."""
_USUAL_PERSISTENCE, _MOST_LONGER = 10, 3.5
"""It is longer in proportion, if a task with no end forgets its state slowly, which makes leads noisy."""
_ALPHA = following("3e-3..1e-5@1000", 1000)
_EVALUATIONS, _EVALUATIONS_UNDER_LIMITS = 10, 25


def completed(plan: Plan, actions: int) -> Plan:
    if plan.form not in (None, "action-out") or plan.preset:
        raise InputError("rollout has one output for each action, and takes no --form or --preset.")
    network = plan.features or MLP()
    if type(network) is not MLP:
        raise InputError(f"rollout learns an mlp, and not {network.name}. Leave out --features.")
    assert isinstance(plan.method, Rollout)
    steps = plan.steps or _steps(plan, actions)
    evaluations = _EVALUATIONS_UNDER_LIMITS if plan.require else _EVALUATIONS
    return plan.replace(
        method=plan.method.fill(alpha=_ALPHA, batch=128, blocks=8).spanning(steps),
        features=network.fill(hidden=(64, 64), layer_norm=False).replace(standardise=True, squash=False),
        steps=None if plan.episodes else steps,
    ).fill(twin=True, eval_every=max(steps // evaluations, 1))


def _steps(plan: Plan, actions: int) -> int:
    profile = plan.profile or {}
    cost = max(1, actions / _USUAL_ACTIONS, profile.get("lines", 0) / _USUAL_LINES)
    slowness = profile.get("persistence", 1) / _USUAL_PERSISTENCE if plan.endless else 1
    return int(float(f"{STEPS * min(max(slowness, 1), _MOST_LONGER) / cost:.1e}"))
