"""The outlook of a fit on a calendar, in which the forecast gives every answer about a moment."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.core.arrays import Arrays, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.returns import Bounds
from valuefn.forecast.landmarks import Landmarks
from valuefn.forecast.model import Forecast
from valuefn.survival.outlook import Corrected, Outlook, Situations


@dataclass(frozen=True)
class ForecastOutlook(Outlook):
    """A state that is given alone keeps its method's value, and gets the forecast's shape about that mean."""

    forecast: Forecast
    by_rows: bool = False
    """Whether rows that come with their history are valued by the forecast too."""

    @property
    def informed(self) -> bool:
        return self.by_rows

    @property
    def reads_silence(self) -> bool:
        return True

    @property
    def reads_purchases(self) -> bool:
        return self.forecast.design.till is not None or self.forecast.design.accrues

    @property
    def has_quantiles(self) -> bool:
        return True

    def corrected(self, now: Situations, bounds: Bounds) -> Corrected:
        own = self._own(now)
        if now.idle is None and not own.any():
            return Corrected(now.values, np.zeros(len(own)), own, {})
        at, back = self._landmarks(now)
        summary, columns = self.forecast.summary(at), Arrays()
        if self.payoff.earned == "time" and now.idle is not None:
            columns["determined"] = summary.determined(self.payoff)[back]
        if self.forecast.cures and now.idle is not None:
            columns["p_never"] = summary.never[back]
        values = np.where(own, summary.means.mean(axis=1)[back].clip(*bounds), now.values)
        margins = np.where(own, summary.margins()[back], 0.0)
        return Corrected(values, margins, own, columns, dated=summary.whole(self.payoff)[back])

    def quantiles(self, now: Situations, bounds: Bounds, levels: Floats) -> Floats:
        levels = np.broadcast_to(levels, (len(now.values), levels.shape[-1]))
        at, back = self._landmarks(now, levels)
        firsts = np.unique(back, return_index=True)[1]
        return self.forecast.quantiles(at, levels[firsts], self._means(now)[firsts])[back].clip(*bounds)

    def chances(self, now: Situations, bounds: Bounds, span: float) -> Floats:
        at, back = self._landmarks(now)
        return self.forecast.chances(at, span, self._means(now)[np.unique(back, return_index=True)[1]])[back]

    def _own(self, now: Situations) -> Bools:
        """Which situations are valued by the forecast."""
        if now.idle is not None or not (now.past and self.by_rows):
            return np.full(len(now.values), now.idle is not None)
        return np.ones(len(now.values), bool) if now.whole is None else now.whole

    def _means(self, now: Situations) -> Floats:
        return np.where(self._own(now), np.nan, now.values)

    def _landmarks(self, now: Situations, levels: Floats | None = None) -> tuple[Landmarks, Ints]:
        """The distinct landmarks, and which of them each situation is."""
        if now.idle is not None or (now.past and self.by_rows):
            return self.forecast.design.landmarks(now), np.arange(len(now.values))
        keys = np.column_stack([now.states, now.values, *([] if levels is None else [levels])])
        rows = np.ascontiguousarray(keys).view(f"V{keys.shape[1] * keys.itemsize}")[:, 0]
        _, firsts, back = np.unique(rows, return_index=True, return_inverse=True)
        return self.forecast.design.landmarks(Situations(now.states[firsts], now.values[firsts])), back

    def bundle(self) -> Bundle:
        data = {"by_rows": self.by_rows, "doubt": self.doubt, "moment": self.moment}
        return Bundle(data).joined(forecast=self.forecast.bundle())

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        data, forecast = bundle.data, Forecast.open(bundle.part("forecast"))
        return cls(
            forecast.design.payoff, forecast, data["by_rows"], doubt=data["doubt"], moment=data["moment"]
        )
