"""The loop in which a network acts in lanes and a learner improves it."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Array, Arrays, Bools, Ints
from valuefn.core.bundle import Bundle, nest, under
from valuefn.envs.scoring import Scoring
from valuefn.envs.vector import Lanes, Seen, Step, play
from valuefn.errors import InputError
from valuefn.methods.training import Tally
from valuefn.neural.descent import Descent
from valuefn.neural.explorer import Explorer
from valuefn.neural.function import to_host
from valuefn.neural.layers import HIDDEN
from valuefn.neural.model import Blueprint, NeuralModel, make_model
from valuefn.neural.replay import Transitions

_BLOWN_UP = 1000
"""Values have diverged when they are this many times what the rewards could add up to."""
_LONGEST_HORIZON = 10_000


class Learner(Protocol):
    """What a neural method adds to the loop."""

    descent: Descent
    random: np.random.Generator

    def observe(self, step: Transitions, explored: Bools, outcome: Step) -> None:
        """Take in one step of every lane."""

    def cut(self, lanes: Bools) -> None:
        """These lanes' episodes have been abandoned."""

    def prepare(self, steps: int) -> Any:
        """What is due to be learned after this many steps, or None. It must not read the weights."""

    def learn(self, batches: Any, steps: int, actions: Ints) -> None:
        """`actions` are those that the lanes take next."""

    def save(self) -> Arrays: ...

    def restore(self, saved: Arrays) -> None: ...


class Trial(NamedTuple):
    """How a policy is scored."""

    lanes: Lanes
    episodes: int
    scoring: Scoring
    shared: bool
    """Whether these lanes borrow the environment that is being learned in."""


class NeuralTrainer:
    """All of `training.Trainer` that prediction and control share."""

    def __init__(self, plan: Any, blueprint: Blueprint, learner: Learner, lanes: Lanes, seed: int) -> None:
        """`seed` is that of the lanes."""
        self._plan, self._method, self._blueprint = plan, plan.method, blueprint
        self._function, self._learner, self._lanes, self._seed = blueprint.function, learner, lanes, seed
        self._tally = Tally()
        self._returns, self._lengths = np.zeros(self._method.envs), np.zeros(self._method.envs, np.int64)
        self._largest_reward = 1.0
        self._bound: Callable[[Arrays], Any] | None = None
        """The function at the present weights, once it has been needed."""
        lanes.start(seed)
        self._state = self._function.inputs.state(lanes.seen.parts) | self._function.blank(self._method.envs)

    def tally(self) -> Tally:
        return self._tally

    def advance(self, steps: int, episodes: int) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # values that blow up are reported below
            while self._tally.steps < steps and self._tally.episodes < episodes and not self._tally.diverged:
                self._step()
        if not math.isfinite(sum(self._learner.descent.latest())):
            self._check_values()

    def weights(self) -> Arrays:
        return to_host(self._learner.descent.weights)

    def measures(self) -> dict[str, float]:
        loss, largest = self._learner.descent.latest()
        return {"loss": loss, "largest_value": largest * self._method.reward_unit}

    def model(self, best: Arrays | None) -> NeuralModel:
        return make_model(self._blueprint, self.weights(), best)

    def checkpoint(self) -> Bundle:
        data = {
            "tally": asdict(self._tally),
            "learner": self._learner.random.bit_generator.state,
            "largest_reward": self._largest_reward,
        }
        parts = nest(learner=self._learner.save(), lanes=self._lanes.save(), blueprint=self._blueprint.save())
        parts |= nest(memory=_memory(self._state))
        return Bundle(data, {**parts, "returns": self._returns.copy(), "lengths": self._lengths.copy()})

    def restore(self, checkpoint: Bundle) -> None:
        data, arrays = checkpoint.data, checkpoint.arrays
        self._function.adopt(under("learner/descent/weights", arrays))
        self._blueprint.restore(under("blueprint", arrays))
        self._learner.restore(under("learner", arrays))
        self._bound, self._state = None, under("memory", arrays)
        self._tally, self._largest_reward = Tally(**data["tally"]), data["largest_reward"]
        self._learner.random.bit_generator.state = data["learner"]
        self._returns, self._lengths = arrays["returns"].copy(), arrays["lengths"].copy()
        self._return_to(under("lanes", arrays))

    def close(self) -> None:
        self._lanes.close()

    def _step(self) -> None:
        """Take one step in every lane, and learn whatever falls due."""
        raise NotImplementedError

    def _look(self, state: Arrays) -> tuple[Callable[[], Array], Arrays]:
        """A way to the state's values, which may not be needed, and what is remembered afterwards."""
        if not self._function.width:
            return lambda: self._outputs(state)[0], {}
        values, kept = self._outputs(state)
        return lambda: values, {HIDDEN: kept}

    def _outputs(self, state: Arrays) -> Any:
        self._bound = self._bound or self._function.bound(self._learner.descent.weights)
        return self._bound(state)

    def _learn(self, batches: Any, actions: Ints) -> None:
        if batches is not None:
            self._check_values()
            self._learner.learn(batches, self._tally.steps, actions)
            self._bound = None

    def _act(self, actions: Ints, explored: Bools, memory: Arrays) -> None:
        method, tally, step = self._method, self._tally, self._lanes.step(actions)
        reward = (
            step.reward.clip(-method.clip_reward, method.clip_reward) if method.clip_reward else step.reward
        )
        reward = reward / method.reward_unit
        stops = step.terminated | step.lost_life if method.control and method.life_ends else step.terminated
        after = self._function.inputs.state(step.reached.parts) | memory
        transition = Transitions(
            self._state, actions, reward, self._plan.gamma * ~stops, after, step.reached.allowed
        )
        self._learner.observe(transition, explored, step)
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
        memory = {name: each * ~lanes[:, None] for name, each in _memory(self._state).items()}
        self._state = self._function.inputs.state(self._lanes.seen.parts) | memory

    def _return_to(self, place: Arrays) -> None:
        lost = self._lanes.restore(place, self._seed)
        self._learner.cut(lost)
        self._begin(lost)

    def _check_values(self) -> None:
        loss, largest = self._learner.descent.latest()
        horizon = 1 / max(1 - self._plan.gamma, 1 / _LONGEST_HORIZON)
        if not (math.isfinite(loss) and largest < _BLOWN_UP * horizon * self._largest_reward):
            self._tally = replace(self._tally, diverged=blown_up(self._method))


