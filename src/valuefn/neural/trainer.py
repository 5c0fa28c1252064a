"""The loop in which a network acts in lanes and a learner improves it."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from valuefn import seeds
from valuefn.arrays import Array, Arrays, Bools, Ints
from valuefn.envs.vector import Lanes, Seen, Step, play
from valuefn.neural.descent import Descent
from valuefn.neural.explorer import Explorer
from valuefn.neural.function import to_host
from valuefn.neural.model import Blueprint, NeuralModel, make_model
from valuefn.neural.names import nest, under
from valuefn.neural.replay import Transitions
from valuefn.store.files import Bundle
from valuefn.training import Tally

_BLOWN_UP = 1000
"""Values have diverged when they are this many times what the rewards could add up to."""
_LONGEST_HORIZON = 10_000


class Learner(Protocol):
    """What a neural method adds to the loop."""

    descent: Descent
    random: np.random.Generator

    def observe(self, step: Transitions, explored: Bools, ended: Bools) -> None:
        """Take in one step of every lane."""

    def cut(self, lanes: Bools) -> None:
        """These lanes' episodes have been abandoned."""

    def prepare(self, steps: int) -> Any:
        """What is due to be learned after this many steps, or None. It must not read the weights."""

    def learn(self, batches: Any, steps: int) -> None: ...

    def save(self) -> Arrays: ...

    def restore(self, saved: Arrays) -> None: ...


class Trial(NamedTuple):
    """How a policy is scored."""

    lanes: Lanes
    episodes: int
    limit: int
    shared: bool
    """Whether these lanes borrow the environment that is being learned in."""


