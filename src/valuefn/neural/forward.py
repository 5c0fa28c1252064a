"""The forward view: move each step's value toward its return, w += αρ(G − v)∇v."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from valuefn.core.arrays import Arrays
from valuefn.core.bundle import under
from valuefn.neural.descent import Descent, penalty
from valuefn.neural.function import Function, Weights
from valuefn.neural.layers import FIRST, HIDDEN


def loss(function: Function, kind: str, weights: Weights, _: None, batch: Arrays) -> tuple[Array, Array]:
    """The mean weighted loss, and the largest value.

    With `after`, the target is a reward plus that state's value, through which the gradient flows too.
    """
    values = function.taken(weights, under("before", batch) | {FIRST: batch["first"]}, batch["action"])
    target: Any = batch["target"]
    if after := under("after", batch):
        target += batch["discount"] * function(weights, after)[:, 0]
    return (batch["weight"] * penalty(kind, values, target)).mean(), jnp.abs(values).max()


def regression(method: Any, function: Function) -> Descent:
    fused = not function.inputs.pictures
    return Descent(partial(loss, function, method.loss), function.initial, method, fused)


def deal(steps: Arrays, span: int, batch: int, epochs: int, random: np.random.Generator) -> Arrays:
    """The steps in batches, shuffled anew for each epoch. Each piece of `span` steps stays together."""
    count = len(steps["target"]) // span
    each = min(max(batch // span, 1), count)
    pieces = np.concatenate([random.permutation(count)[: count - count % each] for _ in range(epochs)])
    starts = span * pieces.reshape(-1, each)
    rows = (starts[..., None] + np.arange(span)).reshape(len(starts), -1)
    wanted = ("first", "action", "target", "weight", "discount")
    return {
        name: column[starts if name == f"before/{HIDDEN}" else rows]
        for name, column in steps.items()
        if name in wanted or "/" in name
    }
