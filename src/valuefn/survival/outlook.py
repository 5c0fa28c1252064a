"""What a model asks of whatever knows about silence, history and the outcome's distribution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Arrays, Bools, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.returns import Bounds
from valuefn.core.transitions import States
from valuefn.logs.timeline import Moments
from valuefn.survival.payoff import Payoff


class Situations(NamedTuple):
    """Rows, each at some moment."""

    states: Floats
    values: Floats
    """Those of the states alone."""
    idle: Floats | None = None
    """None at the rows' own moments."""
    past: tuple[States, Moments] | None = None
    """All the rows read, and each moment among them, if the rows came in episodes."""
    whole: Bools | None = None
    """Which of the moments have all their episode's earlier rows. None if all do."""

    def before_acting(self) -> "Situations":
        """With a last state column for the action, which is not known."""
        states = np.column_stack([self.states, np.full(len(self.states), -1.0)])
        if not self.past:
            return self._replace(states=states)
        rows, moments = self.past
        return self._replace(states=states, past=(rows.with_actions(np.full(len(rows), -1), 0), moments))


class Corrected(NamedTuple):
    """The values of some situations."""

    values: Floats
    margins: Floats
    """Half the width of the 95% interval, of the value if it is `own`, and otherwise of its change."""
    own: Bools
    """Whether a value owes nothing to that of the state alone."""
    columns: Arrays
    """What else `predict` says of each."""
    dated: Bools | bool = True
    """Whether a value is the whole mean time left, so that it can be given as a date."""


@dataclass(frozen=True)
class Outlook(ABC):
    payoff: Payoff
    doubt: float = field(default=0.0, kw_only=True)
    """The share of a state's value by which its interval is widened, for the returns that were completed."""
    moment: float | None = field(default=None, kw_only=True)
    """Until when the fit's log was known, in its unit."""

    @property
    @abstractmethod
    def informed(self) -> bool:
        """Whether a row's value makes use of the rows before it."""

    @property
    @abstractmethod
    def reads_silence(self) -> bool:
        """Whether it has learned what it means that no row has come for some time."""

    @property
    @abstractmethod
    def reads_purchases(self) -> bool:
        """Whether a value between rows needs the episode's earlier rewards."""

    @property
    @abstractmethod
    def has_quantiles(self) -> bool: ...

    @abstractmethod
    def corrected(self, now: Situations, bounds: Bounds) -> Corrected: ...

    @abstractmethod
    def quantiles(self, now: Situations, bounds: Bounds, levels: Floats) -> Floats:
        """One column a level. Each situation may have levels of its own."""

    @abstractmethod
    def chances(self, now: Situations, bounds: Bounds, span: float) -> Floats:
        """The probability of ending within a span of time."""

    @abstractmethod
    def bundle(self) -> Bundle: ...
