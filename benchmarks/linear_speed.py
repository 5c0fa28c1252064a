"""Steps a second of true online Sarsa(0.9) on Mountain Car, with 8 tilings of 8×8, on one core.

MushroomRL lives apart: pip install mushroom-rl gymnasium, and give that Python as --peer-python.
"""

import argparse
import subprocess
import sys
import time
from importlib import metadata

import gymnasium as gym
import numpy as np

ALPHA, LAM, EPSILON, GAMMA = 0.3, 0.9, 0.05, 0.99


def bare(steps=50_000):
    env, actions = gym.make("MountainCar-v0"), np.random.default_rng(0).integers(3, size=steps).tolist()
    env.reset(seed=0)
    began = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return steps / (time.perf_counter() - began)


def ours(steps, tiles=8, twin=True):
    import valuefn as vf

    method, features = vf.Sarsa(LAM, alpha=ALPHA, epsilon=EPSILON), vf.Tiles(8, tiles)
    options = {"gamma": GAMMA, "steps": steps, "twin": twin, "eval_every": steps, "score": False}
    return steps / vf.train("MountainCar-v0", method, features, **options).seconds


def mushroom(steps=5_000):
    from mushroom_rl.algorithms.value import TrueOnlineSARSALambda
    from mushroom_rl.core import Core, Environment, MDPInfo
    from mushroom_rl.features import Features
    from mushroom_rl.features.tiles import Tiles
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils import spaces
    from mushroom_rl.utils.parameters import Parameter

    env = gym.make("MountainCar-v0")
    low, high = env.observation_space.low, env.observation_space.high

    class MountainCar(Environment):
        def reset(self, state=None):
            return env.reset()[0]

        def step(self, action):
            observation, reward, terminated, _, info = env.step(int(action[0]))
            return observation, reward, terminated, info

        def stop(self):
            pass

    problem = MountainCar(MDPInfo(spaces.Box(low, high), spaces.Discrete(3), GAMMA, 200))
    features = Features(tilings=Tiles.generate(8, [8, 8], low, high))
    shape = {"input_shape": (features.size,), "output_shape": (3,), "n_actions": 3}
    agent = TrueOnlineSARSALambda(
        problem.info, EpsGreedy(EPSILON), Parameter(ALPHA / 8), LAM, features, shape
    )
    began = time.perf_counter()
    Core(agent, problem).learn(n_steps=steps, n_steps_per_fit=1, quiet=True)
    print(steps / (time.perf_counter() - began), metadata.version("mushroom-rl"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the best of these")
    args = parser.parse_args()
    rates, version = {}, ""
    for _ in range(args.rounds):
        round_ = {"twin": ours(2_000_000), "bare": bare(), "python": ours(50_000, twin=False)}
        round_["wide"] = ours(2_000_000, tiles=89)
        if args.peer_python:
            rate, version = subprocess.check_output([args.peer_python, __file__, "peer"], text=True).split()[
                -2:
            ]
            round_["peer"] = float(rate)
        rates = {name: max(rate, rates.get(name, 0)) for name, rate in round_.items()}
    twin = rates["twin"]
    print(f"Compiled twin          {twin:>12,.0f}")
    print(f"Bare Gymnasium         {rates['bare']:>12,.0f}  the twin is {twin / rates['bare']:.0f}× faster")
    print(f"Through Gymnasium      {rates['python']:>12,.0f}  {rates['python'] / rates['bare']:.2f}× bare")
    print(f"With 100× the weights  {rates['wide']:>12,.0f}  a step takes {twin / rates['wide']:.2f}× as long")
    if args.peer_python:
        print(f"MushroomRL {version:<11} {rates['peer']:>12,.0f}  twin {twin / rates['peer']:.0f}× faster")


if __name__ == "__main__":
    mushroom() if sys.argv[1:] == ["peer"] else main()
