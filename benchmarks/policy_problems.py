"""Decision problems whose true values are known, and logs of them. The benchmarks of policies share these."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Finite:
    """What `moves[s, a]` lacks of 1 is termination. `rewards[s, a]` has a last entry for that."""

    moves: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    behaviour: np.ndarray
    gamma: float = 1.0
    noise: float = 0.0
    limit: int = 10_000

    def __post_init__(self):
        ends = (1 - self.moves.sum(axis=2, keepdims=True)).clip(min=0)
        self.outcomes = np.concatenate([self.moves, ends], axis=2)

    def log(self, episodes, seed):
        rng, count, columns = np.random.default_rng(seed), len(self.start), []
        running = self.outcomes.reshape(-1, count + 1).cumsum(axis=1)
        running = (running / running[:, -1:] + np.arange(len(running))[:, None]).ravel()
        episode, state = np.arange(episodes), rng.choice(count, episodes, p=self.start)
        for step in range(self.limit):
            action = (self.behaviour.cumsum(axis=1)[state, :-1] <= rng.random((len(state), 1))).sum(axis=1)
            pair = state * self.behaviour.shape[1] + action
            after = np.searchsorted(running, pair + rng.random(len(state)), side="right") % (count + 1)
            reward = self.rewards[state, action, after] + self.noise * rng.normal(size=len(state))
            chance, ended = self.behaviour[state, action], after == count
            columns.append((episode, step + 0 * state, state, action, chance, reward, ended, after % count))
            episode, state = episode[~ended], after[~ended]
            if not len(state):
                break
        names = "episode", "step", "state", "action", "propensity", "reward", "terminated", "next_state"
        return dict(zip(names, map(np.concatenate, zip(*columns, strict=True)), strict=True))

    def worth(self, chances, gamma=None):
        moves = np.einsum("sa,sat->st", chances, self.moves) * (self.gamma if gamma is None else gamma)
        rewards = np.einsum("sa,sat,sat->s", chances, self.outcomes, self.rewards)
        return self.start @ np.linalg.solve(np.eye(len(moves)) - moves, rewards)

    def true_value(self, model):
        actions = model.best_actions(range(len(self.start)))
        return self.worth(np.eye(self.behaviour.shape[1])[actions], model.gamma)


def icu_sepsis(folder):
    """The clinicians' policy is the behaviour, and a return is survival."""
    data = np.load(Path(folder, "icu_sepsis", "dynamics.npz"))
    alive, moves = 713, data["tx_mat"][:713]
    outcomes = moves[:, :, [*range(alive), 714]]  # survival is a state that ends at once, and death the rest
    rewards = np.zeros((alive + 1, 25, alive + 2))
    rewards[:, :, alive] = 1.0
    problem = Finite(
        np.concatenate([outcomes, np.zeros((1, 25, alive + 1))]),
        rewards,
        np.append(data["d_0"][:alive], 0) / data["d_0"][:alive].sum(),
        np.vstack([data["expert_policy"][:alive], np.full(25, 1 / 25)]),
    )
    return _Survival(**{name: getattr(problem, name) for name in Finite.__dataclass_fields__})


class _Survival(Finite):
    """In its logs, the step into the last state terminates."""

    def log(self, episodes, seed):
        log, last = super().log(episodes, seed), len(self.start) - 1
        log["terminated"] |= log["next_state"] == last
        return {name: column[log["state"] != last] for name, column in log.items() if name != "next_state"}


def random_mdp(states, actions, rng, effect, ending, **rest):
    """Without `effect`, every action does the same. The behaviour is uneven, and differs by state."""
    kinds = actions if effect else 1
    moves = rng.dirichlet([3 / states] * states, (states, kinds)) * (1 - ending)
    rewards = rng.normal(size=(states, 1, 1)) + 0.5 * rng.normal(size=(states, kinds, 1))
    return Finite(
        np.broadcast_to(moves, (states, actions, states)),
        np.broadcast_to(rewards, (states, actions, states + 1)),
        rng.dirichlet(np.ones(states)),
        0.9 * rng.dirichlet(np.ones(actions), states) + 0.1 / actions,
        noise=1.0,
        **rest,
    )


@dataclass
class Drift:
    """A point wanders in several dimensions, and earns by a wavy function of its place. Actions push it."""

    pushes: np.ndarray
    ending: float
    gamma = 1.0

    def play(self, choose, episodes, rng):
        episode, state = np.arange(episodes), rng.normal(size=(episodes, self.pushes.shape[1]))
        while len(state):
            action, chance = choose(state)
            reward = np.sin(2 * state[:, 0]) - 0.3 * np.abs(state[:, 1]) + rng.normal(size=len(state))
            ended = rng.random(len(state)) < self.ending
            yield episode, action, chance, reward, ended, *state.T
            state = 0.8 * state + self.pushes[action] + 0.4 * rng.normal(size=state.shape)
            episode, state = episode[~ended], state[~ended]

    def log(self, episodes, seed):
        rng = np.random.default_rng(seed)

        def choose(state):
            odds = np.exp(np.outer(np.tanh(state[:, 0]), np.linspace(-1, 1, len(self.pushes))))
            chances = odds / odds.sum(axis=1, keepdims=True)
            action = (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(state), 1))).sum(axis=1)
            return action, chances[np.arange(len(state)), action]

        names = ["episode", "action", "propensity", "reward", "terminated"]
        names += [f"state_{k}" for k in range(self.pushes.shape[1])]
        columns = zip(*self.play(choose, episodes, rng), strict=True)
        return dict(zip(names, map(np.concatenate, columns), strict=True))

    def true_value(self, model, episodes=20_000):
        """By simulation, with a far smaller error than a log's."""
        steps = self.play(
            lambda state: (model.decisions.policy(state)[0], None), episodes, np.random.default_rng(0)
        )
        return sum(model.gamma**t * step[3].sum() for t, step in enumerate(steps)) / episodes


def random_drift(numbers, actions, rng, effect, ending):
    return Drift(effect * rng.normal(0, 0.4, (actions, numbers)), ending)


def messages(seed, users=350, days=30):
    """A trial in which a message, sent at random, raises the chance of a visit that day from 3.6% to 12.6%.

    Users differ in that chance, partly by their columns. Also gives the names of the state.
    """
    rng, shape = np.random.default_rng(seed), (users, days)
    age, keen, hidden = rng.normal(size=(3, users, 1))
    liking = np.exp(0.4 * keen + 0.3 * hidden - 0.125)
    sent = rng.random(shape) < 0.5
    visit = rng.random(shape) < liking * np.where(sent, 0.126, 0.036)
    state = {
        "age": 45 + 12 * age,
        "keen": keen,
        "group": rng.integers(3, size=(users, 1)),
        "day": np.arange(days),
        "weekend": np.arange(days) % 7 > 4,
        "weather": rng.normal(size=shape),
        "visited": np.roll(visit, 1, axis=1) & (np.arange(days) > 0),
        "previous": np.roll(sent, 1, axis=1) & (np.arange(days) > 0),
    }
    log = {"episode": np.arange(users)[:, None], "action": sent, "propensity": 0.5, "reward": visit} | state
    return {name: 1.0 * np.broadcast_to(x, shape).ravel() for name, x in log.items()}, [*state]
