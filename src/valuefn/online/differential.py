"""Learning from rewards less their mean R̄: differential methods, and with γ < 1 reward centring."""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import part
from valuefn.core.arrays import Floats
from valuefn.core.schedules import Ramp, Schedule
from valuefn.online.rule import Rule, Step, Task
from valuefn.online.traces import TrueOnline
from valuefn.online.weights import Weights

BETA = Schedule(0.01, 1e-4, 1_000_000, "geometric")


@part
class Centred(NamedTuple):
    """Another rule, on δ = r − R̄τ + γ'v' − v; and R̄ += βδ/τ̄ (Wan, Naik and Sutton, 2021; Naik et al., 2024).

    τ is the step's duration, and τ̄ its running mean. That starts at 0, which corrects β for its start (Sutton
    and Barto, 2018, exercise 2.7): R̄ begins as the first reward's rate. A constant added to every reward then
    changes nothing else.
    """

    rule: Rule
    beta: Ramp
    gamma: float
    rate: Floats
    """R̄ and τ̄."""
    old: Floats
    """A true online rule's v_old, which is 0 at an episode's start. It is empty for others, and at λ = 0.

    Its trace has already moved v by about as much as δ, so a δ from the new v would not pull R̄ back.
    """

    def update(self, w: Weights, step: Step) -> None:
        beta = self.beta.at(step.time)
        # With a discount, τ is the discounted time that the step takes away. A termination takes all of it.
        tau = (1 - step.discount) / (1 - self.gamma) if self.gamma < 1 else step.duration
        self.rate[1] += beta * (tau - self.rate[1])
        v = self.old[0] if len(self.old) and self.old[0] else w.value(step.x)
        delta = step.reward - tau * self.rate[0] + step.discount * step.bootstrap - v
        self.rate[0] += beta / self.rate[1] * delta if self.rate[1] else 0.0
        self.rule.update(w, Step(step.x, step.reward - tau * self.rate[0], *step[2:]))

    def conclude(self, w: Weights) -> None:
        self.rule.conclude(w)


def centred(rule: Rule, task: Task, beta: Schedule = BETA) -> Centred:
    old = rule.old if isinstance(rule, TrueOnline) and max(rule.lam.start, rule.lam.end) else np.zeros(0)
    return Centred(rule, beta.ramp(), float(task.gamma), np.zeros(2), old)
