"""A trainer's learning curve and its best weights."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

from valuefn.core.arrays import Arrays
from valuefn.core.bundle import Bundle, nest, under
from valuefn.methods.training import Totals, Trainer
from valuefn.models.env_model import EnvModel

Row = dict[str, float]


@dataclass(frozen=True)
class History:
    """It never depends on where the run paused."""

    rows: tuple[Row, ...] = ()
    noted: Totals = field(default_factory=Totals)
    """The totals at the last row."""
    best: Arrays | None = None
    best_score: float = -math.inf
    """NaN if the best weights were scored on other episodes, and must be scored again."""
    best_step: int = 0
    best_epsilon: float = 0.0
    """How often the best policy takes a random action, if the greedy one gets stuck."""

    def with_row(self, trainer: Trainer, rate: bool) -> Self:
        """With a row for the present moment, if any step has been taken since the last."""
        before, totals = self.noted, trainer.totals()
        if totals.steps <= before.steps:
            return replace(self, noted=totals)
        ended = totals.episodes - before.episodes or math.nan
        row: Row = {"step": totals.steps, "episodes": totals.episodes}
        row["mean_return"] = (totals.total_return - before.total_return) / ended
        row["mean_length"] = (totals.total_length - before.total_length) / ended
        if rate:
            elapsed = totals.total_time - before.total_time or math.nan
            row["reward_rate"] = (totals.total_reward - before.total_reward) / elapsed
        return replace(self, rows=(*self.rows, row | trainer.measures()), noted=totals)

    def with_columns(self, columns: Row) -> Self:
        """With more in its last row."""
        return replace(self, rows=(*self.rows[:-1], self.rows[-1] | columns))

    def model(self, trainer: Trainer) -> EnvModel:
        """The trainer's model, acting with the best weights."""
        return replace(trainer.model(self.best), epsilon=self.best_epsilon)

    def bundle(self) -> Bundle:
        data = {name: getattr(self, name) for name in ("rows", "best_score", "best_step", "best_epsilon")}
        return Bundle({"history": data | {"noted": self.noted.to_json()}}, nest(best=self.best or {}))

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        data = bundle.data["history"]
        best = under("best", bundle.arrays) or None
        return cls(
            **data | {"rows": tuple(data["rows"]), "noted": Totals.from_json(data["noted"]), "best": best}
        )
