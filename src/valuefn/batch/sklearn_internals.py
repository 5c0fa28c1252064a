"""The only use of scikit-learn's internals: reading its trees, whose only public form is a pickle."""

from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, Ints


def nodes_of(model: Any, rounds: int) -> tuple[Ints, Ints, Floats, float]:
    """The roots, links, numbers and constant of a histogram booster's first so many trees."""
    trees = [tree.nodes for (tree,) in model._predictors[: max(rounds, 1)]]
    sizes, nodes = [len(tree) for tree in trees], np.concatenate(trees)
    roots = np.cumsum([0, *sizes[:-1]])
    left, right = (nodes[side].astype(np.int64) + np.repeat(roots, sizes) for side in ("left", "right"))
    columns = np.where(nodes["is_leaf"], -1, nodes["feature_idx"].astype(np.int64))
    links = np.column_stack([columns, left, right, np.where(nodes["missing_go_to_left"], left, right)])
    numbers = np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"])
    return roots[:rounds], links, numbers, model._baseline_prediction.item()
