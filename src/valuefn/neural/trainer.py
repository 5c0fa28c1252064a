"""The one loop in which a network acts in a vector environment, and a learner improves it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Array, Arrays, Bools, Ints
from valuefn.core.bundle import Bundle
from valuefn.envs.scoring import Scoring
from valuefn.envs.vector import Observations, VectorEnv
from valuefn.errors import InputError
from valuefn.features.masks import SeenMasks
from valuefn.methods.training import Totals
from valuefn.models.env_model import EnvModel
from valuefn.neural.batches import Batch
from valuefn.neural.explorer import Explorer
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import HIDDEN
from valuefn.neural.layers import Params
from valuefn.neural.network import QNetwork, to_host
from valuefn.neural.optimiser import Optimiser

_BLOWN_UP = 1000
"""Values have diverged when they are this many times what the rewards could add up to."""
_LONGEST_HORIZON = 10_000
"""How many rewards could add up, where γ is 1."""


class NeuralLearner(Protocol):
    """What a method adds to the loop: `dqn.py` and `rollouts.py` have the two."""

    optimiser: Optimiser

    def observe(self, step: Batch) -> None:
        """Take in one step of every copy of the environment."""

    def cut(self, copies: Bools) -> None:
        """These copies' episodes have been abandoned."""

    def prepare(self, steps: int) -> Batch | None:
        """What is due to be learned after this many steps. It must not read the weights."""

    def learn(self, due: Batch, steps: int, actions: Ints, /) -> None:
        """`actions` are those that the copies take next."""

    def save(self) -> Bundle: ...

    def restore(self, saved: Bundle) -> None: ...


@dataclass
class Evaluator:
    """Where and how a policy is scored. If `shared`, it borrows the environment that is being learned in."""

    envs: VectorEnv
    episodes: int
    scoring: Scoring
    shared: bool


