"""The features over which a log's action values are learned, and the regressor for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.lstdq import LSTDQ, Ridge
from valuefn.core.arrays import is_whole
from valuefn.core.seeds import generator
from valuefn.core.transitions import States, Transitions, Variable
from valuefn.core.validation import Folds
from valuefn.features.base import Features
from valuefn.features.columns.named import ACTION, NamedBasis
from valuefn.features.columns.rbf import FittedRBF
from valuefn.features.columns.state_action import StateAction
from valuefn.features.columns.table import SMALL_TABLE, StateTable

_ROWS_A_CELL, _ROWS_A_WEIGHT = 10, 60
_MOST_CENTRES, _MOST_WEIGHTS = 100, 1000
_MOST_ENTRIES = 40_000_000
_RIDGE = 0.1


@dataclass(frozen=True)
class ActionValues:
    features: StateAction

    @classmethod
    def default(cls, data: Transitions) -> Self:
        """A table if the states repeat, and otherwise broad RBFs. No reward is looked at."""
        variables, rows = data.states.variables, data.path().rows
        whole = is_whole(data.states[rows[:10_000]])
        most = max(len(rows) // (_ROWS_A_CELL * data.actions), SMALL_TABLE * whole)
        if len(variables) == 1 and whole:  # a name for the state, which says nothing of its neighbours
            most = len(rows) if variables[0].labels is not None else max(most, len(rows) // 2)
        centres = min(min(len(data) // _ROWS_A_WEIGHT, _MOST_WEIGHTS) // data.actions, _MOST_CENTRES)
        return cls(StateAction(StateTable.of(data, most) or FittedRBF.of(data, centres), data.actions))

    @classmethod
    def named(cls, features: Features | None, data: Transitions, joint: Sequence[float | str] | None) -> Self:
        """The user's features, of the state alone or of the state and one of the `joint` actions."""
        if features and features.name == "table":
            return cls(StateAction(StateTable.whole(data), data.actions))
        coordinates = None
        if joint:
            words = isinstance(joint[0], str)
            coordinates = np.array(range(len(joint)) if words else joint, float)[:, None]
            labels = tuple(map(str, joint)) if words and features and features.parts[0].holds else None
            column = np.full(len(data.states), coordinates[-1, 0])
            column[data.state] = coordinates[data.action, 0]
            variables = (*data.states.variables, Variable(ACTION, labels))
            data = replace(data, states=States(variables, (*data.states.columns, column)))
        if features:
            basis = NamedBasis.of(features, Folds(data, np.arange(data.episodes)))
            return cls(StateAction(basis, data.actions, coordinates))
        centres = min(len(data) // _ROWS_A_WEIGHT, 3 * _MOST_CENTRES)
        return cls(StateAction(FittedRBF.of(data, centres), data.actions, coordinates))

    @property
    def tabular(self) -> bool:
        return self.features.basis.tabular

    @property
    def ridge(self) -> float:
        """The default ridge: none for a few features of the user's own choosing, and more for very many."""
        basis = self.features.basis
        return _RIDGE if basis.needs_ridge or 32 < basis.size <= 500 else 0.0 if basis.size <= 32 else 3.0

    def within_memory(self, data: Transitions) -> Transitions:
        """As many episodes, drawn at random, as there is room for the features of."""
        copies = 1 if self.features.coordinates is None else data.actions
        room = _MOST_ENTRIES // (self.features.basis.width * copies)
        if self.tabular or len(data) <= room:
            return data
        order = generator(0, "room").permutation(data.episodes)
        kept = order[: np.searchsorted(np.cumsum(data.lengths[order]), room) + 1]
        return data.take(kept, np.minimum(data.lengths[kept], room))

    def numbered(self, data: Transitions) -> Transitions:
        """In a table, the same with its cells as the states."""
        basis = self.features.basis
        return basis.numbered(data) if isinstance(basis, StateTable) else data

    def regressor(self, data: Transitions, ridge: float | None = None) -> LSTDQ:
        if self.tabular:
            return EmpiricalMDP(self.numbered(data))
        return Ridge(data.compact(), self.features, self.ridge if ridge is None else ridge)
