"""Gradient-boosted trees. scikit-learn grows them, and they are stored and evaluated as plain arrays."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from threadpoolctl import threadpool_limits

from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor

_ROUNDS, _RATE, _LEAVES, _PATIENCE = 150, 0.15, 16, 8
_BINS = 63
_LEAF_EPISODES = 10
"""A leaf holds as many rows as so many episodes have on average."""
_PRIOR_EPISODES = 10.0
"""A label's mean is shrunk toward the overall one as if by so many episodes."""


@dataclass(frozen=True)
class Trees(Predictor):
    kind: ClassVar[str] = "trees"
    labelled: Ints
    """The columns of labels."""
    levels: Floats
    """For each of them, the number that stands for each code. The last is for an unseen one."""
    roots: Ints
    links: Ints
    """One row a node: its column or -1 for a leaf, its left and right child, and the one for a gap."""
    numbers: Floats
    """A node's threshold, or a leaf's value."""
    constant: float = 0.0

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        values = np.full(len(states), self.constant)
        _add_trees(_encoded(states, self.labelled, self.levels), self.roots, self.links, self.numbers, values)
        return values[:, None, None]

    def scaled(self, factor: float) -> Self:
        numbers = np.where(self.links[:, 0] < 0, factor * self.numbers, self.numbers)
        return replace(self, numbers=numbers, constant=factor * self.constant)

    @property
    def size(self) -> int:
        return int((self.links[:, 0] < 0).sum())

    def bundle(self) -> Bundle:
        arrays = {"labelled": self.labelled, "levels": self.levels, "roots": self.roots}
        return Bundle({"constant": self.constant}, arrays | {"links": self.links, "numbers": self.numbers})

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        return cls(**bundle.arrays, constant=bundle.data["constant"])

    def __str__(self) -> str:
        return "boosted trees"


def boost(
    states: Floats,
    labelled: Ints,
    levels: Floats,
    targets: Floats,
    episodes: Ints,
    held: Bools,
    exposure: Floats | None = None,
) -> Trees:
    """Trees fitted to the rows that are not `held`, until the loss on those that are stops falling.

    The loss is the squared error. Given `exposure`, the targets are Poisson rates, and the trees their logs.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    from valuefn.batch.sklearn_internals import nodes_of

    x, weights = _encoded(states, labelled, levels), exposure
    for column in x.T:
        column[:] = _rounded(column, column[~held])
    each = len(targets) / len(np.unique(episodes))
    least = int(max(20, _LEAF_EPISODES * each, len(targets) / 1000))
    model = HistGradientBoostingRegressor(
        loss="squared_error" if weights is None else "poisson",
        learning_rate=_RATE,
        max_iter=_ROUNDS,
        max_leaf_nodes=_LEAVES,
        min_samples_leaf=least,
        l2_regularization=float(least if weights is None else least * np.mean(targets * weights)),
        max_bins=_BINS,
        max_features=0.5,
        early_stopping=True,
        n_iter_no_change=_PATIENCE,
        tol=1e-5 * float(targets.var() if weights is None else np.average(targets, weights=weights)),
        random_state=0,
    )
    own, others = (None, None) if weights is None else (weights[~held], weights[held])
    with threadpool_limits(1, "openmp"):  # several models are grown side by side
        model.fit(x[~held], targets[~held], own, X_val=x[held], y_val=targets[held], sample_weight_val=others)
    return Trees(labelled, levels, *nodes_of(model, int(np.argmax(model.validation_score_))))


def label_levels(states: Floats, labelled: Ints, targets: Floats, episodes: Ints) -> Floats:
    """Each label's mean target less the overall one, shrunk by how few episodes show it."""
    codes = states[:, labelled].astype(np.int64)
    levels = np.zeros((len(labelled), int(codes.max(initial=0)) + 2))
    for own, column in zip(levels, codes.T % levels.shape[1], strict=True):
        rows = np.bincount(column, minlength=len(own))
        seen = np.bincount(np.unique(episodes * len(own) + column) % len(own), minlength=len(own))
        own[:] = np.bincount(column, targets - targets.mean(), len(own)) / rows.clip(min=1)
        own *= seen / (seen + _PRIOR_EPISODES)
    return levels


def _rounded(column: Floats, sample: Floats) -> Floats:
    """To the nearest of a sample's quantiles, which scikit-learn is slow to find for weighted rows."""
    if not len(sample := np.sort(sample[~np.isnan(sample)])):
        return np.zeros(len(column))
    points = np.unique(sample)
    if len(points) > _BINS:
        points = np.unique(sample[(2 * np.arange(_BINS) + 1) * len(sample) // (2 * _BINS)])
    return points[np.searchsorted((points[1:] + points[:-1]) / 2, column)] + 0 * column


def _encoded(states: Floats, labelled: Ints, levels: Floats) -> Floats:
    x = np.array(states, order="C")
    for column, own in zip(labelled, levels, strict=True):
        x[:, column] = own[x[:, column].astype(np.int64).clip(-1, len(own) - 1)]
    return x


@threaded_kernel
def _add_trees(x: Floats, roots: Ints, links: Ints, numbers: Floats, values: Floats) -> None:
    for row in range(len(x)):
        for node in roots:
            while links[node, 0] >= 0:
                seen = x[row, links[node, 0]]
                node = links[node, 3 if np.isnan(seen) else 1 if seen <= numbers[node] else 2]
            values[row] += numbers[node]
