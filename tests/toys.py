"""Small problems with known answers, and a way to run the program."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import valuefn as vf
from valuefn.features.actions import Actions

_SEARCHED = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(_SEARCHED)}


def command(*args):
    return [sys.executable, "-m", "valuefn", *map(str, args)]


def valuefn(*args, status=0, **options):
    done = subprocess.run(command(*args), capture_output=True, text=True, **{"env": ENVIRONMENT} | options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def valuefn_json(*args, status=0):
    return json.loads(valuefn(*args, "--json", status=status).stdout)


def random_mdp(seed, states=5, actions=2, features=3, gamma=0.8, ending=0.15, off_policy=False):
    rng = np.random.default_rng(seed)
    policies = 0.7 * rng.dirichlet(np.ones(actions), (2, states)) + 0.3 / actions
    return vf.FiniteMDP.from_arrays(
        (1 - ending) * rng.dirichlet(np.full(states, 0.5), (states, actions)),
        rng.normal(size=(states, actions)),
        rng.dirichlet(np.full(states, 3.0)),
        gamma,
        features=np.linalg.qr(rng.normal(size=(states, features)))[0] if features else None,
        policy=policies[0],
        behaviour=policies[1] if off_policy else None,
    )


class Steady(gym.Env):
    """One state and a reward of 1, cut every five steps. The first observation of an episode is another."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 1, float(self.time > 1), False, self.time == 5, {}


class Drift(gym.Env):
    """Steer a point with noisy steps to a target. The spaces are as awkward as they can be."""

    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Dict(
        place=spaces.Box(-3.4e38, 3.4e38, (1,)),
        side=spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(1)]),
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.side = self.np_random.normal(), int(self.np_random.integers(2))
        return self.show(), {}

    def step(self, action):
        assert action in (-1, 0, 1)
        self.place += 0.5 * action + 0.05 * self.np_random.normal()
        there = abs(self.place - (6 * self.side - 3)) < 0.5
        return self.show(), -1.0, there, False, {}

    def show(self):
        return {"place": np.float32([1e6 + 1e4 * self.place]), "side": (5 + self.side, np.int8([1]))}


class Masked(gym.Env):
    """Two steps that cost 1 and then 2 or 3. The free action is never allowed."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.state = 0
        return 0, {"action_mask": np.int8([0, 1, 0])}

    def step(self, action):
        assert action != 0 and (self.state or action == 1)
        self.state += 1
        return (
            1,
            -1.0 if self.state == 1 else -1.0 - action,
            self.state == 2,
            False,
            {"action_mask": np.int8([0, 1, 1])},
        )


class Cue(gym.Env):
    """The first observation says which action pays, two steps later."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return 2, float(self.time == 3 and action == self.cue), self.time == 3, False, {}


gym.register("Drift-v0", Drift, max_episode_steps=60)


class Beacon(gym.Env):
    """A screen with one lit column. The action that names its side pays 1."""

    observation_space, action_space = gym.spaces.Box(0, 255, (6, 6, 1), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.screen = np.zeros((6, 6, 1), np.uint8)
        self.screen[:, self.np_random.integers(6)] = 255
        return self.screen, {}

    def step(self, action):
        return self.screen, float(action == self.screen[:, 3:].any()), True, False, {}


def own_features(name):
    """The features that the stored folder of this name needs again, if any."""
    if name.endswith("function"):
        return lambda state: np.array([1.0, state[0], state[0] * state[1]])
    return np.vander(np.linspace(0, 1, 5), 2) if name == "matrix" else None


GOES_ON, TERMINATES, STOPS = range(3)


def visits_of(log):
    """For each episode of a log that was read, the state, the reward and the fate of each visit."""
    data, path = log.data, log.data.path()
    states = [tuple(log.schema.describe(state).values()) for state in data.states[path.rows]]
    fates = np.full(len(states), STOPS)
    fates[path.places] = np.where(data.discount > 0, GOES_ON, TERMINATES)
    visits = list(zip(states, path.spread(data.reward).tolist(), fates.tolist(), strict=True))
    starts = path.places[data.starts[:-1]].tolist()
    return [visits[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


def transitions(states, state, next_state, reward, discount, starts=None, **more):
    """Steps among the rows of a matrix. Without `starts`, each is an episode."""
    from valuefn.core.transitions import States, Transitions, Variable

    starts = np.arange(len(state) + 1) if starts is None else np.asarray(starts)
    columns = States(tuple(Variable(f"x{i}") for i in range(states.shape[1])), list(states.T))
    numbers = (np.zeros(len(state)) + each for each in (reward, discount))
    boundary, more = np.isin(np.arange(len(state)) + 1, starts), {"action": 0 * state} | more
    return Transitions(columns, state, next_state, *numbers, boundary, starts, **more)


def twin_of(source):
    make = source.twins(Actions(source.action_space))
    return make and make(0)


class Shop(NamedTuple):
    price: float = 2.0
    room: int = 3
    demand: tuple = (0.5, 0.5)


def shop_reset(rng, shop):
    return np.array([0, 0])


def shop_step(state, order, rng, shop):
    """The state is the stock and the day. An order has two parts."""
    sold = min(state[0], rng.choice(2, p=shop.demand))
    state[0] += order[0] + order[1] - sold
    state[1] += 1
    return state, shop.price * sold - order.sum(), state[1] == 8


def shop_mask(state, shop):
    return np.array([True, state[0] < shop.room - 1, True, state[0] < shop.room - 1])


SHOP = vf.Simulator(
    shop_reset,
    shop_step,
    spaces.Discrete(4),
    spaces.MultiDiscrete([2, 2]),
    observe=lambda state, shop: state[0],
    mask=shop_mask,
    params=Shop(),
)


def stop_at(step):
    """A callback that stops a run on its way, as Ctrl-C would."""

    def callback(now):
        if now.steps >= step:
            now.stop()

    return callback
