"""Everything that can be known about linear prediction on a finite problem before running it."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, eye_array

from valuefn.core.arrays import Array, Floats
from valuefn.envs.mdp import FiniteMDP
from valuefn.errors import InputError
from valuefn.exact.chains import NeverEnds
from valuefn.exact.dynamic_programming import best_rate, policy_iteration
from valuefn.exact.result import Analysis, FixedPoint, Remedy
from valuefn.exact.solutions import Solutions, above_rounding, largest_step, table_weights
from valuefn.exact.truth import MOST_FEATURES, Truth

_LARGE_TABLE = 1000
"""The most states for which a table gets eigenvalues. More would take longer than all else on 100,000."""
_PATH_POINTS = 200
_PATH_WEIGHTS = 12


def analyse(mdp: FiniteMDP, X: csr_array, initial: Floats, gamma: float, lam: float, norm: float) -> Analysis:
    """The analysis of TD(λ) on the features X. `train` divides its step size by `norm`."""
    size, truth = X.shape[1], Truth.of(mdp, X, gamma)
    cautious = 0.1 / (X.multiply(X).sum(axis=1).max() * mdp.ratios.max() or 1)
    if size > _LARGE_TABLE and truth.tabular and (eye_array(*X.shape) != X).nnz == 0:
        weights = {"mc": table_weights(truth, 1.0, initial), "td": table_weights(truth, lam, initial)}
        return _fixed_points(truth, lam, weights, norm * cautious)
    if size > MOST_FEATURES:
        raise InputError(f"There are {size:,} features, and analysis takes at most {MOST_FEATURES:,}.")
    exact = Solutions(truth, initial)
    (A, b), stable = exact.system.at(lam), exact.td(lam).stable
    weights, eigenvalues, least = exact.by_method(lam), exact.system.eigenvalues(A), exact.least_stable_lam()
    largest = largest_step(eigenvalues) if stable else 0.0
    # On a large problem each λ is costly, and is tried only if stability is in doubt.
    tried = [lam] if exact.system.large and truth.on_policy else exact.lambdas
    return replace(
        _fixed_points(truth, lam, weights, norm * min(cautious, largest / 2 or cautious)),
        stable=stable,
        min_stable_lam=least,
        max_alpha=norm * largest,
        eigenvalues=np.sort_complex(np.append(eigenvalues, np.zeros(len(A) - len(eigenvalues)))),
        by_lam=[
            {"lam": each, "stable": end.stable, "value_error": truth.value_error(end.weights)}
            for each, end in zip(tried, map(exact.td, tried), strict=True)
        ],
        remedies=[] if stable else _remedies(exact, weights, least, lam),
        path=_path(A, b, initial, eigenvalues),
    )


def _fixed_points(truth: Truth, lam: float, weights: dict[str, Floats], alpha: float) -> Analysis:
    """The analysis but for stability, which takes dense algebra. That is all that a large table needs."""
    mdp, gamma = truth.chain.mdp, truth.gamma
    try:
        optimal = policy_iteration(mdp, gamma).start_value
    except NeverEnds:
        optimal = None
    rate = None
    with suppress(InputError):  # it ends, or mixes too slowly
        rate = best_rate(mdp).start_value
    measures = truth.value_error, truth.bellman_error, truth.projected_error, truth.td_error
    solutions = {name: FixedPoint(w, *(error(w) for error in measures)) for name, w in weights.items()}
    bounded = truth.on_policy and gamma < 1
    return Analysis(
        gamma=gamma,
        lam=lam,
        values=truth.values,
        start_value=float(mdp.start @ truth.values),
        optimal_start_value=optimal,
        optimal_reward_rate=rate,
        weighting=truth.d,
        solutions=solutions,
        on_policy=truth.on_policy,
        recommended_alpha=float(f"{alpha:.1g}"),
        bound=solutions["mc"].value_error * math.sqrt((1 - gamma * lam) / (1 - gamma)) if bounded else None,
        fitted={name: truth.X @ weights[name] for name in ("mc", "td")},
    )


def _remedies(exact: Solutions, weights: dict[str, Floats], least: float, lam: float) -> list[Remedy]:
    """The changes that prove stable when tried, with errors weighted as the original problem's are."""
    truth, error, remedies = exact.truth, exact.truth.value_error, []
    own = Solutions(replace(truth, d=truth.chain.visits()), exact.initial).td(lam)
    if own.stable:
        remedies.append(Remedy("update on-policy", "--on-policy", error(own.weights)))
    higher = min(math.ceil(100 * (least + (1 - least) / 4)) / 100, 1.0)
    if (longer := exact.td(higher)).stable:
        change = f"raise λ above {least:.4g}"
        remedies.append(Remedy(change, f"--lam {higher:g}", error(longer.weights), _is_noisy(truth, higher)))
    table = replace(truth, X=eye_array(len(truth.d), format="csr"))
    table_error = table.value_error(table_weights(truth, lam, np.zeros(len(truth.d))))
    remedies.append(Remedy("give each state its own value", "--features table", table_error))
    # Of the gradient methods, only GTD2 is stable whatever its two step sizes. It has somewhere to go
    # if its solution really does zero the projected error.
    scale = truth.bellman_error(exact.initial) + truth.bellman_error(weights["mc"])
    if truth.projected_error(gtd2 := weights["gradient-td"]) <= 1e-6 * scale:
        remedies.append(Remedy("follow the projected error's gradient", "--method gtd2", error(gtd2)))
    for change, name in (("reweight the states", "emphatic"), ("use whole returns", "mc")):
        remedies.append(Remedy(change, f"--method {name}", error(weights[name]), _is_noisy(truth, 1.0)))
    return remedies


def _is_noisy(truth: Truth, lam: float) -> bool:
    """Whether the second moment of a trace, a running product of γλρ, keeps growing."""
    mdp = truth.chain.mdp
    growth = (truth.gamma * lam) ** 2 * truth.chain.moves(mdp.ratios.ravel()[mdp.pair])
    moment, rates = truth.d, []
    for _ in range(200):
        moment = moment @ growth
        if not moment.any():
            return False
        rates.append(np.log(moment.sum()))
        moment = moment / moment.sum()
    return bool(np.mean(rates[100:]) > 1e-9)


def _path(A: Floats, b: Floats, w: Floats, eigenvalues: Array) -> Floats:
    """The expected update at a small step size, for long enough to settle or to grow a hundredfold."""
    sizes, clear = np.abs(eigenvalues), above_rounding(eigenvalues)
    if not len(clear):
        return np.zeros((0, 1))
    growing, settling = clear.real.min() < 0, clear[clear.real > 0]
    alpha = min(0.1 / sizes.max(), largest_step(settling) / 2)
    updates = 5 / (alpha * max(abs(clear.real.min()), 1e-4 * sizes.max()))
    stride = max(round(updates / _PATH_POINTS), 1)
    step = np.eye(len(A) + 1)
    step[:-1] += alpha * np.column_stack([-A, b])
    step, state, rows = np.linalg.matrix_power(step, stride), np.append(w + (growing and not w.any()), 1), []
    for k in range(min(round(updates), _PATH_POINTS) + 1):
        rows.append([k * stride, *state[:-1][:_PATH_WEIGHTS]])
        state = step @ state
    return np.array(rows)
