"""Choosing a policy from some of a log's episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from valuefn.batch.control.basis import Basis, Rater
from valuefn.batch.control.bumps import Scaler
from valuefn.batch.control.counted import Counted
from valuefn.batch.control.improve import Caution, Improved, Round, fitted_round, improve, lspi_round
from valuefn.batch.control.judge import outlasts
from valuefn.batch.control.linear import Blocks, Linear
from valuefn.batch.control.model import Policy
from valuefn.batch.control.problem import Problem
from valuefn.batch.control.steps import Steps
from valuefn.batch.methods import LSPI, Choosing, Replay
from valuefn.errors import Diverged, require
from valuefn.features.base import Features
from valuefn.logs.episodes import Variable

_CAUTION, _LEAST_SUPPORT = 1.0, 20.0
_NEARLY_ONE = 0.9999
"""Under a discount of 1, to go round in a loop would be as good as to get on."""
_NEAR, _FAR = 0.95, 0.99
_REPLAY_ROUNDS = 40
_MANY = 1000
"""So many features are, like steps by gradient, too slow to settle under a discount above `_FAR`."""


@dataclass(frozen=True)
class Chooser:
    """The features and the method. `updates` is how many an incremental one makes."""

    basis: Basis
    method: Any
    network: Features | None
    variables: tuple[Variable, ...]
    updates: int | None
    seed: int

    def choose(self, steps: Steps, settings: Choosing, gamma: float) -> tuple[Policy, Improved, bool]:
        """The policy that earns most, how it was found, and whether it outlasts the log's episodes."""
        problem = self.basis.problem(steps, getattr(self.method, "ridge", None))
        errors = _CAUTION if settings.caution is None else settings.caution
        sure = not errors or (isinstance(problem, Counted) and problem.is_deterministic())
        least = settings.fill(
            least_support=float(self.basis.tabular) if sure else _LEAST_SUPPORT
        ).least_support
        caution = Caution(errors, least or 0.0)
        if isinstance(problem, Counted) and caution.least > 1:
            problem = Counted(problem.steps, caution.least)
        scaler = Scaler.of(self.variables, steps.states[steps.here]) if self.network else None
        noisy = bool(self.network) or isinstance(self.method, Replay)
        many = not self.basis.tabular and self.basis.encoder.size > _MANY

        def run(lookahead: float) -> Improved:
            if settings.lookahead is None:
                lookahead = min(lookahead, _FAR if noisy or many else _NEARLY_ONE)
            learn, most = self._round(problem, scaler, lookahead)
            return improve(problem, learn, min(lookahead, _NEARLY_ONE), caution, most, noisy=noisy)

        if settings.lookahead is not None or self.basis.tabular:
            found, long = run(gamma if settings.lookahead is None else settings.lookahead), False
        else:
            found, long = _as_far_as_is_sound(problem, run, gamma)
        weights = found.weights
        if isinstance(problem, Counted):
            weights = found.q
        elif isinstance(problem, Linear) and scaler:
            weights = np.zeros(problem.blocks.size)
        rater = Rater.of(self.basis, problem, weights, found.variances, found.gamma)
        usual = np.bincount(steps.actions, minlength=steps.choices) / len(steps)
        return Policy(rater, caution, usual, (scaler, found.weights) if scaler else None), found, long

    def _round(self, problem: Problem, scaler: Scaler | None, gamma: float) -> tuple[Round, int]:
        """One round of the method, and the most that it makes."""
        method, steps = self.method, problem.steps
        if scaler:
            rounds = method.iterations or 60
            regression = require("valuefn.neural.fitted", "neural").Regression(
                self.network,
                scaler(steps.states),
                steps,
                method.alpha,
                self.updates,
                rounds,
                gamma,
                self.seed,
            )
            return lambda _, chances, values, costs, gamma: regression(costs), rounds
        if isinstance(method, Replay):
            from valuefn.batch.control.replay import Replayer

            if isinstance(problem, Linear):
                blocks = problem.blocks
            else:
                blocks = Blocks.of(
                    lambda s: sparse.eye_array(len(s), format="csr"), steps.states, steps.choices
                )
            work = self.basis.encoder.width * (steps.choices + 2)
            updates = self.updates or int(np.clip(300 * len(steps), 10**6, 3 * 10**9 // (work + 100)))
            alpha = getattr(method.alpha, "start", 0.3 if self.basis.tabular else 0.1)
            return Replayer(blocks, alpha, updates, _REPLAY_ROUNDS, self.seed), _REPLAY_ROUNDS
        if isinstance(method, LSPI):
            return lspi_round, method.iterations or (100 if self.basis.tabular else 30)
        return fitted_round, method.iterations or (400 if self.basis.tabular else 40)


def _as_far_as_is_sound(
    problem: Problem, run: Callable[[float], Improved], gamma: float
) -> tuple[Improved, bool]:
    """Errors in features add up with every step looked ahead, so first look about as far as episodes last."""
    near = run(min(gamma, round(float(np.clip(1 - 1 / problem.steps.lifetime, _NEAR, _FAR)), 2)))
    if near.gamma == gamma:
        return near, False
    if outlasts(problem, near.chances, gamma):
        return near, True
    try:
        far = run(gamma)
    except Diverged:
        return near, True
    if outlasts(problem, far.chances, gamma):
        return near, True
    return far if far.changing <= near.changing + 0.01 else near, False
