"""Everything that can be known about linear prediction on a finite problem before running it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Floats
from valuefn.envs.mdp import FiniteMDP
from valuefn.errors import InputError
from valuefn.exact.chains import NeverEnds
from valuefn.exact.dynamic_programming import policy_iteration
from valuefn.exact.result import Analysis, FixedPoint, Remedy
from valuefn.exact.solutions import Solutions, largest_step, table_weights
from valuefn.exact.truth import MOST_FEATURES, Truth

_LARGE_TABLE = 1000
"""Beyond so many states, a table's eigenvalues would take longer than all else does on 100,000."""
_PATH_POINTS = 200
_PATH_WEIGHTS = 12


def analyse(mdp: FiniteMDP, X: Any, initial: Floats, gamma: float, lam: float, norm: float) -> Analysis:
    """The analysis of TD(λ) on the features X. `train` divides its step size by `norm`."""
    size = X.shape[1]
    truth = Truth.of(mdp, X, gamma)
    large_table = size > _LARGE_TABLE and truth.tabular and (sparse.eye_array(*X.shape) != X).nnz == 0
    if size > MOST_FEATURES and not large_table:
        raise InputError(f"There are {size:,} features, and analysis takes at most {MOST_FEATURES:,}.")
    try:
        optimal = policy_iteration(mdp, gamma).start_value
    except NeverEnds:
        optimal = None
    cautious = 0.1 / (X.multiply(X).sum(axis=1).max() * mdp.ratios.max() or 1)
    found = (_large_table if large_table else _linear)(truth, initial, lam)
    weights = found.pop("weights")
    if found["max_alpha"]:
        cautious, found["max_alpha"] = min(cautious, found["max_alpha"] / 2), norm * found["max_alpha"]
    solutions = {
        name: FixedPoint(
            w, truth.value_error(w), truth.bellman_error(w), truth.projected_error(w), truth.td_error(w)
        )
        for name, w in weights.items()
    }
    bounded = found["on_policy"] and gamma < 1
    return Analysis(
        gamma=gamma,
        lam=lam,
        values=truth.values,
        start_value=float(mdp.start @ truth.values),
        optimal_start_value=optimal,
        weighting=truth.d,
        solutions=solutions,
        recommended_alpha=float(f"{norm * cautious:.1g}"),
        bound=solutions["mc"].value_error * math.sqrt((1 - gamma * lam) / (1 - gamma)) if bounded else None,
        fitted={name: X @ weights[name] for name in ("mc", "td")},
        **found,
    )


def _linear(truth: Truth, initial: Floats, lam: float) -> dict[str, Any]:
    exact = Solutions(truth, initial)
    (A, b), td = exact.system.at(lam), exact.td(lam)
    eigenvalues, least = exact.system.eigenvalues(A), exact.least_stable_lam()
    weights = {
        "mc": exact.monte_carlo(),
        "td": td.weights,
        "gradient-td": exact.td(0.0).weights,
        "emphatic": exact.emphatic(lam),
        "residual-gradient": exact.residual_gradient(),
        "bellman-error": exact.bellman(),
    }
    # On a large problem each λ is costly, and is tried only if stability is in doubt.
    tried = [lam] if exact.system.large and truth.on_policy else exact.lambdas
    return {
        "weights": weights,
        "stable": td.stable,
        "on_policy": truth.on_policy,
        "min_stable_lam": least,
        "max_alpha": largest_step(eigenvalues) if td.stable else 0.0,
        "eigenvalues": np.sort_complex(np.append(eigenvalues, np.zeros(len(A) - len(eigenvalues)))),
        "by_lam": [
            {"lam": each, "stable": end.stable, "value_error": truth.value_error(end.weights)}
            for each, end in zip(tried, map(exact.td, tried), strict=True)
        ],
        "remedies": [] if td.stable else _remedies(exact, weights, least, lam),
        "path": _path(A, b, initial, eigenvalues),
    }


def _large_table(truth: Truth, initial: Floats, lam: float) -> dict[str, Any]:
    """The findings for a large table, which is always stable and needs no dense algebra."""
    return {
        "weights": {"mc": table_weights(truth, 1.0, initial), "td": table_weights(truth, lam, initial)},
        "stable": True,
        "on_policy": truth.on_policy,
        "min_stable_lam": 0.0,
        "max_alpha": None,
        "eigenvalues": np.zeros(0, complex),
        "by_lam": [],
        "remedies": [],
        "path": np.zeros((0, 1)),
    }


def _remedies(exact: Solutions, weights: dict[str, Floats], least: float, lam: float) -> list[Remedy]:
    """The changes that prove stable when tried, with errors weighted as the original problem's are."""
    truth, remedies = exact.truth, []
    own = Solutions(replace(truth, d=truth.chain.visits()), exact.initial).td(lam)
    if own.stable:
        remedies.append(Remedy("update on-policy", "--on-policy", truth.value_error(own.weights)))
    higher = min(math.ceil(100 * (least + (1 - least) / 4)) / 100, 1.0)
    if (longer := exact.td(higher)).stable:
        change = f"raise λ above {least:.4g}"
        remedies.append(
            Remedy(change, f"--lam {higher:g}", truth.value_error(longer.weights), _is_noisy(truth, higher))
        )
    table = replace(truth, X=sparse.eye_array(len(truth.d), format="csr"))
    error = table.value_error(table_weights(truth, lam, np.zeros(len(truth.d))))
    remedies.append(Remedy("give each state its own value", "--features table", error))
    # Of the gradient methods, only GTD2 is stable whatever its two step sizes. It has somewhere to go
    # if its solution really does zero the projected error.
    scale = truth.bellman_error(exact.initial) + truth.bellman_error(weights["mc"])
    if truth.projected_error(weights["gradient-td"]) <= 1e-6 * scale:
        error = truth.value_error(weights["gradient-td"])
        remedies.append(Remedy("follow the projected error's gradient", "--method gtd2", error))
    for change, name in (("reweight the states", "emphatic"), ("use whole returns", "mc")):
        remedies.append(
            Remedy(change, f"--method {name}", truth.value_error(weights[name]), _is_noisy(truth, 1.0))
        )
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


def _path(A: Floats, b: Floats, w: Floats, eigenvalues: Any) -> Floats:
    """The expected update at a small step size, for long enough to settle or to grow a hundredfold."""
    sizes = np.abs(eigenvalues)
    clear = eigenvalues[sizes > 1e-10 * sizes.max(initial=0)]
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
