"""Feed-forward networks, with the scaling of their inputs. They run in single precision, as in training."""

import numpy as np

from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.graphs.graph import Tensor, beside
from valuefn.methods.parts.heads import Mean, Quantile
from valuefn.neural.inputs import LINEAR_RANGE, VECTOR, NetworkInputs
from valuefn.neural.layers import Params
from valuefn.neural.methods import CNN, CONVOLUTIONS, GRU, MLP
from valuefn.neural.network import QNetwork, one_hot_columns, to_host


def check(network: QNetwork) -> MLP:
    if isinstance(network.spec, GRU):
        raise InputError("A gru reads whole episodes, and an exported model reads one state. Use an mlp.")
    if not isinstance(network.spec, MLP) or type(network.head) not in (Mean, Quantile):
        raise InputError("A network or a head of your own is Python code, so it cannot be exported.")
    return network.spec


def returns(network: QNetwork, weights: Params, x: Tensor) -> Tensor:
    """By row, return and action, from flat observations."""
    spec, w = check(network), to_host(weights)
    x = beside([_branch(spec, w, name, each) for name, each in sorted(_inputs(network.inputs, x).items())])
    for i in range(len(spec.hidden or ())):
        x = _dense(w, f"hidden.{i}", x)
        if i == 0 and network.codes is not None:
            x = x.rows(1, -1) + network.codes @ w["action"]
        x = (_layer_norm(x, -1) if spec.layer_norm else x).apply(spec.units.title())
    heads = _dense(w, "head", x).rows(-1, network.head.size).apply("Transpose", perm=[0, 2, 1])
    if network.axes:
        heads = heads @ network.mix
    elif network.dueling:
        value, advantages = (
            heads.apply("Gather", x.graph.constant(k), axis=2) for k in ([0], 1 + np.arange(network.actions))
        )
        heads = value + advantages - advantages.reduce("Mean", 2)
    return heads.astype(float)


def _inputs(inputs: NetworkInputs, x: Tensor) -> dict[str, Tensor]:
    """The vector, and each image with its channels first."""
    sizes = [spaces.size_of(leaf) for _, leaf in spaces.leaves(inputs.space)]
    places, scales, found = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), inputs.scales, {}
    for name, image in inputs.images.items():
        (height, width, depth), pixels = image.grid, x.columns(places[int(name.removeprefix("image"))])
        centre = np.broadcast_to(scales[f"{name}/centre"], image.shape).ravel()
        planes = ((pixels - centre) / scales[f"{name}/unit"]).rows(image.planes, height, width, -1)
        found[name] = planes.apply("Transpose", perm=[0, 1, 4, 2, 3]).rows(depth, height, width)
    if inputs.axes:
        plain = np.concatenate([each for i, each in enumerate(places) if f"image{i}" not in inputs.images])
        source, level = one_hot_columns(inputs)
        vector = ((x.columns(plain) - scales[f"{VECTOR}/centre"]) / scales[f"{VECTOR}/unit"]).columns(source)
        numbers = LINEAR_RANGE * (vector / LINEAR_RANGE).arcsinh() if scales["bend"] else vector
        found[VECTOR] = numbers.where(x.graph.constant(level < 0), vector.equals(level).astype(float))
    return {name: each.astype(np.float32) for name, each in found.items()}


def _branch(spec: MLP, w: Params, name: str, x: Tensor) -> Tensor:
    if name == VECTOR:
        return _dense(w, f"branches.{name}.0", x).apply(spec.units.title()) if isinstance(spec, CNN) else x
    for i, (_, _, stride) in enumerate(CONVOLUTIONS[str(spec.size)] if isinstance(spec, CNN) else ()):
        own = f"branches.{name}.{i}"
        x = x.apply("Conv", w[f"{own}.kernel"].transpose(3, 2, 0, 1), w[f"{own}.bias"], strides=[stride] * 2)
        if f"{own}.gain" in w:
            x = _layer_norm(x, 1) * (1 + w[f"{own}.gain"][:, None, None]) + w[f"{own}.offset"][:, None, None]
        x = x.apply(spec.units.title())
    return x.apply("Transpose", perm=[0, 2, 3, 1]).rows(-1)


def _dense(w: Params, name: str, x: Tensor) -> Tensor:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def _layer_norm(x: Tensor, axis: int) -> Tensor:
    x = x - x.reduce("Mean", axis)
    return x / ((x * x).reduce("Mean", axis) + 1e-5).apply("Sqrt")
