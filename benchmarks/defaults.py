"""`train` with no settings, on environments from other packages. A score is over 100 fresh episodes.

They need: pip install box2d minigrid popgym bsuite highway-env minatar
"""

import argparse
import time
import warnings

import gymnasium as gym
import numpy as np

import valuefn as vf


class Steering(gym.Env):
    """Bring four coordinates to 0, moving each by −0.1, 0 or 0.1 a step. The best cost is 8.3."""

    observation_space, action_space = gym.spaces.Box(-2, 2, (4,)), gym.spaces.MultiDiscrete([3] * 4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-1, 1, 4), 0
        return np.float32(self.place), {}

    def step(self, action):
        self.place, self.time = np.clip(self.place + 0.1 * (action - 1), -2, 2), self.time + 1
        return np.float32(self.place), -np.abs(self.place).sum(), False, self.time == 30, {}


class DeepSea(gym.Env):
    """bsuite's, behind Gymnasium's interface."""

    def __init__(self, size):
        from bsuite.environments import deep_sea

        self.sea = deep_sea.DeepSea(size, mapping_seed=42)
        self.observation_space, self.action_space = gym.spaces.Box(0, 1, (size, size)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.sea.reset().observation, {}

    def step(self, action):
        step = self.sea.step(action)
        return step.observation, step.reward, step.last(), False, {}


TUNED = {
    "lander": ("LunarLander-v3", 200),
    "empty": ("minigrid:MiniGrid-Empty-8x8-v0", 0.9),
    "door-key": ("minigrid:MiniGrid-DoorKey-5x5-v0", 0.9),
    "repeat": ("popgym:popgym-RepeatPreviousEasy-v0", 0.9),
    "sea-10": (lambda: DeepSea(10), 0.9),
    "sea-20": (lambda: DeepSea(20), 0.9),
    "lava": ("minigrid:MiniGrid-LavaGapS7-v0", None),
    "repeat-first": ("popgym:popgym-RepeatFirstEasy-v0", None),
    "steering": (Steering, -1.5 * 8.3),
}
UNSEEN = {
    "highway": ("highway_env:highway-fast-v0", None),
    "breakout": ("MinAtar/Breakout-v1", None),
    "obstacles": ("minigrid:MiniGrid-Dynamic-Obstacles-5x5-v0", None),
    "unlock": ("minigrid:MiniGrid-Unlock-v0", None),
    "blind-pendulum": ("popgym:popgym-PositionOnlyPendulumEasy-v0", None),
    "bandit": ("popgym:popgym-MultiarmedBanditEasy-v0", None),
}
"""Picked after the defaults were fixed."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(TUNED | UNSEEN)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.names or TUNED | UNSEEN:
        env, goal = (TUNED | UNSEEN)[name]
        for seed in args.seeds:
            began = time.perf_counter()
            run = vf.train(env, seed=seed)
            took, score = time.perf_counter() - began, vf.evaluate(run).mean_return
            verdict = (
                f"random {run.verdict.random.mean_return:.3g}, learned {run.learned}, ε {run.model.epsilon}"
            )
            print(
                f"{name} {seed}: {score:.4g} (goal {goal}), {verdict}, {took:.0f} s, {run.plan.summary}",
                flush=True,
            )


if __name__ == "__main__":
    main()
