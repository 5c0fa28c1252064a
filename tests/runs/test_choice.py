"""What `train` chooses with no flags, what it spends, and what it says of the result."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import random_mdp, stop_at

import valuefn as vf
from valuefn.core.intervals import clearly_above
from valuefn.envs.source import Source
from valuefn.training.build import make_plans


class Toy(gym.Env):
    """Observations are drawn at random, and `pay` gives the reward from all so far and the action."""

    calls = 0

    def __init__(self, pay, seen=None, actions=None, length=20):
        self.observation_space, self.action_space = seen or spaces.Discrete(3), actions or spaces.Discrete(3)
        self.pay, self.length = pay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed % 2**32)
        self.seen = [self.observation_space.sample()]
        return self.seen[0], {}

    def step(self, action):
        Toy.calls += 1
        reward = float(self.pay(self.seen, action, self.np_random))
        self.seen.append(self.observation_space.sample())
        return self.seen[-1], reward, len(self.seen) > self.length, False, {}


def noise(seen, action, rng):
    return rng.normal() + 0 * rng.random(1 + int(np.sum(action)))[0]


def echo(seen, action, rng):
    return action == seen[-1]


class Sea(gym.Env):
    """Only one sequence of actions pays, and each step toward it costs a little."""

    observation_space, action_space = spaces.Box(0, 1, (12, 12)), spaces.Discrete(2)
    RIGHT = np.random.default_rng(0).integers(2, size=(12, 12))

    def reset(self, *, seed=None, options=None):
        self.row = self.column = 0
        return self.show(), {}

    def step(self, action):
        right = action == self.RIGHT[self.row, self.column]
        self.row, self.column = self.row + 1, max(self.column + 2 * right - 1, 0)
        return self.show(), (self.column == 12) - 0.001 * right, self.row == 12, False, {}

    def show(self):
        return np.float32(np.outer(np.arange(12) == self.row, np.arange(12) == self.column))


def chosen(make):
    return make_plans(Source(make), {})[0][0]


def test_the_choice_follows_the_spaces():
    def box(inputs, actions=None):
        return chosen(lambda: Toy(lambda seen, *_: seen[-1][0], spaces.Box(0, 1, (inputs,)), actions))

    assert (box(3).method.name, box(8).method.name, box(8).memory) == ("sarsa", "dqn", None)
    assert box(3, spaces.MultiDiscrete([3] * 4)).form == "per-axis"
    assert chosen(lambda: Toy(echo)).summary == "q on table" and chosen(lambda: Toy(noise)).memory is None


def test_hidden_state_gets_as_much_memory_as_it_needs():
    assert chosen(lambda: Toy(lambda seen, action, _: action == seen[-5:][0])).memory.stack == 5

    assert chosen(lambda: Toy(lambda seen, action, _: action == seen[0], length=60)).memory.averages

    def blind():
        return gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda o: o[::2], spaces.Box(-5, 5, (2,))
        )

    assert chosen(blind).memory.stack in (2, 3, 4)
    assert all(
        chosen(lambda name=name: gym.Wrapper(gym.make(name))).memory is None
        for name in ("CartPole-v1", "Pendulum-v1")
    )


@pytest.mark.slow
def test_a_reward_that_random_play_misses_is_sought_and_the_run_resumes_exactly():
    whole = vf.train(Sea, steps=20_000)
    assert (
        "reward is rare" in whole.plan.choice
        and whole.score.mean_return == pytest.approx(0.988)
        and whole.learned
    )
    vf.train(Sea, steps=20_000, out="run", score=False, callback=stop_at(17_000))
    np.testing.assert_array_equal(vf.resume("run", steps=20_000, env=Sea).model.weights, whole.model.weights)
    assert (
        "no reward has been found"
        in vf.train("MountainCar-v0", "q", "raw", steps=10_000, epsilon=1).verdict.advice
    )


def test_a_few_ruinous_random_episodes_show_that_it_has_learned():
    run = vf.train("CliffWalking-v1", "q", steps=30_000, epsilon=0.1)
    assert run.score.mean_return == -13 and len(run.verdict.random.returns) < 10 and run.learned
    costs = np.random.default_rng(0).exponential(size=(2000, 3))
    assert np.mean([clearly_above(-np.ones(50), -each) for each in costs]) < 0.01


@pytest.mark.parametrize(("minutes", "endless"), [(1440, False), (10**9, True)])
def test_a_long_episode_is_not_taken_for_an_endless_one(minutes, endless):
    class Day(gym.Env):
        observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.minute = 0
            return 0, {}

        def step(self, action):
            self.minute += 1
            return self.minute % 2, float(action), self.minute == minutes, False, {}

    run = vf.train(Day, steps=40_000, score=False)
    assert run.plan.endless == endless and run.env_steps <= 1.5 * 40_000 + 500


@pytest.mark.slow
def test_a_network_plays_and_is_scored_on_whole_long_episodes():
    def step(state, action, rng):
        return state + 1, 1 + 0.1 * action, state[0] == 2999

    days = vf.Simulator(lambda rng: np.zeros(1), step, spaces.Box(0, 3000, (1,)), spaces.Discrete(2))
    run = vf.train(days, "pqn", steps=400_000, score=False)
    assert run.episodes and np.nanmin(run.curve["evaluation"]) >= 3000


def test_noise_is_not_learned_and_a_pattern_is():
    assert sum(vf.train(lambda: Toy(noise), steps=1000, seed=seed).learned for seed in range(20)) <= 1
    result = vf.train(lambda: Toy(echo), steps=6000).to_json()
    assert result["learned"] and result["random_return"] == pytest.approx(20 / 3, abs=1.5)


@pytest.mark.parametrize("steps", [1, 300, 4100])
@pytest.mark.parametrize("method", [None, "sarsa", "dqn", "pqn", "lspi", "td"])
@pytest.mark.parametrize("instance", [False, True])
def test_the_budget_is_kept_and_every_step_is_counted(method, steps, instance):
    def make():
        return Toy(noise, spaces.Box(0, 1, (2,)), length=10**9)

    Toy.calls = 0
    run = vf.train(make() if instance else make, method, steps=steps, score=False)
    assert run.env_steps == Toy.calls <= 1.5 * steps + 500


def test_the_final_score_is_bounded():
    run = vf.train(lambda: Toy(noise, length=10**9), steps=300)
    assert run.score.reward_rate is not None and run.env_steps < 2000


def test_a_greedy_policy_that_is_stuck_is_not_the_one_kept():
    class Door(gym.Env):
        """It looks the same throughout, and opens only to one action and then the other."""

        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.tried = set()
            return 0, {}

        def step(self, action):
            self.tried.add(action)
            return 0, float(len(self.tried) == 2), len(self.tried) == 2, False, {}

    run = vf.train(lambda: gym.wrappers.TimeLimit(Door(), 60), "q", steps=4000, out="run")
    assert run.score.mean_return > 0.9 and "gets stuck" in str(run) and vf.load("run").epsilon >= 0.05


def test_text_is_left_out_by_name_and_a_wrapper_is_stored():
    seen = spaces.Dict(cell=spaces.Discrete(3), about=spaces.Tuple([spaces.Text(5), spaces.Discrete(2)]))
    with pytest.warns(UserWarning, match=r"not numbers: about\.0"):
        run = vf.train(
            lambda: Toy(lambda seen, action, _: action == seen[-1]["cell"], seen),
            steps=3000,
            gamma=0,
            out="text",
        )
    assert run.learned and vf.load("text").act({"cell": 2, "about": ("any", 0)}) == 2
    vf.train("Blackjack-v1", wrapper="FlattenObservation", steps=100, out="run")
    assert vf.load("run").observation_space.shape == (45,) and len(vf.evaluate("run", 3).returns) == 3
    with pytest.raises(vf.InputError, match="wrapper nowhere:Thing"):
        vf.train("Blackjack-v1", wrapper="nowhere:Thing")


@pytest.mark.parametrize(
    ("first", "then"), [("sarsa", None), ("sarsa", "dqn"), ("stream-q", "sarsa"), ("pqn", None)]
)
@pytest.mark.slow
def test_a_run_starts_from_a_stored_model(first, then):
    stored = vf.train("CartPole-v1", first, steps=150_000, out="first", seed=1)
    settings = {"init": "first", "features": "tiles" if then == "sarsa" else None}
    started = vf.train("CartPole-v1", then, steps=100, out="run", **settings)
    assert started.score.mean_return > 0.3 * stored.score.mean_return > 60
    if then is None:
        assert vf.evaluate(started, 5).mean_return >= 0.9 * vf.evaluate(stored, 5).mean_return
    whole, states = vf.train("CartPole-v1", then, steps=1200, score=False, **settings), np.eye(4) / 20
    vf.train("CartPole-v1", then, steps=1200, out="part", score=False, callback=stop_at(100), **settings)
    vf.train("CartPole-v1", "q", steps=100, out="first", overwrite=True)
    if then is None:
        np.testing.assert_array_equal(vf.resume("part").model.predict(states), whole.model.predict(states))


def test_a_run_starts_from_one_with_the_problems_own_features():
    vf.write_mdp(random_mdp(0), "mdp.json")
    first = vf.train("mdp.json", "q", steps=500, out="first", score=False)
    second = vf.train("mdp.json", "q", steps=1, alpha=1e-9, init="first", score=False)
    np.testing.assert_allclose(
        second.model.weights, (first.model.best or first.model.last).weights, atol=1e-6
    )


def test_a_run_starts_from_a_fit():
    vf.record("FrozenLake-v1", episodes=3000, out="log.csv", env_args={"is_slippery": False})
    vf.fit("log.csv", action="action", gamma=0.9, out="fit")
    assert (
        vf.train("FrozenLake-v1", env_args={"is_slippery": False}, init="fit", steps=30).score.mean_return
        == 1
    )
    with pytest.raises(vf.InputError, match="state is"):
        vf.train("CartPole-v1", init="fit")


def test_a_run_starts_from_a_fit_without_actions():
    vf.record("valuefn/RandomWalk5-v0", episodes=300, out="log.csv")
    fit = vf.fit("log.csv", "lstd")
    run = vf.train("valuefn/RandomWalk5-v0", init=fit, steps=1, alpha=1e-6)
    states = [state["state"] for state in fit.model.states]
    assert run.model.predict(states) == pytest.approx(fit.model.weights, abs=0.01)


@pytest.mark.parametrize("method", ["q", "pqn:envs=2,every=16"])
def test_resuming_takes_a_new_step_size(method):
    before = vf.train("FrozenLake-v1", method, steps=2000, out="run", score=False).model.action_values(
        range(16)
    )
    frozen = vf.resume("run", steps=4000, alpha=0, score=False)
    np.testing.assert_array_equal(frozen.model.action_values(range(16)), before)
    assert vf.resume("run", steps=5000, score=False).plan.method.alpha == frozen.plan.method.alpha
