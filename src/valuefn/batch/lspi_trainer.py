"""LSPI under `train`: play ε-greedily, keep every transition, and now and then solve for all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import Ridge
from valuefn.batch.methods import LSPI
from valuefn.batch.pessimism import Pessimism
from valuefn.batch.policy_iteration import improve, lspi_rounds
from valuefn.core.arrays import Array, Arrays, Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.returns import NEARLY_ONE
from valuefn.core.schedules import Schedule, as_schedule, following
from valuefn.core.seeds import derive
from valuefn.core.transitions import States, Transitions
from valuefn.envs.acting import Actor, Transition, episode
from valuefn.envs.budget import affordable
from valuefn.envs.source import Source
from valuefn.envs.world import StepResult, discount_of
from valuefn.errors import Diverged, InputError
from valuefn.features.actions import Actions
from valuefn.features.base import FeatureMap
from valuefn.features.bumps import RBF
from valuefn.features.columns.basis import Basis
from valuefn.features.columns.state_action import StateAction
from valuefn.features.inputs import count_states
from valuefn.features.masks import seen_masks
from valuefn.features.memory import Memory
from valuefn.features.spaces import axes_of, flattener
from valuefn.features.table import Table
from valuefn.methods.plan import Plan
from valuefn.methods.training import Totals
from valuefn.models.env_model import EnvModel
from valuefn.online import assembly, defaults
from valuefn.online.design import Design
from valuefn.online.experience import Experience
from valuefn.online.predictor import fitted_weights, linear_model
from valuefn.online.weights import Frozen

_STEPS, _EVALUATIONS = 20_000, 10
_SCORED = 2000
"""The steps of random play that find the inputs' ranges."""
_LONGEST = 1000
"""Where an episode with no time limit is cut."""
_GROWTH = 1.25
"""The acting weights are solved for again at the end of an episode, once the steps have grown so much."""
_MOST_ENTRIES = 100_000_000


@dataclass(frozen=True)
class _Mapped(Basis):
    map: FeatureMap

    @property
    def size(self) -> int:
        return self.map.size

    def matrix(self, states: Floats) -> sparse.csr_array:
        return sparse.csr_array(self.map.rows(states), shape=(len(states), self.size))


