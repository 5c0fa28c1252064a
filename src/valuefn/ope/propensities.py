"""The logged policy's probabilities, estimated from its actions."""

import numpy as np
from scipy.special import log_softmax

from valuefn.batch.lstdq import LSTDQ, Ridge
from valuefn.core.arrays import Floats
from valuefn.errors import InputError

_MOST_ITERATIONS = 3000
"""Ten times what the regression took on 100,000 rows of a deterministic policy."""


def estimate_propensities(lstdq: LSTDQ) -> Floats:
    """The probability of each step's action: its share in a table, or by regression on the same features."""
    data, shares = lstdq.data, lstdq.data.by_pair()
    if isinstance(lstdq, Ridge):
        shares = logistic_regression(np.asarray(lstdq.blocks.matrices[0]), shares)
    return shares[data.state, data.action] / shares.sum(axis=1)[data.state]


def logistic_regression(x: Floats, counts: Floats) -> Floats:
    """The multinomial probabilities for each row of `x`, with a ridge of 1, in whitened coordinates."""
    from scipy import optimize  # it is slow to import, and few fits need it

    squares, directions = np.linalg.eigh(x.T @ x + np.eye(x.shape[1]))
    visits, pull = counts.sum(axis=1, keepdims=True), 1 / squares[:, None]
    x = x @ (directions / np.sqrt(squares))

    def loss(flat: Floats) -> tuple[float, Floats]:
        w = flat.reshape(x.shape[1], -1)
        logs = log_softmax(x @ w, axis=1)
        slope = x.T @ (visits * np.exp(logs) - counts) + pull * w
        return np.sum(pull * w * w) / 2 - np.sum(counts * logs), slope.ravel()

    zeros, options = np.zeros(x.shape[1] * counts.shape[1]), {"maxiter": _MOST_ITERATIONS, "ftol": 1e-6}
    found = optimize.minimize(loss, zeros, jac=True, method="L-BFGS-B", options=options)
    if found.status == 1:  # out of iterations; 2 is a minimum that rounding keeps it from bettering
        raise InputError(
            "The logistic regression that estimates the logged policy did not converge. "
            "Name the column of its probabilities with --propensity, or use fewer --state columns."
        )
    return np.exp(log_softmax(x @ found.x.reshape(x.shape[1], -1), axis=1))
