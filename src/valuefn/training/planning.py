"""When a compiled simulator is used as a model: solved exactly if it is small, and otherwise by rollouts."""

from valuefn.envs.source import Source
from valuefn.envs.world import DURATION
from valuefn.errors import InputError
from valuefn.methods.plan import Plan
from valuefn.methods.requirements import check_names
from valuefn.training.choice import MANY_LINES, has_many_axes
from valuefn.training.objective import with_objective
from valuefn.training.profile import Profile

_LEAST_STEPS = 5_000_000
"""With fewer, methods that learn from every step do as well as rollouts, which learn once from each pair."""


def check(plan: Plan, source: Source) -> None:
    """Refuse `rollout`, `exact` or a limit, where the source or the other settings do not suit it."""
    method = plan.method
    check_names(
        plan.requirements, [name for name in source.named if name != DURATION] if plan.require else []
    )
    if (
        plan.require
        and (plan.features or plan.neural or plan.form or method)
        and not (method and method.plans)
    ):
        raise InputError(
            "Only the methods rollout and exact keep to --require. Name one, or leave the choice open."
        )
    if method and method.plans:
        if not source.simulator or not source.simulated:
            raise InputError(
                f"{method.name} rewinds a vf.Simulator with no wrapper, and {source.name} is not one."
            )
        if plan.memory or plan.twin is False:
            raise InputError(f"{method.name} needs the compiled simulator, and takes no --memory.")


def chosen(plan: Plan, profile: Profile, source: Source) -> Plan | None:
    """The default plan, if it is one of these. A run of a stated length is never solved exactly."""
    able = profile.compiled and not (plan.memory or profile.images)
    if plan.require and not able:
        raise InputError("--require needs a simulator that compiles, with no --memory and no images.")
    if not (profile.simulator and able):
        return None
    if not (plan.steps or plan.episodes):
        from valuefn.solver.solution import EFFORT, if_small  # SciPy loads slowly

        [exact] = with_objective(plan.replace(method="exact"), profile, {})
        if (solution := if_small(exact, source, EFFORT)) and solution.is_attained:
            return exact.replace(choice=f"the simulator can reach only {len(solution.q):,} states")
    if plan.require or _suits_rollouts(plan, profile):
        rollout = plan.replace(method="rollout", choice="the simulator is compiled, and can be rewound")
        return with_objective(rollout, profile, {})[0]
    return None


def _suits_rollouts(plan: Plan, profile: Profile) -> bool:
    """They learn only where two actions lead to different rewards, and so cannot search for a far goal."""
    seeks_goal = profile.flat_reward and (profile.rare_reward is not None or profile.limited)
    long_enough = not plan.episodes and (plan.steps or _LEAST_STEPS) >= _LEAST_STEPS
    plain = not (profile.memory or has_many_axes(profile)) and profile.lines <= MANY_LINES
    return long_enough and plain and (plan.baseline is not None or not seeks_goal)
