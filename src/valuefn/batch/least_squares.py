"""LSTD(λ), with whatever the user left open chosen by cross-validation, and its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from valuefn.batch.encoding import Encoder
from valuefn.batch.equations import FOLDS, Equations, Shuffled, check_size, in_threads, is_dense
from valuefn.batch.sums import Target
from valuefn.batch.validation import Probe, evaluate
from valuefn.core.arrays import Bools, Floats
from valuefn.errors import InputError

LAMBDAS = (0.0, 0.5, 0.8, 0.9, 0.97, 1.0)
LEAST_EPISODES = 3
"""With fewer, nothing can be held out."""

_SEARCH_VISITS = 300_000
_CLEARLY_BETTER = 0.95
"""A ridge on features that the user chose must bring the error down to this share."""
_BETTER = 0.99
"""So must richer features, or clearly so if later episodes may differ in ways that no fold shows."""
_WILD = 3.0
_SMALL = 750


@dataclass(frozen=True)
class Solution:
    encoder: Encoder
    weights: Floats
    lam: float | None
    ridge: float | None
    resampled: Floats
    """One row of weights for each group of episodes left out."""
    lost: Bools
    """A table's undetermined cells."""
    scores: dict[str, Any] | None = None
    by_lambda: list[dict[str, float]] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    """Further settings that an incremental method was run with."""


@dataclass(frozen=True)
class _Trial:
    encoder: Encoder
    lam: float
    ridge: float
    values: Floats
    """Held out, on the probe."""


