"""A policy's worth by several estimators, which to believe, and the verdict against the logged policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ, expected
from valuefn.core.arrays import Floats, largest
from valuefn.core.intervals import Estimate
from valuefn.core.predictor import Predictor
from valuefn.core.returns import Bounds, seen_range
from valuefn.core.transitions import Transitions
from valuefn.ope import allowances, fqe
from valuefn.ope.doubly_robust import cross_fit, doubly_robust
from valuefn.ope.importance_sampling import ImportanceWeights, completed, effective_size
from valuefn.ope.marginal import marginal
from valuefn.ope.propensities import NEVER, estimate_propensities

LEAST_EPISODES = 4
MARGINAL = "marginal-doubly-robust"
_LEAST_EFFECTIVE = 30
_PLAUSIBLE_WEIGHT = (2 / 3, 3 / 2)
"""Importance weights average 1 in expectation. Far from it, the episodes that carry them are missing."""
_TOLD, _TOO_MUCH, _NAMED_STATES = 0.02, 0.1, 3
"""The shares of unsupported steps from which their states are named, and from which there is no verdict."""

_UNWEIGHTED = (
    "Too few episodes follow the policy far enough to check it by importance sampling (their weights average "
    "{:.2f}). The estimate assumes that the state holds all that matters."
)
_AT_ODDS = (
    "The values disagree with the episodes that follow the policy, so the estimate is the doubly robust one. "
    "The state may leave out something that matters."
)
_ENDLESS = (
    "The policy's episodes would far outlast what the log shows, so it cannot say what they earn in all. "
    "Pass a lower --gamma."
)
_UNSUPPORTED = "For {:.0%} of its steps, the log does not show where the policy's action leads, as at: {}."
_ESTIMATED = "There is no --propensity, so the logged policy's probabilities are estimated from its actions."


@dataclass(frozen=True)
class Critic:
    """What a function says of a policy. Arrays have one entry a state."""

    estimates: dict[str, Estimate]
    """The last is the one to believe."""
    values: Floats
    visits: Floats
    """The policy's, discounted, in one episode."""
    unknown: Floats
    """The share of those for which the log does not show the policy's action."""
    function: Predictor | None = None
    """The values of any state, unless they are a table's."""


