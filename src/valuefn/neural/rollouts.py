"""Learning from the lanes' latest steps, with neither a replay memory nor a target network."""

from typing import Any

import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Arrays, Bools, Ints
from valuefn.core.bundle import nest, under
from valuefn.envs.vector import Step
from valuefn.neural import forward
from valuefn.neural.backlog import Backlog
from valuefn.neural.function import Function
from valuefn.neural.replay import Transitions
from valuefn.neural.returns import lam_of, worth
from valuefn.neural.traces import Tracing


class Learner:
    """Implements `trainer.Learner`. A rollout is `every` steps, with a row a moment and a column a lane."""

    def __init__(self, method: Any, function: Function, gamma: float, seed: int) -> None:
        self._method, self._function, self._gamma = method, function, gamma
        self._traced = bool(getattr(method, "trace", None))
        self.descent = (
            Tracing(method, function, method.envs) if self._traced else forward.regression(method, function)
        )
        self.random = seeds.generator(seed, "batches")
        self._backlog = Backlog(method, gamma, function.span)
        self._moments: list[Arrays] = []
        self._first = np.ones(method.envs, dtype=bool)

    def observe(self, step: Transitions, explored: Bools, outcome: Step) -> None:
        carried = ~self._first & ~explored if self._method.cuts_returns else ~self._first
        self._moments.append(
            {
                **nest(before=step.before, after=step.after),
                "action": step.action,
                "reward": step.reward,
                "discount": step.discount,
                "allowed": step.allowed,
                "first": self._first,
                "ended": outcome.ended,
                "carry": carried * outcome.ratio,
                "weight": np.ones(len(carried)) * outcome.ratio * outcome.interest,
            }
        )
        self._first = outcome.ended

    def cut(self, lanes: Bools) -> None:
        self._first = self._first | lanes

    def prepare(self, steps: int) -> Arrays | None:
        if len(self._moments) * self._method.envs < self._method.every:
            return None
        rollout, self._moments = self._rollout(), []
        return rollout

    def learn(self, rollout: Arrays, steps: int, actions: Ints) -> None:
        method, time = self._method, steps - self._method.every
        alpha, epsilon = method.alpha.at(time), method.epsilon.at(time) if method.control else 0.0
        anew = np.vstack([rollout["first"][1:], self._first])
        rollout["chosen"] = np.where(anew, -1, np.vstack([rollout["action"][1:], actions]))
        if self._traced:
            self.descent.descend((self._gamma * lam_of(method, time), epsilon), rollout, alpha)
            return
        flat = {name: column.reshape(method.every, *column.shape[2:]) for name, column in rollout.items()}
        for due in [flat | {"target": flat["reward"]}] if method.residual else self._due(flat, time, epsilon):
            batches = forward.deal(due, self._function.span, method.batch, method.epochs, self.random)
            self.descent.descend(None, batches, alpha)

    def save(self) -> Arrays:
        parts = nest(descent=self.descent.save(), rollout=self._rollout(), backlog=self._backlog.steps)
        return {**parts, "first": self._first}

    def restore(self, saved: Arrays) -> None:
        self.descent.restore(under("descent", saved))
        rollout = under("rollout", saved)
        self._moments = [
            dict(zip(rollout, each, strict=True)) for each in zip(*rollout.values(), strict=True)
        ]
        self._backlog.steps = {name: column.copy() for name, column in under("backlog", saved).items()}
        self._first = saved["first"].copy()

    def _rollout(self) -> Arrays:
        names = self._moments[0] if self._moments else ()
        return {name: np.array([moment[name] for moment in self._moments]) for name in names}

    def _due(self, steps: Arrays, time: int, epsilon: float) -> Any:
        """Value the states that these steps reached, and give the rounds of steps whose returns are known."""
        method = self._method
        values = self._function.in_bulk(self.descent.weights, under("after", steps))
        after = worth(method, values, steps, epsilon)
        kept = {name: column for name, column in steps.items() if not name.startswith("after/")}
        self._backlog.add(kept | {"after": after, "lane": np.arange(method.every) % method.envs})
        return self._backlog.take(method.every, time)
