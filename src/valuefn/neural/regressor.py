"""A network as the regressor of fitted iteration."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.predictor import Predictor, Regressor
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.features.columns.scalers import Standard
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import VECTOR
from valuefn.neural.methods import MLP
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import optimiser_for
from valuefn.neural.predictor import FittedNetwork, inputs_of

_BATCH, _UPDATES, _STEP = 128, 30_000, 2e-3
_DECAY = 0.5
"""Of the weights. It keeps the network from reading differences between actions into noise."""


class NetworkRegressor(Regressor[FittedNetwork]):
    """Each fit goes on from the last. Over all `fits`, the step size falls along a cosine to a hundredth."""

    def __init__(
        self, spec: MLP, data: Transitions, fits: int, updates: int | None, alpha: float | None, seed: int
    ) -> None:
        self.data, self._scaler = data, Standard.of(data.states.variables, data.states[data.state])
        self._inputs = self._scaler(data.states[:]).astype(np.float32)
        returns = data.observed()[0] if data.actions == 1 else data.totals(data.reward * data.discounting)
        self._unit = float(returns.std() or np.abs(data.reward).max() or 1)
        self._centre = float(returns.mean()) if data.actions == 1 else 0.0
        spec = spec.fill(hidden=(64, 64))
        self._function = QNetwork(spec, inputs_of(self._scaler.size), data.actions, False, seed)
        self._optimiser = optimiser_for(self._function, Hyperparameters(weight_decay=_DECAY))
        self._rng, self._shape = generator(seed, "batches"), (-(-(updates or _UPDATES) // fits), _BATCH)
        cosine = np.cos(np.pi * (np.arange(fits) + 0.5) / fits)
        self._alphas = iter((alpha or _STEP) * (0.505 + 0.495 * cosine))

    def fit(self, targets: Floats) -> FittedNetwork:
        drawn = self._rng.integers(len(targets), size=self._shape)
        state = {VECTOR: self._inputs[self.data.state[drawn]]}
        batches = Batch(state, self.data.action[drawn], (targets[drawn] - self._centre) / self._unit)
        self._optimiser.descend(None, batches, float(next(self._alphas)))
        weights = self._function.hold(self._optimiser.weights)
        return FittedNetwork(self._function, weights, self._scaler, self._centre, self._unit)

    def predictor(self, fitted: FittedNetwork) -> Predictor:
        return fitted

    def q(self, fitted: FittedNetwork) -> Floats:
        return self._centre + self._unit * fitted.read(self._inputs)[0]
