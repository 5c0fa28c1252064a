"""A policy's worth by three estimators, which to believe, and the verdict against the logged policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from valuefn.batch.lstdq import LSTDQ, Ridge
from valuefn.core.arrays import Floats
from valuefn.core.intervals import Estimate
from valuefn.core.returns import Bounds, seen_range
from valuefn.core.transitions import Transitions
from valuefn.ope import allowances, fqe
from valuefn.ope.doubly_robust import cross_fit, doubly_robust
from valuefn.ope.importance_sampling import ImportanceWeights, completed
from valuefn.ope.propensities import estimate_propensities

LEAST_EPISODES = 4
_LEAST_EFFECTIVE = 30
_PLAUSIBLE_WEIGHT = (2 / 3, 3 / 2)
"""Importance weights average 1 in expectation. Far from it, the episodes that carry them are missing."""

_UNWEIGHTED = (
    "Too few episodes follow the policy far enough to trust importance sampling or the doubly robust method "
    "(their weights average {:.2f}). The estimate is by fitted Q evaluation, which "
    "assumes that the state holds all that matters{}."
)
_AT_ODDS = (
    "Fitted Q evaluation disagrees with the weighted episodes, so the estimate is the doubly robust one. "
    "The state may leave out something that matters."
)
_ENDLESS = (
    "The policy's episodes would far outlast what the log shows, so it cannot say what they earn in all. "
    "Pass a lower --gamma."
)
_UNSUPPORTED = (
    "For {:.0%} of its steps, these episodes do not show where the policy's action leads. "
    "What was logged stands in for it there, and the interval is widened."
)
_ESTIMATED = "There is no --propensity, so the logged policy's probabilities are estimated from its actions."


@dataclass(frozen=True)
class Evaluation:
    weights: Floats
    """Those of the policy's action values."""
    summary: dict[str, Any]
    notes: list[str]


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def evaluate(lstdq: LSTDQ, pi: Floats, log: Transitions, sign: float) -> Evaluation:
    """From the episodes of `lstdq`, which must have had no part in choosing the policy.

    The whole `log` bears only on bounds and on the interval's width. `sign` is −1 if less is better.
    """
    data, bounds = lstdq.data, seen_range(log.reward, log.discount)
    span = float(np.ptp(np.append(log.reward, 0)))
    if data.propensity is None:
        data = replace(data, propensity=estimate_propensities(lstdq))
    lstdq, runs = lstdq.on(data, balanced=True) if isinstance(lstdq, Ridge) else lstdq, data.first_runs()
    assert runs.propensity is not None
    weights = ImportanceWeights.of(runs, pi[runs.state, runs.action] / runs.propensity)
    critic = fqe.evaluate(lstdq, pi, bounds)
    first, td_errors = cross_fit(lstdq, runs, pi, bounds)
    logged, misfit = _logged_return(lstdq, runs)

    fitted = critic.estimate().widened(allowances.unseen_outcome(span, data.episodes))
    endless = bool(data.discount.all())
    if isinstance(lstdq, Ridge):
        alike = np.ptp(seen_range(data.reward, data.discount)) <= 1e-9 * span  # whatever other episodes are
        bias = np.ptp(bounds) if alike else misfit + allowances.sensitivity(lstdq, pi, bounds, fitted.value)
        bias += allowances.early_errors(weights, td_errors, _LEAST_EFFECTIVE)
        fitted = replace(fitted, value=float(np.clip(fitted.value, *bounds)), bias=float(bias))
        endless = endless or (data.gamma > fqe.UNDISCOUNTED and fqe.outlasts(lstdq, pi))
    elif log.episodes > data.episodes:
        fitted = fitted.widened(allowances.lacking_outcomes(lstdq, log, pi, fitted.variance))
    censoring = _censoring(critic, weights)
    found = {
        "fitted-q": fitted.widened(bias=np.inf) if endless and data.gamma > fqe.UNDISCOUNTED else fitted,
        "importance-sampling": weights.estimate(completed(runs, critic.values), span) + censoring,
        "doubly-robust": doubly_robust(first, td_errors, weights, span) + censoring,
    }
    name, notes = _believed(found, weights, linear=isinstance(lstdq, Ridge))
    listed = {key: _within(each, log.bounds) for key, each in found.items()}
    if isinstance(lstdq, Ridge):
        listed["fitted-q"]["interval"] = np.clip(found["fitted-q"].interval(), *bounds).tolist()
    gain, as_logged = (found[name] - logged).interval(), _within(logged, log.bounds)
    (worst, utmost), rounding = sorted(sign * np.array(gain)), 1e-9 * abs(logged.value)
    summary = listed[name] | {
        "estimator": name,
        "logged_return": as_logged["estimate"],
        "logged_interval": as_logged["interval"],
        "gain_interval": gain,
        "verdict": "better" if worst > rounding else "worse" if utmost < -rounding else "cannot tell",
        "estimates": listed,
        "effective_sample_size": weights.effective,
        "judged_episodes": data.episodes,
        "propensities": "estimated" if log.propensity is None else "logged",
    }
    return Evaluation(critic.weights, summary, notes + [_ESTIMATED] * (log.propensity is None))


def _believed(found: dict[str, Estimate], weights: ImportanceWeights, linear: bool) -> tuple[str, list[str]]:
    """Which estimator to report, and what to tell of it.

    It is the doubly robust one if the weights are usable, and the values are linear or at odds with it.
    """
    fitted, notes = found["fitted-q"], []
    plausible = _PLAUSIBLE_WEIGHT[0] < weights.mean < _PLAUSIBLE_WEIGHT[1]
    usable = plausible and weights.effective >= _LEAST_EFFECTIVE
    (low, high), (least, most) = fitted.interval(), found["doubly-robust"].interval()
    name = "doubly-robust" if usable and (linear or high < least or most < low) else "fitted-q"
    if not usable:
        assumed = " and that smooth features can express its values" if linear else ""
        notes.append(_UNWEIGHTED.format(weights.mean, assumed))
    elif name == "doubly-robust" and not linear:
        notes.append(_AT_ODDS)
    if np.isinf(found[name].bias):
        notes.append(_ENDLESS)
    if fitted.unsupported > 0.02:
        notes.append(_UNSUPPORTED.format(min(fitted.unsupported, 1)))
    return name, notes


def _logged_return(lstdq: LSTDQ, runs: Transitions) -> tuple[Estimate, float]:
    """The mean return, with censored episodes completed, and how far the features alone would miss it."""
    critic = fqe.evaluate(lstdq.on(lstdq.data.without_actions()), np.ones((len(runs.states), 1)))
    mean = Estimate.of_mean(runs.totals(runs.discounting * completed(runs, critic.values)))
    mean += _censoring(critic, ImportanceWeights.of(runs, np.ones(len(runs))))
    return mean, abs(mean.value - float(critic.values[runs.first].mean()))


def _censoring(critic: fqe.Evaluated, weights: ImportanceWeights) -> Estimate:
    """The uncertainty, alone, of the values with which censored episodes are completed."""
    if not (stops := weights.stops()).any():
        return Estimate(0.0, np.zeros(weights.data.episodes))
    return replace(critic.weighted(stops), value=0.0)


def _within(estimate: Estimate, bounds: Bounds) -> dict[str, Any]:
    """An estimate and its interval, kept within the range of a return."""
    value, *interval = np.clip([estimate.value, *estimate.interval()], *bounds).tolist()
    return {"estimate": value, "interval": interval}