@dataclass
class NeuralTrainer:
    """A `Trainer`. Control has an `evaluator`, and prediction may have the `true_error` of some weights."""

    hp: Hyperparameters
    gamma: float
    seed: int
    network: QNetwork
    learner: NeuralLearner
    envs: VectorEnv
    masks: SeenMasks
    make_model: Callable[[Arrays, Arrays | None], EnvModel]
    evaluator: Evaluator | None
    true_error: Callable[[Params], float] | None

    def __post_init__(self) -> None:
        count, self._totals, self._largest_reward = self.hp.envs, Totals(), 1.0
        self._explorer = Explorer(count, self.hp.persist, seeds.generator(self.seed, "explore"))
        self._returns, self._lengths = np.zeros(count), np.zeros(count, np.int64)
        self._bound: Callable[[Arrays], Any] | None = None
        """The network at the present weights, once it has been needed."""
        self._envs_seed = seeds.derive(self.seed, "lanes") if self.hp.control else self.seed
        self.envs.start(self._envs_seed)
        self._memory = self.network.initial_memory(count)
        self._state = self._state_of(self.envs.current, self._memory)

    def totals(self) -> Totals:
        return self._totals

    def advance(self, steps: int, episodes: int) -> None:
        step = self._control_step if self.hp.control else self._prediction_step
        with np.errstate(over="ignore", invalid="ignore"):  # values that blow up are reported below
            while (now := self._totals).steps < steps and now.episodes < episodes and not now.diverged:
                step()
        if not math.isfinite(sum(self.learner.optimiser.latest())):
            self._check_values()

    def weights(self) -> Arrays:
        return to_host(self.learner.optimiser.weights)

    def measures(self) -> dict[str, float]:
        loss, largest = self.learner.optimiser.latest()
        known = {"true_error": self.true_error(self.learner.optimiser.weights)} if self.true_error else {}
        return {"loss": loss, "largest_value": largest * self.hp.reward_unit} | known

    def model(self, best: Arrays | None) -> EnvModel:
        return self.make_model(self.weights(), best)

    def score(self, scoring: Scoring | None = None) -> float:
        if not (evaluator := self.evaluator):
            raise InputError(
                "This method evaluates a given policy, so there is none to score. Leave out eval_every."
            )
        count, place, memory = len(evaluator.envs.current.allowed), self.envs.save(), Arrays()
        explorer = Explorer(count, 1, seeds.generator(self.seed, "score", "explore"))

        def policy(now: Observations, first: bool) -> Ints:
            nonlocal memory
            memory = self.network.initial_memory(count) if first else memory
            values, memory = self._forward(self._state_of(now, memory))
            return explorer.choose(values, now.allowed, self.hp.eval_epsilon)[0]

        seed = seeds.derive(self.seed, "score")
        score = (scoring or evaluator.scoring).play(evaluator.envs, policy, seed, evaluator.episodes)
        if evaluator.shared:
            self._return_to(place)
        return score

    def checkpoint(self) -> Bundle:
        data = {"tally": self._totals.to_json(), "largest_reward": self._largest_reward}
        data |= {"score_gamma": self.evaluator.scoring.gamma} if self.evaluator else {}
        arrays = {"returns": self._returns, "lengths": self._lengths, "allowed": self.masks.allowed}
        return Bundle(data, to_host(arrays)).joined(
            learner=self.learner.save(),
            envs=self.envs.save(),
            explorer=self._explorer.save() if self.hp.control else None,
            scales=Bundle({}, self.network.inputs.scales),
            memory=Bundle({}, self._memory),
        )

    def restore(self, checkpoint: Bundle) -> None:
        """This must come before the network is first used, which fixes the scales of images in its code."""
        data, arrays = checkpoint.data, checkpoint.arrays
        self.network.adopt(checkpoint.part("learner/optimiser/weights").arrays)
        self.network.inputs.scales = checkpoint.part("scales").arrays
        self.masks.allowed[:] = arrays.get("allowed", False)
        self.learner.restore(checkpoint.part("learner"))
        self._bound, self._memory = None, checkpoint.part("memory").arrays
        self._totals, self._largest_reward = Totals.from_json(data["tally"]), data["largest_reward"]
        self._returns, self._lengths = arrays["returns"].copy(), arrays["lengths"].copy()
        if self.evaluator:  # new scores must compare with the best so far
            self.evaluator.scoring = replace(self.evaluator.scoring, gamma=data["score_gamma"])
            self._explorer.restore(checkpoint.part("explorer"))
        self._return_to(checkpoint.part("envs"))

    def close(self) -> None:
        self.envs.close()
        if self.evaluator:
            self.evaluator.envs.close()

    def _control_step(self) -> None:
        """Act once in each copy, and start any round of updates that is due.

        The round runs while the environments step. Each action waits for it, so timing changes no result.
        """
        time, now = self._totals.steps, self.envs.current
        due = self.learner.prepare(time)
        values, memory = self._forward(self._state)
        actions, explored = self._explorer.choose(values, now.allowed, self.hp.epsilon.at(time))
        if len(self.masks.allowed):
            self.masks.note_each(self.network.inputs.vector(now.leaves), now.allowed)
        self._learn(due, actions)
        self._act(actions, explored, memory)

    def _prediction_step(self) -> None:
        actions = np.zeros(self.hp.envs, np.int64)
        self._act(actions, actions > 0, self._forward(self._state)[1])
        self._learn(self.learner.prepare(self._totals.steps), actions)

    def _forward(self, state: Arrays) -> tuple[Callable[[], Array], Arrays]:
        """A function that gives the state's action values, if they are needed, and the memory after it."""

        def step() -> Any:
            self._bound = self._bound or self.network.bound(self.learner.optimiser.weights)
            return self._bound(state)

        if not self.network.width:
            return lambda: step()[0], {}
        values, hidden = step()
        return lambda: values, {HIDDEN: hidden}

    def _learn(self, due: Batch | None, actions: Ints) -> None:
        if due is not None:
            self._check_values()
            self.learner.learn(due, self._totals.steps, actions)
            self._bound = None

    def _act(self, actions: Ints, explored: Bools, memory: Arrays) -> None:
        hp, totals = self.hp, self._totals
        reached, earned, terminated, ended, lost_life, ratio, interest = self.envs.step(actions)
        reward = (earned.clip(-hp.clip_reward, hp.clip_reward) if hp.clip_reward else earned) / hp.reward_unit
        discount = self.gamma * ~(terminated | lost_life if hp.life_ends else terminated)
        state, self._state, self._memory = self._state, self._state_of(reached, memory), memory
        step = state, actions, reward, discount, reached.allowed, ended, explored
        self.learner.observe(Batch(*step, carry=ratio, weight=ratio * interest, next_state=self._state))
        self._largest_reward = max(self._largest_reward, *map(abs, reward.tolist()))
        self._returns += earned
        self._lengths += 1
        steps, episodes = totals.steps + len(actions), totals.episodes
        total_return, total_length = totals.total_return, totals.total_length
        if count := int(np.count_nonzero(ended)):
            episodes += count
            total_return += float(self._returns[ended].sum())
            total_length += int(self._lengths[ended].sum())
            self._begin(ended)
        self._totals = Totals(steps, episodes, total_return, total_length, totals.diverged)

    def _state_of(self, observations: Observations, memory: Arrays) -> Arrays:
        return self.network.inputs.state(observations.leaves) | memory

    def _begin(self, copies: Bools) -> None:
        """These copies have begun new episodes."""
        self._returns[copies] = self._lengths[copies] = 0
        self._memory = {name: each * ~copies[:, None] for name, each in self._memory.items()}
        self._state = self._state_of(self.envs.current, self._memory)
        self._explorer.release(copies)

    def _return_to(self, place: Bundle) -> None:
        lost = self.envs.restore(place, self._envs_seed)
        self.learner.cut(lost)
        self._begin(lost)

    def _check_values(self) -> None:
        loss, largest = self.learner.optimiser.latest()
        horizon = 1 / max(1 - self.gamma, 1 / _LONGEST_HORIZON)
        if not (math.isfinite(loss) and largest < _BLOWN_UP * horizon * self._largest_reward):
            self._totals = replace(self._totals, diverged=self.hp.divergence)
