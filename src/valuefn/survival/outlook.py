"""What is to come as of any moment of an episode, given its state, its silence and its past."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from valuefn.batch.quantiles import QuantileForest
from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle
from valuefn.core.intervals import half_sample_margin, jackknife_margin
from valuefn.core.returns import Bounds
from valuefn.core.transitions import States
from valuefn.logs.timeline import Moments
from valuefn.survival.attrition import Attrition
from valuefn.survival.history import HistoryInputs
from valuefn.survival.payoff import Payoff
from valuefn.survival.subdivision import AT_ROW
from valuefn.survival.waits import Waits


class Situations(NamedTuple):
    """Rows, each at some moment."""

    states: Floats
    values: Floats
    """Those of the states alone."""
    idle: Floats | None = None
    """None at the rows' own moments."""
    past: tuple[States, Moments] | None = None
    """All the rows read, and each moment among them, if the rows came with their history."""


@dataclass(frozen=True)
class Outlook:
    payoff: Payoff
    waits: Waits | None = None
    attrition: Attrition | None = None
    """For rewards within a horizon, or from episodes that fade, it takes the place of `waits`."""
    forest: QuantileForest | None = None
    """The outcome's distribution, given the state and the idle time."""
    history: HistoryInputs | None = None
    informed: QuantileForest | None = None
    """The same, given the episode's history as well."""
    shares: tuple[float, float] = (0.0, 0.0)
    """How much that one's mean counts in a value: at a row, and between rows."""
    doubt: float = 0.0
    """The share of a value by which its interval is widened, as the jackknife takes the waits for known."""
    moment: float | None = None
    """Until when the fit's log was known, in its unit."""

    def after_silence(self, now: Situations, bounds: Bounds) -> tuple[Floats, Floats]:
        """The values given how long each row has been idle, and the margins of those changes."""
        values, margins = now.values, np.zeros(len(now.values))
        if now.idle is not None and self.attrition and now.past:
            forecasts = self.attrition.forecast(now.past[1], self.payoff)
            values, margins = forecasts[:, 0], jackknife_margin(forecasts[:, 1:])
        elif now.idle is not None and self.waits:
            values = self.waits.after(now.states, values, now.idle)
        return (values - self._spent(now)).clip(*bounds), margins

    def corrected(self, now: Situations, bounds: Bounds) -> tuple[Floats, Floats]:
        """The same, given each row's past as well."""
        values, margins = self.after_silence(now, bounds)
        if now.past and self.informed and (share := self.shares[self._waiting(now)]):
            means = self.informed.half_means(self.inputs(now, bounds)) - self._spent(now)[:, None]
            values = values + share * (means.mean(axis=1) - values)
            margins = np.hypot(margins, share * half_sample_margin(means))
        return values.clip(*bounds), margins

    def quantiles(self, now: Situations, bounds: Bounds, levels: Floats) -> Floats:
        forest, inputs = self._distribution(now, bounds)
        return (forest.quantiles(inputs, levels) - self._spent(now)[:, None]).clip(*bounds)

    def chances(self, now: Situations, bounds: Bounds, most: float) -> Floats:
        """The probability that what is to come is at most this."""
        forest, inputs = self._distribution(now, bounds)
        return forest.chances(inputs, most + self._spent(now))

    def inputs(self, now: Situations, bounds: Bounds, informed: bool = True) -> Floats:
        """A forest's: the state or the history, then the idle time, and then the value."""
        known = self.history.inputs(*now.past) if informed and now.past and self.history else now.states
        if now.idle is None or not self._waiting(now):
            return np.column_stack([known, np.full(len(known), AT_ROW), now.values])
        return np.column_stack([known, now.idle, self.after_silence(now, bounds)[0]])

    def _distribution(self, now: Situations, bounds: Bounds) -> tuple[QuantileForest, Floats]:
        forest = self.informed if now.past and self.informed else self.forest
        assert forest
        return forest, self.inputs(now, bounds, forest is self.informed)

    def _waiting(self, now: Situations) -> bool:
        """Whether these rows are idle, and the log showed what silence means."""
        return now.idle is not None and bool(self.waits or self.attrition)

    def _spent(self, now: Situations) -> Floats:
        """Where silence means only that no one looked, the idle time is just taken off."""
        return 0 * now.values if now.idle is None or self._waiting(now) else self.payoff.accrued(now.idle)

    def bundle(self) -> Bundle:
        data = {
            "payoff": asdict(self.payoff),
            "history": self.history and asdict(self.history),
            "shares": self.shares,
        }
        parts = {name: vars(self)[name] for name in _PARTS}
        return Bundle(data | {"doubt": self.doubt, "moment": self.moment}).joined(
            **{name: part.bundle() for name, part in parts.items() if part}
        )

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        data = bundle.data
        return cls(
            Payoff(**data["payoff"]),
            history=HistoryInputs(**data["history"]) if data["history"] else None,
            shares=tuple(data["shares"]),
            doubt=data["doubt"],
            moment=data["moment"],
            **{name: opened(bundle.part(name)) for name, opened in _PARTS.items() if name in data},
        )


_PARTS: dict[str, Callable[[Bundle], Any]] = {
    "waits": Waits.open,
    "attrition": Attrition.open,
    "forest": QuantileForest.open,
    "informed": QuantileForest.open,
}
