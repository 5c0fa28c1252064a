"""The outlook of a fit with no forecast: waits correct a row's value, and a forest gives its distribution."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from valuefn.batch.quantiles import QuantileForest
from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle
from valuefn.core.intervals import half_sample_margin, jackknife_margin
from valuefn.core.returns import Bounds
from valuefn.survival.attrition import Attrition
from valuefn.survival.history import HistoryInputs
from valuefn.survival.outlook import Corrected, Outlook, Situations
from valuefn.survival.payoff import Payoff
from valuefn.survival.subdivision import AT_ROW
from valuefn.survival.waits import Waits


@dataclass(frozen=True)
class WaitingOutlook(Outlook):
    waits: Waits | None = None
    attrition: Attrition | None = None
    """In fits of format 2, for rewards within a horizon, it takes the place of `waits`."""
    forest: QuantileForest | None = None
    """The outcome's distribution, given the state and the idle time."""
    history: HistoryInputs | None = None
    informed_forest: QuantileForest | None = None
    """The same, given the episode's history as well."""
    shares: tuple[float, float] = (0.0, 0.0)
    """How much that one's mean counts in a value: at a row, and between rows."""

    @property
    def informed(self) -> bool:
        return self.informed_forest is not None

    @property
    def reads_silence(self) -> bool:
        return bool(self.waits or self.attrition)

    @property
    def reads_purchases(self) -> bool:
        return self.attrition is not None

    @property
    def has_quantiles(self) -> bool:
        return self.forest is not None

    def after_silence(self, now: Situations, bounds: Bounds) -> tuple[Floats, Floats]:
        """The values given how long each row has been idle, and the margins of those changes."""
        values, margins = now.values, np.zeros(len(now.values))
        if now.idle is not None and self.attrition and now.past:
            forecasts = self.attrition.forecast(now.past[1], self.payoff)
            values, margins = forecasts[:, 0], jackknife_margin(forecasts[:, 1:])
        elif now.idle is not None and self.waits:
            values = self.waits.after(now.states, values, now.idle)
        return (values - self._spent(now)).clip(*bounds), margins

    def corrected(self, now: Situations, bounds: Bounds) -> Corrected:
        values, margins = self.after_silence(now, bounds)
        if now.past and self.informed_forest and (share := self.shares[self._waiting(now)]):
            shares = share if now.whole is None else share * now.whole
            means = self.informed_forest.half_means(self.inputs(now, bounds)) - self._spent(now)[:, None]
            values = values + shares * (means.mean(axis=1) - values)
            margins = np.hypot(margins, shares * half_sample_margin(means))
        own = np.full(len(values), self.reads_purchases and now.idle is not None)
        return Corrected(
            values.clip(*bounds), margins, own, {}, dated=not (self.payoff.horizon or self.payoff.per)
        )

    def quantiles(self, now: Situations, bounds: Bounds, levels: Floats) -> Floats:
        found = self._read(now, bounds, lambda forest, inputs: forest.quantiles(inputs, levels))
        return (found - self._spent(now)[:, None]).clip(*bounds)

    def chances(self, now: Situations, bounds: Bounds, span: float) -> Floats:
        earned = self.payoff.accrued(np.array(span)) if self.payoff.per else span
        most = earned * (1 + 1e-9) + self._spent(now)
        return self._read(now, bounds, lambda forest, inputs: forest.chances(inputs, most)[:, None])[:, 0]

    def inputs(self, now: Situations, bounds: Bounds, informed: bool = True) -> Floats:
        """A forest's: the state or the history, then the idle time, and then the value."""
        known = self.history.inputs(*now.past) if informed and now.past and self.history else now.states
        if now.idle is None or not self._waiting(now):
            return np.column_stack([known, np.full(len(known), AT_ROW), now.values])
        return np.column_stack([known, now.idle, self.after_silence(now, bounds)[0]])

    def _read(
        self, now: Situations, bounds: Bounds, read: Callable[[QuantileForest, Floats], Floats]
    ) -> Floats:
        """What is read from the forest with history where that is known, and from the other elsewhere."""
        assert self.forest
        if not (now.past and self.informed_forest):
            return read(self.forest, self.inputs(now, bounds, informed=False))
        found = read(self.informed_forest, self.inputs(now, bounds))
        if now.whole is None:
            return found
        return np.where(
            now.whole[:, None], found, read(self.forest, self.inputs(now, bounds, informed=False))
        )

    def _waiting(self, now: Situations) -> bool:
        """Whether these rows are idle, and the log showed what silence means."""
        return now.idle is not None and self.reads_silence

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
    "informed_forest": QuantileForest.open,
}