@threadpool_limits.wrap(1, "blas")  # many small solves go faster side by side than on several threads each
def solve(
    log: Shuffled, encoders: Sequence[Encoder], target: Target, lams: Sequence[float], ridge: float | None
) -> Solution:
    """The best of these encoders, simplest first, and values of λ. `target` gives the rest of the return."""
    visits = len(log.episodes.rows)
    for encoder in encoders:
        check_size(encoder.size, encoder.width, visits)
    probe = Probe.of(log, target.gamma)
    if len(log.episodes) < LEAST_EPISODES:
        lam = lams[0 if encoders[0].tabular else len(lams) // 2]
        return _unvalidated(log, probe, encoders[0], replace(target, lam=lam), ridge)
    encoder, lam, searched = encoders[0], lams[0], list[_Trial]()
    if len(encoders) * len(lams) > 1:
        encoder, lam, searched = _search(log.sample(_SEARCH_VISITS), probe, encoders, target, lams, ridge)
    equations = Equations(log, encoder, replace(target, lam=lam))
    trials = _trials(equations, probe, _ridges(encoder, ridge, visits, fine=True))
    others = searched if visits <= _SEARCH_VISITS else []
    if ridge is not None and probe.discounts.any():
        others = others + _trials(equations, probe, _ridges(encoder, None, visits, fine=False))
    reference = _reference(probe, others + trials)
    returns, whole = probe.returns(reference), equations.without()

    def cost(trial: _Trial) -> float:
        return probe.error(trial.values, returns) * (1 if trial.ridge else _CLEARLY_BETTER)

    for trial in sorted(trials, key=cost):
        weights = whole.solve(trial.ridge)
        if _is_sound(probe, encoder, weights) and not _is_erratic(probe, trial, reference):
            resampled = equations.resampled(trial.ridge, weights)
            scores = probe.scores(trial.values, returns) if np.isfinite(trial.values).all() else None
            own = [each for each in searched if each.encoder is encoder]
            curve = [
                {"lam": at, "rmse": _least_error(probe, own, returns, at)}
                for at in sorted({t.lam for t in own})
            ]
            return Solution(encoder, weights, lam, trial.ridge, resampled, whole.lost, scores, curve)
    raise _unsound(probe, encoder, weights, ridge)


@threadpool_limits.wrap(1, "blas")
def pilot(log: Shuffled, probe: Probe, encoder: Encoder, gamma: float) -> Floats:
    """A row of weights for each fold left out, from a quick fit to the returns with a chosen ridge."""
    equations = Equations(log, encoder, Target(gamma, 1.0), FOLDS)
    trials = _trials(equations, probe, _ridges(encoder, None, len(log.episodes.rows), fine=False))
    best = min(trials, key=lambda trial: probe.own_error(trial.values))
    folds = map(equations.without_fold, range(FOLDS))
    return np.nan_to_num([system.solve(best.ridge, np.zeros(encoder.size)) for system in folds])


def _search(
    log: Shuffled,
    probe: Probe,
    encoders: Sequence[Encoder],
    target: Target,
    lams: Sequence[float],
    ridge: float | None,
) -> tuple[Encoder, float, list[_Trial]]:
    """Every λ for the first encoder. Another gets one try at the best λ so far, and the rest if it wins."""
    trials: list[_Trial] = []

    def attempt(encoder: Encoder, lams: Sequence[float]) -> tuple[float, _Trial]:
        ridges = _ridges(encoder, ridge, len(log.episodes.rows), fine=False)
        for lam in lams if _is_small(encoder) else sorted({lams[0], lams[len(lams) // 2], lams[-1]}):
            if not any(trial.encoder is encoder and trial.lam == lam for trial in trials):
                trials.extend(
                    _trials(Equations(log, encoder, replace(target, lam=lam), FOLDS), probe, ridges)
                )
        returns = probe.returns(_reference(probe, trials))
        scored = [(probe.error(trial.values, returns), trial) for trial in trials if trial.encoder is encoder]
        return min(scored, key=lambda pair: (float(f"{pair[0]:.9g}"), pair[1].lam))

    _, best = attempt(encoders[0], lams)
    for encoder in encoders[1:]:
        error, _ = attempt(encoder, lams if encoder.tabular else [best.lam])
        if error < (_CLEARLY_BETTER if log.episodes.dated else _BETTER) * attempt(best.encoder, lams)[0]:
            _, best = attempt(encoder, lams)
    return best.encoder, best.lam, trials


def _is_small(encoder: Encoder) -> bool:
    """Whether solving is cheap enough for a fine search."""
    return is_dense(encoder) and encoder.size <= _SMALL


def _least_error(probe: Probe, trials: list[_Trial], returns: Floats, lam: float) -> float:
    return min(probe.error(trial.values, returns) for trial in trials if trial.lam == lam)


def _ridges(encoder: Encoder, given: float | None, visits: int, fine: bool) -> list[float]:
    if given is not None or encoder.tabular:
        return [given or 0.0]
    if not _is_small(encoder):
        return [0.3, 10.0, 300.0]
    step = 0.5 if fine else 1.0
    ridges = [float(f"{10**power:.1g}") for power in np.arange(-3, np.log10(visits) + 1.5, step)]
    return ridges if encoder.needs_ridge else [0.0, *ridges]


def _trials(equations: Equations, probe: Probe, ridges: list[float]) -> list[_Trial]:
    size = equations.encoder.size

    def solve_without(fold: int) -> list[Floats]:
        system, found = equations.without_fold(fold), list[Floats]()
        for ridge in reversed(ridges):
            found.append(system.solve(ridge, near=np.nan_to_num(found[-1]) if found else np.zeros(size)))
        return found[::-1]

    weights = np.array(in_threads(solve_without, range(min(FOLDS, equations.groups))))
    rows = zip(ridges, probe.held_out(equations.encoder, weights), strict=True)
    return [_Trial(equations.encoder, equations.target.lam, ridge, values) for ridge, values in rows]


def _reference(probe: Probe, trials: list[_Trial]) -> Floats:
    """The values of the model that best agrees with itself on episodes it has not seen."""
    return np.nan_to_num(min(trials, key=lambda trial: probe.own_error(trial.values)).values)


def _unvalidated(
    log: Shuffled, probe: Probe, encoder: Encoder, target: Target, ridge: float | None
) -> Solution:
    whole = Equations(log, encoder, target).without()
    rising = [0.0, 0.1, 10.0, 1e3, 1e5][encoder.needs_ridge or not is_dense(encoder) :]
    for each in [ridge or 0.0] if ridge is not None or encoder.tabular else rising:
        if _is_sound(probe, encoder, weights := whole.solve(each)):
            return Solution(encoder, weights, target.lam, each, np.empty((0, encoder.size)), whole.lost)
    raise _unsound(probe, encoder, weights, ridge)


def _is_sound(probe: Probe, encoder: Encoder, weights: Floats) -> bool:
    """A nearly singular system gives values that miss their own returns by far more than a constant would."""
    if not np.isfinite(weights).all():
        return False
    seen = 1 - probe.discounts
    level = probe.earned.sum() / seen.sum() if seen.any() else 0.0
    scale = np.sqrt(np.mean(probe.earned**2) + np.mean((level * seen) ** 2))
    return encoder.tabular or probe.own_error(evaluate(encoder, weights, probe.states)) <= _WILD * scale


def _is_erratic(probe: Probe, trial: _Trial, reference: Floats) -> bool:
    """Whether bootstrapping makes the values swing when a fifth of the episodes is left out."""
    if (
        trial.encoder.tabular
        or np.count_nonzero(probe.discounts[np.unique(probe.ends, return_index=True)[1]]) < 10
    ):
        return False
    returns = probe.returns(reference)
    ordinary = max(float(returns.std()), probe.error(reference, returns))
    inconsistent = probe.own_error(trial.values) > 1.5 * probe.own_error(reference)
    return inconsistent and probe.error(trial.values, returns) > 1.5 * ordinary


def _unsound(probe: Probe, encoder: Encoder, weights: Floats, ridge: float | None) -> InputError:
    values = evaluate(encoder, weights, probe.states)
    sign = "solving it does not settle"
    if np.isfinite(values).all():
        sign = f"its values, from {values.min():.4g} to {values.max():.4g}, do worse than a constant"
    remedy = "Use" if ridge is None else "Leave out --ridge to have it chosen, raise it, or use"
    return InputError(
        f"The least-squares system is nearly singular: {sign}. The features can tell apart the states where "
        f"episodes stop unfinished, and too little says what follows those. {remedy} fewer features, "
        "a lower --gamma or more finished episodes."
    )
