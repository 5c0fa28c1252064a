"""LSPI learns to act from random experience: the chain and the pendulum.

With a polynomial of degree 4 for each action, 5,000 random steps are enough to walk to the nearer end of a
chain of 20 states. With ten features for each action, 1,000 random falls are enough to balance a pendulum for
about 2,850 of 3,000 steps (Lagoudakis and Parr, 2003).
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import valuefn as vf
from valuefn.study.experiments import Outcome, less, near, panels

CHAIN, PENDULUM = "valuefn/Chain-v0", "valuefn/Pendulum-v0"
BUMPS = vf.RBF(centres=(3,), low=(-np.pi / 4, -1), high=(np.pi / 4, 1), width=(4 / np.pi, 1))
EPISODES, LOGS = (10, 100, 1000), 4


def learn(env: str, features: Any, gamma: float, **recording: Any) -> Any:
    """As in the paper: greedy, and with no episodes held out."""
    with tempfile.TemporaryDirectory() as scratch:
        log = vf.record(env, Path(scratch, "log.parquet"), **recording).path
        return vf.fit(log, "lspi", features, action="action", gamma=gamma, caution=0, holdout=0).model


def balanced(episodes: int, seed: int) -> int:
    model = learn(PENDULUM, BUMPS, 0.95, episodes=episodes, seed=seed)
    with tempfile.TemporaryDirectory() as scratch:
        return vf.record(PENDULUM, Path(scratch, "log.csv"), policy=model, episodes=1, seed=LOGS + seed).rows


def run() -> Outcome:
    figure, (chain, pendulum) = panels(2)
    states, model = range(1, 21), learn(CHAIN, "polynomial:degree=4", 0.9, steps=5000)
    chain.plot(states, model.action_values(states), label=["left", "right"])
    chain.set(title="Chain", xlabel="State", ylabel="Action value", xticks=[1, 5, 10, 15, 20])
    chain.legend(frameon=False)
    steps = np.array([[balanced(episodes, seed) for seed in range(LOGS)] for episodes in EPISODES])
    pendulum.plot(EPISODES, steps.mean(axis=1), "o-")
    pendulum.fill_between(EPISODES, steps.min(axis=1), steps.max(axis=1), alpha=0.2, linewidth=0)
    pendulum.set(title="Pendulum", xscale="log", xlabel="Random episodes", ylabel="Steps balanced")
    wrong = np.count_nonzero(model.best_actions(states) != np.arange(20) // 10)
    return figure, [
        near("on the chain, no state's action differs from the optimal one", wrong, 0, 0),
        less("from 1,000 episodes, the pendulum stays up for over 2,850 steps", 2850, steps[-1].mean()),
    ]
