"""The compiled convolutional network, against the same one on JAX."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from valuefn.methods.parts.backups import Munchausen
from valuefn.methods.parts.heads import Quantile
from valuefn.methods.parts.losses import Huber
from valuefn.neural.batches import Batch, shifted
from valuefn.neural.dense.conv_descent import ConvOptimiser
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import CNN
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import optimiser_for
from valuefn.neural.xla import losses
from valuefn.neural.xla.device import on_cpu

ROUND = (3, 9)


def screens(rng, shape, dtype, lit):
    """A still background, with this share of the pixels changed. The first screen has none."""
    shown = rng.random((*ROUND, *shape)) < lit
    shown[0, 0] = False
    return (shown if dtype is bool else np.where(shown, rng.integers(100, size=shown.shape), 87)).astype(
        dtype
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "lit", "spec", "settings"),
    [
        ((4, 44, 52), np.uint8, 0.001, {"size": "light", "hidden": 40, "standardise": True}, {"target": 1}),
        (
            (2, 39, 41),
            np.uint8,
            0.002,
            {"size": "nature", "hidden": (150, 7)},
            {"shift": 4, "double": True, "target": 1},
        ),
        (
            (37, 36, 3),
            np.float32,
            1,
            {"size": "light", "hidden": (), "conv_norm": True, "units": "tanh"},
            {"shift": 2},
        ),
        (
            (10, 9, 7),
            bool,
            0.05,
            {"size": "small", "hidden": 32, "conv_norm": True, "layer_norm": True},
            {"head": Quantile(5), "backup": Munchausen(), "loss": Huber(0.5), "target": 1, "dueling": True},
        ),
        ((10, 9, 4), bool, 0.05, {"size": "small", "hidden": 16, "standardise": True}, {"shift": 1}),
    ],
)
def test_values_and_updates_equal_those_on_jax(shape, dtype, lit, spec, settings):
    if not on_cpu():
        pytest.skip("With a GPU, JAX trains every convolutional network.")
    rng, inputs = np.random.default_rng(0), NetworkInputs(Box(0, 1 if dtype is bool else 255, shape, dtype))
    state, following = ({"image0": screens(rng, shape, dtype, lit)} for _ in range(2))
    if spec.get("standardise"):
        inputs.measure([state["image0"][1]])
    hp = Hyperparameters(optimiser="sgd", weight_decay=0.1, **settings)
    q, other = (
        QNetwork(CNN(precision="float32", **spec), inputs, 3, hp.dueling, seed, head=hp.head)
        for seed in (0, 1)
    )
    first = {"image0": np.concatenate([*state["image0"]] * 3)}
    expected = q.compiled_step(q.initial, first)[0]
    np.testing.assert_allclose(q.in_bulk(q.hold(q.initial), first), expected, atol=1e-5, rtol=1e-4)

    allowed = np.ones((*ROUND, 3), bool)
    steps = rng.integers(3, size=ROUND), *rng.random((2, *ROUND), np.float32), allowed
    batches = Batch(state, *steps, weight=rng.random(ROUND), allowed_now=allowed, next_state=following)
    batches = shifted(batches, hp.shift, rng)
    ours, theirs = optimiser_for(q, hp), losses.optimiser_for(q, hp)
    assert isinstance(ours, ConvOptimiser)
    for each in (ours, theirs):
        each.descend(each.hold(other.initial) if hp.target else {}, batches, 0.01)
    np.testing.assert_allclose(ours.errors(), theirs.errors(), atol=1e-4, rtol=1e-3)
    for name, start in q.initial.items():
        moved = np.asarray(theirs.weights[name]) - start
        np.testing.assert_allclose(
            ours.weights[name] - start, moved, atol=2e-3 * abs(moved).max(), err_msg=name
        )
