"""The one loop in which a network plays a vector environment, and a learner improves it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import NEVER, Arrays, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.envs.vector import Observations, Outcome, VectorEnv
from valuefn.envs.world import discount_of
from valuefn.features.masks import SeenMasks
from valuefn.methods.parts.exploration import Greedy
from valuefn.methods.training import Totals
from valuefn.models.env_model import EnvModel
from valuefn.neural.batches import Batch
from valuefn.neural.dense.descent import DenseOptimiser
from valuefn.neural.dense.player import DensePlayer
from valuefn.neural.dense.stream import StreamLearner
from valuefn.neural.explorer import Explorer
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params
from valuefn.neural.model import OFFSET, same_network
from valuefn.neural.network import QNetwork, to_host
from valuefn.neural.optimiser import Optimiser, imitation
from valuefn.neural.player import Player
from valuefn.neural.tally import Tally

_BLOWN_UP = 1000
"""Values have diverged when they are this many times what the rewards could add up to."""
_LONGEST_HORIZON = 10_000
"""How many rewards could add up, where γ is 1."""
_PRACTICE = 0.03
"""The weight of a step from an exploring start. Its errors are large, and would drown the others."""


class NeuralLearner(Protocol):
    """What a method adds to the loop: `dqn.py`, `rollouts.py` and `dense/stream.py` each have one."""

    optimiser: Optimiser

    @property
    def averaged(self) -> Params | None:
        """Any running average of the weights, which then is what the run scores and keeps."""

    def observe(self, steps: Batch) -> None:
        """Take in some steps, in which the copies of the environment take turns."""

    def wait(self, steps: int) -> int:
        """After this many steps, how many more each copy can take before anything is due. At least 1."""

    def cut(self, copies: Bools) -> None:
        """These copies' episodes have been abandoned."""

    def prepare(self, steps: int) -> Batch | None:
        """What is due to be learned after this many steps. It must not read the weights."""

    def learn(self, due: Batch, steps: int, actions: Ints, /) -> None:
        """`actions` are those that the copies take next."""

    def restart_target(self) -> None:
        """The weights have been replaced, and any target network must follow."""

    def save(self) -> Bundle: ...

    def restore(self, saved: Bundle) -> None: ...


