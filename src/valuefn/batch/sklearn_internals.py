"""The only uses of scikit-learn's internals.

Its trees have no public form but a pickle, and it has no public loss for targets that are probabilities.
"""

from typing import Any

import numpy as np

from valuefn.batch.trees import Trees


def trees_of(model: Any, rounds: int) -> Trees:
    """The splits of a histogram booster's first so many trees."""

    def converted(nodes: Any) -> Trees:
        columns = np.where(nodes["is_leaf"], -1, nodes["feature_idx"].astype(np.int64))
        gaps = np.where(nodes["missing_go_to_left"], nodes["left"], nodes["right"])
        links = np.column_stack([columns, nodes["left"], nodes["right"], gaps]).astype(np.int32)
        return Trees(np.zeros(1, np.int64), links, nodes["num_threshold"])

    return Trees.joined([converted(tree.nodes) for (tree,) in model._predictors[:rounds]])


def cross_entropy() -> Any:
    """A regressor's loss for targets between 0 and 1, with a logistic link."""
    from sklearn._loss import HalfBinomialLoss

    return HalfBinomialLoss()
