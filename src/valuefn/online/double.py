"""Double Q-learning: one estimate picks the next action, and the other values it."""

from typing import NamedTuple

from valuefn.compiled import part
from valuefn.core.arrays import Floats
from valuefn.online.policies import best_action
from valuefn.online.rule import AgentContext, Step, StepSize
from valuefn.online.weights import Frozen, Weights


@part
class Double(NamedTuple):
    """The two estimates are the rows of `pair`. The agent's own weights stay their mean."""

    alphas: tuple[StepSize, StepSize]
    pair: Floats
    context: AgentContext
    q: Floats

    def update(self, w: Weights, step: Step) -> None:
        turn = self.context.rng.below(2)
        learner, other = self.pair[turn], self.pair[1 - turn]
        target = step.reward
        if step.discount:
            self.context.function.q_values(Frozen(learner), self.q)
            choice = best_action(self.q, self.context.seen.mask, self.context.rng.uniform())
            self.context.function.q_values(Frozen(other), self.q)
            target += step.discount * self.q[choice]
        delta = target - step.x.dot(learner)
        scaled = self.alphas[turn].times(step.x, step.time)
        scaled.add_to(learner, delta)
        w.add(scaled, delta / 2)

    def conclude(self, w: Weights) -> None:
        pass
