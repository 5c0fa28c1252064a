"""Values as of any moment of an episode: its state's value, corrected for its silence and its past."""

from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle
from valuefn.core.intervals import jackknife_margin
from valuefn.core.predictor import Context, Predictor, open_predictor
from valuefn.core.returns import Bounds
from valuefn.core.transitions import States
from valuefn.logs.timeline import Moments
from valuefn.survival.attrition import Attrition
from valuefn.survival.history import HistoryInputs
from valuefn.survival.payoff import Payoff
from valuefn.survival.waits import Waits


@dataclass(frozen=True)
class Outlook:
    payoff: Payoff
    waits: Waits | None = None
    history: HistoryInputs = field(default_factory=HistoryInputs)
    at_rows: Predictor | None = None
    between: Predictor | None = None
    """This and `at_rows` give what history adds to a value, from its inputs and the value itself."""
    attrition: Attrition | None = None
    """For rewards within a horizon, or from episodes that fade, it takes the place of `waits`."""
    doubt: float = 0.0
    """The share of a value by which its interval is widened, as the jackknife takes the waits for known."""
    moment: float | None = None
    """Until when the fit's log was known, in its unit."""

    @property
    def informed(self) -> bool:
        """Whether a row's value depends on the rows before it."""
        return self.at_rows is not None

    def corrected(
        self,
        states: Floats,
        values: Floats,
        idle: Floats | None,
        past: tuple[States, Moments] | None,
        bounds: Bounds,
    ) -> tuple[Floats, Floats]:
        """Rows' values given their silence and their past, and the margins of those changes."""
        margins = np.zeros(len(values))
        if idle is not None and self.attrition and past:
            forecasts = self.attrition.forecast(past[1], self.payoff)
            values, margins = forecasts[:, 0], jackknife_margin(forecasts[:, 1:])
        elif idle is not None:
            values = (
                self.waits.after(states, values, idle) if self.waits else values - self.payoff.accrued(idle)
            )
        if past and (trees := self.at_rows if idle is None else self.between):
            changes = trees.replicates(np.column_stack([self.history.inputs(*past)[:], values.clip(*bounds)]))
            values, margins = (
                values.clip(*bounds) + changes.mean(axis=1),
                np.hypot(margins, jackknife_margin(changes)),
            )
        return values.clip(*bounds), margins

    def bundle(self) -> Bundle:
        data = {"payoff": asdict(self.payoff), "history": asdict(self.history)}
        return Bundle(data | {"doubt": self.doubt, "moment": self.moment}).joined(
            waits=self.waits.bundle() if self.waits else None,
            at_rows=self.at_rows.stored() if self.at_rows else None,
            between=self.between.stored() if self.between else None,
            attrition=self.attrition.bundle() if self.attrition else None,
        )

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        data, part = bundle.data, bundle.part
        return cls(
            Payoff(**data["payoff"]),
            Waits.open(part("waits")) if "waits" in data else None,
            HistoryInputs(**data["history"]),
            open_predictor(part("at_rows"), context) if "at_rows" in data else None,
            open_predictor(part("between"), context) if "between" in data else None,
            Attrition.open(part("attrition")) if "attrition" in data else None,
            data["doubt"],
            data["moment"],
        )
