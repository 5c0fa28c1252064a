"""LSTD(λ), with whatever the user left open chosen by cross-validation, and its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from valuefn.batch.equations import Equations, is_dense
from valuefn.batch.predictors import Linear
from valuefn.batch.sums import Target
from valuefn.core.arrays import Bools, Floats
from valuefn.core.validation import FOLDS, Folds, Scores, ValidationSet
from valuefn.errors import InputError
from valuefn.features.columns.basis import Basis, check_size
from valuefn.methods.fitting import LeastSquares

_SEARCH_VISITS = 300_000
_CLEARLY_BETTER = 0.95
"""The share of the error to which a ridge must bring it, on features that the user chose."""
_BETTER = 0.99
"""The same for richer features. They must be clearly better if later episodes may differ from every fold."""
_WILD = 3.0
_SMALL = 750


class HeldOut(NamedTuple):
    """A fit's values of a validation set's states, and the returns that they were scored on."""

    validation: ValidationSet
    values: Floats
    returns: Floats


@dataclass(frozen=True)
class LinearFit:
    """Linear state values, as they were solved for or learned."""

    basis: Basis
    weights: Floats
    resampled: Floats
    """One row of weights for each group of episodes left out."""
    undetermined: Bools
    """Which of a table's cells the log could not determine."""
    settings: dict[str, Any]
    scores: Scores | None = None
    by_lambda: list[dict[str, float]] = field(default_factory=list)
    held: HeldOut | None = None


@dataclass(frozen=True)
class _Trial:
    basis: Basis
    lam: float
    ridge: float
    values: Floats
    """The held-out values of the validation set's states."""


@threadpool_limits.wrap(1, "blas")  # many small solves go faster side by side than on several threads each
def solve(folds: Folds, bases: Sequence[Basis], settings: LeastSquares, dated: bool) -> LinearFit:
    """The best of these bases, simplest first, and values of λ. `dated`: later episodes may differ."""
    visits, ridge = len(folds.data), settings.ridge
    for basis in bases:
        check_size(basis.size, basis.width, visits)
    validation = ValidationSet.of(folds)
    if not len(folds):
        return _unvalidated(folds, validation, bases[0], settings)
    basis, lam, searched = bases[0], settings.lams[0], list[_Trial]()
    if len(bases) * len(settings.lams) > 1:
        basis, lam, searched = _search(folds.sample(_SEARCH_VISITS), validation, bases, settings, dated)
    equations = Equations(folds, basis, Target(lam, settings.first_visit))
    trials = _trials(equations, validation, _ridges(basis, ridge, visits, fine=True))
    others = searched if visits <= _SEARCH_VISITS else []
    if ridge is not None and validation.discounts.any():
        others = others + _trials(equations, validation, _ridges(basis, None, visits, fine=False))
    reference = _reference(validation, others + trials)
    returns, whole = validation.returns(reference), equations.without()

    def cost(trial: _Trial) -> float:
        return validation.error(trial.values, returns) * (1 if trial.ridge else _CLEARLY_BETTER)

    for trial in sorted(trials, key=cost):
        weights = whole.solve(trial.ridge)
        if _is_sound(validation, basis, weights) and not _is_erratic(validation, trial, reference):
            resampled = equations.resampled(trial.ridge, weights)
            scores = validation.scores(trial.values, returns) if np.isfinite(trial.values).all() else None
            curve = _by_lambda(validation, [each for each in searched if each.basis is basis], returns)
            chosen = {"lam": lam, "ridge": trial.ridge}
            held = HeldOut(validation, trial.values, returns) if scores else None
            return LinearFit(basis, weights, resampled, whole.undetermined, chosen, scores, curve, held)
    raise _unsound(validation, basis, weights, ridge)


@threadpool_limits.wrap(1, "blas")
def pilot(folds: Folds, validation: ValidationSet, basis: Basis) -> Floats:
    """A row of weights for each fold left out, from a quick fit to the returns with a chosen ridge."""
    equations = Equations(folds, basis, Target(1.0), FOLDS)
    trials = _trials(equations, validation, _ridges(basis, None, len(folds.data), fine=False))
    best = min(trials, key=lambda trial: validation.own_error(trial.values))
    systems = map(equations.without_fold, range(FOLDS))
    return np.nan_to_num([system.solve(best.ridge, np.zeros(basis.size)) for system in systems])


def held_out_values(validation: ValidationSet, basis: Basis, weights: Floats) -> Floats:
    """The values of the validation set's states, from a row of weights for each fold left out."""
    return validation.cross_validate(lambda fold: Linear.of(basis, weights[fold]))[1][0]


