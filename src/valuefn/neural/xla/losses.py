"""How errors become gradients: by the forward view, or by the backward view with eligibility traces."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from valuefn.core.arrays import Arrays
from valuefn.errors import InputError
from valuefn.methods.parts.backups import Steps, select
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import FIRST
from valuefn.neural.layers import Params
from valuefn.neural.network import QNetwork
from valuefn.neural.returns import bootstrap
from valuefn.neural.xla.device import jit, on_cpu
from valuefn.neural.xla.optimiser import Report, XLAOptimiser, gradient_of


def forward_view(q: QNetwork, hp: Hyperparameters, weights: Params, target: Params, batch: Batch) -> Report:
    """The loss whose gradient step is w += αρ(G − q)∇q. With no next states, the rewards are G.

    In the residual gradient, G is r + γ'v', and the gradient flows through v' too.
    """
    if hp.residual:
        targets = batch.reward + batch.discount * bootstrap(hp.bootstrap, q(weights, batch.next_state), batch)
    else:
        targets = backup(q, hp, weights, target, batch) if batch.next_state else batch.reward
    outputs = q.outputs_for(weights, batch.state | {FIRST: batch.first}, batch.action)
    return _report(hp, outputs, targets, batch.weight)


def backup(q: QNetwork, hp: Hyperparameters, weights: Params, target: Params, batch: Batch) -> Array:
    """The targets of a batch, by return and step."""

    def look(name: str) -> Any:
        network = target if target and "target" in name else weights
        return q.returns(network, batch.next_state if name.startswith("next") else batch.state)

    return _backup(hp, batch, cache(look))


def targets_ahead(q: QNetwork, hp: Hyperparameters, target: Params, batches: Batch) -> Batch:
    """A round's batches with all their targets found at once, where those do not depend on the updates."""
    found = jax.lax.map(partial(backup, q, hp, target, target), batches, batch_size=16)
    return Batch(batches.state, batches.action, found, weight=batches.weight)


def objective(q: QNetwork, hp: Hyperparameters, last: Arrays, batch: Batch) -> tuple[Array, Array, Array]:
    """`forward_view` from the last layer on, and its slopes there: the `Objective` of compiled layers."""

    def look(name: str) -> Array:
        return hp.head.returns(q.outputs_of(last[name]))

    def report(own: Any) -> Report:
        targets = batch.reward if batch.discount is None else _backup(hp, batch, look)
        return _report(hp, select(q.outputs_of(own), batch.action), targets, batch.weight)

    (loss, (largest, errors)), slopes = jax.value_and_grad(report, has_aux=True)(last["q"])
    return slopes, jnp.stack([loss, largest]), errors


def values_read(q: QNetwork, hp: Hyperparameters) -> set[str]:
    """Which of the four values of `Steps` the backup looks at."""
    read, numbers, allowed = set[str](), np.zeros(2, np.float32), np.ones((2, q.actions), bool)

    def look(name: str) -> Array:
        read.add(name)
        return hp.head.returns(jnp.zeros((hp.head.size, *allowed.shape)))

    batch = Batch({}, np.zeros(2, np.int32), numbers, numbers, allowed, allowed_now=allowed)
    if (shape := jax.eval_shape(partial(_backup, hp, look=look), batch).shape)[1:] != (2,):
        raise InputError(f"For 2 steps, the backup should give the shape (returns, 2), and gives {shape}.")
    return read


def _backup(hp: Hyperparameters, batch: Batch, look: Callable[[str], Array]) -> Array:
    masks = batch.allowed_now, True if batch.allowed is None else batch.allowed
    steps = Steps(batch.action, batch.reward, batch.discount, *masks, hp.head, hp.double, look)
    return jax.lax.stop_gradient(jnp.atleast_2d(hp.backup(steps)))


def _report(hp: Hyperparameters, outputs: Any, targets: Any, weights: Any) -> Report:
    targets, values = jnp.atleast_2d(targets), hp.head.returns(outputs).mean(axis=0)
    losses, errors = hp.head.losses(hp.loss, outputs, targets), jnp.abs(targets.mean(axis=0) - values)
    return (losses if weights is None else weights * losses).mean(), (jnp.abs(values).max(), errors)


def backward_view(
    q: QNetwork, hp: Hyperparameters, weights: Params, z: Params, fixed: tuple[float, float], batch: Batch
) -> tuple[Params, Params, Report]:
    """The `Gradient` of z = ρ(γλz + i∇q) and w += αδz, with a trace for each row of the batch.

    What is fixed is λ and ε. γ is the previous step's discount, which `carry` must hold as a factor.
    """
    lam, epsilon = fixed

    def value(weights: Params, state: Any, action: Any) -> Array:
        return q.outputs_for(weights, jax.tree.map(lambda x: x[None], state), action[None])[0, 0]

    values, slopes = jax.vmap(jax.value_and_grad(value), (None, 0, 0))(weights, batch.state, batch.action)
    next_value = bootstrap(hp.bootstrap, q(weights, batch.next_state), batch, epsilon)
    target = batch.reward + batch.discount * next_value
    loss, errors = jax.value_and_grad(lambda v: hp.loss(target - v).mean())(values)
    z = {k: (lam * batch.carry * z[k].T + batch.weight * slopes[k].T).T for k in z}
    return (
        {k: jnp.tensordot(errors, z[k], 1) for k in z},
        z,
        (loss, (jnp.abs(values).max(), jnp.abs(target - values))),
    )


def optimiser_for(q: QNetwork, hp: Hyperparameters) -> XLAOptimiser:
    """The optimiser of the view that the method takes."""
    gradient = partial(backward_view, q, hp) if hp.trace else gradient_of(partial(forward_view, q, hp))
    fused, online = not (q.inputs.images and on_cpu()), {"q", "next_q"} & values_read(q, hp)
    ahead = hp.target and not online and hp.updates > 1 and fused
    return XLAOptimiser(gradient, q.initial, hp, fused, jit(partial(targets_ahead, q, hp)) if ahead else None)
