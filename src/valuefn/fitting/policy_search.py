"""Choosing a policy from a log, by pessimistic policy iteration."""

import numpy as np

from valuefn.batch.action_values import ActionValues
from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ
from valuefn.batch.pessimism import Pessimism, Policy
from valuefn.batch.policy_iteration import Improved, Rounds, fitted_q_rounds, improve, lspi_rounds
from valuefn.core.arrays import Bools
from valuefn.core.returns import NEARLY_ONE
from valuefn.core.transitions import Transitions
from valuefn.errors import Diverged
from valuefn.methods.fitting import Choosing, FitPlan, PolicyIteration
from valuefn.ope import fqe

_CAUTION, _LEAST_SUPPORT = 1.0, 20.0
_NEAR, _FAR = 0.95, 0.99
_MANY = 1000
"""So many features are, like steps by gradient, too slow to settle under a discount above `_FAR`."""


class Search:
    """Policy iteration on the episodes that choose, under discounts that may be lower than the problem's."""

    def __init__(
        self,
        values: ActionValues,
        data: Transitions,
        plan: FitPlan,
        method: PolicyIteration,
        masks: Bools | None,
    ) -> None:
        self._values, self._plan, self._method, choosing = values, plan, method, plan.choosing or Choosing()
        self.lstdq, self._given = values.regressor(data, method.ridge), choosing.lookahead
        errors = _CAUTION if choosing.caution is None else choosing.caution
        sure = not errors or (isinstance(self.lstdq, EmpiricalMDP) and self.lstdq.is_deterministic())
        least = choosing.fill(least_support=float(values.tabular) if sure else _LEAST_SUPPORT).least_support
        self.pessimism = Pessimism(errors, least or 0.0)
        self._masks, self._barred = masks, np.zeros(())
        if masks is not None:
            self._barred = np.where(masks[self.lstdq.data.states.columns[-1].astype(int)], 0.0, np.inf)
        if values.tabular and self.pessimism.least > 1:
            prior = min(self.pessimism.least, data.actions) / 2  # the best of many is the luckiest
            self.lstdq = EmpiricalMDP(self.lstdq.data, prior)

    def run(self, gamma: float) -> tuple[Improved, float, bool]:
        """The policy, the discount that chose it, and whether its episodes outlast the log's.

        Errors in features add up with each step looked ahead, so it first looks as far as episodes last.
        """
        if self._given is not None or self._values.tabular:
            return *self._improve(gamma if self._given is None else self._given), False
        usual = round(float(np.clip(1 - 1 / self.lstdq.data.lifetime, _NEAR, _FAR)), 2)
        near, lookahead = self._improve(min(gamma, usual))
        if lookahead == gamma:
            return near, lookahead, False
        whole = self._discounted(gamma)
        try:
            far = None if fqe.outlasts(whole, near.pi) else self._improve(gamma)
        except Diverged:
            far = None
        if not far or fqe.outlasts(whole, far[0].pi):
            return near, lookahead, True
        return *(far if far[0].changing <= near.changing + 0.01 else (near, lookahead)), False

    def policy(self, found: Improved, lstdq: LSTDQ | None = None) -> Policy:
        lstdq = lstdq or self.lstdq
        usual = np.bincount(lstdq.data.action, minlength=lstdq.data.actions) / len(lstdq.data)
        q, evidence = found.regressor.predictor(found.fitted), lstdq.evidence(found.variances)
        return Policy(q, evidence, self.pessimism, usual, np.empty((2, 0), np.uint64), masks=self._masks)

    def without(self, episodes: Bools, lookahead: float) -> Policy:
        """The policy that the other episodes choose."""
        lstdq = self.lstdq.on(self.lstdq.data.take(np.flatnonzero(~episodes)).discounted(lookahead))
        return self.policy(improve(lstdq, self._rounds(lstdq), self.pessimism, self._barred), lstdq)

    def _discounted(self, gamma: float) -> LSTDQ:
        return self.lstdq.on(self.lstdq.data.discounted(gamma))

    def _improve(self, lookahead: float) -> tuple[Improved, float]:
        """The policy and its discount. That is below 1, or a loop would be as good as to get on."""
        features = self._plan.features
        noisy = self._method.evaluation == "replay" or (features and not features.linear)
        many = not self._values.tabular and self._values.features.basis.size > _MANY
        lookahead = min(lookahead, _FAR if (noisy or many) and self._given is None else NEARLY_ONE)
        lstdq = self._discounted(lookahead)
        return improve(lstdq, self._rounds(lstdq), self.pessimism, self._barred), lookahead

    def _rounds(self, lstdq: LSTDQ) -> Rounds:
        method, plan, tabular = self._method, self._plan, self._values.tabular
        if plan.features and not plan.features.linear:
            rounds, sweeps = method.rounds or plan.features.sweeps, 5
            regressor = plan.features.regressor(
                lstdq.data, rounds * sweeps, plan.steps, method.alpha, plan.seed
            )
            return fitted_q_rounds(regressor, rounds, sweeps, noisy=True)
        if method.evaluation == "replay":
            from valuefn.batch.incremental import replay_rounds

            return replay_rounds(lstdq, method.alpha, plan.steps, plan.seed)
        if method.evaluation == "lspi":
            return lspi_rounds(lstdq, method.rounds or (100 if tabular else 30))
        return fitted_q_rounds(lstdq, method.rounds or (400 if tabular else 40), sweeps=25)
