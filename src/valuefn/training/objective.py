"""What is learned in a simulator: the total of a task that ends, and the steady rate of one that does not.

A method that needs a discount gets one of its own, and `values.py` then fits the values that were asked for.
"""

from typing import Any

from valuefn.methods.parts.heads import Mean
from valuefn.methods.plan import Plan
from valuefn.online.defaults import LARGEST_TABLE
from valuefn.online.methods import DoubleQ, TDControl
from valuefn.online.probe import LONG
from valuefn.training.profile import Profile

_EXPLORING_STARTS = 0.125


def with_objective(plan: Plan, profile: Profile, rest: dict[str, Any]) -> list[Plan]:
    """The ways worth trying to learn a plan's objective, the likeliest first. `rest` has method settings."""
    if not profile.simulator:
        return [plan]
    control = not plan.method or plan.method.control
    if control and profile.compiled and profile.observes_state and not plan.memory:
        plan = plan.fill(exploring_starts=_EXPLORING_STARTS)
    if plan.method and plan.method.plans and plan.gamma in (None, 1):
        return [plan.replace(objective="rate" if profile.endless else "total", gamma=1.0, discount=None)]
    inherited = plan.gamma == 1 and plan.objective == ("rate" if profile.endless else "total")
    if inherited or plan.preset or (plan.method and plan.method.differential and not profile.endless):
        return [plan]
    if plan.gamma is not None and plan.gamma < 1:
        return [plan.replace(objective="discounted")]
    refittable = control and can_be_refitted(plan)
    settings = plan.method.values() if plan.method else rest
    if profile.endless:
        exact = plan.replace(objective="rate", gamma=1.0)
        if control and _learns_rates(plan, profile, settings):
            return [exact]
        return [_discounted(exact, profile)] if refittable else [plan]
    exact = plan.replace(objective="total", gamma=1.0)
    if settings.get("centring") and plan.gamma is None:
        return [_discounted(exact, profile)] if refittable else [plan]
    if plan.gamma == 1 or not refittable or _only_harms(profile):
        return [exact]
    both = [exact, _discounted(exact, profile)]
    return both[::-1] if _needs_discount(profile) else both


def _discounted(plan: Plan, profile: Profile) -> Plan:
    """With a horizon of `LONG` typical steps."""
    return plan.fill(discount=(1 - 1 / LONG) ** (1 / profile.duration))


def _learns_rates(plan: Plan, profile: Profile, settings: dict[str, Any]) -> bool:
    """Whether the method is differential, or is safe to make so: one-step updates of a table.

    With traces or shared features, the values' common level drifts, and rare states are left behind.
    """
    method, small = plan.method, 0 < profile.states <= LARGEST_TABLE or profile.labelled
    if method and method.differential:
        return True
    tabular = plan.features.name in ("table", "hashed") if plan.features else small and not plan.neural
    one_step = not any(settings.get(name) for name in ("lam", "n", "centring"))
    return tabular and one_step and (method is None or isinstance(method, TDControl | DoubleQ))


def can_be_refitted(plan: Plan) -> bool:
    """Whether the function takes one observation, and gives one number for each action."""
    recurrent = plan.features is not None and plan.features.name == "gru"
    head = plan.method.values().get("head") if plan.method else None
    return not (plan.memory or recurrent) and head in (None, Mean())


def _only_harms(profile: Profile) -> bool:
    """Whether a discount has nothing to offer: the horizon is short, with no stream of noisy rewards."""
    return profile.acyclic and profile.idle and (profile.length or LONG + 1) <= LONG


def _needs_discount(profile: Profile) -> bool:
    """Whether learning with none is likely to fail.

    Where states recur, a loop that earns nothing looks as good as progress, and the time limit comes out of
    the blue. Where rewards go on for long, an action's effect is lost in the noise of their sum.
    """
    lasting = (profile.length or LONG + 1) > LONG and not profile.idle
    return lasting or (not profile.acyclic and (profile.idle or profile.limited))
