"""Problems for off-policy evaluation whose truth is known by simulation: a log, and a policy to judge."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass
class Family:
    """All functions take one row a state. `behaviour` gives the chance of action 1, and `policy` 0 or 1."""

    start: Callable
    step: Callable
    """From states, actions and a generator to next states, rewards, and which have terminated."""
    behaviour: Callable
    policy: Callable
    episodes: int
    limit: int
    gamma: float
    covered: bool = True
    """Whether the log goes where the policy does."""

    def play(self, chances, episodes, limit, rng):
        episode, state = np.arange(episodes), self.start(episodes, rng)
        for step in range(limit):
            chance = chances(state) + np.zeros(len(state))
            action = (rng.random(len(state)) < chance).astype(int)
            after, reward, ended = self.step(state, action, rng)
            yield (
                episode,
                step + 0 * action,
                action,
                np.where(action, chance, 1 - chance),
                reward,
                ended,
                *state.T,
                *after.T,
            )
            episode, state = episode[~ended], after[~ended]
            if not len(state):
                return

    def log(self, rng):
        columns = [
            *map(np.concatenate, zip(*self.play(self.behaviour, self.episodes, self.limit, rng), strict=True))
        ]
        states = [f"state_{k}" for k in range((len(columns) - 6) // 2)]
        names = [
            "episode",
            "step",
            "action",
            "propensity",
            "reward",
            "terminated",
            *states,
            *(f"next_{s}" for s in states),
        ]
        return dict(zip(names, columns, strict=True))

    def worth(self, chances, episodes=20_000):
        limit = 2000 if self.gamma == 1 else int(np.log(1e-4) / np.log(self.gamma))
        steps = self.play(chances, episodes, limit, np.random.default_rng(0))
        return sum(self.gamma**t * step[4].sum() for t, step in enumerate(steps)) / episodes


def noise(state, rng):
    return 0.9 * state + 0.436 * rng.normal(size=state.shape)


def never(state):
    return np.zeros(len(state), bool)


def edge(rng):
    """A setting earns itself, and breaks the machine past 0.9. Three more inputs are noise."""
    stop = rng.uniform(0.3, 0.85)

    def step(s, a, rng):
        x = np.clip(s[:, 0] + 0.04 * (2 * a - 1) + rng.normal(0, 0.003, len(s)), 0, 1)
        return np.column_stack([x, noise(s[:, 1:], rng)]), s[:, 0], x > 0.9

    def start(n, rng):
        return np.column_stack([rng.uniform(0.2, 0.8, n), rng.normal(size=(n, 3))])

    return Family(start, step, lambda s: 0.5, lambda s: s[:, 0] < stop, 300, 60, 0.95)


def disc(rng):
    """A point in three dimensions earns its distance from the centre, and is lost outside the unit ball."""
    stop = rng.uniform(0.4, 0.85)

    def step(s, a, rng):
        after = s * np.where(a, 1.1, 0.9)[:, None] + rng.normal(0, 0.02, s.shape)
        return after, np.linalg.norm(s, axis=1), np.linalg.norm(after, axis=1) > 1

    def start(n, rng):
        return rng.uniform(-0.5, 0.5, (n, 3))

    return Family(start, step, lambda s: 0.55, lambda s: np.linalg.norm(s, axis=1) < stop, 400, 50, 0.93)


def drift(inputs, reward, behaviour, policy, episodes, limit, gamma, ending=0.0):
    """The action pushes the first of some inputs, which all wander about 0."""

    def step(s, a, rng):
        after = 0.8 * s + 0.5 * rng.normal(size=s.shape)
        after[:, 0] += 0.25 * (2 * a - 1)
        return after, reward(s, a, rng), rng.random(len(s)) < ending

    return Family(
        lambda n, rng: rng.normal(size=(n, inputs)), step, behaviour, policy, episodes, limit, gamma
    )


def bump(s, a, rng):
    return 2 * np.exp(-((s[:, 0] - 0.7) ** 2)) + 0.3 * s[:, 1] * a + rng.normal(0, 0.5, len(s))


def threshold(rng):
    sign, at = rng.choice([-1, 1]), rng.uniform(-0.5, 1.5)
    return lambda s: sign * (at - s[:, 0]) > 0


def leaning(s):
    return 1 / (1 + np.exp(-0.7 * s[:, 0]))


def noise_inputs(rng):
    return drift(12, bump, leaning, threshold(rng), 600, 200, 1.0, ending=0.08)


def long_episodes(rng):
    return drift(3, bump, leaning, threshold(rng), 60, 200, 0.99)


def rare_losses(rng):
    def reward(s, a, rng):
        return 1 + 0.5 * a - 100 * (rng.random(len(s)) < 0.002 * (1 + 2 * (s[:, 0] > 1)))

    return drift(3, reward, lambda s: 0.5, threshold(rng), 600, 200, 1.0, ending=0.1)


def heavy_tails(rng):
    def reward(s, a, rng):
        return np.exp(0.5 * np.tanh(s[:, 0])) * rng.pareto(2.2, len(s))

    return drift(3, reward, leaning, threshold(rng), 800, 200, 1.0, ending=0.1)


def nearly_fixed(rng):
    return drift(
        3, bump, lambda s: np.where(s[:, 0] > 0, 0.05, 0.95), threshold(rng), 1000, 200, 1.0, ending=0.1
    )


def network(rng):
    """The policy is a random network of one hidden layer."""
    first, second = rng.normal(size=(4, 16)), rng.normal(size=16)
    first[0] *= 2
    bias = rng.normal(size=16)
    return drift(4, bump, leaning, lambda s: np.tanh(s @ first + bias) @ second > 0, 400, 40, 0.95)


def tiles(rng):
    """A pendulum is pushed left or right, by a greedy policy over four tilings with noisy weights."""
    offsets = np.arange(4)[:, None] * np.array([1, 3]) / 4
    weights = -(np.arange(12)[:, None] + 0.7 * np.arange(12) - 9) + rng.normal(0, 3, (4, 12, 12))

    def policy(s):
        cells = (5 + 4 * s[:, None] + offsets % 1).astype(int).clip(0, 11)
        return weights[range(4), cells[..., 0], cells[..., 1]].sum(axis=1) > 0

    def step(s, a, rng):
        speed = 0.95 * s[:, 1] + 0.1 * np.sin(s[:, 0]) + 0.15 * (2 * a - 1) + rng.normal(0, 0.03, len(s))
        angle = s[:, 0] + 0.2 * speed
        return np.column_stack([angle, speed]), 1 - np.abs(s[:, 0]), np.abs(angle) > 1

    return Family(lambda n, rng: rng.uniform(-0.4, 0.4, (n, 2)), step, lambda s: 0.5, policy, 1000, 100, 0.95)


def stock(rng):
    """An order brings 8 units. Sales earn, stock costs, and demand follows a season that drifts."""
    point = rng.uniform(1, 12)

    def step(s, a, rng):
        held = np.minimum(s[:, 0] + 8 * a, 30)
        sold = np.minimum(held, rng.gamma(3, np.exp(0.3 * s[:, 1])))
        return np.column_stack([held - sold, noise(s[:, 1], rng)]), sold - 0.1 * held - a, never(s)

    def start(n, rng):
        return np.column_stack([rng.uniform(0, 15, n), rng.normal(size=n)])

    return Family(start, step, lambda s: 0.45, lambda s: s[:, 0] < point, 50, 200, 0.97)


def queue(rng):
    """A queue of up to 15, which is finite, may be served fast at a cost."""
    length = rng.integers(0, 12)

    def step(s, a, rng):
        change = 1.0 * (rng.random(len(s)) < 0.5) - (rng.random(len(s)) < np.where(a, 0.8, 0.3))
        return (s + change[:, None]).clip(0, 15), -s[:, 0] - 2.0 * a, never(s)

    def start(n, rng):
        return 1.0 * rng.integers(8, size=(n, 1))

    return Family(start, step, lambda s: 0.45, lambda s: s[:, 0] > length, 40, 200, 0.97)


def untried(rng):
    """The log never takes action 1 past some point, where it does great harm or great good."""
    point, effect = rng.uniform(0, 1), rng.choice([-3, 3])

    def reward(s, a, rng):
        return 1 + a * np.where(s[:, 0] > point, effect, 0.5) + rng.normal(0, 0.5, len(s))

    family = drift(3, reward, lambda s: 0.5 * (s[:, 0] < point), lambda s: s[:, 1] > -1, 600, 200, 1.0, 0.1)
    return replace(family, covered=False)


FAMILIES = [edge, disc, noise_inputs, long_episodes, rare_losses, heavy_tails, nearly_fixed, network]
LATER = [tiles, stock, queue, untried]
"""These were written once the method was fixed."""
