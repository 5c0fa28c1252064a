"""Policies as the scorer plays them: each chooses for several copies of an arena at once."""

from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.seeds import derive, generator
from valuefn.envs.acting import Actor
from valuefn.envs.protocol import kept
from valuefn.features.memory import agent_states
from valuefn.models.env_model import EnvModel
from valuefn.scoring.arenas import Arena, PythonArena


class Policy:
    quick = True
    """Whether a choice costs about as much as a compiled step."""

    def begin(self, seed: int, first: int, count: int) -> None:
        """The episodes numbered from `first` begin, in `count` copies."""
        self.rng = generator(derive(seed, first), "actions")

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Any:
        """The actions of these copies, whose last actions earned `rewards`."""
        raise NotImplementedError


def any_allowed(masks: Bools, rng: np.random.Generator) -> Ints:
    """For each row, one of its allowed actions."""
    return (masks * (1 + rng.random(masks.shape))).argmax(axis=1)


class Uniform(Policy):
    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Ints:
        return any_allowed(arena.masks[rows], self.rng)


class Constant(Policy):
    """Always the action at this position or, where that is forbidden, the nearest that is allowed."""

    def __init__(self, position: int) -> None:
        self.position = position

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Ints:
        if arena.masks[rows, self.position].all():
            return np.full(len(rows), self.position)
        distances = np.abs(np.arange(arena.masks.shape[1]) - self.position)
        return np.where(arena.masks[rows], distances, np.inf).argmin(axis=1)


class Greedy(Policy):
    """What a model's `act` does, with a random action as often as its evaluations take one."""

    def __init__(self, model: EnvModel) -> None:
        self._model = model
        self._epsilon = max(model.epsilon, model.eval_epsilon)
        self.quick = model.acting.is_compiled and not model.remembers

    def begin(self, seed: int, first: int, count: int) -> None:
        super().begin(seed, first, count)
        model = self._model
        self._step = model.acting.stepper(count)
        self._memories = [model.new_memory() for _ in range(count)] if model.has_memory else []
        self._previous = np.full(count, -1)

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Ints:
        states, masks = arena.observations[rows], arena.masks[rows]
        if self._memories:
            states = np.vstack(
                [
                    agent_states(
                        self._memories[k], states[[j]].astype(float), self._previous[[k]], rewards[[j]]
                    )
                    for j, k in enumerate(rows.tolist())
                ]
            )
        preferences = self._step(states, rows)
        actions = (preferences if masks.all() else np.where(masks, preferences, -np.inf)).argmax(axis=1)
        if self._epsilon:
            actions = np.where(
                self.rng.random(len(rows)) < self._epsilon, any_allowed(masks, self.rng), actions
            )
        self._previous[rows] = actions
        return actions


class Acting(Policy):
    """Anything that an `Actor` follows. It may remember, so it plays one episode at a time, in Python."""

    quick = False

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def begin(self, seed: int, first: int, count: int) -> None:
        super().begin(seed, first, count)
        self._actor.reset()

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> list[Any]:
        assert isinstance(arena, PythonArena)
        observation, mask = map(kept, arena.envs[0].shown)
        return [kept(self._actor.choose(observation, mask, float(rewards[0]), self.rng)[0])]