def _search(
    folds: Folds, validation: ValidationSet, bases: Sequence[Basis], settings: LeastSquares, dated: bool
) -> tuple[Basis, float, list[_Trial]]:
    """Every λ for the first basis. Another gets one try at the best λ so far, and the rest if it wins."""
    trials, lams = list[_Trial](), settings.lams

    def attempt(basis: Basis, lams: Sequence[float]) -> tuple[float, _Trial]:
        ridges = _ridges(basis, settings.ridge, len(folds.data), fine=False)
        for lam in lams if _is_small(basis) else sorted({lams[0], lams[len(lams) // 2], lams[-1]}):
            if not any(trial.basis is basis and trial.lam == lam for trial in trials):
                equations = Equations(folds, basis, Target(lam, settings.first_visit), FOLDS)
                trials.extend(_trials(equations, validation, ridges))
        returns = validation.returns(_reference(validation, trials))
        scored = [(validation.error(each.values, returns), each) for each in trials if each.basis is basis]
        return min(scored, key=lambda pair: (float(f"{pair[0]:.9g}"), pair[1].lam))

    _, best = attempt(bases[0], lams)
    for basis in bases[1:]:
        error, _ = attempt(basis, lams if basis.tabular else [best.lam])
        if error < (_CLEARLY_BETTER if dated else _BETTER) * attempt(best.basis, lams)[0]:
            _, best = attempt(basis, lams)
    return best.basis, best.lam, trials


def _is_small(basis: Basis) -> bool:
    """Whether solving is cheap enough for a fine search."""
    return is_dense(basis) and basis.size <= _SMALL


def _by_lambda(validation: ValidationSet, trials: list[_Trial], returns: Floats) -> list[dict[str, float]]:
    """The least error of the trials at each λ."""
    errors = [(trial.lam, validation.error(trial.values, returns)) for trial in trials]
    return [{"lam": lam, "rmse": min(e for at, e in errors if at == lam)} for lam in sorted(dict(errors))]


def _ridges(basis: Basis, given: float | None, visits: int, fine: bool) -> list[float]:
    if given is not None or basis.tabular:
        return [given or 0.0]
    if not _is_small(basis):
        return [0.02, 0.3, 2.0, 10.0, 300.0] if fine and not is_dense(basis) else [0.3, 10.0, 300.0]
    step = 0.5 if fine else 1.0
    ridges = [float(f"{10**power:.1g}") for power in np.arange(-3, np.log10(visits) + 1.5, step)]
    return ridges if basis.needs_ridge else [0.0, *ridges]


def _trials(equations: Equations, validation: ValidationSet, ridges: list[float]) -> list[_Trial]:
    size = equations.basis.size

    def solve_without(fold: int) -> Linear:
        system, found = equations.without_fold(fold), list[Floats]()
        for ridge in reversed(ridges):
            found.append(system.solve(ridge, near=np.nan_to_num(found[-1]) if found else np.zeros(size)))
        return Linear.of(equations.basis, np.array(found[::-1]))

    rows = zip(ridges, validation.cross_validate(solve_without, threads=True)[1], strict=True)
    return [_Trial(equations.basis, equations.target.lam, ridge, values) for ridge, values in rows]


def _reference(validation: ValidationSet, trials: list[_Trial]) -> Floats:
    """The values of the model that best agrees with itself on episodes it has not seen."""
    return np.nan_to_num(min(trials, key=lambda trial: validation.own_error(trial.values)).values)


def _unvalidated(folds: Folds, validation: ValidationSet, basis: Basis, settings: LeastSquares) -> LinearFit:
    """The solution with the least ridge that is sound, where episodes are too few to cross-validate."""
    lam, ridge = settings.lams[0 if basis.tabular else len(settings.lams) // 2], settings.ridge
    whole = Equations(folds, basis, Target(lam, settings.first_visit)).without()
    rising = [0.0, 0.1, 10.0, 1e3, 1e5][basis.needs_ridge or not is_dense(basis) :]
    for each in [ridge or 0.0] if ridge is not None or basis.tabular else rising:
        if _is_sound(validation, basis, weights := whole.solve(each)):
            resampled = np.empty((0, basis.size))
            return LinearFit(basis, weights, resampled, whole.undetermined, {"lam": lam, "ridge": each})
    raise _unsound(validation, basis, weights, ridge)


def _is_sound(validation: ValidationSet, basis: Basis, weights: Floats) -> bool:
    """Whether the values miss their returns by at most a few times what a constant would."""
    if not np.isfinite(weights).all():
        return False
    seen = 1 - validation.discounts
    level = validation.earned.sum() / seen.sum() if seen.any() else 0.0
    scale = np.sqrt(np.mean(validation.earned**2) + np.mean((level * seen) ** 2))
    return basis.tabular or validation.own_error(basis.times(validation.states, weights)) <= _WILD * scale


def _is_erratic(validation: ValidationSet, trial: _Trial, reference: Floats) -> bool:
    """Whether bootstrapping makes the values swing when a fifth of the episodes is left out."""
    firsts = np.unique(validation.ends, return_index=True)[1]
    if trial.basis.tabular or np.count_nonzero(validation.discounts[firsts]) < 10:
        return False
    returns = validation.returns(reference)
    ordinary = max(float(returns.std()), validation.error(reference, returns))
    inconsistent = validation.own_error(trial.values) > 1.5 * validation.own_error(reference)
    return inconsistent and validation.error(trial.values, returns) > 1.5 * ordinary


def _unsound(validation: ValidationSet, basis: Basis, weights: Floats, ridge: float | None) -> InputError:
    values = basis.times(validation.states, weights)
    sign = "solving it does not settle"
    if np.isfinite(values).all():
        sign = f"its values, from {values.min():.4g} to {values.max():.4g}, do worse than a constant"
    remedy = "Use" if ridge is None else "Leave out --ridge to have it chosen, raise it, or use"
    return InputError(
        f"The least-squares system is nearly singular: {sign}. The features can tell apart the states where "
        f"episodes stop unfinished, and too little says what follows those. {remedy} fewer features, "
        "a lower --gamma or more finished episodes."
    )
