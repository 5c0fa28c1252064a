"""The features over which action values are learned, and the learned values of any state."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from valuefn.batch.control.bumps import Bumps
from valuefn.batch.control.counted import Counted
from valuefn.batch.control.linear import Blocks, Linear
from valuefn.batch.control.problem import Problem
from valuefn.batch.control.steps import Steps
from valuefn.batch.encoding import design
from valuefn.batch.equations import Shuffled
from valuefn.batch.learn import whole_table
from valuefn.batch.model import open_encoder
from valuefn.batch.table import StateTable
from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import generator
from valuefn.features.base import Features
from valuefn.logs.episodes import Episodes, Variable
from valuefn.logs.settings import ACTION
from valuefn.logs.taken import Taken

_SMALL_TABLE = 64
_ROWS_A_CELL, _ROWS_A_WEIGHT = 10, 30
_MOST_CENTRES, _MOST_WEIGHTS = 100, 1000
_MOST_ENTRIES = 40_000_000
_RIDGE = 0.1


@dataclass(frozen=True)
class Basis:
    encoder: Any
    actions: int | Floats
    """Their number or, in action-in form, their coordinates."""

    @classmethod
    def default(cls, episodes: Episodes, steps: Steps) -> Self:
        """A table if the states repeat, and otherwise broad Gaussians. No reward is looked at."""
        variables, visits = episodes.variables, len(episodes.rows)
        labelled = [each.labels is not None for each in variables]
        whole = not np.nan_to_num(steps.states[:10_000] % 1).any()
        most = max(visits // (_ROWS_A_CELL * steps.choices), _SMALL_TABLE * whole)
        if len(variables) == 1 and whole:  # a name for the state, which says nothing of its neighbours
            most = visits if labelled[0] else max(most, visits // 2)
        table = StateTable.of(episodes, most)
        return cls(table or Bumps.of(variables, steps.states, _budget(steps)), steps.choices)

    @classmethod
    def chosen(cls, features: Features | None, joint: bool, episodes: Episodes, taken: Taken) -> Self:
        """The user's features, of the state alone or, if `joint`, of the state and the action."""
        actions: int | Floats = len(taken.actions)
        if features and features.name == "table":
            return cls(whole_table(episodes), actions)
        if joint:
            named = isinstance(taken.actions[0], str)
            actions = np.array(range(len(taken.actions)) if named else taken.actions, float)[:, None]
            labels = (
                tuple(map(str, taken.actions)) if named and features and features.parts[0].holds else None
            )
            column = np.resize(actions[taken.codes, 0], len(episodes.columns[0]))
            variables = (*episodes.variables, Variable(ACTION, labels))
            episodes = replace(episodes, variables=variables, columns=(*episodes.columns, column))
        if not features:
            budget = min(len(episodes.rows) // (2 * _ROWS_A_WEIGHT), 3 * _MOST_CENTRES)
            return cls(Bumps.of(episodes.variables, episodes.states(), budget), actions)
        from valuefn.batch.chosen import Chosen

        return cls(Chosen.of(features, Shuffled(episodes, np.arange(len(episodes)))), actions)

    @property
    def tabular(self) -> bool:
        return bool(self.encoder.tabular)

    @property
    def ridge(self) -> float:
        """A few features of the user's own choosing need none, and very many need more."""
        if self.tabular or self.encoder.needs_ridge:
            return 0.0 if self.tabular else _RIDGE
        return 0.0 if self.encoder.size <= 32 else _RIDGE if self.encoder.size <= 500 else 3.0

    def within_memory(self, steps: Steps) -> Steps:
        """As many episodes, drawn at random, as there is room for the features of."""
        copies = 1 if isinstance(self.actions, int) else len(self.actions)
        room = _MOST_ENTRIES // (self.encoder.width * copies)
        if self.tabular or len(steps) <= room:
            return steps
        order = generator(0, "room").permutation(steps.episodes)
        kept = order[: np.searchsorted(np.cumsum(steps.lengths[order]), room) + 1]
        return steps.take(kept, np.minimum(steps.lengths[kept], room))

    def numbered(self, steps: Steps) -> Steps:
        """In a table, with its cells as the states."""
        return steps.among(self.encoder.states, self.encoder.cells(steps.states)) if self.tabular else steps

    def problem(self, steps: Steps, ridge: float | None = None) -> Problem:
        if self.tabular:
            return Counted(self.numbered(steps))
        steps, ridge = steps.compact(), self.ridge if ridge is None else ridge
        return Linear(steps, self.blocks(steps.states), ridge, self.encoder.penalty())

    def blocks(self, states: Floats) -> Blocks:
        return Blocks.of(self._matrix, states, self.actions)

    def _matrix(self, states: Floats) -> Any:
        if isinstance(self.encoder, Bumps):
            return self.encoder.matrix(states)
        return sparse.csr_array(design(self.encoder, states).tocoo())


def _budget(steps: Steps) -> int:
    weights = min(len(steps) // (2 * _ROWS_A_WEIGHT), _MOST_WEIGHTS)
    return min(weights // steps.choices, _MOST_CENTRES)


@dataclass(frozen=True)
class Rater:
    """Learned action values. In a table each array has a row a state, and a last row for any other."""

    basis: Basis
    weights: Floats
    spreads: Floats
    """What gives the support: a table's counts, or as in `Linear.spreads`."""
    variances: Floats

    @classmethod
    def of(cls, basis: Basis, problem: Any, weights: Floats, variances: Floats, gamma: float) -> Self:
        if not basis.tabular:
            return cls(basis, weights, problem.spreads, variances)
        tables = (weights, problem.support, np.broadcast_to(variances, weights.shape))
        rest = np.outer([problem.typical(gamma), 0, 0], np.ones(weights.shape[1]))
        return cls(basis, *(np.vstack(pair) for pair in zip(tables, rest, strict=True)))

    def __call__(self, states: Floats) -> tuple[Floats, Floats, Floats]:
        """Each action's value, its support, and the variance of one row's outcome."""
        if self.basis.tabular:
            cells = self.basis.encoder.cells(states)
            return self.weights[cells], self.spreads[cells], self.variances[cells]
        blocks = self.basis.blocks(states)
        return blocks.q(self.weights), blocks.support(self.spreads), self.variances

    def bundle(self) -> Bundle:
        encoder = self.basis.encoder.bundle()
        own = {"weights": self.weights, "spreads": self.spreads, "variances": self.variances}
        return Bundle(encoder.data, encoder.arrays | own | {"actions": np.array(self.basis.actions)})

    @classmethod
    def open(cls, bundle: Bundle, variables: tuple[Variable, ...], labels: Any, features: Any) -> Self:
        """`labels` are the names of the actions, unless those are numbers."""
        arrays = bundle.arrays
        if joint := bool(arrays["actions"].ndim):
            own = len(bundle.data.get("axes", ())) > len(variables) and bundle.data["axes"][-1]["category"]
            variables = (*variables, Variable(ACTION, labels if own else None))
        encoder = (
            Bumps.open(bundle)
            if bundle.data["kind"] == "bumps"
            else open_encoder(bundle, variables, features)
        )
        basis = Basis(encoder, arrays["actions"] if joint else int(arrays["actions"]))
        return cls(basis, arrays["weights"], arrays["spreads"], arrays["variances"])
