"""What is known of a problem before learning: from its spaces, and from random play. No clock is read."""

import itertools
import statistics
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from valuefn.core.settings import Settings
from valuefn.envs.acting import Actor, episode
from valuefn.envs.registry import is_atari
from valuefn.envs.source import Source
from valuefn.features.actions import Actions
from valuefn.features.inputs import Axis, count_states
from valuefn.features.memory import AnyMemory, Memory
from valuefn.features.spaces import axes_of, is_image, leaves, size_of
from valuefn.methods.plan import Plan
from valuefn.online import signs
from valuefn.online.assembly import MOST_INPUTS
from valuefn.online.experience import Experience
from valuefn.online.probe import Probe

_GLANCE = 100
_NEARLY_ALL = 0.99
_TRACED_STEPS = 9
LEAST_REPLAYED = 3000
"""In fewer steps, a network has hardly begun."""


class Profile(Settings):
    """A run stores it. What was not needed for the run's choices keeps its default."""

    images: bool = False
    known: bool = False
    """Whether it takes no random play to tell what suits it: it has a built-in twin, or too many inputs."""
    copies: int = 0
    """In a vector environment."""
    endless: bool = False
    simulator: bool = False
    compiled: bool = False
    observes_state: bool = False
    """Whether a simulator shows its whole state."""
    length: float | None = None
    """The mean steps in an episode of random play, if any ends."""
    limited: bool = False
    """Whether random play meets the time limit."""
    acyclic: bool = False
    """Whether an input counts the steps, so that no state comes twice."""
    idle: bool = False
    """Whether most steps earn nothing."""
    duration: float = 1.0
    """Of a typical step."""
    persistence: float = 1.0
    """For how many steps the quickest input remembers its value."""
    lines: int = 0
    """Of Python, that a typical step runs. It stands for a step's cost, and is the same on a busy machine."""
    memory: AnyMemory | None = None
    """What it takes to foresee rewards and changes, if the observation hides something."""
    inputs: int = 0
    states: int = 0
    """0 if any input is continuous."""
    labelled: bool = False
    """Whether the only input is a category."""
    recurring: bool = False
    """Whether the next observation is unlikely to be new."""
    rare_reward: float | None = None
    """If hardly any step pays, the most that one did, and at least 1."""
    flat_reward: bool = False
    """Whether nearly every step earns the same."""
    actions: int = 0
    action_axes: int = 0
    continuous_actions: bool = False


def profile_of(plan: Plan, source: Source, choosing: bool) -> Profile:
    """With `choosing`, it has all that the choice of a method needs."""
    large = size_of(source.observation_space) > MOST_INPUTS
    profile = Profile(
        images=any(is_image(leaf) for _, leaf in leaves(source.observation_space)),
        known=bool(source.mdp or (source.simulator and not source.simulated) or is_atari(source.id) or large),
        copies=source.copies,
        simulator=source.simulated,
    )
    probed = source.simulated or (choosing and not profile.known and not source.copies)
    open_ended = plan.endless is None and not (
        source.limit or source.gamma is not None or is_atari(source.id)
    )
    if source.mdp or not (probed or open_ended):
        ends = not source.mdp or source.mdp.terminal.any()
        return profile.replace(endless=bool(plan.endless) or (open_ended and not ends))
    experience = Experience(plan.replace(policy=None, behaviour=None), source, control=True)
    profile = profile.replace(
        endless=bool(plan.endless) or (open_ended and not large and _is_endless(experience))
    )
    if source.simulated:
        profile = profile.replace(**_of_episodes(Probe.of(experience, _GLANCE if large else 5000)))
    if probed and not large:
        profile = profile.replace(**_of_states(Probe.of(experience), plan))
    if choosing and probed and not (large or plan.memory or profile.images):
        profile = profile.replace(memory=signs.memory_needed(Probe.of(experience)))
    if choosing and not profile.known and (plan.steps or LEAST_REPLAYED) >= LEAST_REPLAYED:
        profile = profile.replace(lines=_lines(source, experience.actions))
    return profile


def _is_endless(experience: Experience) -> bool:
    """Whether random play finds no end."""
    if Probe.of(experience, _GLANCE).ends:
        return False
    probe = Probe.of(experience)
    return not probe.ends and probe.continuing and not probe.late_end


def _of_episodes(probe: Probe) -> dict[str, Any]:
    """What decides how a simulator's objective is learned."""
    source, steps = probe.experience.source, probe.steps
    limited = bool(source.limit and (probe.length is None or (probe.first & ~steps.terminated)[1:].any()))
    usual = len(probe.first) / probe.first.sum() if probe.length or limited else probe.late_end
    return {
        "compiled": probe.experience.twin,
        "observes_state": bool(source.simulator and "observe" not in source.simulator.functions),
        "length": round(usual, 1) or None,
        "limited": limited,
        "acyclic": signs.is_acyclic(probe),
        "idle": bool(np.mean(probe.rewards[~steps.terminated[1:]] == 0) > 0.5)
        if not steps.terminated[1:].all()
        else False,
        "duration": probe.duration,
        "persistence": signs.persistence(probe),
    }


def _of_states(probe: Probe, plan: Plan) -> dict[str, Any]:
    """What decides the function."""
    source, actions = probe.experience.source, probe.experience.actions
    memory = plan.memory or Memory()
    observed = tuple(map(Axis.widened, axes_of(source.observation_space), probe.observations.T))
    axes = memory.axes(observed, len(actions))
    return {
        "inputs": len(axes),
        "states": min(count_states(axes), sys.maxsize),
        "labelled": len(axes) == 1 and axes[0].category,
        "recurring": len(axes) <= MOST_INPUTS and signs.recur(probe.states(memory)),
        "rare_reward": max(float(probe.rewards.max()), 1.0) if signs.reward_is_rare(probe) else None,
        "flat_reward": bool(np.mean(probe.rewards == np.median(probe.rewards)) > _NEARLY_ALL),
        "actions": len(actions),
        "action_axes": len(actions.axes),
        "continuous_actions": actions.continuous,
    }


def _lines(source: Source, actions: Actions) -> int:
    """The median count of the lines of Python that a step runs, to one digit."""
    actor = Actor(None, source.observation_space, actions)
    with source.opened() as env:
        steps = itertools.chain.from_iterable(episode(env, actor, seed, None) for seed in itertools.count())
        counts = [_lines_of_next(steps) for _ in range(_TRACED_STEPS)]
    return int(float(f"{statistics.median(counts):.0e}"))


def _lines_of_next(steps: Iterator[Any]) -> int:
    count = 0

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal count
        count += 1
        return trace

    theirs = sys.gettrace()
    sys.settrace(trace)
    try:
        next(steps)
    finally:
        sys.settrace(theirs)
    return count
