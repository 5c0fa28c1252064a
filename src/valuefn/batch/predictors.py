"""The fitted functions that least squares gives: linear ones and tables."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from valuefn.batch.counts import Counts
from valuefn.core.arrays import Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor, open_predictor
from valuefn.features.columns.basis import Basis
from valuefn.features.columns.state_action import StateAction
from valuefn.features.columns.table import StateTable


@dataclass(frozen=True)
class Linear(Predictor):
    kind: ClassVar[str] = "linear"
    features: StateAction
    weights: Floats
    """Indexed by feature, action and output. In action-in form, all actions share one."""
    resampled: Floats | None = None
    """One row of weights for each group of episodes left out."""

    @classmethod
    def of(cls, basis: Basis, weights: Floats, resampled: Floats | None = None) -> Self:
        """State values, from a vector of weights or from a row of them for each output."""
        return cls(StateAction(basis), np.atleast_2d(weights).T[:, None], resampled)

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        flat = self.weights.reshape(self.size, -1)
        values = np.stack([self.features.basis.times(x, flat) for x in self.features.inputs(states)], axis=1)
        return values.reshape(len(states), self.features.actions, self.weights.shape[2])

    def replicates(self, states: Floats, first: Bools | None = None) -> Floats:
        if self.resampled is None:
            return super().replicates(states)
        return self.features.basis.times(states, self.resampled.T)

    @property
    def size(self) -> int:
        return self.features.basis.size

    def bundle(self) -> Bundle:
        arrays = {"weights": self.weights} | ({} if self.resampled is None else {"resampled": self.resampled})
        return Bundle({}, arrays).joined(features=self.features.bundle())

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        features = StateAction.open(bundle.part("features"), context)
        return cls(features, bundle.arrays["weights"], bundle.arrays.get("resampled"))

    def __str__(self) -> str:
        return str(self.features.basis)


@dataclass(frozen=True)
class Support(Predictor):
    """How many rows bear on each linear action value and, as a second output, the variance of one row."""

    kind: ClassVar[str] = "support"
    features: StateAction
    inverse_gram: Floats
    variance: float

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        support = self.features.blocks(states).support(self.inverse_gram)
        return np.stack([support, np.full_like(support, self.variance)], axis=-1)

    @property
    def size(self) -> int:
        return self.features.basis.size

    def bundle(self) -> Bundle:
        own = Bundle({"variance": self.variance}, {"inverse_gram": self.inverse_gram})
        return own.joined(features=self.features.bundle())

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        features = StateAction.open(bundle.part("features"), context)
        return cls(features, bundle.arrays["inverse_gram"], bundle.data["variance"])


@dataclass(frozen=True)
class Tabular(Predictor):
    kind: ClassVar[str] = "table"
    cells: StateTable
    entries: Floats
    """Indexed by cell, action and output. A last cell is for the states that the table lacks."""
    resampled: Floats | None = None
    """One row of values for each group of episodes left out."""
    undetermined: Bools | None = None
    """The cells whose values the log could not determine."""
    fallback: Predictor | None = None
    """If there is one, it values the states that the table lacks."""
    counts: Counts | None = None

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        entries = self.entries[cells := self.cells.of_states(states)]
        if self.fallback and (cells < 0).any():
            entries[cells < 0] = self.fallback(states[cells < 0])
        return entries

    def replicates(self, states: Floats, first: Bools | None = None) -> Floats:
        if self.resampled is None or self.undetermined is None:
            return super().replicates(states)
        cells = self.cells.of_states(states)
        return np.where(((cells < 0) | self.undetermined[cells])[:, None], np.nan, self.resampled.T[cells])

    @property
    def size(self) -> int:
        return self.cells.size

    def bundle(self) -> Bundle:
        arrays = {"entries": self.entries, "resampled": self.resampled, "undetermined": self.undetermined}
        return Bundle({}, {name: array for name, array in arrays.items() if array is not None}).joined(
            cells=self.cells.bundle(),
            fallback=self.fallback.stored() if self.fallback else None,
            counts=self.counts.bundle() if self.counts else None,
        )

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        return cls(
            StateTable.open(bundle.part("cells")),
            bundle.arrays["entries"],
            bundle.arrays.get("resampled"),
            bundle.arrays.get("undetermined"),
            open_predictor(bundle.part("fallback"), context) if "fallback" in bundle.data else None,
            Counts.open(bundle.part("counts")) if "counts" in bundle.data else None,
        )

    def __str__(self) -> str:
        return "table"
