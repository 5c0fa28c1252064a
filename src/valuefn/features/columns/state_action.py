"""The features φ(s, a) of states and actions, in action-out and action-in form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle
from valuefn.core.linalg import Matrix
from valuefn.core.predictor import Context
from valuefn.core.transitions import Variable
from valuefn.features.columns.basis import Basis
from valuefn.features.columns.named import ACTION, NamedBasis
from valuefn.features.columns.rbf import FittedRBF
from valuefn.features.columns.splines import Splines
from valuefn.features.columns.table import StateTable

_FULL = 0.15
"""Features of which this share is active are faster to multiply as a plain matrix."""
_FLOOR = 1e-9


@dataclass(frozen=True)
class Blocks:
    """The features of some states: `matrices[a][s]`, placed at `offsets[a]` among the weights."""

    matrices: Sequence[Matrix]
    offsets: Sequence[int]

    @property
    def width(self) -> int:
        return int(self.matrices[0].shape[1])

    @property
    def size(self) -> int:
        return self.offsets[-1] + self.width

    @property
    def dense(self) -> bool:
        return isinstance(self.matrices[0], np.ndarray)

    def span(self, action: int) -> slice:
        return slice(self.offsets[action], self.offsets[action] + self.width)

    def q(self, weights: Floats) -> Floats:
        if self.offsets[-1]:
            return np.asarray(self.matrices[0] @ weights.reshape(-1, self.width).T)
        return np.column_stack([x @ weights for x in self.matrices])

    def total(self, amounts: Floats) -> Floats:
        """Σ amounts[s, a] φ(s, a)."""
        if self.offsets[-1]:
            return np.asarray(self.matrices[0].T @ amounts).T.ravel()
        return np.sum([x.T @ own for x, own in zip(self.matrices, amounts.T, strict=True)], axis=0)

    def support(self, inverse_gram: Floats) -> Floats:
        """1 / φᵀG⁻¹φ, which in a table is a count. For each block, G⁻¹ is a matrix or only its diagonal."""
        leverages = []
        for action, x in enumerate(self.matrices):
            own = inverse_gram[min(action, len(inverse_gram) - 1)]
            if own.ndim == 2:
                leverages.append((x * (x @ own)).sum(axis=1))
            else:
                leverages.append((x * x) @ own / np.maximum((x * x).sum(axis=1), _FLOOR))
        found = np.column_stack(leverages)
        return np.divide(1, found, out=np.zeros_like(found), where=found > 0)


@dataclass(frozen=True)
class StateAction:
    """A basis of the state with weights for each action or, given `coordinates`, a basis of both."""

    basis: Basis
    actions: int = 1
    coordinates: Floats | None = None
    """In action-in form, one row an action."""

    def inputs(self, states: Floats) -> Iterator[Floats]:
        """What the basis is given: the states or, in action-in form, the states beside each action."""
        if self.coordinates is None:
            return iter([states])
        return (np.hstack([states, np.tile(action, (len(states), 1))]) for action in self.coordinates)

    def blocks(self, states: Floats) -> Blocks:
        matrices, full = [], None
        for x in map(self.basis.matrix, self.inputs(states)):
            if not isinstance(x, np.ndarray):
                x = sparse.csr_array(x.tocoo())  # so that no feature comes twice in a row
                full = x.nnz >= _FULL * np.prod(x.shape) if full is None else full
            matrices.append(x.toarray() if full and not isinstance(x, np.ndarray) else x)
        if self.coordinates is None:
            return Blocks(matrices * self.actions, [self.basis.size * k for k in range(self.actions)])
        return Blocks(matrices, [0] * self.actions)

    def bundle(self) -> Bundle:
        arrays = {} if self.coordinates is None else {"coordinates": self.coordinates}
        return Bundle({"actions": self.actions}, arrays).joined(basis=self.basis.bundle())

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        coordinates, basis = bundle.arrays.get("coordinates"), bundle.part("basis")
        variables = context.variables
        if basis.data["kind"] != "named":
            kinds = {"table": StateTable.open, "splines": Splines.open, "rbf": FittedRBF.open}
            return cls(kinds[basis.data["kind"]](basis), bundle.data["actions"], coordinates)
        if coordinates is not None:
            labelled = len(basis.data["axes"]) > len(variables) and basis.data["axes"][-1]["category"]
            variables = (*variables, Variable(ACTION, context.actions if labelled else None))
        return cls(NamedBasis.open(basis, variables, context.features), bundle.data["actions"], coordinates)
