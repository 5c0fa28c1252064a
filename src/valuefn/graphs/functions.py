"""Fitted functions. Each gives a row of action values for each row of a matrix of states."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
from onnx import numpy_helper

from valuefn.batch.platt import Platt
from valuefn.batch.predictors import Linear, Support, Tabular
from valuefn.batch.sum import Column, Sum
from valuefn.batch.trees import BoostedTrees
from valuefn.core.arrays import Floats
from valuefn.core.predictor import Blend, Ensemble
from valuefn.errors import InputError
from valuefn.graphs import networks
from valuefn.graphs.features import cell, encode, scaled
from valuefn.graphs.graph import Tensor, beside, last_below
from valuefn.neural.model import TrainedNetwork
from valuefn.neural.predictor import FittedNetwork
from valuefn.online.predictor import LinearPredictor
from valuefn.solver.table import StateTable


@singledispatch
def values(function: Any, x: Tensor, output: int = 0) -> Tensor:
    raise InputError(f"A model of {function} cannot be exported.")


def preferences(function: Any, x: Tensor) -> Tensor:
    """What a trained function ranks actions by."""
    if isinstance(function, StateTable):
        return values(function, x).at_least(function.floor)
    if function.ranks_by_value:
        return values(function, x)
    shares = function.network.head.preference(np.eye(function.network.head.size))
    return (_returns(function, x) * shares[:, None]).reduce("Sum", 1, False)


def _returns(function: TrainedNetwork, x: Tensor) -> Tensor:
    return function.unit * (networks.returns(function.network, function.params, x) + (function.offset or 0))


@values.register
def _(function: TrainedNetwork, x: Tensor, output: int = 0) -> Tensor:
    return _returns(function, x).reduce("Mean", 1, False)


@values.register
def _(function: StateTable, x: Tensor, output: int = 0) -> Tensor:
    nodes = x.zeros(1)
    for j, level in enumerate(function.levels):
        places = nodes * level.span + (x.columns([j]).clip(level.low, level.high) - level.low)
        nodes = last_below(level.keys, places).astype(float)
    return nodes.astype(np.int64).rows().look_up(function.q)


@values.register
def _(function: FittedNetwork, x: Tensor, output: int = 0) -> Tensor:
    found = networks.returns(function.function, function.weights, scaled(function.scaler, x))
    return function.centre + function.unit * found.rows(-1)


def _for_each(coordinates: Floats | None, x: Tensor, find: Callable[[Tensor], Tensor]) -> Tensor:
    """What is found for the states or, in action-in form, for the states beside each action."""
    if coordinates is None:
        return find(x)
    return beside([find(beside([x, x.zeros(1) + action])) for action in coordinates])


@values.register
def _(function: LinearPredictor, x: Tensor, output: int = 0) -> Tensor:
    design = function.design
    weights, coordinates = function.weights.reshape(design.map.size, -1), design.actions.coordinates
    actions = coordinates if design.form == "action-in" else None
    return _for_each(actions, x, lambda own: encode(design.map.encoder, own).times(weights))


@values.register
def _(function: Linear, x: Tensor, output: int = 0) -> Tensor:
    basis, weights = function.features.basis, function.weights[..., output]
    return _for_each(function.features.coordinates, x, lambda own: encode(basis, own).times(weights))


@values.register
def _(function: Support, x: Tensor, output: int = 0) -> Tensor:
    features = function.features
    if output:
        return x.zeros(features.actions) + function.variance

    def find(own: Tensor) -> Tensor:
        dense = own.zeros(function.size).apply(
            "ScatterElements", *encode(features.basis, own), axis=1, reduction="add"
        )
        leverages = beside([_leverage(dense, gram) for gram in function.inverse_gram])
        return (1 / leverages).where(leverages > 0, 0)

    return _for_each(features.coordinates, x, find)


def _leverage(x: Tensor, inverse_gram: Floats) -> Tensor:
    if inverse_gram.ndim == 2:
        return (x * (x @ inverse_gram)).reduce("Sum")
    return (x * x) @ inverse_gram[:, None] / (x * x).reduce("Sum").at_least(1e-9)


@values.register
def _(function: Tabular, x: Tensor, output: int = 0) -> Tensor:
    cells = cell(function.cells, x)
    entries = cells.rows().look_up(function.entries[..., output])
    return (
        entries.where(cells < function.size, values(function.fallback, x, output))
        if function.fallback
        else entries
    )


@values.register
def _(function: BoostedTrees, x: Tensor, output: int = 0) -> Tensor:
    levels, shown = function.levels, x
    for column, start, stop in zip(levels.columns, levels.starts, levels.starts[1:], strict=False):
        codes = (x.columns([column]) + 1).at_most(stop - start).astype(np.int64)
        own = codes.look_up(np.append(levels.numbers[start:stop], 0))
        shown = shown.apply("ScatterElements", codes * 0 + column, own, axis=1)
    actions = np.arange(function.actions, dtype=float)[:, None] if function.actions > 1 else None
    sums = _for_each(actions, shown, lambda own: _leaves_added(function, own)) + function.constant
    return sums.apply("Sigmoid") if function.logistic else sums


def _leaves_added(function: BoostedTrees, x: Tensor) -> Tensor:
    roots, (inputs, left, right, gap) = function.trees.roots, function.trees.links.T
    if not len(roots):
        return x.zeros(1)
    nodes, leaf = np.arange(len(inputs)), inputs < 0
    tree = roots.searchsorted(nodes, side="right") - 1
    attributes: dict[str, Any] = {
        "nodes_treeids": tree,
        "nodes_nodeids": nodes - roots[tree],
        "nodes_featureids": inputs.clip(min=0),
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": (left - roots[tree]) * ~leaf,
        "nodes_falsenodeids": (right - roots[tree]) * ~leaf,
        "nodes_missing_value_tracks_true": (gap == left).astype(int),
        "target_treeids": tree[leaf],
        "target_nodeids": (nodes - roots[tree])[leaf],
        "target_ids": np.zeros(leaf.sum(), int),
    }
    return x.graph.op(
        "TreeEnsembleRegressor",
        np.float32,
        x,
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_values_as_tensor=numpy_helper.from_array(function.trees.thresholds),
        target_weights_as_tensor=numpy_helper.from_array(function.weights),
        **{name: each.tolist() for name, each in attributes.items()},
    ).astype(float)


@values.register
def _(function: Ensemble, x: Tensor, output: int = 0) -> Tensor:
    first, *others = (values(member, x, output) for member in function.members)
    return sum(others, first) / len(function.members)


@values.register
def _(function: Blend, x: Tensor, output: int = 0) -> Tensor:
    base = values(function.base, x, output)
    return base + function.share * (values(function.ensemble, x, output) - base)


@values.register
def _(function: Sum, x: Tensor, output: int = 0) -> Tensor:
    terms = (values(each, x, output) * weights for each, weights in function.terms)
    return sum(terms, x.zeros(1) + function.constants)


@values.register
def _(function: Column, x: Tensor, output: int = 0) -> Tensor:
    return x.columns([function.place])


@values.register
def _(function: Platt, x: Tensor, output: int = 0) -> Tensor:
    return (function.intercept + function.slope * values(function.base, x, output)).apply("Sigmoid")
