"""One model of a landmark: a baseline for when it ends, how, and what it buys, each times boosted factors."""

from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle
from valuefn.forecast.amounts import Amounts
from valuefn.forecast.booster import Booster
from valuefn.forecast.design import Design
from valuefn.forecast.landmarks import Landmarks
from valuefn.forecast.life_table import Ageing, LifeTable
from valuefn.forecast.purchases import Purchases

HAZARD, MARK = "hazard", "mark"
FLOWS = {1: "gains", -1: "losses"}
"""The names of the boosters. Amounts above and below 0 are modelled apart."""
_SUREST = 1e-6


class Paths(NamedTuple):
    """What a member expects after each landmark, along the grid. Nothing is discounted."""

    alive: Floats
    """The chance of not having ended, at each lag."""
    marks: Floats | None
    """The mean reward of an ending in each cell."""
    flows: dict[int, Floats]
    """By sign, the reward in each cell while the episode lasts."""
    own: Floats
    """The reward of the landmark's own row."""


class Baseline(NamedTuple):
    """What a booster multiplies, and its inputs."""

    means: Floats
    inputs: Floats


@dataclass(frozen=True)
class Member:
    table: LifeTable | None = None
    """None if no episode ends."""
    marks: Floats | None = None
    """The mean mark as a share of the marks' range, by stratum and cell of the table."""
    purchases: Purchases | None = None
    amounts: dict[int, Amounts] = field(default_factory=dict)
    ageing: Ageing | None = None
    boosters: dict[str, Booster] = field(default_factory=dict)

    def paths(self, design: Design, at: Landmarks) -> Paths:
        alive, marks, own = np.ones((len(at), len(design.grid))), None, np.zeros(len(at))
        if self.table:
            hazards = self.hazards(at, design.grid)
            if HAZARD in self.boosters:
                hazards *= self.boosters[HAZARD](self.hazard_inputs(design, at))[:, design.span_of_cell]
            alive[:, 1:] = np.exp(-np.cumsum(hazards, axis=1))
            alive[:, -1] *= self.table.cures
        if self.marks is not None:
            odds, inputs = self.mark_odds(at, (design.grid[1:] + design.grid[:-1]) / 2)
            if MARK in self.boosters:
                odds *= self.boosters[MARK](inputs)[:, design.span_of_cell]
            low, size = design.mark_range
            marks = low + size * odds / (1 + odds)
        flows = {}
        for sign, (means, inputs) in self.flows(design, at).items():
            if FLOWS[sign] in self.boosters:
                means = means * self.boosters[FLOWS[sign]](inputs)
            own += sign * means[:, 0]
            flows[sign] = sign * means[:, 1:] @ design.spread
        return Paths(alive, marks, flows, own)

    def hazards(self, at: Landmarks, lags: Floats) -> Floats:
        """The baseline's, between successive lags."""
        assert self.table
        hazards = self.table.ahead(at.strata, at.idle, lags)
        return hazards * self.ageing.factors(at.ages, lags) if self.ageing else hazards

    def hazard_inputs(self, design: Design, at: Landmarks) -> Floats:
        """With the table's hazard over the next short and long time, which puts the states in order."""
        assert self.table
        lags = design.spans[[0, len(design.spans) // 4, len(design.spans) * 2 // 3]]
        return np.column_stack([at.inputs, self.table.ahead(at.strata, at.idle, lags)])

    def mark_odds(self, at: Landmarks, lags: Floats) -> Baseline:
        """For endings at these lags, as the odds of the mean mark's place in the marks' range."""
        assert self.table and self.marks is not None
        cells = (np.searchsorted(self.table.knots, at.idle[:, None] + lags) - 1).clip(
            0, self.marks.shape[1] - 1
        )
        shares = self.marks[at.mark_strata[:, None], cells].clip(_SUREST, 1 - _SUREST)
        usual = self.marks.mean(axis=1)[at.mark_strata]
        return Baseline(shares / (1 - shares), np.column_stack([at.inputs, usual]))

    def flows(self, design: Design, at: Landmarks) -> dict[int, Baseline]:
        """By sign, the size of the reward on the landmark's own row, and then in each span of purchases."""
        if not self.purchases:
            return {}
        spending = at.spending
        counts, active = self.purchases.expected(spending.pasts, design.lags[1:])
        purchases, found = np.diff(counts, axis=1, prepend=0).clip(min=0), {}
        for sign, amounts in self.amounts.items():
            totals, paid = spending.total(sign), spending.paid
            size, soon = amounts(totals, paid), counts[:, len(design.lags) // 2]
            own = at.unpaid * np.where(paid > 0, size, amounts.first)
            inputs = np.column_stack([at.inputs, active, soon, size, soon * size, spending.repeats])
            found[sign] = Baseline(np.column_stack([own, purchases * size[:, None]]), inputs)
        return found

    def bundle(self) -> Bundle:
        amounts = [[sign, asdict(each)] for sign, each in self.amounts.items()]
        data = {"amounts": amounts, "boosters": list(self.boosters)}
        return Bundle(data, {} if self.marks is None else {"marks": self.marks}).joined(
            table=self.table.bundle() if self.table else None,
            ageing=Bundle({}, vars(self.ageing)) if self.ageing else None,
            purchases=self.purchases.bundle() if self.purchases else None,
            **{name: each.bundle() for name, each in self.boosters.items()},
        )

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        data = bundle.data
        return cls(
            table=LifeTable.open(bundle.part("table")) if "table" in data else None,
            ageing=Ageing(**bundle.part("ageing").arrays) if "ageing" in data else None,
            marks=bundle.arrays.get("marks"),
            purchases=Purchases.open(bundle.part("purchases")) if "purchases" in data else None,
            amounts={sign: Amounts(**each) for sign, each in data["amounts"]},
            boosters={name: Booster.open(bundle.part(name)) for name in data["boosters"]},
        )
