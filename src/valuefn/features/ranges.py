"""Scaling inputs to a common range."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from valuefn.compiled import constant, part
from valuefn.core.arrays import Bools, Floats
from valuefn.core.settings import Several
from valuefn.errors import InputError
from valuefn.features.base import Features, Inputs, per_axis
from valuefn.features.inputs import Axes


class Ranged(Features, kw_only=True):
    """Features laid over the range of each input. `low` and `high` replace the ranges found."""

    low: Annotated[tuple[float, ...], Several] | None = None
    high: Annotated[tuple[float, ...], Several] | None = None

    def axes(self, inputs: Inputs) -> Axes:
        """The inputs' axes, with the user's own ranges if there are any."""
        axes = inputs.axes
        if self.low is None and self.high is None:
            if name := next((axis.name for axis in axes if not axis.bounded), None):
                raise InputError(f"{name} has no bounds. Give a `sample` of observations, or low and high.")
            return axes
        if self.low is None or self.high is None:
            raise InputError("Give the features both low and high, or neither.")
        ends = list(zip(per_axis("low", self.low, axes), per_axis("high", self.high, axes), strict=True))
        if any(low >= high for low, high in ends):
            raise InputError("Each value of low must be less than its value of high.")
        return tuple(
            axis if axis.category else replace(axis, low=low, high=high, levels=0, open=False)
            for axis, (low, high) in zip(axes, ends, strict=True)
        )


@part
class RangeScaler(NamedTuple):
    middle: Floats
    scale: Floats
    open: Bools

    def centred(self, state: Floats, axis: int) -> float:
        """An input, with its range moved to [−1, 1]."""
        return (state[axis] - self.middle[axis]) * self.scale[axis]

    def share(self, state: Floats, axis: int) -> float:
        """An input, with its range moved to [0, 1].

        A range that is only an estimate takes the middle half, and all other numbers are squeezed into the
        rest. So states beyond early experience can still be told apart.
        """
        value = self.centred(state, axis)
        return 0.5 + 0.5 * (value / (1 + abs(value)) if self.open[axis] else value)


def range_scaler(axes: Axes, margin: float = 0.0) -> RangeScaler:
    """The scaler for these axes. `margin` widens each discrete input's range at both ends."""
    half = np.array([(axis.high - axis.low) / 2 + (margin if axis.levels else 0) for axis in axes])
    middle, scale = [(axis.low + axis.high) / 2 for axis in axes], 1 / np.where(half > 0, half, 1)
    return RangeScaler(constant(middle, float), constant(scale), constant([axis.open for axis in axes], bool))
