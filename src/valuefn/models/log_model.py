"""What `fit` learned: values for rows like the log's with their intervals, or a policy and its values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from valuefn.batch.counts import Counts
from valuefn.batch.pessimism import Policy
from valuefn.batch.predictors import Linear, Tabular
from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.intervals import jackknife_margin
from valuefn.core.predictor import Context, Predictor, open_predictor
from valuefn.core.returns import Bounds
from valuefn.core.transitions import States
from valuefn.errors import InputError
from valuefn.logs.actions import Action
from valuefn.logs.queries import Queries, RowReader
from valuefn.logs.schema import Schema
from valuefn.logs.timeline import Moments
from valuefn.survival.outlook import Outlook
from valuefn.survival.payoff import Payoff

if TYPE_CHECKING:
    from valuefn.envs.mdp import FiniteMDP

_SEEN = 0.01
"""The least support at which an action's value is given."""


@dataclass(frozen=True)
class Decisions:
    """What a model with actions has besides its values."""

    policy: Policy
    seen: Predictor
    """The support for each action among the episodes that evaluated the policy."""
    actions: tuple[Action, ...]
    continuous: bool
    """Whether `actions` are candidates, to which the logged ones were rounded."""
    goal: str


@dataclass(frozen=True)
class LogModel(RowReader):
    """Its methods take a table, a file, or a sequence of states that each list their columns in order.

    `spelling` is as in `fit`, such as `dates="day-first"`.
    """

    gamma: float
    function: Predictor
    bounds: Bounds
    """The range of a return, which no value or interval leaves."""
    decisions: Decisions | None = None
    outlook: Outlook | None = None
    """What silence and history do to a value."""

    @property
    def informed(self) -> bool:
        return bool(self.outlook and self.outlook.informed)

    @property
    def control(self) -> bool:
        return self.decisions is not None

    @property
    def remembers(self) -> bool:
        return self.function.remembers

    @property
    def actions(self) -> tuple[Action, ...]:
        return self._decisions.actions

    def predict(self, observations: Any, **spelling: Any) -> Floats:
        """One value a row or, given `as_of`, for each episode open then. With actions, it is the policy's."""
        return self.answer(self._read(observations, spelling), intervals=False)["value"]

    def intervals(self, observations: Any, **spelling: Any) -> Floats:
        """The 95% interval of each value, as a row `[low, high]`. NaN where the log cannot tell."""
        queries = self._read(observations, spelling)
        return self._interval(self.answer(queries, intervals=False)["value"], self._margins(queries)).T

    def action_values(self, observations: Any, **spelling: Any) -> Floats:
        """Of taking each of `actions` and then following the policy. NaN where no held-out row shows it."""
        return self._rate(self._read(observations, spelling))[1]

    def best_actions(self, observations: Any, **spelling: Any) -> Array:
        return np.array(self.actions)[self._rate(self._read(observations, spelling))[0]]

    def support(self, observations: Any, **spelling: Any) -> Floats:
        """How many of the rows that chose the policy bear on each of `actions`."""
        return self._decisions.policy(self._read(observations, spelling).states[:])[1].round(1)

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Action:
        """The action for one state: its columns in order, or a mapping from their names."""
        if mask is not None and np.shape(mask) != (len(self.actions),):
            raise InputError(f"An action mask needs one entry for each of the actions {self.actions}.")
        allowed = np.asarray(mask, bool) if mask is not None and np.any(mask) else None
        return self.actions[self._decisions.policy(self._coded(observation), allowed)[0][0]]

    def reset(self) -> None:
        """There is no memory to clear."""

    def answer(self, queries: Queries, intervals: bool = True) -> Arrays:
        """The columns that `predict` adds to a log."""
        if queries.as_of and self.remembers:
            raise InputError("A gru reads rows, and has no value between them. Predict without --as-of.")
        choices, q, support = self._rate(queries)
        rows = np.arange(len(queries))
        answer = {"value": q[rows, choices]}
        if (now := queries.as_of) and queries.idle is not None:
            answer = {"idle": queries.idle} | answer
            if now.seconds and self.columns.time_to_go and not self.columns.counts_rows:
                answer["due"] = ((now.times + answer["value"]) * now.seconds).round().astype("M8[s]")
        if self.decisions:
            names = [str(action) for action in self.actions]
            if len({name.lower() for name in names}) < len(names):
                names = [f"{place}_{name}" for place, name in enumerate(names)]
            answer |= {"best_action": np.array(self.actions)[choices], "support": support[rows, choices]}
            answer |= {f"value_{name}": column for name, column in zip(names, q.T, strict=True)}
            answer |= {f"support_{name}": column for name, column in zip(names, support.T, strict=True)}
        elif intervals:
            answer["value_low"], answer["value_high"] = self._interval(
                answer["value"], self._margins(queries)
            )
        return answer

    def estimates(self, states: Floats) -> tuple[list[float], list[list[float] | None]]:
        """The values of coded states, and their intervals, which are None where the log cannot tell."""
        values = self.function.values(states)[:, 0].clip(*self.bounds)
        intervals = self._interval(values, jackknife_margin(self.function.replicates(states))).T
        return values.tolist(), [None if np.isnan(each).any() else each.tolist() for each in intervals]

    def mean(self, states: Floats, shift: float = 0.0) -> dict[str, Any]:
        """The mean value of coded states plus `shift`, and its interval, or None if the log cannot tell."""
        value = self.function.values(states).clip(*self.bounds).mean() + shift
        replicates = self.function.replicates(states)
        known = replicates[~np.isnan(replicates).any(axis=1)]
        half = jackknife_margin(known.sum(axis=0) / len(states)) if len(known) else np.array(np.nan)
        interval = None if np.isnan(half) else self._interval(value, half).tolist()
        return {"value": float(value), "interval": interval}

    @property
    def weights(self) -> Floats:
        """Those of linear features, or a table's values, with one column an action if there are several."""
        function = self.function
        if not isinstance(function, Linear | Tabular):
            raise InputError("Only linear features and tables have one weight a feature.")
        weights = function.weights[..., 0] if isinstance(function, Linear) else function.entries[:-1, :, 0]
        return weights if self.control else weights[:, 0]

    @property
    def states(self) -> list[dict[str, Any]]:
        """A table's states, in the order of `weights`."""
        if not isinstance(self.function, Tabular):
            raise InputError("Only a table lists its states. Fit with --features table.")
        return [self.schema.describe(state) for state in self.function.cells.states]

    @property
    def counts(self) -> Counts | None:
        """The transitions that certainty equivalence counted."""
        return self.function.counts if isinstance(self.function, Tabular) else None

    def mdp(self) -> "FiniteMDP":
        """The empirical MDP of certainty equivalence, with one action. Its states are `states`."""
        table = self.function
        if not isinstance(table, Tabular) or not table.counts or table.undetermined is None:
            raise InputError(
                "Only a fit with --method certainty-equivalence keeps a model of the transitions."
            )
        return table.counts.mdp(
            self.outlook.payoff.row_discount if self.outlook else self.gamma, table.undetermined, self.weights
        )

    def bundle(self) -> Bundle:
        data = {"kind": "log", "schema": self.schema.to_json(), "gamma": self.gamma}
        bundle = Bundle(data, {"bounds": np.array(self.bounds)}).joined(
            function=self.function.stored(), outlook=self.outlook.bundle() if self.outlook else None
        )
        if not (own := self.decisions):
            return bundle
        about = {"actions": own.actions, "continuous": own.continuous, "goal": own.goal}
        return bundle.joined(
            decisions=Bundle(about).joined(policy=own.policy.bundle(), seen=own.seen.stored())
        )

    @classmethod
    def open(cls, bundle: Bundle, features: Any = None) -> Self:
        schema, own, decisions = Schema.from_json(bundle.data["schema"]), bundle.part("decisions"), None
        actions = tuple(own.data.get("actions", ()))
        context = Context(
            schema.variables, features, actions if actions and isinstance(actions[0], str) else None
        )
        if actions:
            policy, seen = Policy.open(own.part("policy"), context), open_predictor(own.part("seen"), context)
            decisions = Decisions(policy, seen, actions, own.data["continuous"], own.data["goal"])
        function, (low, high) = (
            open_predictor(bundle.part("function"), context),
            bundle.arrays["bounds"].tolist(),
        )
        outlook = Outlook.open(bundle.part("outlook"), context) if "outlook" in bundle.data else None
        return cls(schema, bundle.data["gamma"], function, (low, high), decisions, outlook)

    @property
    def _decisions(self) -> Decisions:
        if not self.decisions:
            raise InputError("This model was fitted without actions, so it only predicts. Use predict.")
        return self.decisions

    def _rate(self, queries: Queries) -> tuple[Ints, Floats, Floats]:
        """Each row's action, and the value and the support of all its actions."""
        shape = len(queries), len(self.actions) if self.decisions else 1
        choices, q, support = np.zeros(len(queries), np.int64), np.empty(shape), np.empty(shape)
        for rows, states, first, going_on in self._batches(queries):
            q[rows] = going_on[:, None] * self.function.values(states, first).clip(*self.bounds) + 0.0
            if self.decisions:
                choices[rows], support[rows] = self.decisions.policy(states)
                chosen = np.arange(shape[1]) == choices[rows, None]
                q[rows] = np.where(chosen | (self.decisions.seen.values(states) > _SEEN), q[rows], np.nan)
        q = q[self._stand_ins(queries)]
        if queries.idle is not None or queries.past:
            values = q[np.arange(len(q)), choices]
            change = self.corrected(queries.states, values, queries.idle, queries.past)[0] - values
            q = (q + (change * (self._going_on(queries, slice(None)) > 0))[:, None]).clip(*self.bounds)
        return choices, q, support.round(1) if self.decisions else support

    def _margins(self, queries: Queries) -> Floats:
        margins = np.empty(len(queries))
        for rows, states, first, going_on in self._batches(queries):
            margins[rows] = np.where(
                going_on > 0, going_on * jackknife_margin(self.function.replicates(states, first)), 0
            )
        margins = margins[self._stand_ins(queries)]
        if not (queries.past and self.outlook):
            return margins
        values = self.function.values(queries.states[:])[:, 0].clip(*self.bounds)
        more = self.corrected(queries.states, values, queries.idle, queries.past)[1]
        return more if self.outlook.attrition and queries.as_of else np.hypot(margins, more * (margins != 0))

    def corrected(
        self, states: States, values: Floats, idle: Floats | None, past: tuple[States, Moments] | None
    ) -> tuple[Floats, Floats]:
        """Rows' values given their silence and their past, and the margins of those changes."""
        outlook = self.outlook or Outlook(
            Payoff("time" if self.columns.time_to_go else "leaving", self.gamma)
        )
        if idle is not None and not (
            outlook.waits or (outlook.attrition and past) or outlook.payoff.earned == "time"
        ):
            raise InputError(
                "--as-of needs each episode's rows from its first, with their rewards, for this model."
                if outlook.attrition
                else "This model has not learned what silence means. Fit it again, with --as-of."
            )
        return outlook.corrected(states[:], values, idle, past, self.bounds)

    def _going_on(self, queries: Queries, rows: Ints | slice) -> Floats:
        terminal = None if queries.terminal is None else queries.terminal[rows]
        return self.schema.ends.going_on(queries.states[rows], terminal)

    def _interval(self, values: Floats, margins: Floats) -> Floats:
        margins = np.hypot(margins, values * (self.outlook.doubt if self.outlook else 0.0))
        return np.clip([values - margins, values + margins], *self.bounds)

    def _batches(self, queries: Queries) -> Iterator[tuple[Ints | slice, Floats, Bools | None, Floats]]:
        """Rows in batches: their places, their states, which begin episodes, and the chance of going on."""
        parts = (
            queries.episodes() if self.remembers else ((part, None) for part in chunks(len(queries), 2**15))
        )
        for rows, first in parts:
            yield rows, queries.states[rows], first, self._going_on(queries, rows)

    def _stand_ins(self, queries: Queries) -> Ints | slice:
        return queries.stand_ins if self.remembers and queries.stand_ins is not None else slice(None)
