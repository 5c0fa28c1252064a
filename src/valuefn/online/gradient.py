"""Methods that follow a true gradient, and so stay stable off-policy."""

from typing import NamedTuple

from valuefn.compiled import part
from valuefn.compiled.rng import Rng
from valuefn.core.arrays import Floats
from valuefn.envs.world import Twin, discount_of
from valuefn.features.sparse import Sparse
from valuefn.online.function import QFunction
from valuefn.online.policies import FixedPolicy
from valuefn.online.rule import Step, StepSize
from valuefn.online.traces import td_error
from valuefn.online.weights import Weights


@part
class Residual(NamedTuple):
    """w += αρδ(x − γ'x')"""

    alpha: StepSize

    def update(self, w: Weights, step: Step) -> None:
        change = self.alpha.at(step.time) * step.ratio * step.interest * td_error(w, step)
        w.add(step.x, change)
        w.add(step.x_next, -change * step.discount)

    def conclude(self, w: Weights) -> None:
        pass


@part
class Resampled(NamedTuple):
    """The residual rule, with γ'x' from a second transition out of the state, under the target policy."""

    alpha: StepSize
    gamma: float
    function: QFunction
    policy: FixedPolicy
    rng: Rng
    spare: Twin
    other: Sparse

    def update(self, w: Weights, step: Step) -> None:
        change = self.alpha.at(step.time) * step.ratio * step.interest * td_error(w, step)
        w.add(step.x, change)
        spare, function = self.spare, self.function
        result = spare.step(self.policy.target_action(spare.seen, self.rng))
        if not result.terminated:
            function.encode(spare.seen.observation)
            function.select(0, self.other)
            w.add(self.other, -change * discount_of(result, self.gamma))

    def conclude(self, w: Weights) -> None:
        pass


@part
class TwoTimescale(NamedTuple):
    """h += β(ρδ − h·x)x, less αh if `regularised`.

    GTD2: w += αρ(x − γ'x')(h·x). TDC, which is `corrected`: w += αρ(δx − γ'x'(h·x)).
    """

    alpha: StepSize
    beta: StepSize
    corrected: bool
    regularised: bool
    h: Floats
    scale: Floats
    """The true h is `scale[0] * h`, so that it can decay at no cost."""

    def update(self, w: Weights, step: Step) -> None:
        alpha, delta = self.alpha.at(step.time), td_error(w, step)
        expected = self.scale[0] * step.x.dot(self.h)
        rate = alpha * step.ratio * step.interest
        w.add(step.x, rate * (delta if self.corrected else expected))
        w.add(step.x_next, -rate * step.discount * expected)
        if self.regularised:
            self.scale[0] *= 1 - alpha
            if abs(self.scale[0]) < 1e-100:
                for i in range(len(self.h)):
                    self.h[i] *= self.scale[0]
                self.scale[0] = 1.0
        change = self.beta.at(step.time) * step.interest * (step.ratio * delta - expected)
        step.x.add_to(self.h, change / self.scale[0])

    def conclude(self, w: Weights) -> None:
        pass
