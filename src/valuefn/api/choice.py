"""Choosing a function and a method, where the user names neither."""

from valuefn.envs.source import Source
from valuefn.features.actions import Actions
from valuefn.features.spaces import size_of
from valuefn.methods.plan import Plan

_MOST_TILED = 6
"""With more inputs than this, tiles cover only small groups of them, and a network does better."""


def contenders(plan: Plan, source: Source) -> list[Plan]:
    """The plans worth trying, the likeliest first. One with no method has linear features."""
    if not source.simulated or plan.twin is False or plan.memory:
        return [plan]
    if not source.twins(Actions(source.action_space, plan.candidates)):
        return [plan]
    return [plan.replace(method="pqn"), *[plan] * (size_of(source.observation_space) <= _MOST_TILED)]