@dataclass(frozen=True)
class Evaluation:
    critic: Critic
    estimates: dict[str, Estimate]
    estimator: str
    logged: Estimate
    bounds: Bounds
    facts: dict[str, Any]
    notes: list[str]

    @property
    def estimate(self) -> Estimate:
        return self.estimates[self.estimator]

    def summary(self, sign: float, upside: float = 0.0, doubt: float = 0.0) -> dict[str, Any]:
        """`sign` is −1 if less is better. The interval reaches further by `upside` on the better side.

        Any amount may also be off by the share `doubt`, where a forecast completed the returns.
        """
        reach = np.array([min(sign * upside, 0.0), max(sign * upside, 0.0)])

        def shown(estimate: Estimate, reach: Floats) -> dict[str, Any]:
            interval = estimate.widened((doubt * estimate.value / 1.96) ** 2).interval()
            value, *interval = np.clip([estimate.value, *(interval + reach)], *self.bounds).tolist()
            return {"estimate": value, "interval": interval}

        listed, logged = (
            {key: shown(each, reach) for key, each in self.estimates.items()},
            shown(self.logged, 0 * reach),
        )
        change = self.estimate - self.logged
        gain = change.widened((doubt * change.value / 1.96) ** 2).interval() + reach
        (worst, utmost), rounding = sorted(sign * gain), 1e-9 * abs(self.logged.value)
        verdict = "better" if worst > rounding else "worse" if utmost < -rounding else "cannot tell"
        return (
            listed[self.estimator]
            | self.facts
            | {
                "estimator": self.estimator,
                "logged_return": logged["estimate"],
                "logged_interval": logged["interval"],
                "gain_interval": gain.tolist(),
                "verdict": verdict if self.facts["unsupported_share"] < _TOO_MUCH else "cannot tell",
                "estimates": listed,
            }
        )


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def evaluate(lstdq: LSTDQ, pi: Floats, log: Transitions) -> Evaluation:
    """From the episodes of `lstdq`, which must have had no part in choosing the policy.

    The whole `log` bears only on bounds and on the interval's width.
    """
    data, bounds, span = (
        lstdq.data,
        seen_range(log.reward, log.discount),
        float(np.ptp(np.append(log.reward, 0))),
    )
    usual = estimate_propensities(data, isinstance(lstdq, EmpiricalMDP))
    if data.propensity is None:
        data = replace(data, propensity=usual[data.state, data.action])
    lstdq, runs = lstdq.on(data), data.first_runs()
    assert runs.propensity is not None
    weights = ImportanceWeights.of(runs, pi[runs.state, runs.action] / runs.propensity)
    if isinstance(lstdq, EmpiricalMDP):
        table = fqe.evaluate(lstdq, pi)
        fitted = table.estimate().widened(allowances.unseen_outcome(span, data.episodes))
        critic = Critic({"fitted-q": fitted}, table.values, *lstdq.visits(pi, data.start_shares))
        (first, td_errors), censoring = cross_fit(lstdq, runs, pi, bounds), _censoring(table, weights)
    else:
        critic = _by_forest(lstdq, pi, expected(pi, (usual < NEVER).astype(float)), bounds, span)
        first, td_errors = critic.values[runs.first], runs.targets(critic.values) - critic.values[runs.state]
        own, cut = [*critic.estimates.values()][-1], float(weights.stops().sum())
        censoring = Estimate(0.0, cut * own.influences, cut**2 * own.hidden, cut * own.bias if cut else 0.0)
    endless = data.discount.all() or (critic.function and critic.visits.sum() > fqe.LONGER * data.lifetime)
    found = {
        name: each.widened(bias=np.inf) if endless and data.gamma > fqe.UNDISCOUNTED else each
        for name, each in critic.estimates.items()
    }
    name = [*found][-1]
    found["importance-sampling"] = weights.estimate(completed(runs, critic.values), span) + censoring
    found["doubly-robust"] = doubly_robust(first, td_errors, weights, span) + censoring
    found = {name: each.pooled(data.units) for name, each in found.items()}
    name, notes = _believed(found, name, weights)
    logged = _logged_return(lstdq, runs).pooled(data.units)
    return evaluation(critic, found, name, logged, weights.effective, data, log, notes)


def evaluation(
    critic: Critic,
    estimates: dict[str, Estimate],
    estimator: str,
    logged: Estimate,
    effective: float,
    data: Transitions,
    log: Transitions,
    notes: list[str],
) -> Evaluation:
    """These findings on the `data`, with what is to be said of their support."""
    beyond, states = _beyond(critic, data)
    if beyond > _TOLD:
        named = "; ".join(
            ", ".join(f"{k}={f'{x:.4g}' if isinstance(x, float) else x}" for k, x in each.items())
            for each in states
        )
        notes.append(_UNSUPPORTED.format(beyond, named))
    facts = {
        "effective_sample_size": effective,
        "judged_episodes": data.episodes,
        "propensities": "estimated" if log.propensity is None else "logged",
        "unsupported_share": beyond,
        "unsupported": states,
    }
    notes += [_ESTIMATED] * (log.propensity is None)
    bounds = _allowed(log, seen_range(log.reward, log.discount))
    return Evaluation(critic, estimates, estimator, logged, bounds, facts, notes)


