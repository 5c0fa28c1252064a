"""Learning from rewards less their mean R̄: differential methods, and with γ < 1 reward centring."""

from typing import NamedTuple

from valuefn.compiled import part
from valuefn.core.arrays import Floats
from valuefn.core.schedules import Ramp
from valuefn.online.rule import Rule, Step
from valuefn.online.weights import Weights


@part
class Centred(NamedTuple):
    """Another rule, on δ = r − R̄ + γ'v' − v; and R̄ += βδ (Wan, Naik and Sutton, 2021; Naik et al., 2024).

    β is ηα, corrected for its start (Sutton and Barto, 2018, exercise 2.7), so that R̄ begins as the first
    reward. A constant added to every reward then changes nothing else.
    """

    rule: Rule
    beta: Ramp
    rate: Floats
    """R̄, and the trace of 1 that corrects β."""

    def update(self, w: Weights, step: Step) -> None:
        beta = self.beta.at(step.time)
        self.rate[1] += beta * (1 - self.rate[1])
        # After a termination the rewards are 0, which is R̄ too little for each step of the horizon.
        horizon = (1 - step.discount) / (1 - step.previous_discount) if step.previous_discount < 1 else 1.0
        delta = step.reward - horizon * self.rate[0] + step.discount * step.bootstrap - w.value(step.x)
        self.rate[0] += beta / self.rate[1] * delta / horizon
        self.rule.update(w, Step(step.x, step.reward - horizon * self.rate[0], *step[2:]))

    def conclude(self, w: Weights) -> None:
        self.rule.conclude(w)