@dataclass
class NeuralTrainer:
    """A `Trainer`. Prediction may have the `true_error` of some weights."""

    hp: Hyperparameters
    gamma: float
    seed: int
    network: QNetwork
    learner: NeuralLearner
    envs: VectorEnv
    masks: SeenMasks
    make_model: Callable[[Arrays, Arrays | None], EnvModel]
    true_error: Callable[[Params], float] | None
    whole: int = 0
    """Where restarts cut episodes that have an end of their own, the time limit."""
    practising: int = 0
    """How many copies begin at exploring starts."""

    def __post_init__(self) -> None:
        hp, self._tally, self._largest_reward = self.hp, Tally(self.hp.envs, self.whole), 1.0
        self._diverged: str | None = None
        self._offset = 0.0
        """With reward centring, what the network's outputs lack of the values."""
        explorer = Explorer(
            hp.envs,
            hp.persist,
            seeds.generator(self.seed, "explore"),
            hp.spread,
            hp.exploration,
            self.practising,
        )
        optimiser = self.learner.optimiser
        compiled = isinstance(optimiser, DenseOptimiser | StreamLearner) and explorer.rule == Greedy()
        epsilon = hp.epsilon if hp.control else None
        kind = DensePlayer if compiled else Player
        self._player = kind(self.network, optimiser, self.envs, explorer, epsilon, self.masks)
        self._envs_seed = seeds.derive(self.seed, "lanes") if hp.control else self.seed
        self._player.start(self._envs_seed)

    def totals(self) -> Totals:
        return self._tally.totals(self._diverged)

    def advance(self, steps: int, episodes: int) -> None:
        """Control learns between choosing and acting, so that a round on JAX runs while the copies step."""
        player, learner = self._player, self.learner
        with np.errstate(over="ignore", invalid="ignore"):  # values that blow up are reported below
            while (now := self.totals()).steps < steps and now.episodes < episodes and not now.diverged:
                due = learner.prepare(now.steps) if self.hp.control else None
                actions = player.choose(now.steps)
                self._learn(due, actions)
                most = min(learner.wait(now.steps), -((now.steps - steps) // self.hp.envs))
                self._observe(
                    *player.play(actions, now.steps, 1 if self._diverged else most, episodes - now.episodes)
                )
                if not self.hp.control:
                    self._learn(learner.prepare(self._tally.steps), actions)
        if not math.isfinite(sum(learner.optimiser.latest())):
            self._check_values()

    def weights(self) -> Arrays:
        offset = {OFFSET: np.array(self._offset)} if self.hp.centring else {}
        return to_host(self.learner.averaged or self.learner.optimiser.weights) | offset

    def measures(self) -> dict[str, float]:
        loss, largest = self.learner.optimiser.latest()
        known = {"true_error": self.true_error(self.weights())} if self.true_error else {}
        return {"loss": loss, "largest_value": (largest + abs(self._offset)) * self.hp.reward_unit} | known

    def model(self, best: Arrays | None) -> EnvModel:
        return self.make_model(self.weights(), best)

    @contextmanager
    def lending(self, most: int) -> Iterator[None]:
        place = self.envs.save()
        try:
            yield
        finally:
            self._return_to(place, most)

    def fitted(self, states: Floats, values: Floats) -> Arrays:
        values = values / self.hp.reward_unit
        offset = {OFFSET: np.array(values.mean())} if self.hp.centring else {}
        inputs = self.network.inputs.state_of_flat(states)
        return {**imitation(self.network, inputs, values - offset.get(OFFSET, 0.0)), **offset}

    def start_from(self, model: Any, examples: Callable[[], tuple[Floats, Floats]]) -> None:
        if function := same_network(model, self.network.spec, self.network.actions):
            weights, self._offset = function.params, function.offset or 0.0
        else:
            fitted = self.fitted(*examples())
            self._offset = float(fitted.pop(OFFSET, 0.0))
            weights = fitted
        self.learner.optimiser.begin(weights)
        self.learner.restart_target()
        self._player.forget_weights()

    def act(self, now: Observations) -> Ints:
        """The greedy actions of a network with no memory."""
        q = self.network.in_bulk(self.learner.optimiser.weights, self.network.inputs.state(now.leaves))
        return np.where(now.allowed, q, -np.inf).argmax(axis=1)

    def checkpoint(self) -> Bundle:
        tally, player = self._tally.save(self._diverged), self._player
        data = {"largest_reward": self._largest_reward, "offset": self._offset}
        return Bundle(tally.data | data, tally.arrays | {"allowed": self.masks.allowed.copy()}).joined(
            learner=self.learner.save(),
            envs=self.envs.save(),
            explorer=player.explorer.save() if self.hp.control else None,
            scales=Bundle({}, self.network.inputs.scales),
            memory=Bundle({}, player.memory),
        )

    def restore(self, checkpoint: Bundle) -> None:
        """This must come before the network is first used, which fixes the scales of images in its code."""
        data, player = checkpoint.data, self._player
        self.network.adopt(checkpoint.part("learner/optimiser/weights").arrays)
        self.network.inputs.scales = checkpoint.part("scales").arrays
        self.masks.allowed[:] = checkpoint.arrays.get("allowed", False)
        self.learner.restore(checkpoint.part("learner"))
        player.forget_weights()
        player.memory, self._diverged = checkpoint.part("memory").arrays, self._tally.restore(checkpoint)
        self._largest_reward, self._offset = data["largest_reward"], data["offset"]
        if self.hp.control:
            player.explorer.restore(checkpoint.part("explorer"))
        self._return_to(checkpoint.part("envs"))

    def close(self) -> None:
        self.envs.close()

    def _learn(self, due: Batch | None, actions: Ints) -> None:
        if due is not None:
            self._check_values()
            self.learner.learn(self._centred(due) if self.hp.centring else due, self._tally.steps, actions)
            self._player.forget_weights()

    def _centred(self, steps: Batch) -> Batch:
        """Reward centring (Naik et al., 2024): the network learns values less R̄/(1 − γ).

        Taking (1 − γ') times that from each reward is exact for any offset, at a termination too.
        """
        typical = self._tally.typical
        self._offset = float(self._in_units(np.array(typical.reward))) / (
            1 - discount_of(typical, self.gamma)
        )
        return steps._replace(reward=steps.reward + (steps.discount - 1) * self._offset)

    def _in_units(self, reward: Floats) -> Floats:
        hp = self.hp
        return (reward.clip(-hp.clip_reward, hp.clip_reward) if hp.clip_reward else reward) / hp.reward_unit

    def _observe(self, moves: Batch, outcome: Outcome) -> None:
        result, ones = outcome.result, np.ones(len(moves.action))
        reward = self._in_units(result.reward)
        stopped = result.terminated | (outcome.lost_life & self.hp.life_ends)
        interest = outcome.interest * np.logical_not(outcome.void)
        self.learner.observe(
            moves._replace(
                reward=reward,
                discount=discount_of(result._replace(terminated=stopped), self.gamma),
                allowed=outcome.reached.allowed,
                ended=result.ended,
                carry=ones * outcome.ratio,
                weight=np.where(outcome.practice, _PRACTICE, ones) * outcome.ratio * interest,
            )
        )
        self._largest_reward = max(self._largest_reward, float(np.abs(reward).max()))
        self._tally.add(outcome)

    def _return_to(self, place: Bundle, most: int = NEVER) -> None:
        lost = self.envs.restore(place, self._envs_seed, most)
        self.learner.cut(lost)
        self._tally.abandon(lost)
        self._player.begin(lost)

    def _check_values(self) -> None:
        loss, largest = self.learner.optimiser.latest()
        horizon = 1 / max(1 - discount_of(self._tally.typical, self.gamma), 1 / _LONGEST_HORIZON)
        if not (math.isfinite(loss) and largest < _BLOWN_UP * horizon * self._largest_reward):
            self._diverged = self.hp.divergence