def _by_forest(lstdq: LSTDQ, pi: Floats, unknown: Floats, bounds: Bounds, span: float) -> Critic:
    data = lstdq.data
    assert data.propensity is not None
    ratios = pi[data.state, data.action] / data.propensity
    returns = data.returns(np.full(len(data), data.pooled_value))
    wild = returns.min() - np.ptp(returns) * fqe.LONGER, returns.max() + np.ptp(returns) * fqe.LONGER
    smooth = np.nan_to_num(expected(pi, lstdq.q(lstdq.solve(pi)))).clip(*wild).clip(*bounds)
    found = marginal(data, ratios if ratios.any() else ratios + 1, smooth)
    visits = np.bincount(data.next_state, found.weights * data.discount, len(pi)) + data.start_shares
    bias = allowances.remaining_bias(found.corrected, found.fitted.value, found.rival)
    bias += allowances.beyond_the_log(float(visits @ unknown), returns)
    variance = allowances.unseen_outcome(span, max(effective_size(data.totals(found.weights)), 1.0))
    estimates = {"fitted-q": found.fitted, MARGINAL: found.corrected}
    widened = {name: each.widened(variance, bias) for name, each in estimates.items()}
    return Critic(widened, found.values.clip(*bounds), visits, unknown, found.function)


def _allowed(log: Transitions, seen: Bounds) -> Bounds:
    """The range of a return. A record reward that was seen once may be broken, but not many times over."""
    room = np.ptp(seen) if np.isfinite(seen).all() else np.inf
    return max(log.bounds[0], seen[0] - room), min(log.bounds[1], seen[1] + room)


def _believed(found: dict[str, Estimate], name: str, weights: ImportanceWeights) -> tuple[str, list[str]]:
    """The named estimator, unless the per-decision weights are usable and contradict it, and what to tell."""
    plausible = _PLAUSIBLE_WEIGHT[0] < weights.mean < _PLAUSIBLE_WEIGHT[1]
    notes = [_ENDLESS] * bool(np.isinf(found[name].bias))
    if not plausible or weights.effective < _LEAST_EFFECTIVE:
        return name, [_UNWEIGHTED.format(weights.mean), *notes]
    (low, high), (least, most) = found[name].interval(), found["doubly-robust"].interval()
    if high < least or most < low:
        return "doubly-robust", [_AT_ODDS]
    return name, notes


def _beyond(critic: Critic, data: Transitions) -> tuple[float, list[dict[str, Any]]]:
    """The share of the policy's steps that the log does not show, and the states with most of them."""
    blind = critic.visits * critic.unknown
    places = np.flatnonzero(blind > 1e-9)
    distinct, alike = np.unique(data.states[places], axis=0, return_inverse=True)
    commonest = largest(np.bincount(alike, blind[places]), _NAMED_STATES)
    states = [
        {
            each.name: None if each.labels and x < 0 else each.show(x)
            for each, x in zip(data.states.variables, state, strict=True)
        }
        for state in distinct[commonest].tolist()
    ]
    return float(np.clip(blind.sum() / (critic.visits.sum() or 1.0), 0, 1)), states


def _logged_return(lstdq: LSTDQ, runs: Transitions) -> Estimate:
    """The mean return, with censored episodes completed by the logged policy's values."""
    if not runs.censored.any():
        return Estimate.of_mean(runs.totals(runs.discounting * runs.reward))
    critic = fqe.evaluate(lstdq.on(lstdq.data.without_actions()), np.ones((len(runs.states), 1)))
    values = critic.values.clip(*seen_range(lstdq.data.reward, lstdq.data.discount))
    mean = Estimate.of_mean(runs.totals(runs.discounting * completed(runs, values)))
    return mean + _censoring(critic, ImportanceWeights.of(runs, np.ones(len(runs))))


def _censoring(critic: fqe.Evaluated, weights: ImportanceWeights) -> Estimate:
    """The uncertainty, alone, of the values with which censored episodes are completed."""
    if not (stops := weights.stops()).any():
        return Estimate(0.0, np.zeros(weights.data.episodes))
    return replace(critic.weighted(stops), value=0.0)
