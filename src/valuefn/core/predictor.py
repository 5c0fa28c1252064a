"""A fitted function of the state, whatever its kind, and how to fit one by regression."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Transitions, Variable
from valuefn.errors import unknown

W = TypeVar("W")
_KINDS = {
    "ensemble": "valuefn.core.predictor:Ensemble",
    "blend": "valuefn.core.predictor:Blend",
    "column": "valuefn.batch.sum:Column",
    "env-linear": "valuefn.online.predictor:LinearPredictor",
    "env-network": "valuefn.neural.model:TrainedNetwork",
    "env-table": "valuefn.solver.table:StateTable",
    "linear": "valuefn.batch.predictors:Linear",
    "platt": "valuefn.batch.platt:Platt",
    "sum": "valuefn.batch.sum:Sum",
    "support": "valuefn.batch.predictors:Support",
    "table": "valuefn.batch.predictors:Tabular",
    "trees": "valuefn.batch.trees:BoostedTrees",
    "network": "valuefn.neural.predictor:FittedNetwork",
}
"""The class that opens each stored kind. A file never names a module."""


@dataclass(frozen=True)
class Context:
    """What a stored function needs besides its bundle."""

    variables: tuple[Variable, ...] = ()
    features: Any = None
    """The user's own feature function, matrix or network, which no file holds."""
    actions: tuple[str, ...] | None = None
    """The names of the actions, unless they are numbers."""


class Predictor(ABC):
    """A fitted function. It takes states as the rows of a matrix.

    One that `remembers` reads them as a sequence, in which `first` marks where episodes begin.
    """

    kind: ClassVar[str]

    @abstractmethod
    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        """An array indexed by state, action and output. Output 0 is the value."""

    @abstractmethod
    def bundle(self) -> Bundle: ...

    @classmethod
    @abstractmethod
    def open(cls, bundle: Bundle, context: Context) -> Self: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """How many features or weights it has."""

    @property
    def remembers(self) -> bool:
        return False

    def values(self, states: Floats, first: Bools | None = None) -> Floats:
        """One row a state, and one column an action."""
        return self(states, first)[..., 0]

    def replicates(self, states: Floats, first: Bools | None = None) -> Floats:
        """The first action's value under refits that each left out some episodes, one a column.

        The jackknife makes an interval of them. A row is NaN where the episodes cannot tell.
        """
        return np.empty((len(states), 0))

    def left_out(self, states: Floats, places: Ints) -> Floats:
        """The values of the fit's own states, by refits without their episodes, which have these places."""
        values = self.values(states)[:, 0]
        for part in chunks(len(states)):
            if (replicates := self.replicates(states[part])).shape[1] > 1:
                own = replicates[np.arange(len(replicates)), places[part] % replicates.shape[1]]
                values[part] = np.where(np.isnan(own), values[part], own)
        return values

    def stored(self) -> Bundle:
        """The bundle, with the kind by which `open_predictor` knows it."""
        bundle = self.bundle()
        return Bundle({"kind": self.kind} | bundle.data, bundle.arrays)


def open_predictor(bundle: Bundle, context: Context) -> Predictor:
    if (kind := str(bundle.data.get("kind"))) not in _KINDS:
        raise unknown("kind of function", kind, _KINDS)
    found: type[Predictor] = pkgutil.resolve_name(_KINDS[kind])
    return found.open(bundle, context)


@dataclass(frozen=True)
class Ensemble(Predictor):
    """The mean of functions that were each fitted without one fold of the episodes."""

    kind: ClassVar[str] = "ensemble"
    members: Sequence[Predictor]

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        return np.mean([member(states, first) for member in self.members], axis=0)

    def replicates(self, states: Floats, first: Bools | None = None) -> Floats:
        return np.column_stack([member.values(states, first)[:, 0] for member in self.members])

    def left_out(self, states: Floats, places: Ints) -> Floats:
        values, folds = np.empty(len(states)), places % len(self.members)
        for fold, member in enumerate(self.members):
            values[folds == fold] = member.values(states[folds == fold])[:, 0]
        return values

    @property
    def size(self) -> int:
        return sum(member.size for member in self.members)

    @property
    def remembers(self) -> bool:
        return self.members[0].remembers

    def bundle(self) -> Bundle:
        members = {f"member{k}": member.stored() for k, member in enumerate(self.members)}
        return Bundle({"members": len(members)}).joined(**members)

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        return cls(
            [open_predictor(bundle.part(f"member{k}"), context) for k in range(bundle.data["members"])]
        )

    def __str__(self) -> str:
        return f"{self.members[0]}, an ensemble of {len(self.members)}"


@dataclass(frozen=True)
class Blend(Predictor):
    """A weighted mean of a function and an ensemble that was fitted on the same folds."""

    kind: ClassVar[str] = "blend"
    base: Predictor
    ensemble: Predictor
    share: float
    """The ensemble's."""

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        return self._mixed(self.base(states), self.ensemble(states))

    def replicates(self, states: Floats, first: Bools | None = None) -> Floats:
        """The base may have left out smaller groups, so the members' spread is scaled to their size."""
        fine, coarse = self.base.replicates(states), self.ensemble.replicates(states)
        groups, folds, mean = fine.shape[1], coarse.shape[1], coarse.mean(axis=1, keepdims=True)
        spread = (coarse - mean)[:, np.arange(groups) % folds] * np.sqrt((folds - 1) / max(groups - 1, 1))
        return self._mixed(fine, mean + spread)

    def left_out(self, states: Floats, places: Ints) -> Floats:
        return self._mixed(self.base.left_out(states, places), self.ensemble.left_out(states, places))

    def _mixed(self, base: Floats, ensemble: Floats) -> Floats:
        return base + self.share * (ensemble - base)

    @property
    def size(self) -> int:
        return self.base.size + self.ensemble.size

    def bundle(self) -> Bundle:
        return Bundle({"share": self.share}).joined(base=self.base.stored(), ensemble=self.ensemble.stored())

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        base, ensemble = (open_predictor(bundle.part(name), context) for name in ("base", "ensemble"))
        return cls(base, ensemble, bundle.data["share"])

    def __str__(self) -> str:
        return f"{1 - self.share:.0%} {self.base}, and {self.share:.0%} {self.ensemble}"


class Regressor(ABC, Generic[W]):
    """Fits action values to a target for each step of `data`, again and again. `W` is what one fit gives."""

    data: Transitions

    @abstractmethod
    def fit(self, targets: Floats) -> W: ...

    @abstractmethod
    def predictor(self, fitted: W) -> Predictor: ...

    def regress(self, values: Floats) -> W:
        """The fit to r + γ'v', given the value of each of the data's states."""
        return self.fit(self.data.targets(values))

    def q(self, fitted: W) -> Floats:
        """The action values of the data's states."""
        function, states = self.predictor(fitted), self.data.states
        return np.concatenate([function.values(states[part]) for part in chunks(len(states), 2**16)])
