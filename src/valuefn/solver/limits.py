"""The best policy under limits on side measures.

The optimum is that of a linear program over mixtures of policies. Its columns are generated one at a time:
the program's prices give the next policy (Dantzig and Wolfe, 1960). The optimum may act at random in a few
states, so the policy that is returned is the best that is found near it among those that never do.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog

from valuefn.core.arrays import Floats
from valuefn.core.words import number
from valuefn.envs.compiled_vector import REWARD
from valuefn.errors import InputError
from valuefn.exact.process import Best, Unsettled
from valuefn.methods.requirements import Requirement
from valuefn.solver.problem import SAME, Problem, Worth
from valuefn.solver.tabulation import NotSmall

_DEAREST = 1e4
"""The highest price of a measure, as a multiple of the score over the measure's size."""
_MARGIN = 0.003
"""The policy keeps inside a limit by this share, so that a long simulation shows that it holds."""
_CHANGES = 300
"""How many changes of one state's action are tried."""
_SHARE_OF_WORK = 0.2


@dataclass(frozen=True)
class Limits:
    requirements: Sequence[Requirement]
    columns: Sequence[int]
    """Where their measures are among a table's means."""

    def excess(self, means: Floats) -> Floats:
        """With a last axis for the limits."""
        pairs = zip(self.requirements, self.columns, strict=True)
        return np.stack([each.excess(means[..., column]) for each, column in pairs], axis=-1)

    def priced(self, means: Floats, prices: Floats) -> Floats:
        """The reward, less the price of the measures."""
        signs = np.array([each.sign for each in self.requirements])
        return means[..., REWARD] - means[..., self.columns] @ (signs * prices)


def best_within(problem: Problem, limits: Limits) -> tuple[float, Worth]:
    """The optimum, and a policy that keeps to the limits."""
    found, prices = list[Worth](), np.zeros(len(limits.columns))
    while True:
        best = problem.best(limits.priced(problem.table.means, prices))
        worth = problem.worth(best.policy)
        own = limits.priced(worth.means, prices)
        if not own >= best.score - SAME * abs(best.score):
            raise NotSmall("the best action depends on the time that is left, which the state does not show")
        if found and own <= max(limits.priced(each.means, prices) for each in found) + SAME * abs(own):
            break
        found.append(worth)
        optimum, prices, shortfalls = _mixed(found, limits)
    for each, shortfall in zip(limits.requirements, shortfalls, strict=True):
        if shortfall > SAME * (abs(each.bound) or 1e-3):
            nearest = number(each.bound + each.sign * shortfall)
            others = " together with the other limits" if len(shortfalls) > 1 else ""
            raise InputError(f"No policy can meet {each}{others}. The nearest that it can be is {nearest}.")
    return optimum, _polished(problem, limits, found, best)


def _mixed(found: list[Worth], limits: Limits) -> tuple[float, Floats, Floats]:
    """Of the best mixture of these policies: its score, the limits' prices, and how far it breaks each."""
    means = np.array([each.means for each in found])
    count, size = len(limits.columns), np.abs(means[:, REWARD]).max() or 1.0
    units = np.abs(limits.excess(means[0])) + [abs(each.bound) for each in limits.requirements]
    units[units == 0] = 1.0
    program = linprog(
        np.append(-means[:, REWARD] / size, np.full(count, _DEAREST)),
        A_ub=np.hstack([(limits.excess(means) / units).T, -np.eye(count)]),
        b_ub=np.zeros(count),
        A_eq=[np.append(np.ones(len(found)), np.zeros(count))],
        b_eq=[1.0],
    )
    shares, shortfalls = np.split(program.x, [len(found)])
    return float(shares @ means[:, REWARD]), -program.ineqlin.marginals * size / units, shortfalls * units


def _polished(problem: Problem, limits: Limits, found: list[Worth], best: Best) -> Worth:
    """Change one state's action at a time, trying first those that lose least at the final prices."""
    bounds = np.abs([each.bound for each in limits.requirements])
    margins = _MARGIN * np.minimum(bounds, limits.excess(found[0].means).clip(min=0))
    units = np.where(bounds > 0, bounds, 1.0)

    def merit(worth: Worth) -> tuple[float, float]:
        breach = ((limits.excess(worth.means) + margins) / units).clip(min=0).sum()
        return (-breach if breach > SAME**2 else 0.0), worth.score

    kept = max(found, key=merit)
    if kept is found[0] and not merit(kept)[0]:
        return kept
    losses = best.q.max(axis=1, keepdims=True) - best.q
    losses[np.arange(len(losses)), kept.policy] = np.inf
    losses[kept.weights < SAME * kept.weights.sum()] = np.inf
    changes = np.argsort(losses, axis=None, kind="stable")[: min(_CHANGES, np.isfinite(losses).sum())]
    problem = problem.with_work(_SHARE_OF_WORK * problem.work.left)
    with suppress(Unsettled):
        for state, action in zip(*np.unravel_index(changes, losses.shape), strict=True):
            policy = kept.policy.copy()
            policy[state] = action
            kept = max(kept, problem.worth(policy, near=kept), key=merit)
    return problem.with_work(np.inf).worth(kept.policy)
