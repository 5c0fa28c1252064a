"""How errors become gradients: by the forward view, or by the backward view with eligibility traces."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import FIRST
from valuefn.neural.layers import Params
from valuefn.neural.network import QNetwork
from valuefn.neural.returns import bootstrap
from valuefn.neural.xla.optimiser import Report, XLAOptimiser, gradient_of


def penalty(kind: str, values: Any, targets: Any) -> Array:
    """Each value's loss. Squares lead to the targets' mean, and absolute errors to their median."""
    if kind == "absolute":
        return jnp.abs(values - targets)
    return (optax.huber_loss if kind == "huber" else optax.l2_loss)(values, targets)


def forward_view(q: QNetwork, hp: Hyperparameters, weights: Params, batch: Batch) -> Report:
    """The loss whose gradient step is w += αρ(G − q)∇q.

    With next states, G is r + γ'v', and the gradient flows through v' too: that is the residual gradient.
    """
    values, target = q.q_of(weights, batch.state | {FIRST: batch.first}, batch.action), batch.reward
    if batch.next_state:
        target += batch.discount * bootstrap(hp.backup, q(weights, batch.next_state), batch)
    losses = penalty(hp.loss, values, target)
    return (losses if batch.weight is None else batch.weight * losses).mean(), jnp.abs(values).max()


def with_targets(q: QNetwork, hp: Hyperparameters, weights: Params, target: Params, batch: Batch) -> Batch:
    """The batch with r + γ' q⁻(s', argmax q(s')) as its reward. q⁻ is the `target` network, if any."""
    if hp.residual or not batch.next_state:
        return batch
    choosing = q(weights, batch.next_state) if hp.double and target else None
    value = bootstrap("greedy", q(target or weights, batch.next_state), batch, choosing=choosing)
    returns = jax.lax.stop_gradient(batch.reward + batch.discount * value)
    return Batch(batch.state, batch.action, returns, weight=batch.weight)


def loss(q: QNetwork, hp: Hyperparameters, weights: Params, target: Params, batch: Batch) -> Report:
    """The `Loss` of every method in the forward view."""
    return forward_view(q, hp, weights, with_targets(q, hp, weights, target, batch))


def targets_ahead(q: QNetwork, hp: Hyperparameters, target: Params, batches: Batch) -> Batch:
    """A round's batches with all their targets found at once, where those do not depend on the updates."""
    targets = partial(with_targets, q, hp, target, target)
    found = jax.lax.map(lambda batch: targets(batch).reward, batches, batch_size=16)
    return Batch(batches.state, batches.action, found, weight=batches.weight)


def backward_view(
    q: QNetwork, hp: Hyperparameters, weights: Params, z: Params, fixed: tuple[float, float], batch: Batch
) -> tuple[Params, Params, Report]:
    """The `Gradient` of z = ρ(γλz + i∇q) and w += αδz, with a trace for each row of the batch.

    What is fixed is λ and ε. γ is the previous step's discount, which `carry` must hold as a factor.
    """
    lam, epsilon = fixed

    def value(weights: Params, state: Any, action: Any) -> Array:
        return q.q_of(weights, jax.tree.map(lambda x: x[None], state), action[None])[0]

    values, slopes = jax.vmap(jax.value_and_grad(value), (None, 0, 0))(weights, batch.state, batch.action)
    next_value = bootstrap(hp.backup, q(weights, batch.next_state), batch, epsilon)
    target = batch.reward + batch.discount * next_value
    loss, errors = jax.value_and_grad(lambda v: penalty(hp.loss, v, target).mean())(values)
    z = {k: (lam * batch.carry * z[k].T + batch.weight * slopes[k].T).T for k in z}
    return {k: jnp.tensordot(errors, z[k], 1) for k in z}, z, (loss, jnp.abs(values).max())


def optimiser_for(q: QNetwork, hp: Hyperparameters, decay: float = 0.0) -> XLAOptimiser:
    """The optimiser of the view that the method takes."""
    gradient = partial(backward_view, q, hp) if hp.trace else gradient_of(partial(loss, q, hp))
    fused = not q.inputs.images
    ahead = hp.target and not hp.double and hp.updates > 1 and fused
    prepare = jax.jit(partial(targets_ahead, q, hp)) if ahead else None
    return XLAOptimiser(gradient, q.initial, hp, fused, decay, prepare)
