"""The backward view: z = ρ(γλz + i∇v), and then w += αδz. Each lane has a trace of its own."""

from typing import Any

import jax
import jax.numpy as jnp

from valuefn.core.bundle import under
from valuefn.neural.descent import Descent, penalty
from valuefn.neural.function import Function, Weights
from valuefn.neural.returns import worth


class Tracing(Descent):
    """A batch is one step of every lane, and what is held fixed is γλ and ε."""

    def __init__(self, method: Any, function: Function, lanes: int) -> None:
        self._method, self._function, self._lanes = method, function, lanes
        super().__init__(self._value, function.initial, method, fused=not function.inputs.pictures)

    def _value(self, weights: Weights, state: Any, action: Any) -> Any:
        return self._function.taken(weights, jax.tree.map(lambda x: x[None], state), action[None])[0]

    def _start(self, weights: Weights) -> Any:
        return super()._start(weights), {k: jnp.zeros((self._lanes, *w.shape)) for k, w in weights.items()}

    def _update(self, weights: Weights, moments: Any, fixed: Any, batch: Any, alpha: float) -> Any:
        (moments, traces), (fading, epsilon), kind = moments, fixed, self._method.loss
        each_lane = jax.vmap(jax.value_and_grad(self._value), in_axes=(None, 0, 0))
        values, slopes = each_lane(weights, under("before", batch), batch["action"])
        after = self._function(weights, under("after", batch))
        after = worth(self._method, after, batch, epsilon)
        target = batch["reward"] + batch["discount"] * after
        loss, errors = jax.value_and_grad(lambda v: penalty(kind, v, target).sum() / self._lanes)(values)

        def mark(z: Any, slope: Any) -> Any:
            return (fading * batch["carry"] * z.T + batch["weight"] * slope.T).T

        traces = jax.tree.map(mark, traces, slopes)
        gradient = jax.tree.map(lambda z: jnp.tensordot(errors, z, 1), traces)
        weights, moments = self._move(weights, moments, gradient, alpha)
        return weights, (moments, traces), jnp.stack([loss, jnp.abs(values).max()])
