"""Linear features and their weights, as the function inside a model."""

from contextlib import suppress
from typing import ClassVar, Self

import numpy as np

from valuefn.compiled import stepping_kernel
from valuefn.compiled.simd import padded
from valuefn.core.arrays import Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context
from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.features.inputs import Axes
from valuefn.models.env_model import EnvModel, EnvPredictor
from valuefn.online.design import Design
from valuefn.online.function import QFunction
from valuefn.online.weights import Frozen, Weights


@stepping_kernel
def _q_values(function: QFunction, w: Frozen | Weights, states: Floats, q: Floats) -> None:
    for t in range(len(states)):
        function.encode(states[t])
        function.q_values(w, q[t])


class LinearPredictor(EnvPredictor):
    """w·x for each action. `Weights` that are still learning are read as they stand."""

    kind: ClassVar[str] = "env-linear"

    def __init__(self, design: Design, w: Frozen | Weights) -> None:
        self.design, self._w, self._function = design, w, design.function()

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        q = padded((len(states), self.design.values))  # each row overshoots into the next
        _q_values(self._function, self._w, states, q)
        return q[..., None]

    @property
    def size(self) -> int:
        return self.design.size

    @property
    def weights(self) -> Floats:
        w = self._w.dense()
        return w.reshape(-1, self.design.outputs) if self.design.form == "action-out" else w

    @property
    def function(self) -> tuple[Features, str | None]:
        return self.design.features, self.design.form

    def typical(self) -> tuple[Axes, Floats]:
        return self.design.axes, self.design.sample

    def bundle(self) -> Bundle:
        design = self.design.bundle()
        return Bundle(design.data, design.arrays | {"weights": self._w.dense()})

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        design, w = Design.open(bundle, context.features), bundle.arrays["weights"]
        if design.size != len(w):
            raise InputError(f"The model has {len(w):,} weights, and these features need {design.size:,}.")
        return cls(design, Frozen(w))


def fitted_weights(design: Design, states: Floats, values: Floats) -> Floats:
    """The weights that give these values, by least squares. Those that no state reaches give their mean."""
    from scipy import sparse  # SciPy loads slowly, and most runs do not need it

    if design.form == "action-in":
        choices = np.tile(design.actions.coordinates, (len(states), 1))
        states, values = np.hstack([states.repeat(design.values, axis=0), choices]), values.reshape(-1, 1)
    x = sparse.csr_array(design.map.rows(states), shape=(len(states), design.map.size))
    start = np.zeros(design.map.size)
    with suppress(InputError):
        start = design.map.constant_weights(float(values.mean()), states)
    columns = values.T[:1] if (values == values[:, :1]).all() else values.T
    moves = (sparse.linalg.lsqr(x, column - x @ start, damp=0.01, iter_lim=200)[0] for column in columns)
    return np.broadcast_to(
        start[:, None] + np.column_stack([*moves]), (len(start), values.shape[1])
    ).flatten()


def linear_model(
    design: Design, last: Frozen | Weights, best: Floats | None = None, allowed: Bools | None = None
) -> EnvModel:
    setting = design.observation_space, design.actions, design.memory, design.form is not None
    acting = None if best is None else LinearPredictor(design, Frozen(best))
    return EnvModel(*setting, LinearPredictor(design, last), acting, allowed)