class NeuralTrainer:
    """Implements `training.Trainer`.

    A round of updates starts as soon as the actions are chosen, and runs while the lanes step and the next
    batches are unpacked. Each action still waits for the round before it, so timing changes no result.
    """

    def __init__(self, plan: Any, blueprint: Blueprint, learner: Learner, lanes: Lanes, trial: Trial) -> None:
        self._plan, self._method, self._blueprint = plan, plan.method, blueprint
        self._function, self._offers = blueprint.function, blueprint.offers
        self._learner, self._lanes, self._trial = learner, lanes, trial
        self._explorer = Explorer(
            self._method.envs, self._method.persist, seeds.generator(plan.seed, "explore")
        )
        self._tally = Tally()
        self._returns, self._lengths = (
            np.zeros(self._method.envs),
            np.zeros(self._method.envs, dtype=np.int64),
        )
        self._largest_reward = 1.0
        self._bound: Callable[[Arrays], Array] | None = None
        """The function at the present weights, once it has been needed."""
        lanes.start(seeds.derive(plan.seed, "lanes"))
        self._state = self._function.inputs.state(lanes.seen.parts)

    def tally(self) -> Tally:
        return self._tally

    def advance(self, steps: int, episodes: int) -> None:
        while self._tally.steps < steps and self._tally.episodes < episodes and not self._tally.diverged:
            now = self._tally.steps
            batches = self._learner.prepare(now)
            epsilon = self._method.epsilon.at(now)
            actions, explored = self._explorer.choose(
                lambda: self._values(self._state), self._lanes.seen.allowed, epsilon
            )
            self._offers.note(self._state, self._lanes.seen.allowed)
            if batches is not None:
                self._check_values()
                self._learner.learn(batches, now)
                self._bound = None
            self._record(actions, explored, self._lanes.step(actions))
        if not math.isfinite(sum(self._learner.descent.latest())):
            self._check_values()

    def weights(self) -> Arrays:
        return to_host(self._learner.descent.weights)

    def score(self) -> float:
        trial, place = self._trial, self._lanes.save()
        explorer = Explorer(
            len(trial.lanes.seen.allowed), 1, seeds.generator(self._plan.seed, "score", "explore")
        )

        def policy(seen: Seen) -> Ints:
            state = self._function.inputs.state(seen.parts)
            return explorer.choose(lambda: self._values(state), seen.allowed, self._method.eval_epsilon)[0]

        score = play(trial.lanes, policy, seeds.derive(self._plan.seed, "score"), trial.episodes, trial.limit)
        if trial.shared:
            self._return_to(place)
        return score

    def measures(self) -> dict[str, float]:
        loss, largest = self._learner.descent.latest()
        return {"loss": loss, "largest_value": largest * self._method.reward_unit}

    def model(self, best: Arrays | None) -> NeuralModel:
        return make_model(self._blueprint, self.weights(), best)

    def checkpoint(self) -> Bundle:
        data = {
            "tally": asdict(self._tally),
            "explorer": self._explorer.save(),
            "learner": self._learner.random.bit_generator.state,
            "largest_reward": self._largest_reward,
        }
        parts = nest(learner=self._learner.save(), lanes=self._lanes.save(), blueprint=self._blueprint.save())
        return Bundle(data, {**parts, "returns": self._returns.copy(), "lengths": self._lengths.copy()})

    def restore(self, checkpoint: Bundle) -> None:
        data, arrays = checkpoint.data, checkpoint.arrays
        self._function.adopt(under("learner/descent/weights", arrays))
        self._blueprint.restore(under("blueprint", arrays))
        self._learner.restore(under("learner", arrays))
        self._bound = None
        self._tally, self._largest_reward = Tally(**data["tally"]), data["largest_reward"]
        self._explorer.restore(data["explorer"])
        self._learner.random.bit_generator.state = data["learner"]
        self._returns, self._lengths = arrays["returns"].copy(), arrays["lengths"].copy()
        self._return_to(under("lanes", arrays))

    def close(self) -> None:
        self._lanes.close()
        self._trial.lanes.close()

    def _values(self, state: Arrays) -> Array:
        self._bound = self._bound or self._function.bound(self._learner.descent.weights)
        return self._bound(state)

    def _record(self, actions: Ints, explored: Bools, step: Step) -> None:
        method, inputs, tally = self._method, self._function.inputs, self._tally
        reward = (
            step.reward.clip(-method.clip_reward, method.clip_reward) if method.clip_reward else step.reward
        )
        reward = reward / method.reward_unit
        stops = step.terminated | step.lost_life if method.life_ends else step.terminated
        after = inputs.state(step.reached.parts)
        transition = Transitions(
            self._state, actions, reward, self._plan.gamma * ~stops, after, step.reached.allowed
        )
        self._learner.observe(transition, explored, step.ended)
        self._largest_reward = max(self._largest_reward, *map(abs, reward.tolist()))
        self._returns += step.reward
        self._lengths += 1
        self._state = after
        if ended := np.count_nonzero(step.ended):
            tally = replace(
                tally,
                episodes=tally.episodes + int(ended),
                total_return=tally.total_return + float(self._returns[step.ended].sum()),
                total_length=tally.total_length + int(self._lengths[step.ended].sum()),
            )
            self._begin(step.ended)
        self._tally = replace(tally, steps=tally.steps + len(actions))

    def _begin(self, lanes: Bools) -> None:
        self._returns[lanes] = self._lengths[lanes] = 0
        self._explorer.release(lanes)
        self._state = self._function.inputs.state(self._lanes.seen.parts)

    def _return_to(self, place: Arrays) -> None:
        lost = self._lanes.restore(place, seeds.derive(self._plan.seed, "lanes"))
        self._learner.cut(lost)
        self._begin(lost)

    def _check_values(self) -> None:
        loss, largest = self._learner.descent.latest()
        horizon = 1 / max(1 - self._plan.gamma, 1 / _LONGEST_HORIZON)
        if not (math.isfinite(loss) and largest < _BLOWN_UP * horizon * self._largest_reward):
            advice = "Lower --alpha, or copy the target network less often."
            self._tally = replace(self._tally, diverged=f"The network's values blew up. {advice}")
