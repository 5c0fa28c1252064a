"""Gradient descent on any loss, with a round of updates fused into one compiled call."""

import ctypes
import platform
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from valuefn.core.arrays import Arrays
from valuefn.core.bundle import nest, under
from valuefn.neural.function import Weights, to_host

Loss = Callable[[Weights, Any, Any], tuple[Array, Array]]
"""From the weights, whatever is held fixed and a batch, to the loss and the largest value predicted."""


class Optimiser(Protocol):
    """The settings that choose an optimiser."""

    @property
    def optimiser(self) -> str | None: ...
    @property
    def optimiser_epsilon(self) -> float | None: ...
    @property
    def momentum(self) -> float | None: ...
    @property
    def clip_gradient(self) -> float | None: ...


def direction(settings: Optimiser) -> optax.GradientTransformation:
    """From gradients to a step uphill. The step size is applied apart, since it follows a schedule."""
    epsilon = settings.optimiser_epsilon or 1e-8
    scaling = {
        "adam": optax.scale_by_adam(eps=epsilon),
        "rmsprop": optax.scale_by_stddev(decay=0.95, eps=epsilon),
        "sgd": optax.identity(),
    }
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_gradient) if settings.clip_gradient else optax.identity(),
        scaling[str(settings.optimiser)],
        optax.trace(settings.momentum) if settings.momentum else optax.identity(),
    )


def penalty(kind: str | None, values: Any, targets: Any) -> Array:
    """Each value's loss. Squares lead to the targets' mean, and absolute errors to their median."""
    if kind == "absolute":
        return jnp.abs(values - targets)
    return (optax.huber_loss if kind == "huber" else optax.l2_loss)(values, targets)


class Descent:
    """Weights and their optimiser. `descend` returns at once, and reading the weights waits for it.

    Unless `fused`, each update is a call of its own. XLA's CPU convolutions are ten times slower in a loop.
    """

    def __init__(
        self, loss: Loss, weights: Weights, settings: Optimiser, fused: bool, decay: float = 0.0
    ) -> None:
        """`decay` is the decoupled weight decay of AdamW."""
        self._loss, self._direction, self._fused, self._decay = loss, direction(settings), fused, decay
        if not fused:
            _keep_scratch_memory()
        self._round = jax.jit(self._updates if fused else self._update, donate_argnums=(0, 1))
        self.begin(weights)

    def begin(self, weights: Weights) -> None:
        """Start afresh from these weights."""
        self.weights = copy(weights)
        zeros = jax.eval_shape(self._start, weights)
        self._moments = jax.tree.map(lambda each: jax.device_put(np.zeros(each.shape, each.dtype)), zeros)
        self._latest: Any = np.zeros(2)

    def descend(self, fixed: Any, batches: Any, alpha: float) -> None:
        """One update for each batch along the first axis."""
        count = len(jax.tree.leaves(batches)[0])
        for some in (
            [batches] if self._fused else [jax.tree.map(itemgetter(i), batches) for i in range(count)]
        ):
            self.weights, self._moments, self._latest = self._round(
                self.weights, self._moments, fixed, some, alpha
            )

    def latest(self) -> tuple[float, float]:
        """The mean loss and the largest value in the latest call."""
        loss, largest = np.asarray(self._latest).tolist()
        return loss, largest

    def save(self) -> Arrays:
        moments = {str(i): moment for i, moment in enumerate(jax.tree.leaves(self._moments))}
        return to_host({**nest(weights=self.weights, moments=moments), "latest": self._latest})

    def restore(self, saved: Arrays) -> None:
        self.weights, self._latest = copy(under("weights", saved)), saved["latest"]
        moments = under("moments", saved)
        ordered = [moments[str(i)] for i in range(len(moments))]
        self._moments = copy(jax.tree.unflatten(jax.tree.structure(self._moments), ordered))

    def _start(self, weights: Weights) -> Any:
        """Whatever is carried from one update to the next. It begins as zeros."""
        return self._direction.init(weights)

    def _update(self, weights: Weights, moments: Any, fixed: Any, batch: Any, alpha: float) -> Any:
        report, gradient = jax.value_and_grad(self._loss, has_aux=True)(weights, fixed, batch)
        return *self._move(weights, moments, gradient, alpha), jnp.stack(report)

    def _move(self, weights: Weights, moments: Any, gradient: Weights, alpha: float) -> tuple[Weights, Any]:
        uphill, moments = self._direction.update(gradient, moments)
        if self._decay:
            uphill = jax.tree.map(lambda w, u: u + self._decay * w, weights, uphill)
        return jax.tree.map(lambda w, u: w - alpha * u, weights, uphill), moments

    def _updates(self, weights: Weights, moments: Any, fixed: Any, batches: Any, alpha: float) -> Any:
        def step(carried: Any, batch: Any) -> Any:
            weights, moments, report = self._update(carried[0], carried[1], fixed, batch, alpha)
            return (weights, moments), report

        (weights, moments), reports = jax.lax.scan(step, (weights, moments), batches)
        return weights, moments, jnp.stack([reports[:, 0].mean(), reports[:, 1].max()])


def _keep_scratch_memory() -> None:
    """Ask glibc to keep 64 MB of freed memory at hand.

    XLA allocates its scratch space anew for each call. Faulting it in takes a third of a Nature update.
    """
    if platform.libc_ver()[0] == "glibc":
        top_pad, mmap_threshold = -2, -3
        ctypes.CDLL(None).mallopt(top_pad, 64 << 20)
        for largest_kept in (32 << 20, 60 << 20):  # older versions refuse the second
            ctypes.CDLL(None).mallopt(mmap_threshold, largest_kept)


def copy(arrays: Any) -> Any:
    """Arrays on the device that share no memory with these, since an update overwrites its inputs."""
    return jax.tree.map(lambda array: jax.device_put(np.array(array)), arrays)
