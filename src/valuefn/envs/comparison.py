"""Checking a simulator against the Gymnasium environment that it is meant to copy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import stats

from valuefn.core.arrays import Floats
from valuefn.core.seeds import derive
from valuefn.core.settings import Count, convert
from valuefn.envs.acting import Actor, Transition, episode
from valuefn.envs.protocol import mask_in
from valuefn.envs.simulator import Simulator
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions

_FALSE_ALARM = 1e-4
"""The chance that a true copy fails."""
_LONGEST, _DRAWS, _SURE = 200, 7, 2000
"""Steps in an episode; draws beside each real step; and the draws that show a step is certain."""


@dataclass(frozen=True)
class Comparison:
    steps: int
    differences: list[str]

    def __bool__(self) -> bool:
        return not self.differences

    def __str__(self) -> str:
        found = "\n".join(f"- {each}" for each in self.differences)
        return (
            f"The simulator differs:\n{found}" if found else f"No difference showed in {self.steps:,} steps."
        )


def check_simulator(simulator: Simulator, env: Any, steps: int = 5000, *, env_args: Any = None) -> Comparison:
    """How a simulator differs from an environment under random play. The result is true if it does not.

    The two need not draw the same random numbers. Where the observation is the state, the simulator is put
    in each state that the environment reaches. Whole episodes are compared too.
    """
    if not isinstance(simulator, Simulator):
        raise InputError("Give the Simulator first, and then the environment that it copies.")
    real, copy, steps = Source(env, env_args), Source(simulator), convert("steps", steps, Count)
    for name in ("observation_space", "action_space"):
        if spaces.outline(ours := getattr(copy, name)) != spaces.outline(theirs := getattr(real, name)):
            return Comparison(0, [f"Its {name} is {ours}, and the environment's is {theirs}."])
    limits = [f"Its time limit is {copy.limit}, and the environment's is {real.limit}."] * (
        copy.limit != real.limit
    )
    limit = min(real.limit or _LONGEST, copy.limit or _LONGEST, _LONGEST)
    played, copied = (_episodes(source, steps, limit) for source in (real, copy))
    by_step = [] if "observe" in simulator.functions else [*_step_differences(simulator.replace(), played)]
    return Comparison(
        sum(map(len, played)), limits + (by_step or [*_episode_differences(simulator, played, copied)])
    )


class _Holding:
    """Random actions. Every other episode holds them for a while, to reach further states."""

    def __init__(self, actions: Actions) -> None:
        self._actions, self._rng, self._change = actions, np.random.default_rng(0), 0.1

    def reset(self) -> None:
        self._held, self._change = -1, 1.1 - self._change

    def act(self, observation: Any, mask: Any, reward: float) -> Any:
        allowed = self._actions.allowed(mask)
        if self._held < 0 or not allowed[self._held] or self._rng.random() < self._change:
            self._held = self._rng.choice(np.flatnonzero(allowed))
        return self._actions.fresh(self._held)


def _episodes(source: Source, steps: int, limit: int) -> list[list[Transition]]:
    actions, found = Actions(source.action_space), list[list[Transition]]()
    actor = Actor(_Holding(actions), source.observation_space, actions)
    with source.opened() as env:
        while steps > 0:
            found.append([*episode(env, actor, derive(0, source.name, len(found)), limit)])
            steps -= len(found[-1])
    return found


def _names(space: gym.Space[Any]) -> list[str]:
    return [
        "the reward",
        "termination",
        "the number of allowed actions",
        *(a.name for a in spaces.axes_of(space)),
    ]


def _numbers(
    simulator: Simulator, actions: Actions, observation: Any, reward: float, terminated: bool, mask: Any
) -> Floats:
    """What a step gives, in the order of `_names`. A terminal observation does not count."""
    flat = np.zeros(spaces.size_of(simulator.observation_space))
    if not terminated:
        spaces.writer(simulator.observation_space, flat)(observation)
    return np.array([reward, terminated, 0 if terminated else actions.allowed(mask).sum(), *flat])


def _step_differences(simulator: Simulator, played: list[list[Transition]]) -> Iterator[str]:
    """A real step must fall among the simulator's own from that state, at a uniformly random rank."""
    space, actions, rng = (
        simulator.observation_space,
        Actions(simulator.action_space),
        np.random.default_rng(0),
    )
    simulator.reset(seed=0)
    start, names = np.asarray(simulator.state), _names(space)

    def gaps(step: Transition, count: int) -> tuple[Floats, Floats]:
        drawn, state = [], spaces.flatten(space, [step.observation]).astype(start.dtype).reshape(start.shape)
        for _ in range(count):
            simulator.state = state
            observation, reward, terminated, _, info = simulator.step(step.action)
            drawn.append(_numbers(simulator, actions, observation, reward, terminated, mask_in(info)))
        real = _numbers(
            simulator,
            actions,
            step.next_observation,
            step.result.reward,
            step.result.terminated,
            step.next_mask,
        )
        return real, np.where(np.isclose(drawn, real, rtol=1e-4, atol=1e-6), 0, drawn - real)

    steps = [step for each in played for step in each]
    found = [gaps(step, _DRAWS) for step in steps]
    ranks = np.array([(gap < 0).sum(axis=0) + rng.integers((gap == 0).sum(axis=0) + 1) for _, gap in found])
    certain = ~np.any([np.ptp(gap, axis=0) for _, gap in found], axis=0)
    for j, name in enumerate(names):
        wrong = next((k for k, (_, gap) in enumerate(found) if gap[0, j]), None) if certain[j] else None
        if wrong is not None and gaps(steps[wrong], _SURE)[1][:, j].all():
            step, (real, gap) = steps[wrong], found[wrong]
            yield (
                f"From {step.observation} with the action {step.action}, "
                f"{name} is {real[j] + gap[0, j]:.6g}, and the environment's is {real[j]:.6g}."
            )
        elif (
            stats.chisquare(np.bincount(ranks[:, j], minlength=_DRAWS + 1)).pvalue
            < _FALSE_ALARM / len(names) / 2
        ):
            mean = np.mean([gap[:, j] for _, gap in found])
            yield f"After a step, {name} has another distribution. On average it is off by {mean:+.3g}."


def _episode_differences(simulator: Simulator, *played: list[list[Transition]]) -> Iterator[str]:
    """Kolmogorov and Smirnov's test, on a few numbers from each episode."""
    space, tables = simulator.observation_space, []
    for episodes in played:
        first, last = (spaces.flatten(space, [each[t].observation for each in episodes]) for t in (0, -1))
        totals = [(sum(step.result.reward for step in each), len(each)) for each in episodes]
        means = [spaces.flatten(space, [step.observation for step in each]).mean(axis=0) for each in episodes]
        tables.append(np.column_stack([totals, first, means, last]).astype(np.float32))
    inputs = [axis.name for axis in spaces.axes_of(space)]
    names = [
        "The return",
        "The length",
        *(f"{when}, {name}" for when in ("At the start", "Along the way", "At the end") for name in inputs),
    ]
    for name, real, own in zip(names, tables[0].T, tables[1].T, strict=True):
        same = np.allclose(
            np.quantile(real, [0, 0.5, 1]), np.quantile(own, [0, 0.5, 1]), rtol=1e-4, atol=1e-6
        )
        if not same and stats.ks_2samp(real, own).pvalue < _FALSE_ALARM / len(names) / 2:
            yield (
                f"{name} has the mean {own.mean():.4g} and the spread {own.std():.3g} under random play, "
                f"and the environment's {real.mean():.4g} and {real.std():.3g}."
            )
