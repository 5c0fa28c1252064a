"""What a policy is worth, from episodes that had no part in choosing it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from valuefn.batch.control.linear import Linear
from valuefn.batch.control.problem import Estimate, Problem, expected
from valuefn.batch.control.steps import Steps
from valuefn.batch.control.weighting import Weights
from valuefn.batch.returns import Bounds, return_range
from valuefn.core.arrays import Floats

_LEAST_EFFECTIVE = 30
_SWEEPS, _MIXED = 200, 8
_FOCUS = 1 / 16
"""About what share of the rows are in focus."""
_UNDISCOUNTED = 0.999
_RIDGES = 10.0
_LONGER = 4.0
"""Features say little about episodes this many times as long as the log's."""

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
class Judgement:
    weights: Floats
    """Those of the policy's action values."""
    summary: dict[str, Any]
    notes: list[str]


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def judge(problem: Problem, chances: Floats, gamma: float, log: Steps, sign: float) -> Judgement:
    """The whole `log` bears only on bounds and on the interval's width. `sign` is −1 if less is better."""
    steps, linear, notes = problem.steps, isinstance(problem, Linear), []
    span, bounds = log.span, log.bounds(gamma)
    if steps.propensities is None:
        steps = replace(steps, propensities=problem.behaviour()[steps.here, steps.actions])
    problem = problem.evened(steps) if isinstance(problem, Linear) else problem
    weights, held = evaluate(problem, chances, gamma, bounds)
    q, whole = problem.q(weights), steps.unbroken()
    logged, misfit = _logged(problem, whole, gamma)
    fitted = _fitted(held, chances, gamma, q)
    # An outcome too rare to have been seen could still move a mean by the span over the episodes.
    fitted = replace(fitted, hidden=fitted.hidden + (span / steps.episodes) ** 2)
    if isinstance(problem, Linear):
        slack = misfit + _doubt(problem, chances, gamma, bounds, fitted.value)
        if np.ptp(steps.bounds(gamma)) <= 1e-9 * span:  # these episodes are all alike, whatever others are
            slack = bounds[1] - bounds[0]
        fitted = replace(fitted, value=float(np.clip(fitted.value, *bounds)), slack=slack)
    elif log.episodes > steps.episodes:  # the policy may live on rare outcomes that these episodes lack
        every = problem.on(log)
        variance = _fitted(every, chances, gamma, every.lstdq(chances, gamma)).variance
        lacking = variance * log.episodes / steps.episodes - fitted.variance
        fitted = replace(fitted, hidden=fitted.hidden + max(lacking, 0.0))
    if gamma > _UNDISCOUNTED and (steps.goes_on.all() or (linear and outlasts(problem, chances, gamma))):
        fitted = replace(fitted, slack=np.inf)
    assert whole.propensities is not None
    ratios = Weights.of(whole, chances[whole.here, whole.actions] / whole.propensities, gamma)
    sampled = ratios.estimate(_completed(whole, expected(chances, q), gamma), span)
    first, surprises = _cross_fitted(problem, whole, chances, gamma, bounds)
    robust = Estimate.of_mean(first) + ratios.estimate(surprises, span)
    if linear:  # the first steps still have weight enough to show whether the features are off
        early = ratios.estimate(surprises * (whole.times < ratios.reach(_LEAST_EFFECTIVE)), 0.0)
        if abs(early.value) > 3 * np.linalg.norm(early.influences):
            fitted = replace(fitted, slack=fitted.slack + 2 * abs(early.value))
    if (stops := ratios.stops()).any():
        completion = replace(held.sampling(chances, gamma, q, stops), value=0.0)
        sampled, robust = sampled + completion, robust + completion
    found = {"fitted-q": fitted, "importance-sampling": sampled, "doubly-robust": robust}
    possible = return_range(log.rewards, ~log.goes_on, gamma)
    listed = {name: _within(each, possible) for name, each in found.items()}
    if linear:
        listed["fitted-q"]["interval"] = np.clip(fitted.interval(), *bounds).tolist()

    usable = ratios.effective >= _LEAST_EFFECTIVE and 2 / 3 < ratios.mean < 3 / 2
    (low, high), (least, most) = fitted.interval(), robust.interval()
    name = "doubly-robust" if usable and (linear or high < least or most < low) else "fitted-q"
    if not usable:
        notes.append(
            _UNWEIGHTED.format(ratios.mean, " and that smooth features can express its values" * linear)
        )
    elif name == "doubly-robust" and not linear:
        notes.append(_AT_ODDS)
    if np.isinf(found[name].slack):
        notes.append(_ENDLESS)
    if fitted.unsupported > 0.02:
        notes.append(_UNSUPPORTED.format(min(fitted.unsupported, 1)))
    if log.propensities is None:
        notes.append(_ESTIMATED)
    gain, as_logged = (found[name] - logged).interval(), _within(logged, possible)
    (worst, utmost), rounding = sorted(sign * np.array(gain)), 1e-9 * abs(logged.value)
    summary = listed[name] | {
        "estimator": name,
        "logged_return": as_logged["estimate"],
        "logged_interval": as_logged["interval"],
        "gain_interval": gain,
        "verdict": "better" if worst > rounding else "worse" if utmost < -rounding else "cannot tell",
        "estimates": listed,
        "effective_sample_size": ratios.effective,
        "judged_episodes": steps.episodes,
        "propensities": "estimated" if log.propensities is None else "logged",
    }
    return Judgement(weights, summary, notes)


def _within(estimate: Estimate, bounds: Bounds) -> dict[str, Any]:
    """An estimate and its interval, kept within the range of a return."""
    value, *interval = np.clip([estimate.value, *estimate.interval()], *bounds).tolist()
    return {"estimate": value, "interval": interval}


