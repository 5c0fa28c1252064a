"""The compiled engine against JAX: the same weights from the same batches, and the same runs."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, strategies as st
from neural.problems import FOR_EVER, Masked, score, trainer
from toys import ENVIRONMENT

import valuefn as vf
from valuefn.compiled import kernel
from valuefn.compiled.products import Matrix, multiply, multiply_transposed
from valuefn.methods.parts.losses import Absolute, Huber
from valuefn.neural import network as networks
from valuefn.neural.batches import Batch
from valuefn.neural.dense import descent
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import MLP
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import optimiser_for
from valuefn.neural.xla import losses


@kernel
def products(a, b, c, d, rows, depth, width, panel):
    multiply(
        Matrix(c, 0, width, 1), Matrix(a, 0, depth, 1), Matrix(b, 0, width, 1), rows, depth, width, False
    )
    multiply_transposed(
        Matrix(d, 0, depth, 1), Matrix(c, 0, width, 1), Matrix(b, 0, width, 1), rows, width, depth, panel
    )


@given(st.integers(1, 20), st.integers(1, 6), st.integers(1, 10))
def test_products_equal_numpys(rows, depth, width):
    rng, depth, width = np.random.default_rng(0), 16 * depth, 16 * width
    a, b, c, d = (
        np.float32(rng.integers(-3, 4, s))
        for s in ((rows, depth), (depth, width), (rows, width), (rows, depth))
    )
    expected = c + a @ b
    products(*(x.ravel() for x in (a, b, c, d)), rows, depth, width, np.zeros(64 * width, np.float32))
    np.testing.assert_equal([c, d], [expected, expected @ b.T])


@pytest.mark.parametrize(
    ("spec", "settings", "shape"),
    [
        ({"hidden": (70, 9), "layer_norm": True}, {"dueling": True, "double": True, "target": 1}, {}),
        ({"hidden": 16, "units": "tanh"}, {"loss": Huber(0.7), "target": 1, "updates": 4}, {"size": 140}),
        ({"hidden": (5, 5), "units": "sigmoid"}, {"optimiser": "rmsprop", "momentum": 0.5}, {}),
        ({"hidden": ()}, {"optimiser": "sgd", "loss": Absolute(), "clip_gradient": 0.1}, {"folded": True}),
        ({"hidden": (20, 300, 5)}, {"target": 1}, {"size": 1}),
        ({"hidden": (20, 130)}, {}, {"dead": True}),
        ({"hidden": 8}, {"dueling": True, "target": 1}, {"axes": (2, 3)}),
    ],
)
def test_updates_equal_jaxs(spec, settings, shape, monkeypatch):
    monkeypatch.setattr(descent, "_WORTH_A_THREAD", 1)
    rng, rows = np.random.default_rng(0), (4, shape.get("size", 13))
    hp = Hyperparameters(optimiser_epsilon=1e-3, weight_decay=0.1, **settings)
    inputs = NetworkInputs(spaces.Tuple([spaces.Box(-9, 9, (2,)), spaces.Discrete(3)]))
    q, other = (
        QNetwork(MLP(**spec), inputs, 6, hp.dueling, seed, axes=shape.get("axes", ())) for seed in (0, 1)
    )
    x, following = (
        {"vector": np.float32(np.dstack([3 * rng.normal(size=(*rows, 2)), rng.integers(3, size=rows)]))}
        for _ in "12"
    )
    allowed = (rng.random((*rows, 6)) < 0.5) | (np.arange(6) == 2)
    steps = x, rng.integers(6, size=rows), 2 * rng.normal(size=rows), rng.choice([0, 0.9], rows), allowed
    batches = Batch(*steps, weight=rng.random(rows), next_state={} if shape.get("folded") else following)
    if shape.get("dead"):
        q.initial["hidden.1.bias"][::3] = q.initial["hidden.1.bias"][1::3] = -9
    ours, theirs = optimiser_for(q, hp), losses.optimiser_for(q, hp)
    assert isinstance(ours, descent.DenseOptimiser)
    for each in (ours, theirs):
        each.descend(other.initial if hp.target else {}, batches, 0.01)
    np.testing.assert_allclose(ours.errors(), theirs.errors(), rtol=2e-3, atol=1e-4)
    saved, expected = ours.save().arrays, theirs.save().arrays
    assert saved.keys() == expected.keys()
    for name in saved:
        np.testing.assert_allclose(saved[name], expected[name], rtol=2e-3, atol=2e-6, err_msg=name)
    assert not np.allclose(ours.weights["head.bias"], q.initial["head.bias"], atol=1e-4)


@pytest.mark.parametrize(
    ("env", "method", "plan"),
    [
        ("CartPole-v1", "dqn:warmup=50,batch=16,persist=5,epsilon=0.3,spread=4", {}),
        (Masked, "sarsa:envs=3,every=24,batch=8,epsilon=0.3", {}),
        ("MountainCar-v0", "pqn:envs=3,every=24,batch=8,epsilon=0.3,centring=true,restart=5", {}),
        ("valuefn/BairdStar-v0", "td:envs=2,every=16,batch=8", {}),
    ],
)
def test_a_run_is_the_same_on_either_engine(env, method, plan, monkeypatch):
    def run():
        learner = trainer(env, {"optimiser_epsilon": 1e-3}, "mlp:hidden=8", method, **plan)
        learner.advance(400, FOR_EVER)
        return learner

    compiled = run()
    monkeypatch.setattr(networks, "Layout", lambda *_: None)
    on_jax = run()
    assert type(compiled.learner.optimiser) is not type(on_jax.learner.optimiser)
    assert compiled.totals() == on_jax.totals() and (
        not compiled.hp.control or score(compiled) == score(on_jax)
    )
    for name, weights in compiled.weights().items():
        np.testing.assert_allclose(weights, on_jax.weights()[name], atol=2e-4)


def test_centring_leaves_the_values_as_they_are():
    settings = {"alpha": "1e-2..1e-4@12000@geometric", "epsilon": 0.5, "centring": True, "reward_unit": 1}
    learner = trainer("valuefn/Chain-v0", settings | {"envs": 8, "every": 64}, "mlp:hidden=32", "q:lam=0.5")
    learner.advance(40_000, FOR_EVER)
    assert learner.weights()["offset"] > 1
    best = vf.policy_iteration(gym.make("valuefn/Chain-v0").unwrapped.mdp).values
    assert learner.model(None).predict([1, 10]) == pytest.approx(best[[0, 9]], abs=0.4)


def test_small_networks_need_no_jax():
    script = (
        "import sys; sys.modules['jax'] = None; import valuefn as vf; "
        "vf.train('CartPole-v1', 'dqn', steps=600, out='run'); print(vf.load('run').act([0, 0, 0, 0]))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=ENVIRONMENT).strip() in "01"
