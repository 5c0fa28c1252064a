"""The time to go from boosted hazards, which learn from censored episodes without completing them.

The time ahead is cut into spans, and the rate of finishing in each is a Poisson regression, with the time at
risk as its exposure: the piecewise exponential model (Friedman, 1982).
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from valuefn.batch.trees import Trees, boost, label_levels
from valuefn.core.arrays import Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor

_SPANS = 10


@dataclass(frozen=True)
class Hazards(Predictor):
    """Its last input is a plainer estimate of the time to go, and it gives what to add to that."""

    kind: ClassVar[str] = "hazards"
    log_rates: Trees
    edges: Floats
    """Where each span begins, and where the last ends. Its rate goes on for as long again."""
    clocks: Bools
    """Which inputs grow with time, and so are moved on to the start of each span."""
    limit: float

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        edges = np.minimum(np.append(self.edges[:-1], 2 * self.edges[-1]), self.limit)
        values, spans = np.empty(len(states)), len(edges) - 1
        for part in chunks(len(states), 2048):
            rows = np.repeat(np.arange(part.start, part.stop), spans)
            ahead = _ahead(states[rows], np.resize(self.edges[:-1], len(rows)), self.clocks)
            rates = np.exp(self.log_rates.values(ahead)).reshape(-1, spans)
            risks = rates * np.diff(edges)
            values[part] = (np.exp(risks - np.cumsum(risks, axis=1)) * -np.expm1(-risks) / rates).sum(axis=1)
        return (values - states[:, -1])[:, None, None]

    @property
    def size(self) -> int:
        return self.log_rates.size

    def bundle(self) -> Bundle:
        arrays = {"edges": self.edges, "clocks": self.clocks, "limit": np.array(self.limit)}
        return Bundle({}, arrays).joined(log_rates=self.log_rates.bundle())

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        trees, arrays = Trees.open(bundle.part("log_rates"), context), bundle.arrays
        return cls(trees, arrays["edges"], arrays["clocks"], arrays["limit"].item())


@dataclass(frozen=True)
class AtRisk:
    """Moments, each once for every span in which its episode was still at risk."""

    inputs: Floats
    labelled: Ints
    clocks: Bools
    left: Floats
    """How much longer each moment's episode was watched."""
    episodes: Ints
    edges: Floats
    moment: Ints
    span: Ints
    exposure: Floats
    ended: Bools
    """This and the three before it have an entry for each moment in each of its spans."""

    @classmethod
    def of(
        cls, inputs: Floats, labelled: Ints, clocks: Bools, left: Floats, finished: Bools, episodes: Ints
    ) -> Self:
        seen = left[finished & (left > 0)]
        edges = np.unique(
            [0, *np.quantile(seen, np.arange(1, _SPANS) / _SPANS), *np.quantile(seen, [0.97, 0.995])]
        )
        counts = np.searchsorted(edges, left).clip(1, len(edges) - 1)
        moment = np.repeat(np.arange(len(left)), counts)
        span = np.arange(len(moment)) - np.repeat(np.cumsum(counts) - counts, counts)
        widths = np.diff(edges)[span]
        exposure = (left[moment] - edges[span]).clip(1e-3 * widths, widths)
        ended = finished[moment] & (left[moment] <= edges[span + 1])
        return cls(inputs, labelled, clocks, left, episodes, edges, moment, span, exposure, ended)

    def fit(self, used: Bools, held: Bools, limit: float, columns: Bools | bool = True) -> Hazards:
        """Hazards from some `columns` of the moments that are `used`, stopped early on those `held`."""
        inputs, rows = np.where(columns, self.inputs, 0.0), used[self.moment]
        levels = label_levels(
            inputs[used & ~held], self.labelled, self.left[used & ~held], self.episodes[used & ~held]
        )
        moment, exposure = self.moment[rows], self.exposure[rows]
        x = _ahead(inputs[moment], self.edges[self.span[rows]], self.clocks)
        trees = boost(
            x,
            self.labelled,
            levels,
            self.ended[rows] / exposure,
            self.episodes[moment],
            held[moment],
            exposure,
        )
        return Hazards(trees, self.edges, self.clocks, limit)

    def losses(self, hazards: Hazards, tested: Bools, columns: Bools | bool = True) -> Floats:
        """The negative log likelihood of the tested moments, summed by episode."""
        inputs, rows = np.where(columns, self.inputs, 0.0), tested[self.moment]
        logs = hazards.log_rates.values(
            _ahead(inputs[self.moment[rows]], self.edges[self.span[rows]], self.clocks)
        )[:, 0]
        return np.bincount(
            self.episodes[self.moment[rows]], np.exp(logs) * self.exposure[rows] - self.ended[rows] * logs
        ).astype(float)


def _ahead(inputs: Floats, times: Floats, clocks: Bools) -> Floats:
    return np.column_stack([inputs + clocks * times[:, None], times])
