"""Choosing a function and a method, where the user names neither: from the spaces, and from random play."""

from valuefn.envs.registry import is_atari
from valuefn.envs.source import Source
from valuefn.features.hashed import Hashed
from valuefn.features.inputs import count_states
from valuefn.features.memory import Memory
from valuefn.features.spaces import axes_of, is_image, leaves, size_of
from valuefn.features.table import Table
from valuefn.methods.plan import Plan
from valuefn.online import signs
from valuefn.online.assembly import MOST_INPUTS
from valuefn.online.defaults import LARGEST_TABLE
from valuefn.online.experience import Experience
from valuefn.online.probe import Probe

_MOST_TILED, _MOST_ACTIONS = 6, 32
"""With more inputs, tiles cover only small groups of them. With more actions, they share too little."""
_GLANCE = 100
_CHEAP, _SLOW = 5e-6, 1e-3
"""Seconds a step. Below the first, millions of steps take seconds. Above the second, updates cost less."""
_LEAST_REPLAYED = 3000
"""In fewer steps, a network has hardly begun."""
_SECONDS = 240
"""What a default run may spend in a slow environment."""


def with_endless(plan: Plan, source: Source) -> Plan:
    """The plan, saying whether its task never ends."""
    return plan if plan.endless is not None else plan.replace(endless=_is_endless(plan, source))


def _is_endless(plan: Plan, source: Source) -> bool:
    """Whether the task states no discount and has no time limit, and random play finds no end to it."""
    if source.limit or source.gamma is not None or is_atari(source.id):
        return False
    if source.mdp:
        return not source.mdp.terminal.any()
    experience = Experience(plan, source, control=True)
    if size_of(source.observation_space) > MOST_INPUTS or Probe.of(experience, _GLANCE).ends:
        return False
    return not (probe := Probe.of(experience)).ends and probe.continuing and not probe.late_end


def _within_time(plan: Plan, source: Source) -> Plan:
    """The plan with as many steps as a slow environment makes in a few minutes, unless it has its own."""
    if plan.steps or plan.episodes or not _is_unknown(source):
        return plan
    seconds = Probe.of(Experience(plan, source, control=True), _GLANCE).seconds
    return plan.replace(steps=int(float(f"{_SECONDS / seconds:.0e}")) or 1) if seconds > _SLOW else plan


def contenders(plan: Plan, source: Source) -> list[Plan]:
    """The plans worth trying, the likeliest first, each with its `choice` in words.

    One with no method has linear features, and its trainer chooses the rest.
    """
    plan = with_endless(_within_time(plan, source), source)
    images = any(is_image(leaf) for _, leaf in leaves(source.observation_space))
    if not _is_unknown(source):
        if images:
            return [plan.replace(method="dqn", choice="the observations are images")]
        if plan.endless:
            return [plan.replace(method="differential-q", choice="the states are known, and it never ends")]
        return [plan.replace(choice="it has a compiled twin, and few inputs")]
    if source.copies:
        method = "pqn" if source.copies >= 16 else "dqn"
        return [plan.replace(method=method, choice=f"the environment steps {source.copies} copies at once")]
    probe, reasons = Probe.of(experience := Experience(plan, source, control=True)), list[str]()
    memory = None if plan.memory or images else signs.memory_needed(probe)
    if memory:  # most of a memory does not matter, which a network can learn and a table cannot
        plan = plan.replace(memory=memory)
        reasons.append("earlier observations tell more than the present one")
    cheap = experience.twin and probe.seconds < _CHEAP and not plan.memory and not images
    linear = None if memory else _linear(plan, probe, reasons)
    actions = experience.actions
    if len(actions.axes) > 1 and len(actions) > _MOST_ACTIONS and not actions.continuous:
        plan, linear = plan.replace(form="per-axis"), None
        reasons.append(f"there are {len(actions):,} actions on {len(actions.axes)} axes")
    reasons += ["it never ends"] * bool(plan.endless)
    if cheap:
        network = plan.replace(
            method="pqn", choice=", and ".join([*reasons, "the simulator's steps are cheap"])
        )
        return [network, *filter(None, [linear])]
    slow = probe.seconds > _SLOW and (plan.steps or _LEAST_REPLAYED) >= _LEAST_REPLAYED
    if linear and (linear.features or not (plan.endless or slow)):
        return [linear]
    reasons += ["steps are slow"] * slow
    why = "the observations are images" if images else f"there are {probe.observations.shape[1]} inputs"
    return [plan.replace(method="dqn", choice=", and ".join(reasons or [why]))]


def _is_unknown(source: Source) -> bool:
    """Whether it takes random play to tell what suits it."""
    known = source.mdp or (source.simulator and not source.simulated) or is_atari(source.id)
    return not known and size_of(source.observation_space) <= MOST_INPUTS


def _linear(plan: Plan, probe: Probe, reasons: list[str]) -> Plan | None:
    """A table or tiles, if either suits."""
    experience, memory = probe.experience, plan.memory or Memory()
    axes = memory.axes(axes_of(experience.source.observation_space), len(experience.actions))
    rare, few_actions = signs.reward_is_rare(probe), len(experience.actions) <= _MOST_ACTIONS
    if 0 < count_states(axes) <= LARGEST_TABLE or (len(axes) == 1 and axes[0].category):
        plan, why = plan.replace(features=Table()), f"there are {count_states(axes):,} states"
    elif len(axes) <= _MOST_TILED and few_actions:
        why = "there are few inputs"
    elif len(axes) <= MOST_INPUTS and few_actions and not plan.endless and signs.recur(probe.states(memory)):
        plan, why = plan.replace(features=Hashed()), "the observations recur"
    else:
        return None
    method = ("differential-q" if plan.endless else "q") if plan.features else "sarsa"
    optimism = f":initial={max(probe.rewards.max(), 1):.2g}" if rare and not plan.endless else ""
    seeking = ["reward is rare, so values start high"] * bool(optimism)
    return plan.replace(method=method + optimism, choice=", and ".join([*reasons, why, *seeking]))
