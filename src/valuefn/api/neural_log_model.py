"""What `fit` learned with a network."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from valuefn.batch.model import LogModel, inner, margin, stored_bounds
from valuefn.batch.returns import Bounds
from valuefn.core.arrays import Array, Arrays, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.logs.episodes import Episodes, gather
from valuefn.logs.queries import Queries
from valuefn.logs.schema import Schema
from valuefn.neural.committee import Committee
from valuefn.neural.fitting import firsts

_CHUNK = 2**16


@dataclass(frozen=True)
class Opinions:
    """An `Encoder` whose features are the networks' values, each state being taken as an episode's first."""

    committee: Committee
    tabular = False
    needs_ridge = False

    @property
    def size(self) -> int:
        return len(self.committee.members)

    @property
    def width(self) -> int:
        return self.size

    def encode(self, states: Floats) -> tuple[Array, Floats]:
        values = self.committee.values(states, np.ones(len(states), bool))
        return np.tile(np.arange(self.size, dtype=np.int32), (len(states), 1)), values

    def penalty(self) -> Any:
        return np.zeros((self.size, self.size))

    def bundle(self) -> Bundle:
        return self.committee.bundle()

    def __str__(self) -> str:
        return f"{self.committee.function.spec}, averaged over networks"


@dataclass(frozen=True)
class NeuralLogModel(LogModel):
    """A value is the networks' mean, and its interval comes from how much they differ."""

    encoder: Opinions

    @classmethod
    def of(cls, schema: Schema, gamma: float, opinions: Opinions, bounds: Bounds) -> Self:
        count = opinions.size
        return cls(
            schema, gamma, opinions, np.full(count, 1 / count), np.eye(count), np.zeros(count, bool), bounds
        )

    @property
    def remembers(self) -> bool:
        return bool(self.encoder.committee.function.width)

    def answer(self, queries: Queries, intervals: bool = True) -> Arrays:
        if queries.order is None or queries.starts is None:
            return super().answer(queries, intervals)
        each = self._read_episodes(queries.states, queries.order, queries.starts)[queries.places]
        chance = self.schema.ends.going_on(gather(queries.states, slice(None)), queries.terminal)
        values, margins = chance * each.mean(axis=1).clip(*self.bounds) + 0.0, chance * margin(each)
        low, high = np.clip([values - margins, values + margins], *self.bounds)
        return {"value": values, **({"value_low": low, "value_high": high} if intervals else {})}

    def along(self, episodes: Episodes) -> Floats:
        each = self._read_episodes(episodes.columns, episodes.rows, episodes.starts)
        return each.mean(axis=1).clip(*self.bounds)

    def bundle(self) -> Bundle:
        shared = super().bundle()
        return Bundle(shared.data | {"kind": "neural-log"}, shared.arrays)

    def _read_episodes(self, columns: tuple[Array, ...], rows: Ints, starts: Ints) -> Floats:
        """Each network's value of these rows, which are read some whole episodes at a time."""
        first, each = firsts(starts), np.empty((len(rows), self.encoder.size))
        edges = np.union1d(starts[starts.searchsorted(np.arange(0, len(rows), _CHUNK))], len(rows))
        for part in map(slice, edges, edges[1:]):
            each[part] = self.encoder.committee.values(gather(columns, rows[part]), first[part])
        return each


def open_model(bundle: Bundle, features: Any = None) -> NeuralLogModel:
    data = bundle.data
    committee = Committee.open(inner(bundle, "encoder"), features)
    return NeuralLogModel.of(
        Schema.from_json(data), data["gamma"], Opinions(committee), stored_bounds(bundle)
    )
