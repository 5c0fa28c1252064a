"""What a log's episodes say of a policy, by whichever estimator suits them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from valuefn.batch.action_values import ActionValues
from valuefn.batch.lstdq import LSTDQ
from valuefn.batch.pessimism import Policy
from valuefn.core.arrays import Floats, Ints, one_hot
from valuefn.core.predictor import Predictor
from valuefn.core.returns import lambda_returns
from valuefn.core.transitions import Transitions
from valuefn.ope.cross_fitting import cross_fitted, evaluate_actions, held_out_actions, upside
from valuefn.ope.evaluate import Evaluation, evaluate
from valuefn.ope.propensities import weighted
from valuefn.uplift.evaluation import evaluate_choices
from valuefn.uplift.learner import Outcomes

LEAST_UNITS, _LEAST_STEPS = 8, 100
"""That `Outcomes` can be learned from."""


@dataclass(frozen=True)
class Goal:
    """What a policy is for."""

    sign: float
    """−1 if less is better."""
    control: int | None = None
    costs: Predictor | None = None

    def prices(self, states: Floats, actions: int) -> Floats:
        """By state and action."""
        return self.costs.values(states) if self.costs else np.zeros((len(states), actions))

    def net(self, data: Transitions) -> Transitions:
        """With each step's cost counted against its reward."""
        if not self.costs:
            return data
        paid = self.costs.values(data.states[data.state])[np.arange(len(data)), data.action]
        return replace(data, reward=data.reward - self.sign * paid)


@dataclass(frozen=True)
class Judge:
    """The episodes of `data` judge. They and the whole `log` are discounted, and net of costs."""

    critic: ActionValues
    data: Transitions
    log: Transitions
    goal: Goal
    seed: int
    tabulated: bool = False
    """Whether each state's values are to rest on its own steps alone."""

    @cached_property
    def lstdq(self) -> LSTDQ:
        return self.critic.regressor(weighted(self.data, self.critic.tabular))

    @property
    def is_large(self) -> bool:
        return len(self.data) >= _LEAST_STEPS and self.data.units.max() + 1 >= LEAST_UNITS

    @property
    def is_trial(self) -> bool:
        """Whether no step's value rests on that of another."""
        return self.is_large and not (self.data.gamma or self.tabulated)

    @cached_property
    def prices(self) -> Floats:
        """By step and action."""
        return self.goal.prices(self.data.states[self.data.state], self.data.actions)

    @cached_property
    def trial(self) -> Outcomes:
        return self._outcomes(self.data.reward)

    def outcomes(self, judged: Evaluation, actions: Ints) -> Outcomes:
        """With a judged policy after each step. A return goes on while the log took that policy's actions."""
        if self.is_trial:
            return self.trial
        data, values = self.lstdq.data, judged.critic.values
        agrees = np.roll(data.action == actions, -1) & ~data.boundary
        return self._outcomes(
            lambda_returns(data.reward, data.discount, values[data.next_state], 1.0 * agrees)
        )

    def held_out_actions(self, policy: Policy, folds: Ints) -> Ints:
        return held_out_actions(policy, self.data if self.is_trial else self.lstdq.data, folds)

    def of_actions(self, actions: Ints, folds: Ints) -> Evaluation:
        """The worth of an action for each step, where each episode's was chosen without its fold."""
        if self.is_trial:
            return cross_fitted(self._of_choices(one_hot(actions, self.data.actions)), folds)
        return evaluate_actions(self.lstdq, actions, self.log, folds)

    def of_chances(self, pi: Floats) -> Evaluation:
        """The worth of a policy, with a row for each state of `lstdq`."""
        if self.is_trial:
            return self._of_choices(pi[self.lstdq.data.state])
        return evaluate(self.lstdq, pi, self.log)

    def upside(self, judged: Evaluation, policy: Policy, actions: Ints) -> float:
        """How much better than its folds' policies the one of all the episodes may be."""
        data, sign = self.data, self.goal.sign
        if not self.is_trial:
            return upside(self.lstdq, judged, policy(self.lstdq.data.states[:])[0], actions, sign)
        net, firsts = sign * self.trial.fitted - self.prices, data.starts[:-1]
        whole = policy(data.states[data.first])[0]
        return max(0.0, float(np.mean(net[firsts, whole] - net[firsts, actions[firsts]])))

    def _of_choices(self, pi: Floats) -> Evaluation:
        return evaluate_choices(self.trial, pi, self.goal.sign * self.prices, self.log)

    def _outcomes(self, returns: Floats) -> Outcomes:
        """An outcome leaves out the step's own cost."""
        paid = self.prices[np.arange(len(self.data)), self.data.action]
        return Outcomes.learned(self.data, returns + self.goal.sign * paid, self.goal.control, self.seed)
