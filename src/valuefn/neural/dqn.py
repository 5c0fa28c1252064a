"""DQN (Mnih et al., 2015), with double Q-learning and n-step returns."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from valuefn.core import seeds
from valuefn.core.arrays import Arrays, Bools, Ints
from valuefn.core.bundle import nest, under
from valuefn.envs.vector import Step
from valuefn.neural.descent import Descent, copy, penalty
from valuefn.neural.function import Function, Weights, to_host
from valuefn.neural.methods import DQN
from valuefn.neural.replay import Replay, Transitions
from valuefn.neural.returns import of


def targets(q: Function, method: DQN, weights: Weights, target: Weights | None, batch: Transitions) -> Array:
    """r + γ' q⁻(s', argmax q(s')). A batch without next states holds that as its reward already."""
    if not batch.after:
        return batch.reward
    next_values = q(target or weights, batch.after)
    choosing = q(weights, batch.after) if method.double and target else next_values
    best = jnp.where(batch.allowed, choosing, -jnp.inf).argmax(axis=1)
    return jax.lax.stop_gradient(batch.reward + batch.discount * of(next_values, best))


def loss(
    q: Function, method: DQN, weights: Weights, target: Weights | None, batch: Transitions
) -> tuple[Array, Array]:
    """The mean loss between q(s, a) and its target, and the largest value in the batch."""
    returns = targets(q, method, weights, target, batch)
    values = q.taken(weights, batch.before, batch.action)
    return penalty(method.loss, values, returns).mean(), jnp.abs(values).max()


def settled(q: Function, method: DQN, target: Weights, batches: Transitions) -> Transitions:
    """A round's batches with all their targets found at once, where those do not depend on the updates."""
    returns = jax.lax.map(partial(targets, q, method, target, target), batches, batch_size=16)
    return batches._replace(reward=returns, after={})


class Learner:
    """The replay memory, the target network, and when each is used."""

    def __init__(self, method: Any, function: Function, seed: int) -> None:
        self._method, self._lanes = method, method.envs
        self._lag = round(method.n.largest) - 1
        capacity = method.replay or method.every + (self._lag + 1) * self._lanes
        self.replay = Replay(function.inputs, function.outputs, self._lanes, capacity)
        self.descent = Descent(
            partial(loss, function, method), function.initial, method, fused=not function.inputs.pictures
        )
        self.target: Weights | None = copy(function.initial) if method.target else None
        self.random = seeds.generator(seed, "replay")
        self._period = 0
        ahead = method.target and not method.double and method.updates > 1 and not function.inputs.pictures
        self._settle = jax.jit(partial(settled, function, method)) if ahead else lambda _, batches: batches

    def observe(self, step: Transitions, explored: Bools, outcome: Step) -> None:
        self.replay.add(step, explored, outcome.ended)

    def cut(self, lanes: Bools) -> None:
        self.replay.cut(lanes)

    def prepare(self, steps: int) -> Transitions | None:
        """The batches that have fallen due with the lanes' latest step, if any."""
        method = self._method
        rounds = steps // method.every - (steps - self._lanes) // method.every
        if not rounds or steps <= method.warmup:
            return None
        if method.replay:
            numbers = self.replay.draw(self.random, (rounds * method.updates, method.batch))
        else:
            previous = (steps - self._lanes) // method.every * method.every
            fresh = steps + previous // -self._lanes * self._lanes
            numbers = np.tile(self.replay.latest(fresh, self._lag).clip(0), (method.updates, 1))
        return self.replay.read(numbers, round(method.n.at(steps)), method.greedy_returns)

    def learn(self, batches: Transitions, steps: int, actions: Ints) -> None:
        # The weights change only here, so a copy that fell due since the last round can wait until now.
        if self.target and steps // self._method.target > self._period:
            self.target, self._period = copy(self.descent.weights), steps // self._method.target
        self.descent.descend(self.target, self._settle(self.target, batches), self._method.alpha.at(steps))

    def save(self) -> Arrays:
        parts = nest(
            descent=self.descent.save(), target=to_host(self.target or {}), replay=self.replay.save()
        )
        return {**parts, "period": np.array(self._period)}

    def restore(self, saved: Arrays) -> None:
        self.descent.restore(under("descent", saved))
        self.replay.restore(under("replay", saved))
        self.target, self._period = copy(under("target", saved)) or None, int(saved["period"])
