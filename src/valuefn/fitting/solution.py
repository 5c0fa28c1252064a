"""What the batch engine found."""

from dataclasses import dataclass, field
from typing import Any

from valuefn.core.predictor import Predictor
from valuefn.core.returns import Bounds
from valuefn.core.validation import Folds
from valuefn.logs.log import Log
from valuefn.models.log_model import Decisions, LogModel
from valuefn.survival.outlook import Outlook


@dataclass(frozen=True)
class Solution:
    log: Log
    folds: Folds
    """The log's transitions, discounted."""
    gamma: float
    function: Predictor
    """The values of states, or those of a policy's actions by episodes that did not choose it."""
    bounds: Bounds
    settings: dict[str, Any]
    """As they were given or chosen."""
    findings: dict[str, Any]
    """Further keys of the summary, such as the held-out error."""
    notes: list[str] = field(default_factory=list)
    decisions: Decisions | None = None
    outlook: Outlook | None = None

    @property
    def model(self) -> LogModel:
        return LogModel(self.log.schema, self.gamma, self.function, self.bounds, self.decisions, self.outlook)