def _memory(state: Arrays) -> Arrays:
    return {HIDDEN: state[HIDDEN]} if HIDDEN in state else {}


def blown_up(method: Any) -> str:
    """What to change when the values diverge."""
    other = ", or raise --lam" if getattr(method, "lam", None) else ""
    other = ", or copy the target network less often" if method.name == "dqn" else other
    return f"The network's values blew up. Lower --alpha{other}."


class ControlTrainer(NeuralTrainer):
    """A round of updates starts as soon as the actions are chosen, and runs while the lanes step and the next
    batches are unpacked. Each action still waits for the round before it, so timing changes no result.
    """

    def __init__(self, plan: Any, blueprint: Blueprint, learner: Learner, lanes: Lanes, trial: Trial) -> None:
        super().__init__(plan, blueprint, learner, lanes, seeds.derive(plan.seed, "lanes"))
        self._trial = trial
        self._explorer = Explorer(
            self._method.envs, self._method.persist, seeds.generator(plan.seed, "explore")
        )

    def score(self, scoring: Scoring | None = None) -> float:
        trial, place = self._trial, self._lanes.save()
        width = len(trial.lanes.seen.allowed)
        explorer, memory = Explorer(width, 1, seeds.generator(self._plan.seed, "score", "explore")), Arrays()

        def policy(seen: Seen, first: bool) -> Ints:
            nonlocal memory
            memory = self._function.blank(width) if first else memory
            values, memory = self._look(self._function.inputs.state(seen.parts) | memory)
            return explorer.choose(values, seen.allowed, self._method.eval_epsilon)[0]

        seed = seeds.derive(self._plan.seed, "score")
        score = play(trial.lanes, policy, seed, trial.episodes, scoring or trial.scoring)
        if trial.shared:
            self._return_to(place)
        return score

    def checkpoint(self) -> Bundle:
        shared = super().checkpoint()
        own = {"explorer": self._explorer.save(), "score_gamma": self._trial.scoring.gamma}
        return replace(shared, data=shared.data | own)

    def restore(self, checkpoint: Bundle) -> None:
        self._explorer.restore(checkpoint.data["explorer"])
        # New scores must compare with the best so far, which earlier checkpoints did not discount.
        scoring = replace(self._trial.scoring, gamma=checkpoint.data.get("score_gamma", 1.0))
        self._trial = self._trial._replace(scoring=scoring)
        super().restore(checkpoint)

    def close(self) -> None:
        super().close()
        self._trial.lanes.close()

    def _step(self) -> None:
        now, allowed = self._tally.steps, self._lanes.seen.allowed
        batches = self._learner.prepare(now)
        values, memory = self._look(self._state)
        actions, explored = self._explorer.choose(values, allowed, self._method.epsilon.at(now))
        self._blueprint.note(self._lanes.seen)
        self._learn(batches, actions)
        self._act(actions, explored, memory)

    def _begin(self, lanes: Bools) -> None:
        super()._begin(lanes)
        self._explorer.release(lanes)


class PredictionTrainer(NeuralTrainer):
    """The lanes follow the behaviour. `error` measures weights against the true values, if known."""

    def __init__(
        self,
        plan: Any,
        blueprint: Blueprint,
        learner: Learner,
        lanes: Lanes,
        error: Callable[[Any], float] | None,
    ) -> None:
        super().__init__(plan, blueprint, learner, lanes, plan.seed)
        self._error = error

    def score(self, scoring: Scoring | None = None) -> float:
        raise InputError(
            "This method evaluates a given policy, so there is none to score. Leave out eval_every."
        )

    def measures(self) -> dict[str, float]:
        known = {"true_error": self._error(self._learner.descent.weights)} if self._error else {}
        return super().measures() | known

    def _step(self) -> None:
        actions = np.zeros(self._method.envs, np.int64)
        self._act(actions, actions > 0, self._look(self._state)[1])
        self._learn(self._learner.prepare(self._tally.steps), actions)
