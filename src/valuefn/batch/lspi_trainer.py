"""LSPI under `train`: play ε-greedily, keep every transition, and now and then solve for all of them."""

from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ, Ridge
from valuefn.batch.pessimism import Pessimism
from valuefn.batch.policy_iteration import improve, lspi_rounds
from valuefn.core.arrays import Arrays, Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.schedules import Schedule
from valuefn.core.seeds import derive
from valuefn.core.transitions import States, Transitions
from valuefn.envs.acting import Actor, episode
from valuefn.envs.scoring import Scoring
from valuefn.envs.source import Source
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
from valuefn.methods.training import Tally
from valuefn.online import assembly, defaults
from valuefn.online.model import LinearModel

_STEPS, _EVALUATIONS, _SCORED = 20_000, 10, 2000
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
    """A row of experience is: action, reward, terminated, the state, the next state, and the mask of each."""

    def __init__(self, plan: Plan, source: Source) -> None:
        if plan.memory or plan.twin or plan.policy is not None or plan.behaviour is not None:
            raise InputError("lspi finds its own policy, with no --memory and no twin. Leave those out.")
        self.source, self.actions = source, Actions(source.action_space, plan.candidates)
        self._flatten, self._limit = flattener(source.observation_space), source.limit or _LONGEST
        self._env, axes = source.open(), axes_of(source.observation_space)
        if not count_states(axes):
            inputs = len(axes) + len(self.actions.axes) * (
                plan.form == "action-in" or self.actions.continuous
            )
            plan = plan.fill(
                features=RBF(centres=(max(2, min(int(100.1 ** (1 / inputs)), 7)),), width=(1.0,))
            )
        self.design = design = assembly.make_design(
            plan, source.observation_space, self.actions, True, source.mdp, self._explore
        )
        self._tabular = isinstance(design.features, Table) and design.form == "action-out"
        self.method: Any = plan.method and plan.method.fill(
            ridge=0.0 if self._tabular else 0.001, iterations=20, epsilon=Schedule(1, 0.1, _STEPS)
        )
        self.plan = plan.replace(method=self.method, features=design.features).fill(
            form=design.form,
            candidates=self.actions.candidates,
            gamma=defaults.GAMMA if source.gamma is None else source.gamma,
            steps=None if plan.episodes else _STEPS,
            eval_every=_STEPS // _EVALUATIONS,
            twin=False,
        )
        self._most = _MOST_ENTRIES // (
            design.map.most_active * len(self.actions) // design.outputs + len(self.actions)
        )
        self._check_room(self.plan.steps or 0)
        self._rows, self._ended, self._solved_at = list[Floats](), Tally(), 0
        """`_ended` has the totals at the end of the last whole episode."""
        self._acting = self._last = np.zeros(design.map.size * design.outputs)
        self._last_at, self._diverged = 0, None
        self._playing: Iterator[None] | None = None

    def _check_room(self, steps: int) -> None:
        if steps > self._most:
            raise InputError(
                f"With these features lspi has room for {self._most:,} steps. Use fewer, or sarsa."
            )

    def _explore(self, _: Memory) -> Floats:
        actor, seen = Actor(None, self.source.observation_space, self.actions), list[Any]()
        while len(seen) < _SCORED:
            seen += [step.next_observation for step in episode(self._env, actor, len(seen), self._limit)]
        return self._flatten(seen)

    def tally(self) -> Tally:
        return replace(self._ended, steps=len(self._rows), diverged=self._diverged)

    def advance(self, steps: int, episodes: int) -> None:
        while len(self._rows) < steps and self._ended.episodes < episodes and not self._diverged:
            self._check_room(len(self._rows) + 1)
            self._playing = self._playing or self._play()
            next(self._playing)

    def _play(self) -> Iterator[None]:
        """One step a turn. An episode that was left unfinished is played again from its seed."""
        reached = len(self._rows)
        del self._rows[self._ended.steps :]
        while True:
            ended, player = self._ended, self._model(self._acting, self._acting)
            epsilon = self.method.epsilon.ramp().at(ended.steps) if self._solved_at else 1.0
            actor, earned = Actor(player, self.source.observation_space, self.actions, epsilon), 0.0
            for step in episode(
                self._env, actor, derive(self.plan.seed, "episodes", ended.episodes), self._limit
            ):
                states = self._flatten([step.observation, step.next_observation]).ravel()
                outcome = self.actions.index(step.action), step.reward, step.terminated
                allowed = self.actions.allowed(step.mask)
                onward = 0 * allowed if step.terminated else self.actions.allowed(step.next_mask)
                self._rows.append(np.concatenate([outcome, states, allowed, onward]))
                earned, steps = earned + step.reward, len(self._rows)
                if step.terminated or step.truncated:
                    self._ended = Tally(steps, ended.episodes + 1, ended.total_return + earned, steps)
                    if steps >= _GROWTH * self._solved_at + 200:
                        self._acting, self._solved_at = self.weights()["weights"], steps
                if steps > reached:
                    yield

    def weights(self) -> Arrays:
        """Those for all the steps so far."""
        if self._last_at != len(self._rows):
            try:
                self._last, self._last_at = self._solve(np.array(self._rows)), len(self._rows)
            except Diverged as error:
                self._diverged = str(error).replace("--ridge", "lspi:ridge")  # type: ignore[assignment]
        return {"weights": self._last}

    def _visits(self, rows: Floats) -> tuple[Floats, Bools]:
        """Each step's state and then its next state, and their masks."""
        width = len(self.design.axes)
        states, masks = rows[:, 3 : 3 + 2 * width], rows[:, 3 + 2 * width :]
        return states.reshape(-1, width), masks.reshape(-1, len(self.actions)) > 0

    def _solve(self, rows: Floats) -> Floats:
        design, count, (pairs, masks) = self.design, len(rows), self._visits(rows)
        states, numbers = np.unique(pairs, axis=0, return_inverse=True)
        here, there = numbers.reshape(-1, 2).T
        allowed = np.zeros((len(states), len(self.actions)), bool)
        np.logical_or.at(allowed, numbers.ravel(), masks)
        barred = np.where(allowed | ~allowed.any(axis=1, keepdims=True), 0.0, np.inf)
        discount = min(self.plan.gamma or 0.0, 0.9999) * (rows[:, 2] == 0)
        steps = here, there, rows[:, 1], discount, np.ones(count, bool), np.array([0, count])
        data = Transitions(States((), list(states.T)), *steps, rows[:, 0].astype(int), len(self.actions))
        basis, coordinates = (
            _Mapped(design.map),
            self.actions.coordinates if design.form == "action-in" else None,
        )
        features = StateAction(basis, data.actions, coordinates)
        lstdq: LSTDQ = EmpiricalMDP(data) if self._tabular else Ridge(data, features, self.method.ridge)
        weights = improve(lstdq, lspi_rounds(lstdq, self.method.iterations), Pessimism(), barred).fitted
        return np.ravel(
            basis.matrix(states).T @ weights if self._tabular else weights.reshape(design.outputs, -1).T
        )

    def score(self, scoring: Scoring | None = None) -> float:
        gamma, limit = astuple(scoring or Scoring.of(self.source, self.plan.gamma, _LONGEST))
        if self.source.single:
            self._playing = None
        weights, returns, steps = self.weights()["weights"], list[float](), 0
        actor = Actor(self._model(weights, weights), self.source.observation_space, self.actions)
        env = self.source.open()
        while steps < _SCORED:
            seed = derive(self.plan.seed, "evaluation", len(returns))
            rewards = [step.reward for step in episode(env, actor, seed, limit)]
            returns.append(float(gamma ** np.arange(len(rewards)) @ rewards))
            steps += len(rewards)
        self.source.release(env)
        return float(np.mean(returns))

    def measures(self) -> dict[str, float]:
        return {}

    def model(self, best: Arrays | None) -> LinearModel:
        last, masks = self.weights()["weights"], seen_masks(self.design.observed, len(self.actions))
        if self._rows:
            masks.note_each(*self._visits(np.array(self._rows)))
        arrays = {"last": last, "best": best["weights"] if best else last}
        return LinearModel(self.design, arrays | masks.stored())

    def _model(self, last: Floats, best: Floats) -> LinearModel:
        return LinearModel(self.design, {"last": last, "best": best})

    def checkpoint(self) -> Bundle:
        data = {"ended": asdict(self._ended), "solved_at": self._solved_at}
        return Bundle(data, {"rows": np.array(self._rows), "acting": self._acting})

    def restore(self, checkpoint: Bundle) -> None:
        if checkpoint.arrays["acting"].shape != self._acting.shape:
            raise InputError("The checkpoint belongs to other settings, or the problem has changed since.")
        width = 3 + 2 * (len(self.design.axes) + len(self.actions))  # earlier rows lack the next mask
        self._rows = [np.append(row, np.zeros(width - len(row))) for row in checkpoint.arrays["rows"]]
        self._acting = checkpoint.arrays["acting"]
        self._ended, self._solved_at = Tally(**checkpoint.data["ended"]), checkpoint.data["solved_at"]

    def close(self) -> None:
        self.source.release(self._env)
