"""Double Q-learning: one estimate picks the next action, and the other says what it is worth."""

from typing import Any, NamedTuple

from valuefn.compiled import part
from valuefn.core.arrays import Floats
from valuefn.online.policies import best_action
from valuefn.online.rule import Step, StepSize
from valuefn.online.weights import Fixed, Weights


class StepSizes(NamedTuple):
    """One for each estimate. A checkpoint finds their visit counts by these names."""

    first: StepSize
    second: StepSize


@part
class Double(NamedTuple):
    """The two estimates are the rows of `pair`. The agent's own weights stay their mean."""

    alphas: StepSizes
    pair: Floats
    senses: Any
    q: Floats

    def update(self, w: Weights, step: Step) -> None:
        turn = self.senses.rng.below(2)
        learner, judge = self.pair[turn], self.pair[1 - turn]
        target = step.reward
        if step.discount:
            self.senses.function.rate(Fixed(learner), self.q)
            choice = best_action(self.q, self.senses.seen.mask, self.senses.rng.uniform())
            self.senses.function.rate(Fixed(judge), self.q)
            target += step.discount * self.q[choice]
        delta = target - step.x.dot(learner)
        scaled = self.alphas[turn].times(step.x, step.time)
        scaled.add_to(learner, delta)
        w.add(scaled, delta / 2)

    def conclude(self, w: Weights) -> None:
        pass
