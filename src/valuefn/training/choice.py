"""Choosing a function and a method, where the user names neither. It is a pure function of the profile."""

from valuefn.features.hashed import Hashed
from valuefn.features.table import Table
from valuefn.methods.plan import Plan
from valuefn.online.defaults import LARGEST_TABLE
from valuefn.training.profile import Profile

_MOST_TILED, _MOST_ACTIONS = 6, 32
"""With more inputs, tiles cover only small groups of them. With more actions, they share too little."""
MANY_LINES = 5000
"""A step of more takes about a millisecond in Python, or 5 µs when compiled."""
_DEFAULT_LINES = 10**9
"""What a default run may spend in a slow environment: about four minutes."""


def choose(profile: Profile, asked: Plan) -> list[Plan]:
    """The plans worth trying, the likeliest first, each with its `choice` in words.

    One with no method has linear features, and its trainer chooses the rest.
    """
    slow = profile.lines > MANY_LINES and not profile.compiled
    plan = asked
    if slow and not plan.episodes:
        plan = plan.fill(steps=int(float(f"{_DEFAULT_LINES / profile.lines:.0e}")) or 1)
    if profile.known:
        return [_for_known(profile, plan)]
    if profile.copies:
        method = "pqn" if profile.copies >= 16 else "dqn"
        return [plan.replace(method=method, choice=f"the environment steps {profile.copies} copies at once")]
    reasons = []
    linear = _linear(profile, plan)
    if profile.memory:  # most of a memory does not matter, which a network can learn and a table cannot
        plan, linear = plan.replace(memory=profile.memory), None
        reasons.append("earlier observations tell more than the present one")
    if has_many_axes(profile):
        plan, linear = plan.replace(form="per-axis"), None
        reasons.append(f"there are {profile.actions:,} actions on {profile.action_axes} axes")
    if profile.endless:
        reasons.append("it never ends")
    if profile.compiled and profile.lines <= MANY_LINES and not plan.memory and not profile.images:
        network = plan.replace(
            method="pqn", choice=", and ".join([*reasons, "the simulator's steps are cheap"])
        )
        return [network, linear] if linear else [network]
    if linear and (linear.features or not (profile.endless or slow)):
        return [linear]
    if slow:
        reasons.append("steps are slow")
    why = "the observations are images" if profile.images else f"there are {profile.inputs} inputs"
    return [plan.replace(method="dqn", choice=", and ".join(reasons or [why]))]


def has_many_axes(profile: Profile) -> bool:
    """Whether a head for each axis of the action does better than one for each joint action."""
    return profile.action_axes > 1 and profile.actions > _MOST_ACTIONS and not profile.continuous_actions


def _for_known(profile: Profile, plan: Plan) -> Plan:
    if profile.images:
        return plan.replace(method="dqn", choice="the observations are images")
    if profile.endless:
        return plan.replace(method="differential-q", choice="the states are known, and it never ends")
    return plan.replace(choice="it has a compiled twin, and few inputs")


def _linear(profile: Profile, plan: Plan) -> Plan | None:
    """A table or tiles, if either suits."""
    few_actions = profile.actions <= _MOST_ACTIONS
    if 0 < profile.states <= LARGEST_TABLE or profile.labelled:
        plan, why = plan.replace(features=Table()), f"there are {profile.states:,} states"
    elif profile.inputs <= _MOST_TILED and few_actions:
        why = "there are few inputs"
    elif few_actions and not profile.endless and profile.recurring:
        plan, why = plan.replace(features=Hashed()), "the observations recur"
    else:
        return None
    differential = profile.endless and plan.gamma in (None, 1)
    method = ("differential-q" if differential else "q") if plan.features else "sarsa"
    if profile.rare_reward and not profile.endless:
        method += f":initial={profile.rare_reward:.2g}"
        why += ", and reward is rare, so values start high"
    return plan.replace(method=method, choice=why)
