"""Networks with their defaults: prediction, memory, action-in and PQN.

Exits with status 1 if a check fails.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

import valuefn as vf

Check = tuple[str, list[float], bool]
"""A claim, its figure for each seed, and whether it holds."""


class Corridor(gym.Env[int, int]):
    """Shows one of two cues, and 10 steps later pays 1 for naming it. Chance earns 0.5."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action: int) -> Any:
        self.time += 1
        over = self.time > 10
        return 2 + (self.time >= 10), float(over and action == self.cue), over, False, {}


def without_velocities() -> gym.Env[Any, Any]:
    env = gym.make("CartPole-v1")
    high = env.observation_space.high[::2]
    return gym.wrappers.TransformObservation(env, lambda seen: seen[::2], gym.spaces.Box(-high, high))


def scores(seeds: list[int], *problem: Any, **settings: Any) -> list[float]:
    """Each seed's mean return over 100 fresh episodes."""
    runs = (vf.train(*problem, seed=seed, score=False, **settings) for seed in seeds)
    return [vf.evaluate(run, 100).mean_return for run in runs]


def walk(seeds: list[int]) -> Iterator[Check]:
    for method, aggregated in (("mc", 0.054377), ("td", 0.116735)):
        runs = (vf.train("valuefn/RandomWalk1000-v0", method, "mlp", seed=seed) for seed in seeds[:3])
        errors = [run.curve["true_error"][-1] for run in runs]
        yield f"{method}'s error is below the {aggregated} of ten groups", errors, max(errors) < aggregated


def corridor(seeds: list[int]) -> Iterator[Check]:
    found = scores(seeds[:3], Corridor, "pqn", "gru", steps=50_000)
    yield "gru names the cue", found, min(found) >= 0.95
    found = scores(seeds[:3], Corridor, "pqn", "mlp", steps=50_000)
    yield "mlp guesses", found, max(found) < 0.7


def velocities(seeds: list[int]) -> Iterator[Check]:
    found = scores(seeds[:3], without_velocities, "pqn", "gru", steps=300_000)
    yield "gru reaches 475", found, np.median(found) >= 475
    found = scores(seeds[:3], without_velocities, "pqn", "mlp", memory="stack=4", steps=300_000)
    yield "mlp on 4 stacked frames reaches 475", found, np.median(found) >= 475
    found = scores(seeds[:3], without_velocities, "pqn", "mlp", steps=300_000)
    yield "mlp alone does not", found, max(found) < 200


def pendulum(seeds: list[int]) -> Iterator[Check]:
    for method, steps in (("dqn", 30_000), ("pqn", 150_000)):
        found = scores(seeds[:3], "Pendulum-v1", method, form="action-in", steps=steps)
        yield f"action-in {method} reaches −250", found, min(found) >= -250


def cartpole(seeds: list[int]) -> Iterator[Check]:
    found = scores(seeds, "CartPole-v1", "pqn")
    yield "pqn reaches 475 on 4 seeds in 5", found, np.mean(np.array(found) >= 475) >= 0.8


def main() -> int:
    problems = {problem.__name__: problem for problem in (walk, corridor, velocities, pendulum, cartpole)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(problems), choices=list(problems))
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23, 24, 25], help="most use three")
    args, failed = parser.parse_args(), False
    for name in args.problems:
        for claim, found, holds in problems[name](args.seeds):
            print(
                f"{'ok    ' if holds else 'FAILED'} {name}: {claim}:",
                *(f"{x:.4g}" for x in found),
                flush=True,
            )
            failed |= not holds
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
