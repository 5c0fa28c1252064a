"""Functions that are weighted sums of others, with a weight for each action."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from valuefn.batch.predictors import Linear
from valuefn.core.arrays import Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor, open_predictor

Term = tuple[Predictor, Floats]
"""A function, and its weight for each action. Either may have one column, which then serves them all."""


@dataclass(frozen=True)
class Sum(Predictor):
    """Sums can be added and scaled. Terms that share a function or a basis are then joined."""

    kind: ClassVar[str] = "sum"
    constants: Floats
    terms: tuple[Term, ...] = ()

    @classmethod
    def of(cls, function: Predictor) -> Self:
        return cls(np.zeros(1), ((function, np.ones(1)),))

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        total = np.tile(self.constants, (len(states), 1))
        for function, weights in self.terms:
            total += function.values(states) * weights
        return total[..., None]

    def __add__(self, other: Self) -> Self:
        terms: dict[int, Term] = {}
        for term in (*self.terms, *other.terms):
            key = id(term[0].features.basis if isinstance(term[0], Linear) else term[0])
            terms[key] = _joined(terms[key], term) if key in terms else term
        return type(self)(self.constants + other.constants, tuple(terms.values()))

    def __mul__(self, factors: float | Floats) -> Self:
        terms = ((function, weights * factors) for function, weights in self.terms)
        return type(self)(self.constants * factors, tuple(term for term in terms if term[1].any()))

    def shifted(self, amounts: float | Floats) -> Self:
        return replace(self, constants=self.constants + amounts)

    @property
    def size(self) -> int:
        return len(self.constants) + sum(function.size for function, _ in self.terms)

    def bundle(self) -> Bundle:
        arrays = {f"weights{k}": weights for k, (_, weights) in enumerate(self.terms)}
        functions = {f"term{k}": function.stored() for k, (function, _) in enumerate(self.terms)}
        return Bundle({"terms": len(self.terms)}, arrays | {"constants": self.constants}).joined(**functions)

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        terms = (
            (open_predictor(bundle.part(f"term{k}"), context), bundle.arrays[f"weights{k}"])
            for k in range(bundle.data["terms"])
        )
        return cls(bundle.arrays["constants"], tuple(terms))

    def __str__(self) -> str:
        return "a blend of linear terms, RBFs and trees"


def _joined(one: Term, other: Term) -> Term:
    (first, first_weights), (second, second_weights) = one, other
    if not (isinstance(first, Linear) and isinstance(second, Linear)):
        return first, first_weights + second_weights
    weights = first.weights * first_weights[:, None] + second.weights * second_weights[:, None]
    return Linear(replace(first.features, actions=weights.shape[1]), weights), np.ones(1)


@dataclass(frozen=True)
class Column(Predictor):
    """One number of the state, as it is."""

    kind: ClassVar[str] = "column"
    place: int

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        return states[:, self.place, None, None]

    @property
    def size(self) -> int:
        return 1

    def bundle(self) -> Bundle:
        return Bundle({"place": self.place})

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        return cls(bundle.data["place"])
