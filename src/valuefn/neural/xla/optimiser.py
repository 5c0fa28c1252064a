"""Gradient descent on JAX, with a round of updates fused into one compiled call."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from valuefn.core.bundle import Bundle
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params
from valuefn.neural.network import to_host
from valuefn.neural.xla.device import jit, to_device
from valuefn.neural.xla.xla_internals import keep_scratch_memory

Report = tuple[Array, tuple[Array, Array]]
"""The loss, the largest value predicted, and the size of each step's error."""
Loss = Callable[[Params, Any, Any], Report]
"""A function of the weights, whatever is held fixed, and a batch."""
Gradient = Callable[[Params, Params, Any, Any], tuple[Params, Params, Report]]
"""From the weights, any traces, what is fixed and a batch, to a gradient, the new traces and a report."""


_towards = jax.jit(optax.incremental_update)


def gradient_of(loss: Loss) -> Gradient:
    def gradient(weights: Params, traces: Params, fixed: Any, batch: Any) -> Any:
        report, slope = jax.value_and_grad(loss, has_aux=True)(weights, fixed, batch)
        return slope, traces, report

    return gradient


class XLAOptimiser:
    """An `Optimiser` of any network. `descend` returns at once, and reading the weights waits for it.

    Unless `fused`, each update is a call of its own: XLA's CPU convolutions are ten times slower in a loop.
    With `hp.trace`, each row of a batch keeps a trace.
    """

    def __init__(
        self,
        gradient: Gradient,
        weights: Params,
        hp: Hyperparameters,
        fused: bool,
        prepare: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        """`prepare` changes a round's batches beforehand, given what is fixed."""
        self._gradient, self._direction, self._prepare = gradient, _direction(hp), prepare
        self._fused, self._traces = fused, hp.batch if hp.trace else 0
        if not fused:
            keep_scratch_memory()
        self._round = jit(self._updates if fused else self._update, donate_argnums=0)
        self.begin(weights)

    def begin(self, weights: Params) -> None:
        shapes = jax.eval_shape(self._direction.init, weights)
        moments = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)
        traces = {k: np.zeros((self._traces, *w.shape), w.dtype) for k, w in weights.items() if self._traces}
        self.weights, self._state = to_device((dict(weights), (moments, traces)))
        self._latest: Any = np.zeros(2)

    def descend(self, fixed: Any, batches: Any, alpha: float) -> None:
        batches = self._prepare(fixed, batches) if self._prepare else batches
        count = len(jax.tree.leaves(batches)[0])
        calls = [batches] if self._fused else [jax.tree.map(itemgetter(i), batches) for i in range(count)]
        self._errors = []
        for some in calls:
            carried, (self._latest, errors) = self._round((self.weights, self._state), fixed, some, alpha)
            self.weights, self._state = carried
            self._errors.append(errors)

    def hold(self, weights: Params) -> Params:
        return to_device(dict(weights))

    def followed(self, target: Params, share: float) -> Params:
        return _towards(self.weights, target, share)

    def errors(self) -> Any:
        return np.vstack(self._errors)

    def latest(self) -> tuple[float, float]:
        loss, largest = np.asarray(self._latest).tolist()
        return loss, largest

    def save(self) -> Bundle:
        """The moments are numbered in Optax's order, and followed by any traces."""
        moments = {str(i): moment for i, moment in enumerate(jax.tree.leaves(self._state))}
        own = Bundle({}, {"latest": np.array(self._latest)})
        return own.joined(weights=Bundle({}, to_host(self.weights)), moments=Bundle({}, to_host(moments)))

    def restore(self, saved: Bundle) -> None:
        moments, self._latest = saved.part("moments").arrays, saved.arrays["latest"]
        ordered = [moments[str(i)] for i in range(len(moments))]
        state = jax.tree.unflatten(jax.tree.structure(self._state), ordered)
        self.weights, self._state = to_device((saved.part("weights").arrays, state))

    def _update(self, carried: Any, fixed: Any, batch: Any, alpha: float) -> Any:
        weights, (moments, traces) = carried
        gradient, traces, (loss, (largest, errors)) = self._gradient(weights, traces, fixed, batch)
        uphill, moments = self._direction.update(gradient, moments, weights)
        moved = {k: w - alpha * uphill[k] for k, w in weights.items()}
        return (moved, (moments, traces)), (jnp.stack([loss, largest]), errors)

    def _updates(self, carried: Any, fixed: Any, batches: Any, alpha: float) -> Any:
        carried, (reports, errors) = jax.lax.scan(
            lambda c, x: self._update(c, fixed, x, alpha), carried, batches
        )
        losses, largest = reports.T
        return carried, (jnp.stack([losses.mean(), largest.max()]), errors)


def _direction(hp: Hyperparameters) -> optax.GradientTransformation:
    """From gradients to a step uphill. The step size is applied apart, since it follows a schedule."""
    scaling = {
        "adam": optax.scale_by_adam(eps=hp.optimiser_epsilon),
        "rmsprop": optax.scale_by_stddev(decay=0.95, eps=hp.optimiser_epsilon),
        "sgd": optax.identity(),
    }
    return optax.chain(
        optax.clip_by_global_norm(hp.clip_gradient) if hp.clip_gradient else optax.identity(),
        scaling[hp.optimiser],
        optax.trace(hp.momentum) if hp.momentum else optax.identity(),
        optax.add_decayed_weights(hp.weight_decay) if hp.weight_decay else optax.identity(),
    )
