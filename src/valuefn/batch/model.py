"""What `fit` learned: values for rows like the log's, with their intervals."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from valuefn.batch.counts import Counts
from valuefn.batch.encoding import Encoder
from valuefn.batch.returns import Bounds
from valuefn.batch.splines import Splines
from valuefn.batch.table import StateTable
from valuefn.batch.validation import evaluate
from valuefn.core.arrays import Arrays, Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.errors import InputError
from valuefn.logs.episodes import Episodes, Variable, chunks, gather
from valuefn.logs.queries import Queries, RowReader
from valuefn.logs.schema import Schema

if TYPE_CHECKING:
    from valuefn.envs.mdp import FiniteMDP


@dataclass(frozen=True)
class LogModel(RowReader):
    gamma: float
    encoder: Encoder
    weights: Floats
    resampled: Floats
    """One row of weights for each group of episodes left out."""
    lost: Bools
    """Which of a table's cells the log could not determine."""
    bounds: Bounds
    """The range of a return, which no value or interval leaves."""
    fallback: tuple[Splines, Floats] | None = None
    """For a table, features and weights for the states that it lacks."""
    counts: Counts | None = None
    control = False

    def predict(self, observations: Any, **spelling: Any) -> Floats:
        """One value a row of a table or a file, or one for each state in a sequence.

        A state lists its columns in the order of `state`. `spelling` is as in `fit`, such as `dates=`.
        """
        return self.answer(self._read(observations, spelling), intervals=False)["value"]

    def intervals(self, observations: Any, **spelling: Any) -> Floats:
        """The 95% interval of each value, as a row `[low, high]`. NaN where the log cannot tell."""
        answer = self.answer(self._read(observations, spelling))
        return np.column_stack([answer["value_low"], answer["value_high"]])

    def reset(self) -> None:
        """There is no memory to clear."""

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Any:
        raise InputError("This model was fitted without actions, so it only predicts. Use predict.")

    def answer(self, queries: Queries, intervals: bool = True) -> Arrays:
        values, margins = np.empty(len(queries)), np.empty(len(queries) * intervals)
        for part in chunks(len(queries), 2**16):
            states = gather(queries.states, part)
            chance = self.schema.ends.going_on(
                states, None if queries.terminal is None else queries.terminal[part]
            )
            values[part] = chance * self.values(states) + 0.0
            if intervals:
                margins[part] = np.where(chance > 0, chance * self.margins(states), 0.0)
        if not intervals:
            return {"value": values}
        low, high = np.clip([values - margins, values + margins], *self.bounds)
        return {"value": values, "value_low": low, "value_high": high}

    def values(self, states: Floats) -> Floats:
        """The values of coded states."""
        values = evaluate(self.encoder, self.weights, states)
        if self.fallback and isinstance(self.encoder, StateTable):
            unseen = self.encoder.cells(states) < 0
            values[unseen] = evaluate(*self.fallback, states[unseen])
        return values.clip(*self.bounds)

    def along(self, episodes: Episodes) -> Floats:
        """The value of each visit."""
        return np.concatenate(
            [self.values(episodes.states(part)) for part in chunks(len(episodes.rows), 2**16)]
        )

    def margins(self, states: Floats) -> Floats:
        """Half the width of each coded state's interval."""
        margins = margin(evaluate(self.encoder, self.resampled.T, states))
        if isinstance(self.encoder, StateTable):
            cells = self.encoder.cells(states)
            margins[(cells < 0) | self.lost[cells]] = np.nan
        return margins

    def mean(self, states: Floats) -> dict[str, Any]:
        """The mean value of coded states, with its interval."""
        value = float(self.values(states).mean())
        half = float(margin(evaluate(self.encoder, self.resampled.T, states).mean(axis=0)))
        return {"value": value, "interval": self.interval(value, half)}

    def interval(self, value: float, half: float) -> list[float] | None:
        """The interval of this half width, within `bounds`. None where the log cannot tell."""
        return np.clip([value - half, value + half], *self.bounds).tolist() if np.isfinite(half) else None

    @property
    def states(self) -> list[dict[str, Any]]:
        """A table's states, in the order of `weights`."""
        if not isinstance(self.encoder, StateTable):
            raise InputError("Only a table lists its states. Fit with --features table.")
        return [self.describe(state) for state in self.encoder.states]

    def mdp(self) -> "FiniteMDP":
        """The counted model of certainty equivalence, with one action. Its states are `states`."""
        if not self.counts:
            raise InputError(
                "Only a fit with --method certainty-equivalence keeps a model of the transitions."
            )
        return self.counts.mdp(self.gamma, self.lost, self.weights)

    def describe(self, state: Floats) -> dict[str, Any]:
        return {each.name: each.show(x) for each, x in zip(self.variables, state.tolist(), strict=True)}

    def bundle(self) -> Bundle:
        encoder = self.encoder.bundle()
        data = {
            "kind": "log",
            **self.schema.to_json(),
            "gamma": self.gamma,
            "encoder": encoder.data,
        }
        arrays = {"weights": self.weights, "resampled": self.resampled, "lost": self.lost}
        arrays |= {"bounds": np.array(self.bounds)} | named("encoder", encoder.arrays)
        if self.fallback:
            splines = self.fallback[0].bundle()
            data["fallback"] = splines.data
            arrays |= named("fallback", splines.arrays | {"weights": self.fallback[1]})
        if self.counts:
            arrays |= named("counts", vars(self.counts))
        return Bundle(data, arrays)


def margin(resampled: Floats) -> Floats:
    """Half the width of a 95% jackknife interval, from estimates that each leave out one group."""
    groups = resampled.shape[-1]
    if groups < 2:
        return np.full(resampled.shape[:-1], np.nan)
    return stdtrit(groups - 1, 0.975) * np.sqrt(groups - 1) * resampled.std(axis=-1)


def stored_bounds(bundle: Bundle) -> Bounds:
    """A model's range of returns. One stored without it knows only that a time to go is not negative."""
    least = 0.0 if bundle.data["columns"].get("time_to_go") else -np.inf
    low, high = bundle.arrays.get("bounds", (least, np.inf))
    return float(low), float(high)


def named(group: str, arrays: Arrays) -> Arrays:
    return {f"{group}/{name}": array for name, array in arrays.items()}


def inner(bundle: Bundle, group: str) -> Bundle:
    """The part of a bundle that was `named` so."""
    pairs = ((name.partition("/"), array) for name, array in bundle.arrays.items())
    return Bundle(bundle.data.get(group, {}), {name[2]: array for name, array in pairs if name[0] == group})


def open_encoder(bundle: Bundle, variables: tuple[Variable, ...], features: Any) -> Encoder:
    if bundle.data["kind"] == "table":
        return StateTable(bundle.arrays["states"])
    if bundle.data["kind"] == "splines":
        return Splines.open(bundle)
    from valuefn.batch.chosen import Chosen

    return Chosen.open(bundle, variables, features)


def open_model(bundle: Bundle, features: Any = None) -> LogModel:
    data, arrays = bundle.data, bundle.arrays
    schema = Schema.from_json(data)
    encoder = open_encoder(inner(bundle, "encoder"), schema.variables, features)
    fallback, counts = inner(bundle, "fallback"), inner(bundle, "counts").arrays
    return LogModel(
        schema,
        data["gamma"],
        encoder,
        arrays["weights"],
        arrays["resampled"],
        arrays["lost"],
        stored_bounds(bundle),
        (Splines.open(fallback), fallback.arrays["weights"]) if fallback.arrays else None,
        Counts(**counts) if counts else None,
    )
