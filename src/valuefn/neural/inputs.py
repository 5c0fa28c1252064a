"""Observations as a network takes them: one vector of moderate numbers, and any images.

A *state* maps `vector`, `image0`, `image1` and so on to arrays with one row an observation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space

from valuefn.core.arrays import Array, Arrays, Floats
from valuefn.errors import InputError
from valuefn.features import spaces

VECTOR = "vector"
HIDDEN = "hidden"
"""In a state, what a recurrent network remembers from before it."""
FIRST = "first"
"""In a sequence of states, which of them begin an episode."""
SHIFT = "shift"
"""In a state, by how many rows and columns its images are to be moved."""
_SAMPLE_NUMBERS = 20_000
"""About how many numbers of typical states a model keeps, for reports."""
LINEAR_RANGE = 2.0
"""Numbers within about this many standard deviations pass unchanged. Beyond, they grow logarithmically."""
_STILL = 0.75
"""A pixel that keeps one value for this share of the time is background, which is centred to exactly 0."""
_LEAST_CONTRAST = 1 / 16
"""The smallest unit of an image, as a share of its range. A new scene then cannot swamp the network."""


@dataclass(frozen=True)
class ImageLayout:
    """The layout of an image: (planes..., height, width, channels...), where either end may be absent."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def _first(self) -> int:
        pairs = list(zip(self.shape, self.shape[1:], strict=False))
        return max(range(len(pairs)), key=lambda i: (min(pairs[i]), pairs[i][0] == pairs[i][1]))

    @property
    def planes(self) -> int:
        """How many frames are stacked in it."""
        return int(np.prod(self.shape[: self._first]))

    @property
    def grid(self) -> tuple[int, int, int]:
        """Height, width, and all the numbers at one pixel."""
        height, width = self.shape[self._first : self._first + 2]
        return height, width, int(np.prod(self.shape)) // (height * width)


class NetworkInputs:
    """Sorts the leaves of an observation space into images and one vector, and holds their scales.

    `state` scales the vector. Images stay compact until a `QNetwork` scales them by `scales`.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self._leaves = [leaf for _, leaf in spaces.leaves(space)]
        self._places = {f"image{i}": i for i, leaf in enumerate(self._leaves) if spaces.is_image(leaf)}
        self._plain = [i for i in range(len(self._leaves)) if i not in self._places.values()]
        self.images = {name: _layout(self._leaves[i]) for name, i in self._places.items()}
        self.axes = [axis for i in self._plain for axis in spaces.axes_of(self._leaves[i])]
        self._labels = np.array([axis.category for axis in self.axes], dtype=bool)
        self.labelled, self._levels = self._labels.any(), np.array([axis.levels for axis in self.axes])
        self.scales: Arrays = {
            f"{VECTOR}/centre": np.array([axis.low if axis.category else 0.0 for axis in self.axes]),
            f"{VECTOR}/unit": np.ones(len(self.axes)),
            "bend": np.array(False),
        }
        for name, image in self.images.items():
            self.scales[f"{name}/centre"] = np.zeros((), np.float32)
            self.scales[f"{name}/unit"] = np.array(255 if image.dtype == np.uint8 else 1, np.float32)

    def measure(self, leaves: list[Array], squash: bool = True) -> None:
        """Take the scales from a sample of observations."""
        self.state(leaves)
        values = self.vector(leaves)
        centre, std = values.mean(axis=0), values.std(axis=0)
        declared = np.array([(axis.high - axis.low) / 2 if axis.bounded else 0 for axis in self.axes])
        fallback = np.where(declared > 0, declared, np.maximum(np.abs(centre), 1))
        # A good policy goes further than a random one, so bounds that are not absurdly wide count too.
        reach = np.ptp(values, axis=0)
        std = np.where(reach >= declared / 10, np.maximum(std, declared / 6), std)
        unit = np.where(reach > 0, std, fallback)
        self.scales[f"{VECTOR}/centre"][~self._labels] = centre[~self._labels]
        self.scales[f"{VECTOR}/unit"][~self._labels] = unit[~self._labels]
        self.scales["bend"] = np.array(squash)
        if not self.images:
            self.scales["sample"] = values[:: 1 + values.size // _SAMPLE_NUMBERS].copy()
        for name, i in self._places.items():
            images = leaves[i].astype(np.float32)
            usual = np.median(images, axis=0)
            centre = np.where((images == usual).mean(axis=0) > _STILL, usual, images.mean(axis=0))
            contrast = max(float(images.var(axis=0).mean()) ** 0.5, _LEAST_CONTRAST * float(np.ptp(images)))
            self.scales[f"{name}/centre"] = centre
            self.scales[f"{name}/unit"] = np.array(contrast or self.scales[f"{name}/unit"], np.float32)

    def state(self, leaves: list[Array]) -> Arrays:
        """The state for observations given leaf by leaf. A category becomes its position among its kind."""
        state = {k: leaves[i].astype(self.images[k].dtype, copy=False) for k, i in self._places.items()}
        if self._plain:
            vector = (self.vector(leaves) - self.scales[f"{VECTOR}/centre"]) / self.scales[f"{VECTOR}/unit"]
            if self.labelled and ((vector < 0) | (vector >= self._levels))[:, self._labels].any():
                raise InputError(f"An observation lies outside {self.space}. Check the environment.")
            if self.scales["bend"]:
                vector = np.where(self._labels, vector, LINEAR_RANGE * np.arcsinh(vector / LINEAR_RANGE))
            state[VECTOR] = vector.astype(np.float32)
        if not all(np.isfinite(value).all() for value in state.values() if value.dtype.kind == "f"):
            raise InputError("An observation holds a number that is not finite. Check the environment.")
        return state

    def state_of_flat(self, rows: Floats) -> Arrays:
        """The state for flat observations."""
        return self.state(self.split(rows))

    def split(self, rows: Floats) -> list[Array]:
        """Flat observations, leaf by leaf."""
        leaves = spaces.split(self.space, rows)
        for name, i in self._places.items():
            kind = self.images[name].dtype
            if kind.kind != "f" and (leaves[i].astype(kind) != leaves[i]).any():
                raise InputError(f"Expected unscaled images of {kind} values, as the environment gives them.")
        return leaves

    def vector(self, leaves: list[Array]) -> Floats:
        """The numbers that are not images, unscaled, with one row an observation."""
        columns = [leaves[i].reshape(len(leaves[i]), -1) for i in self._plain]
        return np.concatenate(columns or [np.zeros((len(leaves[0]), 0))], axis=1, dtype=float)


def _layout(leaf: Any) -> ImageLayout:
    return ImageLayout(leaf.shape, leaf.dtype if leaf.dtype.itemsize == 1 else np.dtype(np.float32))
