"""Gymnasium spaces as flat vectors of numbers, and as JSON."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from valuefn.core.arrays import Array, Bools, Floats
from valuefn.errors import InputError
from valuefn.features.inputs import Axes, Axis

Key = tuple[str | int, ...]
LEAVES = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)


def children(space: spaces.Dict | spaces.Tuple) -> dict[Any, Space[Any]]:
    """The spaces directly inside this one, by name or by position."""
    return dict(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def leaves(space: Space[Any], key: Key = ()) -> Iterator[tuple[Key, Space[Any]]]:
    """The simple spaces inside a space, in its own order, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, child in children(space).items():
            yield from leaves(child, (*key, name))
    elif isinstance(space, LEAVES):
        yield key, space
    else:
        raise InputError(
            f"{type(space).__name__} spaces are not supported. Wrap the environment so that it uses "
            "Discrete, Box, MultiDiscrete, MultiBinary, or a Tuple or Dict of them."
        )


def pick(observation: Any, key: Key) -> Any:
    """The piece of an observation that belongs to one leaf."""
    for name in key:
        observation = observation[name]
    return observation


def size_of(space: Space[Any]) -> int:
    """How many numbers a member of the space has."""
    return sum(math.prod(leaf.shape or ()) for _, leaf in leaves(space))


def outline(space: Space[Any]) -> list[Any]:
    """What must match for a model to act in a space: the shapes and the discrete ranges, not the bounds."""
    return [(k, x.shape, str(getattr(x, "n", "")), str(getattr(x, "start", ""))) for k, x in leaves(space)]


def is_image(space: Space[Any]) -> bool:
    """Whether a leaf is a picture: three or more axes, or a large plane of bytes."""
    shape = space.shape or ()
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(shape) < 2:
        return False
    return sorted(shape)[-2] >= (5 if len(shape) > 2 else 32 if space.dtype == np.uint8 else math.inf)


def axes_of(space: Space[Any], name: str = "observation") -> Axes:
    """One axis for each number of the flat vector, with the range that the space declares."""
    axes = []
    for key, leaf in leaves(space):
        label = ".".join(key) if key and all(isinstance(k, str) for k in key) else name  # type: ignore[arg-type]
        label += "".join(f"[{k}]" for k in key) if label == name else ""
        low, high = _bounds(leaf)
        whole = not np.issubdtype(leaf.dtype, np.floating)
        for i, (a, b) in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
            levels = int(b - a) + 1 if whole and b - a < 2**31 else 0
            title = label if low.size == 1 else f"{label}[{i}]"
            axes.append(Axis(title, a, b, levels, category=not isinstance(leaf, spaces.Box)))
    return tuple(axes)


def sound_range(space: Space[Any]) -> tuple[Floats, Floats, Bools]:
    """The least and the most that each flat number may be, and which are categories.

    A `Box` need only be finite, since many environments overstep their own bounds.
    """
    axes, largest = axes_of(space), np.finfo(float).max
    low, high = np.array([(a.low, a.high) if a.category else (-largest, largest) for a in axes]).T.copy()
    return low, high, np.array([axis.category for axis in axes])


