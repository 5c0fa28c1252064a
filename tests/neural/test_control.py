"""The methods that learn from rollouts, action-in networks, and recurrence."""

import jax
import numpy as np
import pytest
from gymnasium import Env, spaces
from neural.problems import FOR_EVER, Cue, Cut, Masked, Spot, score, trainer
from toys import twin_of

import valuefn as vf
from valuefn.core.arrays import NEVER
from valuefn.envs.compiled_vector import CompiledVectorEnv
from valuefn.envs.source import Source
from valuefn.envs.world import TimeLimit
from valuefn.models.env_model import EnvModel
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.network import QNetwork

QUICK = {"envs": 8, "every": 64, "batch": 32, "epochs": 2}


@pytest.mark.parametrize(
    ("method", "value"),
    [("q:lam=0.9", 1), ("pqn:lam=0.5", 0.875), ("sarsa:lam=0", 0.75), ("expected-sarsa:lam=0", 0.75)],
)
def test_each_method_values_its_own_policy_within_the_mask(method, value):
    # The second step pays 1 if greedy. With ε = 0.5 over its two allowed actions, it pays 0.75.
    settings = QUICK | {"alpha": "1e-2..5e-5@12000@geometric", "epsilon": 0.5}
    learner = trainer(Masked, settings, "mlp:hidden=16", method, gamma=1)
    learner.advance(12_000, FOR_EVER)
    assert learner.model(None).action_values([Masked.seen(5)]).mean() == pytest.approx(value, abs=0.04)


def test_rollouts_learn_from_an_image_and_a_vector():
    learner = trainer(
        lambda: Spot((12, 16, 3)), QUICK | {"epsilon": 0.5, "alpha": 3e-3}, "cnn:hidden=32", "pqn"
    )
    learner.advance(3000, FOR_EVER)
    assert score(learner) == 1


class Aim(Env):
    """One step: repeat the number seen."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        return self.goal, -float(abs(action - self.goal)[0]), True, False, {}


def test_action_in_generalises_over_more_actions_than_it_tries():
    settings = {"epsilon": 1, "persist": 1, "alpha": 3e-3}
    learner = trainer(Aim, settings, "mlp:hidden=32/32", form="action-in", candidates=1001)
    learner.advance(900, FOR_EVER)
    model = EnvModel.open(learner.model(None).bundle())
    for goal in (-0.6, 0, 0.6):
        assert model.act([goal]) == pytest.approx([goal], abs=0.2)


def test_a_loaded_gru_carries_a_cue_through_an_episode_and_no_further(tmp_path):
    vf.train(Cue, features="gru:width=8,span=4,hidden=16", steps=3000, alpha=0.01, out=tmp_path, **QUICK)
    model = vf.load(tmp_path)
    assert model.remembers
    for cue in (0, 1, 0):
        model.reset()
        model.act(cue)
        assert model.act(2) == cue
        assert model.action_values([cue, 2])[1].argmax() == cue
    assert model.predict([2]) == model.predict([2, 0])[:1]


def test_a_sequence_equals_its_steps_and_its_gradient_stops_where_an_episode_begins():
    function = QNetwork(
        vf.GRU(hidden=4, width=3, span=5), NetworkInputs(spaces.Box(-9, 9, (2,))), 1, False, 0
    )
    x, first = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32), np.arange(5) == 2

    def unrolled(x):
        return function(function.initial, {"vector": x, "first": first} | function.initial_memory(1))[:, 0]

    step, hidden, values = function.bound(function.initial), np.zeros((1, 3), np.float32), []
    for t in range(5):
        value, hidden = step({"vector": x[t : t + 1], "hidden": hidden * ~first[t]})
        values.append(value.item())
    np.testing.assert_allclose(jax.jit(unrolled)(x), values, atol=1e-6)
    assert jax.jit(jax.grad(lambda x: unrolled(x)[-1]))(x).any(axis=1).tolist() == [0, 0, 1, 1, 1]


def test_each_copy_of_a_twin_follows_the_real_environment():
    source = Source("CartPole-v1", {"max_episode_steps": 12})
    envs = CompiledVectorEnv(
        twin_of(source), source.observation_space, TimeLimit(12, False), np.full(3, NEVER)
    )
    envs.start(0)
    env, lengths, starts, endings = source.open().unwrapped, np.zeros(3), [], set()
    for time in range(40):
        before, actions = envs.current.leaves[0], np.array([0, 1, time % 2])
        starts += map(tuple, before[lengths == 0])
        step, lengths = envs.step(actions), lengths + 1
        result = step.result
        for k, action in enumerate(actions):
            env.reset()
            env.state = before[k].astype(float)
            observation, reward, terminated, _, _ = env.step(action)
            np.testing.assert_allclose(step.reached.leaves[0][k], observation, atol=1e-5)
            assert (result.reward[k], result.terminated[k]) == (reward, terminated)
            assert result.ended[k] == (terminated or lengths[k] == 12)
        endings |= set(result.terminated[result.ended])
        lengths[result.ended] = 0
    assert endings == {True, False} and len(set(starts)) == len(starts) > 9 and np.abs(starts).max() <= 0.05


@pytest.mark.parametrize(
    ("method", "features", "settings", "message"),
    [
        ("gtd2", "mlp", {}, "needs linear features"),
        ("double-q", "mlp", {}, "use dqn"),
        ("td", "mlp+tiles", {}, "cannot be joined"),
        ("dqn", "gru", {}, "Use --method pqn"),
        ("residual-gradient", "gru", {}, "through time"),
        ("td:trace=true-online", "mlp", {}, "trace=accumulating"),
        ("td:alpha=1/N", "mlp", {}, "counts no visits"),
        ("mc:first_visit=true", "mlp", {}, "counts no visits"),
        ("q:initial=5", "mlp", {}, "random weights"),
        ("td:optimiser=sgd", "table", {}, "setting for networks"),
        ("td", "mlp", {"form": "action-in"}, "learns state values"),
        ("td", "mlp", {"memory": "actions=1"}, "does not see the actions"),
        ("pqn", "mlp:hidden=[]", {"form": "action-in"}, "hidden layer"),
        ("pqn:dueling=true", "mlp", {"form": "action-in"}, "dueling"),
        ("pqn", "mlp", {"preset": "nature"}, "is for dqn"),
        ("pqn", "mlp", {"policy": "uniform"}, "its own policy"),
        ("pqn:every=1000000000000,envs=2", "mlp:standardise=false", {}, "GB is free"),
    ],
)
def test_refusals(method, features, settings, message):
    with pytest.raises(vf.InputError, match=message):
        vf.train(Cut, method, features, steps=10, **settings)