class LSPITrainer:
    def __init__(self, plan: Plan, source: Source, stored: Bundle | None) -> None:
        method = plan.method
        assert isinstance(method, LSPI)
        if plan.memory or plan.twin or plan.policy is not None or plan.behaviour is not None:
            raise InputError("lspi finds its own policy, with no --memory and no twin. Leave those out.")
        self.source, self.actions = source, Actions(source.action_space, plan.candidates)
        self._flatten, self._limit = flattener(source.observation_space), source.limit or _LONGEST
        self._probe_steps = min(_SCORED, affordable(plan.steps))
        self._env = Experience(plan.replace(twin=False), source, control=True).env()
        axes = axes_of(source.observation_space)
        if not count_states(axes):
            action_in = plan.form == "action-in" or self.actions.continuous
            inputs = len(axes) + len(self.actions.axes) * action_in
            centres = max(2, min(int(100.1 ** (1 / inputs)), 7))
            plan = plan.fill(features=RBF(centres=(centres,), width=(1.0,)))
        if stored and "design" in stored.data:
            design = Design.open(stored.part("design"), plan.features)
        else:
            space = source.observation_space
            design = assembly.make_design(plan, space, self.actions, True, source.mdp, self._explore)
        self.design = design
        self._tabular = isinstance(design.features, Table) and design.form == "action-out"
        ridge = 0.0 if self._tabular else 0.001
        method = method.fill(ridge=ridge, iterations=20, epsilon=following(Schedule(1, 0.1, _STEPS), _STEPS))
        self.method = method.spanning(plan.steps or _STEPS)
        self.plan = plan.replace(method=self.method, features=design.features).fill(
            form=design.form,
            candidates=self.actions.candidates,
            gamma=defaults.GAMMA if source.gamma is None else source.gamma,
            steps=None if plan.episodes else _STEPS,
            eval_every=_STEPS // _EVALUATIONS,
            twin=False,
        )
        entries_a_step = design.map.most_active * len(self.actions) // design.outputs + len(self.actions)
        self._most = _MOST_ENTRIES // entries_a_step
        self._check_room(self.plan.steps or 0)
        pair = ("states", float, (2, len(design.axes))), ("masks", bool, (2, len(self.actions)))
        result = ("reward", float), ("duration", float), ("terminated", bool)
        self._room = np.zeros(1024, [("action", int), *result, *pair])
        """A record for each step, stored under these names. `states` and `masks` are before and after it."""
        self._count, self._ended, self._solved_at = 0, Totals(), 0
        """`_ended` has the totals at the end of the last whole episode."""
        self._acting = self._last = np.zeros(design.size)
        self._last_at = 0
        self._diverged: str | None = None
        self._playing: Iterator[None] | None = None

    def _check_room(self, steps: int) -> None:
        if steps > self._most:
            raise InputError(
                f"With these features lspi has room for {self._most:,} steps. Use fewer, or sarsa."
            )

    def _explore(self, _: Memory) -> Floats:
        actor, seen = Actor(None, self.source.observation_space, self.actions), list[Any]()
        while len(seen) < self._probe_steps:
            limit = min(self._limit, self._probe_steps)
            seen += [step.next_observation for step in episode(self._env, actor, len(seen), limit)]
        return self._flatten(seen)

    def totals(self) -> Totals:
        ended = self._ended
        earned = ended.total_return + float(self._steps["reward"][ended.steps :].sum())
        time = ended.total_time + float(self._steps["duration"][ended.steps :].sum())
        return replace(
            ended, steps=self._count, diverged=self._diverged, total_reward=earned, total_time=time
        )

    def advance(self, steps: int, episodes: int) -> None:
        while self._count < steps and self._ended.episodes < episodes and not self._diverged:
            self._check_room(self._count + 1)
            self._playing = self._playing or self._play()
            next(self._playing)

    def _play(self) -> Iterator[None]:
        """Yields after each step. An unfinished episode is played again from its seed."""
        reached, self._count = self._count, self._ended.steps
        while True:
            ended, player = self._ended, linear_model(self.design, Frozen(self._acting))
            epsilon = as_schedule(self.method.epsilon).at(ended.steps) if self._solved_at else 1.0
            actor, earned = Actor(player, self.source.observation_space, self.actions, epsilon), 0.0
            seed = derive(self.plan.seed, "episodes", ended.episodes)
            for step in episode(self._env, actor, seed, self._limit):
                self._keep(step)
                earned, steps = earned + step.result.reward, self._count
                if step.result.ended:
                    self._ended = Totals(
                        steps=steps,
                        episodes=ended.episodes + 1,
                        total_return=ended.total_return + earned,
                        total_length=steps,
                        total_time=self.totals().total_time,
                    )
                    if steps >= _GROWTH * self._solved_at + 200:
                        self._acting, self._solved_at = self.weights()["weights"], steps
                if steps > reached:
                    yield

    def weights(self) -> Arrays:
        """The weights that LSPI finds from all the steps so far."""
        if self._last_at != self._count:
            try:
                self._last, self._last_at = self._solve(), self._count
            except Diverged as error:
                self._diverged = str(error).replace("--ridge", "lspi:ridge")
        return {"weights": self._last}

    @property
    def _steps(self) -> Array:
        return self._room[: self._count]

    def _keep(self, step: Transition) -> None:
        if self._count == len(self._room):
            self._room = np.resize(self._room, 2 * self._count + 1)
        states = self._flatten([step.observation, step.next_observation])
        mask = self.actions.allowed(step.mask)
        reward, duration, _, terminated, _ = step.result
        masks = mask, np.zeros_like(mask) if terminated else self.actions.allowed(step.next_mask)
        self._room[self._count] = self.actions.index(step.action), reward, duration, terminated, states, masks
        self._count += 1

    def _visits(self) -> tuple[Floats, Bools]:
        """Each step's state and then its next state, and their masks."""
        states, masks = self._steps["states"], self._steps["masks"]
        return states.reshape(-1, states.shape[2]), masks.reshape(-1, masks.shape[2])

    def _solve(self) -> Floats:
        design, count, kept, (pairs, masks) = self.design, self._count, self._steps, self._visits()
        states, numbers = np.unique(pairs, axis=0, return_inverse=True)
        state, next_state = numbers.reshape(-1, 2).T
        allowed = np.zeros((len(states), len(self.actions)), bool)
        np.logical_or.at(allowed, numbers.ravel(), masks)
        barred = np.where(allowed | ~allowed.any(axis=1, keepdims=True), 0.0, np.inf)
        results = StepResult(kept["reward"], kept["duration"], 1.0, kept["terminated"], False)
        discount = np.minimum(discount_of(results, self.plan.gamma or 0.0), NEARLY_ONE)
        steps = state, next_state, kept["reward"].copy(), discount, np.ones(count, bool), np.array([0, count])
        data = Transitions(States((), list(states.T)), *steps, kept["action"].copy(), len(self.actions))
        basis = _Mapped(design.map)
        coordinates = self.actions.coordinates if design.form == "action-in" else None
        features = StateAction(basis, data.actions, coordinates)
        lstdq = EmpiricalMDP(data) if self._tabular else Ridge(data, features, self.method.ridge or 0.0)
        fitted = improve(lstdq, lspi_rounds(lstdq, self.method.iterations or 1), Pessimism(), barred).fitted
        weights = basis.matrix(states).T @ fitted if self._tabular else fitted.reshape(design.outputs, -1).T
        return np.ravel(weights)

    @contextmanager
    def lending(self, most: int) -> Iterator[None]:
        self._playing = None
        yield

    def fitted(self, states: Floats, values: Floats) -> Arrays:
        return {"weights": fitted_weights(self.design, states, values)}

    def start_from(self, model: Any, examples: Any) -> None:
        raise InputError("lspi solves for its weights afresh each time, so it takes no --init.")

    def measures(self) -> dict[str, float]:
        return {}

    def model(self, best: Arrays | None) -> EnvModel:
        last, masks = Frozen(self.weights()["weights"]), seen_masks(self.design.observed, len(self.actions))
        masks.note_each(*self._visits())
        return linear_model(self.design, last, best["weights"] if best else None, masks.kept())

    def checkpoint(self) -> Bundle:
        steps = {name: self._steps[name] for name in self._room.dtype.names or ()}
        data = {"ended": self._ended.to_json(), "solved_at": self._solved_at}
        return Bundle(data, steps | {"acting": self._acting}).joined(design=self.design.bundle())

    def restore(self, checkpoint: Bundle) -> None:
        data, arrays = checkpoint.data, checkpoint.arrays
        if arrays["acting"].shape != self._acting.shape:
            raise InputError("The checkpoint belongs to other settings, or the problem has changed since.")
        self._count, self._acting = len(arrays["action"]), arrays["acting"]
        self._ended, self._solved_at = Totals.from_json(data["ended"]), data["solved_at"]
        self._room = np.zeros(self._count, self._room.dtype)
        for name in self._room.dtype.names or ():
            self._room[name] = arrays[name]

    def close(self) -> None:
        self.source.release(self._env)
