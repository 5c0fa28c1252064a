"""Any scikit-learn regressor as the function of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.dummy import DummyRegressor

from valuefn.core.arrays import Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor, Regressor
from valuefn.core.returns import seen_range
from valuefn.core.transitions import Transitions
from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.features.columns.scalers import Standard

NOT_STORED = (
    "A scikit-learn regressor could be stored only as a pickle, which a run folder never holds. "
    "Leave out `out`, or use features='trees'."
)
_LEAST_ROWS = 10
"""An action that is taken less often gets a constant."""


class Estimator(Features):
    """A scikit-learn regressor. It sees numbers standardised, and a flag for each commoner label or gap."""

    name: ClassVar[str] = "estimator"
    linear: ClassVar[bool] = False
    fit_methods: ClassVar[tuple[str, str]] = ("td", "fitted-q")
    sweeps: ClassVar[int] = 12
    holds: ClassVar[str] = "estimator"

    estimator: Any = None

    def __post_init__(self) -> None:
        if self.estimator is None or not is_regressor(self.estimator):
            raise ValueError(f"The function must be a scikit-learn regressor, not {self.estimator!r}")

    def regressor(
        self, data: Transitions, fits: int, updates: int | None, alpha: float | None, seed: int
    ) -> Regressor[Any]:
        if updates or alpha:
            raise InputError("A scikit-learn regressor takes no steps or alpha. Set its own parameters.")
        unseeded = [
            k for k, v in self.estimator.get_params().items() if k.endswith("random_state") and v is None
        ]
        return _EstimatorRegressor(
            clone(self.estimator).set_params(**dict.fromkeys(unseeded, seed % 2**32)), data
        )

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name}


@dataclass(frozen=True)
class FittedEstimators(Predictor):
    """One for each action. Values keep to the range of a return, so bootstrapping cannot run away."""

    kind: ClassVar[str] = "estimator"
    scaler: Standard
    fitted: Sequence[Any]
    bounds: tuple[float, float]

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        x = _inputs(self.scaler, states)
        columns = [np.ravel(each.predict(x)) if len(x) else x[:, 0] for each in self.fitted]
        return np.column_stack(columns).clip(*self.bounds)[..., None]

    @property
    def size(self) -> int:
        return self.scaler.size

    def bundle(self) -> Bundle:
        raise InputError(NOT_STORED)

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        raise InputError(NOT_STORED)

    def __str__(self) -> str:
        return type(self.fitted[0]).__name__


class _EstimatorRegressor(Regressor[FittedEstimators]):
    def __init__(self, estimator: Any, data: Transitions) -> None:
        self.data, self._estimator, states = data, estimator, data.states[data.state]
        self._scaler = Standard.of(data.states.variables, states)
        self._x, self._bounds = _inputs(self._scaler, states), seen_range(data.reward, data.discount)

    def fit(self, targets: Floats) -> FittedEstimators:
        fitted = []
        for rows in (self.data.action == action for action in range(self.data.actions)):
            estimator = clone(self._estimator) if rows.sum() >= _LEAST_ROWS else DummyRegressor()
            rows = rows | ~rows.any()
            fitted.append(estimator.fit(self._x[rows], targets[rows]))
        return FittedEstimators(self._scaler, fitted, self._bounds)

    def predictor(self, fitted: FittedEstimators) -> Predictor:
        return fitted


def _inputs(scaler: Standard, states: Floats) -> Floats:
    return scaler(states) if scaler.size else np.zeros((len(states), 1))
