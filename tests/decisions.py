"""Small decision problems, and logs of them."""

import numpy as np
import pandas as pd

import valuefn as vf


class Toy:
    """A random MDP of 4 states and 3 actions, unevenly logged. Without `effect`, actions are alike."""

    def __init__(self, seed=0, effect=True, ending=0.3):
        rng, kinds = np.random.default_rng(seed), 3 if effect else 1
        self.moves = np.broadcast_to(rng.dirichlet(np.ones(4), (4, kinds)), (4, 3, 4))
        self.rewards = np.broadcast_to(rng.normal(size=(4, kinds)), (4, 3))
        self.behaviour, self.ending = 0.6 * rng.dirichlet(np.ones(3), 4) + 0.4 / 3, ending

    def log(self, episodes, seed=0, limit=1000):
        rng, parts = np.random.default_rng([seed, 1]), []
        episode, state = np.arange(episodes), rng.integers(4, size=episodes)

        def draw(chances):
            return (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)

        while len(state) and len(parts) < limit:
            action = draw(self.behaviour[state])
            after, ended = draw(self.moves[state, action]), rng.random(len(state)) < self.ending
            reward = self.rewards[state, action] + rng.normal(size=len(state))
            parts.append((episode, state, action, self.behaviour[state, action], reward, ended, after))
            episode, state = episode[~ended], after[~ended]
        names = "episode", "state", "action", "propensity", "reward", "terminated", "next_state"
        return pd.DataFrame(dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True)))

    def worth(self, chances, gamma=1.0):
        moves = gamma * (1 - self.ending) * np.einsum("sa,sat->st", chances, self.moves)
        return np.linalg.solve(np.eye(4) - moves, (chances * self.rewards).sum(axis=1)).mean()


def bandit(arms, seed=0):
    """One step an episode. Each arm has its mean reward and its number of rows."""
    rng = np.random.default_rng(seed)
    rows = [
        ("s", arm, mean + rng.normal(), True) for arm, (mean, count) in arms.items() for _ in range(count)
    ]
    return pd.DataFrame(rows, columns=["state", "action", "reward", "done"])


def chain_log():
    return vf.record("valuefn/Chain-v0", "chain.parquet", steps=5000).path
