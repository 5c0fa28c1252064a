"""The arithmetic of learning, against plain NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from neural.problems import FOR_EVER, Cut, trainer

from valuefn.core.bundle import under
from valuefn.methods.parts.losses import Loss
from valuefn.neural import dqn
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import MLP
from valuefn.neural.network import QNetwork, to_host
from valuefn.neural.rollouts import RolloutLearner
from valuefn.neural.xla import losses
from valuefn.neural.xla.optimiser import XLAOptimiser, gradient_of
from valuefn.online.methods import TD

NAMES = ("hidden.0.weight", "hidden.0.bias", "head.weight", "head.bias")


def forward(weights, x, dueling):
    w1, b1, w2, b2 = (weights[name].astype(float) for name in NAMES)
    hidden = np.maximum(x @ w1 + b1, 0)
    mix = np.vstack([np.ones(3), np.eye(3) - 1 / 3]) if dueling else np.eye(3)
    return (hidden @ w2 + b2) @ mix, hidden, mix


@pytest.mark.parametrize(
    ("kind", "double", "dueling", "targeted"),
    [("squared", False, False, True), ("huber", True, True, True), ("huber", False, True, False)],
)
@jax.default_matmul_precision("highest")
def test_loss_and_gradient(kind, double, dueling, targeted):
    random, rows = np.random.default_rng(0), np.arange(40)
    online, other = (
        QNetwork(MLP(hidden=8), NetworkInputs(spaces.Box(-9, 9, (4,))), 3, dueling, seed) for seed in (0, 1)
    )
    x, following = 3 * random.normal(size=(2, 40, 4)).astype(np.float32)
    action, reward = random.integers(3, size=40), random.normal(size=40)
    discount, allowed = (
        random.choice([0, 0.9], 40),
        random.permuted(np.tile([True, True, False], (40, 1)), axis=1),
    )
    batch = Batch({"vector": x}, action, reward, discount, allowed, next_state={"vector": following})
    loss = jax.value_and_grad(
        partial(losses.forward_view, online, Hyperparameters(loss=Loss.read(kind), double=double)),
        has_aux=True,
    )
    (value, _), gradient = jax.jit(loss)(online.initial, other.initial if targeted else {}, batch)

    weights = to_host(online.initial)
    valuing = forward(to_host(other.initial) if targeted else weights, following, dueling)[0]
    choosing = forward(weights, following, dueling)[0] if double else valuing
    target = reward + discount * valuing[rows, np.where(allowed, choosing, -np.inf).argmax(axis=1)]
    if targeted and not double:
        twice = jax.tree.map(lambda each: np.stack([each, each]), batch)
        ahead = losses.targets_ahead(online, Hyperparameters(), other.initial, twice)
        assert not ahead.next_state and ahead.reward == pytest.approx(np.stack([target[None]] * 2), abs=1e-5)
    q, hidden, mix = forward(weights, x, dueling)
    error = q[rows, action] - target
    slope = error.clip(-1, 1) if kind == "huber" else error
    assert np.abs(error).min() < 1 < np.abs(error).max()
    assert value == pytest.approx(np.mean(slope * (error - slope / 2)), rel=1e-5)
    at_head = (np.eye(3)[action] * slope[:, None] / 40) @ mix.T
    at_hidden = at_head @ weights["head.weight"].T * (hidden > 0)
    expected = (x.T @ at_hidden, at_hidden.sum(axis=0), hidden.T @ at_head, at_head.sum(axis=0))
    for name, each in zip(NAMES, expected, strict=True):
        np.testing.assert_allclose(gradient[name], each, atol=1e-5)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("optimiser", ["adam", "rmsprop", "sgd"])
def test_optimisers(optimiser, fused):
    def loss(weights, _, centre):
        return 0.5 * jnp.sum((weights["w"] - centre) ** 2), (jnp.zeros(()), jnp.zeros(1))

    momentum = 0.5 * (optimiser == "sgd")
    centres = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    settings = Hyperparameters(
        optimiser=optimiser, optimiser_epsilon=0.01, clip_gradient=1.5, momentum=momentum
    )
    descent = XLAOptimiser(gradient_of(loss), {"w": np.zeros(3, np.float32)}, settings, fused)
    descent.descend(None, centres, 0.1)

    w, first, second = np.zeros((3, 3))
    for t, centre in enumerate(centres, 1):
        g = (w - centre) * min(1, 1.5 / np.linalg.norm(w - centre))
        if optimiser == "adam":
            first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
            w = w - 0.1 * first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 0.01)
        elif optimiser == "rmsprop":
            first, second = 0.95 * first + 0.05 * g, 0.95 * second + 0.05 * g**2
            w = w - 0.1 * g / np.sqrt(second - first**2 + 0.01)
        else:
            first = momentum * first + g
            w = w - 0.1 * first
    np.testing.assert_allclose(descent.weights["w"], w, atol=1e-4)


@pytest.mark.parametrize("every", [1, 2, 4])
def test_a_trace_decays_by_the_previous_steps_discount(every):
    # One state after another, and a reward only at the end, which reaches each through the discounts since.
    network = QNetwork(MLP(hidden=()), NetworkInputs(spaces.Box(0, 1, (4,))), 1, False, 0)
    network.initial = jax.tree.map(np.zeros_like, network.initial)
    hp = Hyperparameters.of(TD(lam=0.5, trace="accumulating", optimiser="sgd", alpha=1, every=every))
    learner, states, no = (
        RolloutLearner(hp, network, 0.9, 0),
        np.eye(5, 4, dtype=np.float32),
        np.zeros(1, bool),
    )
    for t, discount in enumerate([0.8, 0.2, 0.6, 0.0]):
        step = np.zeros(1, int), np.array([t == 3], float), np.array([discount]), ~no[None], no, no
        learner.observe(
            Batch({"vector": states[[t]]}, *step, None, 1, np.ones(1), next_state={"vector": states[[t + 1]]})
        )
        if due := learner.prepare(t + 1):
            learner.learn(due, t + 1, np.zeros(1, int))
        saved, learner = learner.save(), RolloutLearner(hp, network, 0.9, 0)
        learner.restore(saved)
    expected = [0.4 * 0.1 * 0.3, 0.1 * 0.3, 0.3, 1]
    np.testing.assert_allclose(learner.optimiser.weights["head.weight"].ravel(), expected, rtol=1e-5)


def test_the_target_network_changes_only_on_schedule():
    learner = trainer(Cut, {"target": 40, "warmup": 0, "every": 4, "updates": 1})
    target = learner.weights()
    for steps in range(4, 200, 4):
        learner.advance(steps, FOR_EVER)
        online = learner.weights()
        learner.advance(steps + 4, FOR_EVER)
        assert not np.array_equal(learner.weights()["head.bias"], online["head.bias"])
        target = online if steps % 40 == 0 else target
        np.testing.assert_equal(under("learner/target", learner.checkpoint().arrays), target)


@pytest.mark.parametrize(("envs", "every"), [(1, 1), (4, 6), (4, 2)])
def test_without_replay_each_transition_is_learned_once_in_order(envs, every, monkeypatch):
    read, numbers = dqn.ReplayBuffer.read, []
    monkeypatch.setattr(
        dqn.ReplayBuffer, "read", lambda self, some, *rest: numbers.extend(some[0]) or read(self, some, *rest)
    )
    method = {"replay": 0, "target": 0, "warmup": 0, "n": 1, "envs": envs, "every": every, "updates": 1}
    trainer(Cut, method).advance(48 + envs, FOR_EVER)
    assert numbers == list(range(48))