def _bounds(leaf: Any) -> tuple[Floats, Floats]:
    if isinstance(leaf, spaces.Box):
        low, high = leaf.low, leaf.high
    elif isinstance(leaf, spaces.MultiBinary):
        low, high = np.zeros(leaf.shape), np.ones(leaf.shape)
    else:
        low, high = leaf.start, leaf.start + (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1
    return np.ravel(low).astype(float), np.ravel(high).astype(float)


def writer(space: Space[Any], out: Floats) -> Callable[[Any], None]:
    """A function that writes an observation into `out` as a flat vector. Values keep their own scale."""
    views, start = [], 0
    for key, leaf in leaves(space):
        stop = start + size_of(leaf)
        views.append((key, out[start:stop].reshape(leaf.shape or ())))
        start = stop

    def write(observation: Any) -> None:
        for key, view in views:
            view[...] = pick(observation, key) if key else observation

    return write


def flattener(space: Space[Any]) -> Callable[[Any], Floats]:
    """A function that checks users' observations, and gives one flat row for each."""
    layout = [(key, leaf, size_of(leaf), *_bounds(leaf)) for key, leaf in leaves(space)]

    def rows(observations: Any) -> Floats:
        columns = []
        for key, leaf, size, low, high in layout:
            try:
                pieces = [pick(each, key) for each in observations] if key else observations
                column = np.array(pieces, dtype=float, order="C").reshape(len(observations), size)
            except (TypeError, ValueError, LookupError) as error:
                raise InputError(f"Expected a sequence of observations from {space} ({error}).") from error
            if isinstance(leaf, spaces.Box):
                right = np.isfinite(column)
            else:
                right = (column >= low) & (column <= high) & (column == np.floor(column))
            if not right.all():
                raise InputError(f"The observation value {column[~right][0]:g} does not belong to {leaf}.")
            columns.append(column)
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    return rows


def flatten(space: Space[Any], observations: Any) -> Floats:
    return flattener(space)(observations)


def pieces_for(parts: Iterable[Space[Any]], flat: Array) -> list[Array]:
    """An array, cut along its last axis into as many numbers as each of these spaces has."""
    *starts, _ = accumulate(map(size_of, parts), initial=0)
    return [flat[..., start:stop] for start, stop in pairwise([*starts, None])]


def split(space: Space[Any], rows: Floats) -> list[Floats]:
    """Flat observations, leaf by leaf, each with one row an observation."""
    parts = [leaf for _, leaf in leaves(space)]
    columns = pieces_for(parts, rows)
    return [column.reshape(len(rows), *leaf.shape or ()) for column, leaf in zip(columns, parts, strict=True)]


def split_typed(space: Space[Any], rows: Floats) -> list[Array]:
    """`split`, with each leaf in its own dtype."""
    columns = zip(split(space, rows), leaves(space), strict=True)
    return [column.astype(leaf.dtype) for column, (_, leaf) in columns]


def assemble(space: Space[Any], values: Iterator[Any]) -> Any:
    """A member of a space, or a batch of them, from the value of each leaf in turn."""
    if isinstance(space, spaces.Dict):
        return {name: assemble(child, values) for name, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, values) for child in space)
    return next(values)


def unflatten(space: Space[Any], vector: Floats) -> Any:
    """The observation that a flat vector stands for."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = [leaf for _, leaf in leaves(space)]
        return assemble(space, map(unflatten, parts, pieces_for(parts, vector)))
    if isinstance(space, spaces.Discrete):
        return int(vector[0])
    return vector.reshape(space.shape or ()).astype(space.dtype)


def to_json(space: Any) -> dict[str, Any]:
    kind = next(k for k in (spaces.Dict, spaces.Tuple, *LEAVES) if isinstance(space, k)).__name__
    if kind == "Dict":
        return {"kind": kind, "spaces": [[name, to_json(child)] for name, child in space.items()]}
    if kind == "Tuple":
        return {"kind": kind, "spaces": [to_json(child) for child in space]}
    low, high = (np.unique(b).tolist() if (b == b[0]).all() else b.tolist() for b in _bounds(space))
    return {"kind": kind, "shape": list(space.shape), "dtype": str(space.dtype), "low": low, "high": high}


def from_json(data: dict[str, Any]) -> Space[Any]:
    if data["kind"] == "Dict":
        return spaces.Dict([(name, from_json(child)) for name, child in data["spaces"]])
    if data["kind"] == "Tuple":
        return spaces.Tuple([from_json(child) for child in data["spaces"]])
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"]).type
    low, high = (np.resize(np.array(data[end]), shape) for end in ("low", "high"))
    if data["kind"] == "Box":
        if np.issubdtype(dtype, np.integer):  # the largest 64-bit integers do not survive as floats
            low, high = (np.clip(end, -(2.0**62), 2.0**62) for end in (low, high))
        return spaces.Box(low.astype(dtype), high.astype(dtype), shape, dtype)
    if data["kind"] == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if data["kind"] == "MultiDiscrete":
        return spaces.MultiDiscrete((high - low + 1).astype(dtype), dtype, start=low.astype(dtype))
    return spaces.Discrete(int(high - low) + 1, start=int(low), dtype=dtype)
