"""Ridge regressions whose penalties maximise the evidence (MacKay, 1992)."""

import numpy as np

from valuefn.batch.predictors import Linear
from valuefn.batch.sum import Sum
from valuefn.core.arrays import Floats, Ints, chunks
from valuefn.core.validation import FOLDS, in_threads
from valuefn.features.columns.basis import Basis
from valuefn.features.columns.rbf import FittedRBF
from valuefn.features.columns.table import StateTable
from valuefn.uplift.problem import CrossFit, Problem

_UPDATES = 10
_FIRST_PENALTY = 0.01
"""As a share of all the information."""
_LEAST_PENALTY, _MOST_PENALTY = 1e-10, 1e6
_SPARSITY = 0.1
"""The shape of a gamma prior on each group's penalty. With it, a group that shows little is dropped."""


def smooth_fits(problem: Problem) -> list[CrossFit]:
    """On linear terms and RBFs: a fit in which all columns matter alike, and one in which few do."""
    inputs = problem.inputs
    grams, sums = map(
        np.array, zip(*in_threads(lambda fold: _sums(problem, fold), range(FOLDS)), strict=True)
    )
    fits = []
    for groups in _groupings(inputs.basis):
        pairs = zip(grams.sum(axis=0) - grams, sums.sum(axis=0) - sums, strict=True)
        weights = np.array([_solved(problem, gram, own, groups) for gram, own in pairs])
        fits.append(CrossFit(_members(inputs.basis, weights), weights @ inputs.features.T))
    return fits


def table_fit(problem: Problem, table: StateTable) -> CrossFit:
    """Each state's own mean, shrunk toward 0."""
    cells = table.of_states(problem.inputs.states)
    places = problem.inputs.folds * table.size + cells
    grams, sums = (
        np.bincount(places, each, FOLDS * table.size).reshape(FOLDS, -1)
        for each in (problem.information, problem.scores)
    )
    pairs = zip(grams.sum(axis=0) - grams, sums.sum(axis=0) - sums, strict=True)
    weights = np.array([_solved(problem, gram, own, np.zeros(table.size, np.int64)) for gram, own in pairs])
    return CrossFit(_members(table, weights), weights[:, cells])


def _members(basis: Basis, weights: Floats) -> list[Sum]:
    return [Sum.of(Linear.of(basis, each)) for each in weights]


def _sums(problem: Problem, fold: int) -> tuple[Floats, Floats]:
    """A fold's Gram matrix, and the sums of its scores."""
    rows = problem.rows[problem.inputs.folds[problem.rows] == fold]
    size = problem.inputs.basis.size
    gram, sums = np.zeros((size, size)), np.zeros(size)
    for part in chunks(len(rows), 2048):
        x = problem.inputs.features[rows[part]]
        sums += problem.scores[rows[part]] @ x
        x *= np.sqrt(problem.information[rows[part], None])
        gram += x.T @ x
    return gram, sums


def _groupings(basis: FittedRBF) -> list[Ints]:
    """Which features share a penalty: those of one kind, or those of one kind and one column."""
    numbers, flagged = basis.scaler.numbers, basis.scaler.flagged
    marked = np.tile(numbers, len(basis.marks))
    kinds = np.repeat(np.arange(5), [1, len(numbers), len(flagged), len(basis.centres), len(marked)])
    columns = np.concatenate([[0], numbers, flagged, np.zeros(len(basis.centres), np.int64), marked])
    return [np.unique(keys, return_inverse=True)[1] for keys in (kinds, 5 * columns + kinds)]


def _solved(problem: Problem, gram: Floats, sums: Floats, groups: Ints) -> Floats:
    """The weights. A `gram` with one axis is the diagonal of a matrix."""
    scale = problem.information.sum()
    squares = problem.squares * (1 - 1 / FOLDS)
    penalties = np.full(len(sums), _FIRST_PENALTY * scale)
    for _ in range(_UPDATES):
        if gram.ndim == 1:
            variances = 1 / (gram + penalties)
            weights = variances * sums
        else:
            covariance = np.linalg.inv(gram + np.diag(penalties))
            variances, weights = covariance.diagonal(), covariance @ sums
        unexplained = 1 - (weights @ sums + penalties @ weights**2) / squares
        noise = problem.dispersion * max(unexplained, 1e-9)
        freedom = np.bincount(groups, 1 - penalties * variances) + 2 * _SPARSITY
        sizes = np.bincount(groups, weights**2) + noise / (_MOST_PENALTY * scale)
        penalties = np.maximum(noise * freedom / sizes, _LEAST_PENALTY * scale)[groups]
    return weights