def evaluate(problem: Problem, chances: Floats, gamma: float, bounds: Bounds) -> tuple[Floats, Problem]:
    """Fitted Q evaluation: repeated regression on r + γ'v', with v' kept within what is possible.

    Unless those bounds bind, LSTDQ gives its limit at once. Otherwise the problem that is returned with the
    weights ends wherever they do.
    """
    weights, steps = problem.lstdq(chances, gamma), problem.steps
    values = expected(chances, problem.q(weights))
    if not isinstance(problem, Linear) or np.allclose(values, values.clip(*bounds)):
        return weights, problem
    tried, moves, now = list[Floats](), list[Floats](), problem.regress(values.clip(*bounds), gamma)
    for _ in range(_SWEEPS):
        before = expected(chances, problem.q(now)).clip(*bounds)
        weights = problem.regress(before, gamma)
        tried, moves = [*tried[-_MIXED:], weights], [*moves[-_MIXED:], weights - now]
        if np.linalg.norm(moves[-1]) <= 1e-5 * np.linalg.norm(weights):
            break
        # Anderson's acceleration: go on from the mix of recent weights that would have moved least.
        mix = np.linalg.lstsq(np.diff(moves, axis=0).T, moves[-1], rcond=1e-8)[0]
        now = weights - mix @ np.diff(tried, axis=0) if gamma <= _UNDISCOUNTED else weights
    values = expected(chances, problem.q(weights))
    beyond = values != values.clip(*bounds)
    rewards = steps.targets(beyond * values.clip(*bounds), gamma)
    return weights, problem.on(replace(steps, rewards=rewards, goes_on=steps.goes_on & ~beyond[steps.there]))


def outlasts(problem: Problem, chances: Floats, gamma: float) -> bool:
    """Whether the policy's episodes are, by these features, endless or far longer than the log's."""
    steps = problem.steps
    counting = problem.on(replace(steps, rewards=np.ones(len(steps))))
    longest = min(_LONGER * steps.lifetime, len(steps))
    if longest * (1 - gamma) >= 1:
        return False
    weights = evaluate(counting, chances, gamma, (1.0, 2 * longest))[0]
    return not 0.5 < expected(chances, counting.q(weights))[steps.first].mean() <= longest


def _doubt(problem: Linear, chances: Floats, gamma: float, bounds: Bounds, value: float) -> float:
    """How far the estimate moves with what would not matter if the features were right.

    That is the ridge, and a focus on rows that the policy's own actions led to. The focus goes only part of
    the way to the policy's own states, so a clear move counts several times.
    """
    steps, found = problem.steps, []
    assert steps.propensities is not None
    agreeing, focus = chances[steps.here, steps.actions], np.ones(len(steps))
    usual = float(np.clip(agreeing.mean(), _FOCUS, 0.7))
    for back in range(1, round(np.log(_FOCUS) / np.log(usual)) + 1):
        focus *= np.where(steps.times >= back, np.roll(agreeing, back), usual)
    focused = problem.evened(replace(steps, propensities=steps.propensities / (focus + _FOCUS / 3)))
    for each in (
        problem.with_ridge(problem.ridge / _RIDGES),
        problem.with_ridge(problem.ridge * _RIDGES),
        focused,
    ):
        weights, held = evaluate(each, chances, gamma, bounds)
        found.append(_fitted(held, chances, gamma, each.q(weights)))
    *ridged, moved = np.abs(np.clip([each.value for each in found], *bounds) - np.clip(value, *bounds))
    return float(max(*ridged, 3 * moved * (moved > 2 * np.sqrt(found[-1].variance))))


def _fitted(problem: Problem, chances: Floats, gamma: float, q: Floats) -> Estimate:
    """The mean value of the states where episodes begin."""
    steps = problem.steps
    found = problem.sampling(chances, gamma, q, np.bincount(steps.first, minlength=len(q)) / steps.episodes)
    starting = Estimate.of_mean(expected(chances, q)[steps.first])
    return replace(found, influences=found.influences + starting.influences)


def _logged(problem: Problem, whole: Steps, gamma: float) -> tuple[Estimate, float]:
    """The mean return, with unfinished episodes completed, and how far the features alone would miss it."""
    own = problem.on(problem.steps.without_actions())
    always = np.ones((len(whole.states), 1))
    q = own.q(own.lstdq(always, gamma))
    mean = Estimate.of_mean(whole.totals(gamma**whole.times * _completed(whole, q[:, 0], gamma)))
    stops = Weights.of(whole, np.ones(len(whole)), gamma).stops()
    if stops.any():
        mean += replace(own.sampling(always, gamma, q, stops), value=0.0)
    return mean, abs(mean.value - float(q[whole.first].mean()))


def _completed(steps: Steps, values: Floats, gamma: float) -> Floats:
    """The rewards, with the value of the state where an episode stops added to its last."""
    rewards, last = steps.rewards.copy(), steps.starts[1:] - 1
    rewards[last] = steps.targets(values, gamma)[last]
    return rewards


def _cross_fitted(
    problem: Problem, whole: Steps, chances: Floats, gamma: float, bounds: Bounds
) -> tuple[Floats, Floats]:
    """Each episode's first value and each step's TD error, by values fitted to the other half of them."""
    first, surprises = np.empty(whole.episodes), np.empty(len(whole))
    for half in (0, 1):
        own = np.arange(whole.episodes) % 2 == half
        other, rows = problem.on(problem.steps.take(np.flatnonzero(~own))), np.repeat(own, whole.lengths)
        q = other.q(evaluate(other, chances, gamma, bounds)[0]).clip(*bounds)
        values = expected(chances, q)
        first[own] = values[whole.first[own]]
        surprises[rows] = (whole.targets(values, gamma) - q[whole.here, whole.actions])[rows]
    return first, surprises
