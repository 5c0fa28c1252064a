"""Action masks, in each form and place, on each engine."""

import gymnasium as gym
import numpy as np
import pyarrow.csv
import pytest
from gymnasium import spaces

import valuefn as vf
from valuefn.features.actions import Actions

GRID, SQUARE, BITS = spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)
NAMED = spaces.Dict(gear=spaces.Discrete(2), turn=spaces.Discrete(3))
DQN = "dqn:warmup=32,batch=16,envs=1,every=32,alpha=0.01,n=1,target=32"
ENGINES = {
    "linear": {"method": "q", "features": "tiles", "alpha": 0.3, "steps": 3000},
    "lspi": {"method": "lspi", "features": "tiles:tilings=1", "steps": 400},
    "network": {"method": DQN, "features": "mlp:hidden=16", "steps": 1500},
}


@pytest.mark.parametrize(
    ("space", "mask", "actions"),
    [
        (GRID, ([0, 1], [1, 0, 1]), [[1, 0], [1, 2]]),
        (GRID, np.array([False, True, True, False, True]), [[1, 0], [1, 2]]),
        (GRID, [0, 1, 0, 1, 0, 0], [[0, 1], [1, 0]]),
        (GRID, np.array([[0, 1, 0], [1, 0, 0]]), [[0, 1], [1, 0]]),
        (GRID, ([0, 0], [0, 0, 1]), [[0, 2], [1, 2]]),
        (SQUARE, [1, 0, 1, 1], [[0, 0], [0, 1]]),
        (SQUARE, np.array([[1, 0], [1, 1]]), [[0, 0], [0, 1]]),
        (BITS, np.int8([1, 2]), [[1, 0], [1, 1]]),
        (BITS, [1, 1, 1, 0], [[0, 0], [1, 0]]),
        (NAMED, {"turn": [0, 1, 0], "gear": None}, [[0, 1], [1, 1]]),
        (spaces.Tuple([spaces.Discrete(2), SQUARE]), ([0, 1], ([1, 0], [0, 1])), [[1, 0, 1]]),
    ],
)
def test_each_form_of_mask(space, mask, actions):
    listed = Actions(space)
    assert listed.coordinates[listed.allowed(mask)].tolist() == actions


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3), [0, 1, 2]),
        (spaces.Discrete(2), [0, -np.inf]),
        (GRID, ([1, 0, 1], [0, 1])),
        (GRID, np.ones((3, 2))),
        (NAMED, {"gear": [1, 1]}),
    ],
)
def test_what_is_no_mask_is_refused(space, mask):
    with pytest.raises(vf.InputError, match="one entry for each"):
        Actions(space).allowed(mask)


class Toll(gym.Env):
    """Two steps, on which the actions cost 1, 2 and 3. Action 2 is barred at first, and then action 0.

    It keeps one array for its place and one for its mask, and writes over both.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, key):
        self.key, self.place, self.mask = key, np.zeros(1, np.float32), np.zeros(3, np.int8)
        held = {key: spaces.MultiBinary(3)} if key in ("action_mask", "mask") else {}
        self.observation_space = spaces.Dict(place=spaces.Box(0, 2, (1,)), **held)
        if key == "method":
            self.action_masks = lambda: self.mask

    def show(self, place):
        self.place[:], self.mask[:] = place, [0, 1, 1] if place else [1, 1, 0]
        held = {self.key: self.mask} if self.key in self.observation_space.spaces else {}
        return {"place": self.place, **held}, {"action_masks": self.mask} if self.key == "info" else {}

    def reset(self, seed=None, options=None):
        return self.show(0)

    def step(self, action):
        assert self.mask[action]
        observation, info = self.show(self.place[0] + 1)
        return observation, -1.0 - action, self.place[0] == 2, False, info


@pytest.mark.parametrize(
    ("engine", "key"),
    [("linear", "info"), ("linear", "method"), ("linear", "mask"), ("lspi", "info"), ("network", "method")]
    + [(engine, "action_mask") for engine in ENGINES],
)
def test_a_mask_is_obeyed_wherever_it_is_kept(engine, key):
    run = vf.train(lambda: Toll(key), gamma=1, **ENGINES[engine])
    assert run.score.mean_return == -3
    first, second = (Toll(key).show(place)[0] for place in (0, 1))
    masks = [None, None] if key in first else [[1, 1, 0], [0, 1, 1]]
    assert run.model.predict([first, second], masks) == pytest.approx([-3, -2], abs=0.2)
    assert run.model.act(second, masks[1]) == 1


@pytest.mark.parametrize("key", ["info", "method", "action_mask"])
def test_a_recorded_or_evaluated_policy_keeps_to_the_mask(key):
    vf.record(Toll(key), "log.csv", episodes=20)
    assert set(pyarrow.csv.read_csv("log.csv")["propensity"].to_pylist()) == {0.5}
    values = vf.train(Toll(key), "td", gamma=1, steps=20_000).model.predict([Toll(key).show(0)[0]])
    assert values == pytest.approx([-4], abs=0.3)


def test_a_learner_finds_the_mask_in_the_observation():
    env = Toll("action_mask")
    learner = vf.Learner(env.observation_space, env.action_space, "q", alpha=0.3, gamma=1)
    for _ in range(200):
        observation, over = env.reset()[0], False
        while not over:
            action = learner.act(observation)
            arrived, reward, over, _, _ = env.step(action)
            learner.update(observation, action, reward, arrived, over)
            observation = arrived
    assert learner.predict([env.reset()[0]]) == pytest.approx([-3], abs=0.01)


@pytest.mark.parametrize("place", [spaces.Discrete(50), spaces.Box(0, 49, ())], ids=["label", "number"])
def test_a_wide_mask_in_the_observation_is_no_part_of_the_default_features(place):
    seen = spaces.Dict(action_mask=spaces.MultiBinary(30), place=place)
    learner = vf.Learner(seen, spaces.Discrete(30), "q", alpha=1)
    learner.update({"action_mask": np.arange(30) < 9, "place": 7}, 0, 5.0, None, terminated=True)
    asked = [{"action_mask": np.arange(30) % 2 == 0, "place": place} for place in (7, 40)]
    assert learner.predict(asked) == pytest.approx([5, 0])


def test_lspi_knows_the_mask_of_a_state_where_episodes_are_cut():
    class Brief(gym.Env):
        """Each episode is cut on reaching state 1, where only the action that it never tries is allowed."""

        observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 1, -1.0, False, True, {"action_mask": [0, 1]}

    assert vf.train(Brief, "lspi", steps=50, score=False).model.act(1) == 1


class Rota(gym.Env):
    """One step, with actions 0 and 1 on offer by turns. The last action is never on offer."""

    observation_space, action_space = spaces.Box(3, 4, (1,), int), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        return np.array([3]), {"action_mask": np.arange(3) == seed % 2}

    def step(self, action):
        return np.array([4]), -1.0, True, False, {}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_model_remembers_every_action_that_a_state_has_allowed(engine):
    vf.train(Rota, **ENGINES[engine] | {"steps": 64}, out="run", score=False)
    assert vf.load("run").bundle().arrays["allowed"].tolist() == [[True, True, False], [False] * 3]
