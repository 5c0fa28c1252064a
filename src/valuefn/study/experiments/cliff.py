"""The cliff: Q-learning finds the shortest path, and Sarsa earns more while it explores.

With a constant ε = 0.1, walking the edge means sometimes falling off it (the book, example 6.6).
"""

from typing import Any

import gymnasium as gym
import numpy as np

import valuefn as vf
from valuefn.study.experiments import Outcome, curves, less, near, panels

CLIFF, METHODS = "CliffWalking-v1", ["sarsa", "q"]
SETTINGS: dict[str, Any] = {"alpha": 0.5, "epsilon": 0.1, "gamma": 1, "episodes": 500}


def walk(model: Any) -> list[int]:
    env = gym.make(CLIFF)
    states = [env.reset(seed=0)[0]]
    while states[-1] != 47 and len(states) < 50:
        states.append(env.step(model.act(states[-1]))[0])
    return states


def run() -> Outcome:
    study = vf.sweep(CLIFF, {"method": METHODS}, runs=50, workers=1, **SETTINGS)
    figure, (returns, grid) = panels(2)
    curves(returns, study, ylim=(-100, -10))
    grid.imshow(np.isin(np.arange(48), range(37, 47)).reshape(4, 12), cmap="Greys", vmax=3)
    paths = {method: walk(vf.train(CLIFF, method, eval_every=500, **SETTINGS).model) for method in METHODS}
    for shift, (method, states) in zip((-0.06, 0.06), paths.items(), strict=True):
        grid.plot(np.remainder(states, 12) + shift, np.floor_divide(states, 12) + shift, label=method)
    grid.set(title="Greedy paths", xticks=[], yticks=[])
    sarsa, q = (-np.mean(setting.curve["mean"][20:]) for setting in study.settings)
    return figure, [
        near("Q-learning's path takes the optimal 13 steps", len(paths["q"]) - 1, 13, 0),
        less("Sarsa loses less an episode while learning", sarsa, q),
    ]
