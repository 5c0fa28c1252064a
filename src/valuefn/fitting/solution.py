"""What the batch engine found."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from valuefn.batch.predictors import Tabular
from valuefn.core.predictor import Predictor
from valuefn.core.returns import Bounds
from valuefn.core.seeds import generator
from valuefn.core.validation import Folds
from valuefn.forecast.selection import Selection
from valuefn.logs.log import Log
from valuefn.models.decisions import Decisions
from valuefn.models.log_model import LogModel
from valuefn.models.reasons import Reasons
from valuefn.models.unseen import UnseenEvents
from valuefn.survival.outlook import Outlook

_SAMPLE_STEPS, _SAMPLE_STATES, _MOST_LABELLED = 100_000, 4000, 10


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
    reasons: Reasons | None = None
    unseen: Sequence[UnseenEvents] = ()
    selection: Selection | None = None

    @property
    def model(self) -> LogModel:
        return LogModel(
            self.log.schema,
            self.gamma,
            self.function,
            self.bounds,
            self.decisions,
            self.outlook,
            self.reasons,
            self.unseen,
        )

    def explained(self, seed: int) -> Self:
        """With how much each column matters, and the events that some states may not have shown yet."""
        data, variables, rng = (
            self.folds.sample(_SAMPLE_STEPS).data,
            self.log.schema.variables,
            generator(seed, "reasons"),
        )
        labelled = [[i] for i, each in enumerate(variables) if each.labels is not None][:_MOST_LABELLED]
        groupings = [range(len(variables))] if isinstance(self.function, Tabular) else [[], *labelled]
        scale, least = self.log.count / data.episodes, float(self.log.schema.chance)
        unseen = [found for each in groupings if (found := UnseenEvents.of(data, each, scale, least))]
        if self.function.remembers:
            return replace(self, unseen=unseen)
        rows = data.state
        if self.selection and self.log.columns.outcome and self.log.timeline:  # an ending's own row tells all
            rows = rows[~self.selection.episodes.final[self.log.timeline.at_states(rows).places]]
        states = data.states[rng.permutation(rows if len(rows) else data.state)[:_SAMPLE_STATES]]
        return replace(self, reasons=Reasons.of(self.model.values, states, variables, rng), unseen=unseen)
