"""What a run's policy does in the states that it met: a few rules, and where it leaves the baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from valuefn.batch.rules import Rules
from valuefn.core.arrays import Floats, Ints
from valuefn.core.transitions import Variable
from valuefn.features.actions import Actions
from valuefn.models.env_model import EnvModel
from valuefn.report.page import Section

_STEPS, _MOST_RULES = 4000, 8
_LEVELS = 32
"""With more actions in use, the rules choose among the commonest."""


@dataclass(frozen=True)
class Behaviour:
    """A sample of the policy's steps, with the position of its action and of the baseline's in each."""

    variables: list[Variable]
    actions: Actions
    states: Floats
    choices: Ints
    baseline_choices: Ints | None

    @classmethod
    def of(cls, model: EnvModel) -> Self | None:
        """None if the model does not know how often it met its states."""
        if model.visited is None or model.visits is None or not (typical := model.typical()):
            return None
        shares = np.cumsum(model.visits) / model.visits.sum()
        rows = np.searchsorted(shares, (np.arange(_STEPS) + 0.5) / _STEPS)
        distinct, places = np.unique(rows, return_inverse=True)
        _, choices = model.survey(model.visited[distinct])
        assert choices is not None
        others = None if model.baseline_choices is None else model.baseline_choices[rows]
        variables = [Variable(axis.name) for axis in typical[0]]
        return cls(variables, model.actions, model.visited[rows], choices[places], others)

    def sections(self) -> Iterator[Section]:
        yield self._as_rules()
        if self.baseline_choices is not None:
            yield self._differences(self.baseline_choices)

    def _as_rules(self) -> Section:
        used = np.argsort(-np.bincount(self.choices), kind="stable")[:_LEVELS]
        rules = Rules.grown(self.variables, self.states, -self._distances(used), _MOST_RULES)
        agrees = used[rules(self.states)] == self.choices
        rows = [
            {"When": rule.text(self.variables), "Action": self._named(used[rule.action])}
            | {"Share of steps": f"{own.mean():.0%}", "The policy agrees": f"{agrees[own].mean():.0%}"}
            for rule, own in ((rule, rule.covers(self.states)) for rule in rules.rules)
        ]
        if agrees.all():
            return Section("What it does", ["The policy followed these rules when it was scored."], rows=rows)
        text = f"These rules match {agrees.mean():.0%} of its steps. To follow the policy, use act."
        return Section("What it does, roughly", [text], rows=rows)

    def _distances(self, used: Ints) -> Floats:
        """From each step's action to each of these: by how much they differ, or else whether they do."""
        if all(axis.category and axis.levels <= _MOST_RULES for axis in self.actions.axes):
            return (self.choices[:, None] != used).astype(float)
        places = self.actions.coordinates
        return np.abs(places[self.choices][:, None] - places[used]).sum(axis=2)

    def _differences(self, others: Ints) -> Section:
        title, differs = "Where it differs from the baseline", self.choices != others
        text = f"It takes another action than the baseline in {differs.mean():.0%} of its steps."
        rules = Rules.grown(
            self.variables, self.states, np.column_stack([~differs, differs]) * 1.0, _MOST_RULES
        )
        rows = []
        for rule in rules.rules:
            if (changed := (own := rule.covers(self.states)) & differs).any():
                rows.append(
                    {"When": rule.text(self.variables), "Share of steps": f"{own.mean():.0%}"}
                    | {"They differ in": f"{differs[own].mean():.0%}"}
                    | self._commonest_change(self.choices[changed], others[changed])
                )
        return Section(title, [text], rows=rows)

    def _commonest_change(self, own: Ints, others: Ints) -> dict[str, Any]:
        pairs, counts = np.unique(np.column_stack([own, others]), axis=0, return_counts=True)
        ours, theirs = pairs[counts.argmax()]
        return {"Most often it takes": self._named(ours), "In place of": self._named(theirs)}

    def _named(self, position: int) -> str:
        return ", ".join(f"{number:.4g}" for number in self.actions.coordinates[position])
