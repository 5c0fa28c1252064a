"""What `fit` learned: values for rows like the log's with their intervals, or a policy and its values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from valuefn.batch.counts import Counts
from valuefn.batch.predictors import Linear, Tabular
from valuefn.batch.quantiles import QUANTILES, as_levels
from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.intervals import jackknife_margin
from valuefn.core.predictor import Context, Predictor, open_predictor
from valuefn.core.returns import Bounds
from valuefn.core.settings import NonNegative, convert
from valuefn.core.transitions import States
from valuefn.errors import InputError
from valuefn.forecast.outlook import ForecastOutlook
from valuefn.logs.actions import Action
from valuefn.logs.queries import AsOf, Queries, RowReader
from valuefn.logs.schema import Schema
from valuefn.models.decisions import Decisions
from valuefn.models.reasons import Reasons, named, worded
from valuefn.models.unseen import UnseenEvents
from valuefn.survival.outlook import Corrected, Outlook, Situations
from valuefn.survival.payoff import Payoff
from valuefn.survival.waiting import WaitingOutlook

if TYPE_CHECKING:
    from valuefn.envs.mdp import FiniteMDP

_UNKNOWN = 5.0
"""What a column adds to a value spans up to so many standard deviations. A straight line's spans 3.5."""


class _Rated(NamedTuple):
    """Each row's value and action, and the value and the support of all its actions."""

    values: Floats
    choices: Ints
    q: Floats
    support: Floats
    paid: Floats
    """What its action costs."""
    corrected: Corrected | None
    """What silence and history made of the values, if the rows came with either."""


@dataclass(frozen=True)
class LogModel(RowReader):
    """Its methods take a table, a file, a sequence of states that each list their columns in order, or
    one row as a tuple, a dictionary or a Series.

    `spelling` is as in `fit`, such as `dates="day-first"`.
    """

    gamma: float
    function: Predictor
    bounds: Bounds
    """The range of a return, which no value or interval leaves."""
    decisions: Decisions | None = None
    outlook: Outlook | None = None
    """What silence and history do to a value, and the outcome's distribution."""
    reasons: Reasons | None = None
    unseen: Sequence[UnseenEvents] = ()

    @property
    def informed(self) -> bool:
        return bool(self.outlook and self.outlook.informed)

    @property
    def has_quantiles(self) -> bool:
        return bool(
            self.outlook
            and self.outlook.has_quantiles
            and not (self.schema.chance or self.remembers or self.control)
        )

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
        return self.values_of(self._read(observations, spelling))

    def intervals(self, observations: Any, **spelling: Any) -> Floats:
        """The 95% interval of each value, as a row `[low, high]`. NaN where the log cannot tell."""
        queries = self._read(observations, spelling)
        return self._intervals(queries, self._rate(queries)).T

    def quantiles(self, observations: Any, levels: Any = QUANTILES, **spelling: Any) -> Floats:
        """Of the outcome itself, and not of its mean: one row a state, and one column a level."""
        return self._quantiles(self._read(observations, spelling), as_levels(levels))

    def within(self, observations: Any, amount: str | float, **spelling: Any) -> Floats:
        """The chance of finishing within an amount of time, such as `"7days"`."""
        return self._within(self._read(observations, spelling), amount)

    def explain(self, observations: Any, **spelling: Any) -> Array:
        """For each row, the three things that move its value most from a typical one, or None."""
        return self._explain(self._read(observations, spelling))

    def action_values(self, observations: Any, **spelling: Any) -> Floats:
        """Of taking each of `actions` and then following the policy. NaN where no held-out row shows it."""
        return self._rate(self._read(observations, spelling)).q

    def uplifts(self, observations: Any, **spelling: Any) -> Floats:
        """What each of `actions` adds over the control, before its cost."""
        if (control := self._decisions.control) is None:
            raise InputError("Uplifts are over a control. Fit with --control.")
        q = self._rate(self._read(observations, spelling)).q
        return q - q[:, [control]]

    def best_actions(self, observations: Any, budget: float | None = None, **spelling: Any) -> Array:
        """With a `budget`, they cost at most that over all the rows."""
        return np.array(self.actions)[self._rate(self._read(observations, spelling), budget).choices]

    def support(self, observations: Any, **spelling: Any) -> Floats:
        """How many of the rows that chose the policy bear on each of `actions`."""
        queries, allowed = self._with_sets(self._read(observations, spelling))
        return self._decisions.policy(queries.states[:], allowed)[1].round(1)

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Action:
        """The action for one state: its columns in order, or a mapping from their names."""
        if mask is not None and np.shape(mask) != (len(self.actions),):
            raise InputError(f"An action mask needs one entry for each of the actions {self.actions}.")
        query, allowed = self._with_sets(self._read_one(observation))
        allowed = np.array([mask], bool) if mask is not None and np.any(mask) else allowed
        return self.actions[self._decisions.policy(query.states[:], allowed)[0][0]]

    def reset(self) -> None:
        """There is no memory to clear."""

    def answer(
        self,
        queries: Queries,
        levels: Any = None,
        within: str | float | None = None,
        explain: bool = False,
        budget: float | None = None,
    ) -> Arrays:
        """The columns that `predict` adds to a log."""
        rated = self._rate(queries, budget)
        values, choices, q, support, paid, corrected = rated
        extra = corrected.columns if corrected else {}
        answer = {"value": values}
        if (now := queries.as_of) and queries.idle is not None:
            answer = {"idle": queries.idle} | answer
            if now.seconds and self.columns.time_to_go and not self.columns.counts_rows:
                answer["due"] = self._due(now, answer["value"], corrected)
        if self.decisions:
            answer |= self.decisions.columns(choices, q, support, paid)
        else:
            answer["value_low"], answer["value_high"] = self._intervals(queries, rated)
        if levels is not None or self.has_quantiles:
            levels = np.unique(as_levels(QUANTILES if levels is None else levels))
            columns = zip(levels, self._quantiles(queries, levels).T, strict=True)
            answer |= {f"q{100 * level:.10g}": column for level, column in columns}
        answer |= extra
        if within is not None:
            answer["p_within"] = self._within(queries, within)
        if explain:
            answer |= {f"reason_{k + 1}": column for k, column in enumerate(self._explain(queries).T)}
        return answer

    def values(self, states: Floats) -> Floats:
        """Those of coded states, with no silence and no history."""
        return self.function.values(states)[:, 0].clip(*self.bounds)

    def estimates(self, states: Floats) -> tuple[list[float], list[list[float] | None]]:
        """The values of coded states, and their intervals, which are None where the log cannot tell."""
        intervals = self._interval(values := self.values(states), self._state_margins(states)).T
        return values.tolist(), [None if np.isnan(each).any() else each.tolist() for each in intervals]

    def mean(self, states: Floats, shift: float = 0.0) -> dict[str, Any]:
        """The mean value of coded states plus `shift`, and its interval, or None if the log cannot tell."""
        value = self.function.values(states).clip(*self.bounds).mean() + shift
        replicates = self.function.replicates(states)
        known = replicates[~np.isnan(replicates).any(axis=1)]
        half = jackknife_margin(known.sum(axis=0) / len(states)) if len(known) else np.array(np.nan)
        if len(unseen := self._unseen(np.unique(states, axis=0)) if self.unseen else ()) and np.all(unseen):
            half = np.hypot(half, 1 / np.sum(np.reciprocal(unseen)))  # as if their episodes were pooled
        interval = None if np.isnan(half) else self._interval(value, half).tolist()
        return {"value": float(value), "interval": interval}

    @property
    def weights(self) -> Floats:
        """Those of linear features, or a table's values, with one column an action if there are several."""
        function = self.function
        if not isinstance(function, Linear | Tabular):
            raise InputError(
                "Only linear features and tables have one weight a feature. Fit with --method lstd."
            )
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
            function=self.function.stored(),
            outlook=self.outlook.bundle() if self.outlook else None,
            reasons=self.reasons.bundle() if self.reasons else None,
            **{f"unseen{k}": each.bundle() for k, each in enumerate(self.unseen)},
        )
        return bundle.joined(decisions=self.decisions.bundle() if self.decisions else None)

    @classmethod
    def open(cls, bundle: Bundle, features: Any = None) -> Self:
        schema, own = Schema.from_json(bundle.data["schema"]), bundle.part("decisions")
        actions = tuple(own.data.get("actions", ()))
        context = Context(
            schema.variables, features, actions if actions and isinstance(actions[0], str) else None
        )
        decisions = Decisions.open(own, context) if actions else None
        function, (low, high) = (
            open_predictor(bundle.part("function"), context),
            bundle.arrays["bounds"].tolist(),
        )
        kind = ForecastOutlook if "forecast" in bundle.part("outlook").data else WaitingOutlook
        outlook = kind.open(bundle.part("outlook")) if "outlook" in bundle.data else None
        reasons = Reasons.open(bundle.part("reasons")) if "reasons" in bundle.data else None
        unseen = [UnseenEvents.open(bundle.part(name)) for name in bundle.data if name.startswith("unseen")]
        return cls(schema, bundle.data["gamma"], function, (low, high), decisions, outlook, reasons, unseen)

    @property
    def _decisions(self) -> Decisions:
        if not self.decisions:
            raise InputError("This model was fitted without actions, so it only predicts. Use predict.")
        return self.decisions

    def _rate(self, queries: Queries, budget: float | None = None) -> "_Rated":
        if queries.as_of and self.remembers:
            raise InputError("A gru reads rows, and has no value between them. Predict without --as-of.")
        queries, allowed = self._with_sets(queries)
        decisions, each = self.decisions, np.arange(len(queries))
        shape = len(queries), len(self.actions) if decisions else 1
        choices, q, support = np.zeros(len(queries), np.int64), np.empty(shape), np.empty(shape)
        seen, paid = np.ones(shape, bool), np.zeros(len(queries))
        for rows, states, first, going_on in self._batches(queries):
            q[rows] = going_on[:, None] * self.function.values(states, first).clip(*self.bounds) + 0.0
            if decisions:
                choices[rows], support[rows] = decisions.policy(
                    states, None if allowed is None else allowed[rows]
                )
                q[rows] = decisions.levelled(q[rows], states, choices[rows], going_on, self.bounds)
                seen[rows] = decisions.are_seen(states)
        q = q[self._stand_ins(queries)]
        corrected, shares = None, np.ones(len(q))
        if queries.idle is not None or queries.past:
            q, corrected, shares = self._in_their_moments(queries, q, choices)
        if budget is not None or (decisions and decisions.costs):
            states, is_open = queries.states[:], self._going_on(queries, slice(None)) > 0
            if budget is not None or (shares < 1).any():
                budget = convert("budget", budget, NonNegative | None)
                choices = self._decisions.afforded(states, allowed, shares * is_open, budget)
            paid = is_open * self._decisions.prices(states)[each, choices]
        if not decisions:
            return _Rated(q[:, 0], choices, q, support, paid, corrected)
        seen[each, choices] = True
        values = q[each, choices] - decisions.sign * paid
        return _Rated(values, choices, np.where(seen, q, np.nan), support.round(1), paid, corrected)

    @property
    def _forecasts_actions(self) -> bool:
        """Whether there is a forecast whose last input is the action."""
        return self.control and isinstance(self.outlook, ForecastOutlook)

    def _in_their_moments(
        self, queries: Queries, q: Floats, choices: Ints
    ) -> tuple[Floats, Corrected, Floats]:
        """The values after each row's silence and history, and the share that is left of the actions' gaps.

        A forecast values the log's usual mix of actions. Where it expects less than the state alone does, as
        of a customer who has probably left, an action can change that much less.
        """
        forecast = self._forecasts_actions
        values = q @ self._decisions.policy.usual if forecast else q[np.arange(len(q)), choices]
        corrected = self.corrected(
            Situations(queries.states[:], values, queries.idle, queries.past, queries.whole)
        )
        now, shares = (
            np.where(self._going_on(queries, slice(None)) > 0, corrected.values, values),
            np.ones(len(q)),
        )
        if forecast:
            shares = np.divide(now, values, out=shares, where=values != 0).clip(0, 1)
        q = now[:, None] + shares[:, None] * (q - values[:, None])
        return q.clip(*self.bounds), corrected, shares

    def _with_sets(self, queries: Queries) -> tuple[Queries, Bools | None]:
        """The actions that each row allows. A set that has no label takes that of an equal one."""
        if not queries.lists:
            return queries, None
        allowed, codes = self._decisions.masks(queries.lists)
        *others, own = queries.states.columns
        fits = (own >= 0) & (self._decisions.policy.masks[own] == allowed).all(axis=1)  # type: ignore[index]
        states = States(self.variables, [*others, np.where(fits, own, codes)])
        return replace(queries, states=states), allowed

    def _intervals(self, queries: Queries, rated: _Rated) -> Floats:
        margins = np.empty(len(queries))
        for rows, states, first, going_on in self._batches(queries):
            margins[rows] = np.where(going_on > 0, going_on * self._state_margins(states, first), 0)
        margins = margins[self._stand_ins(queries)]
        if not (found := rated.corrected):
            return self._interval(rated.values, margins)
        own = found.own & ~np.isnan(found.margins)
        margins[own] = self._novelty_margins(queries.states[own])
        more = np.nan_to_num(found.margins) * (self._going_on(queries, slice(None)) > 0)
        return self._interval(rated.values, np.hypot(margins, more), doubted=~own)

    def _due(self, now: AsOf, values: Floats, corrected: Corrected | None) -> Array:
        """The dates that the mean times left come to. A mean that is cut or extrapolated has none."""
        assert now.seconds and corrected
        due = ((now.times + values) * now.seconds).round().astype("M8[s]")
        return np.where(corrected.dated, due, np.datetime64("NaT"))

    def _state_margins(self, states: Floats, first: Bools | None = None) -> Floats:
        """The jackknife's, widened for unseen events and for what the fit never saw."""
        margins = np.hypot(jackknife_margin(self.function.replicates(states, first)), self._unseen(states))
        return np.hypot(margins, self._novelty_margins(states))

    def _novelty_margins(self, states: Floats) -> Floats:
        """For what the fit never saw. NaN far outside it."""
        novelty = self.schema.novelty(states)
        unknown = _UNKNOWN * novelty.clip(max=1) * (self.reasons.effects if self.reasons else 0.0)
        return np.where(np.isinf(novelty).any(axis=1), np.nan, np.linalg.norm(unknown, axis=1))

    def _unseen(self, states: Floats) -> Floats:
        return np.max([np.zeros(len(states)), *(each(states) for each in self.unseen)], axis=0)

    def corrected(self, now: Situations) -> Corrected:
        """Rows' values given their silence and their past."""
        return self._outlook(now).corrected(
            now.before_acting() if self._forecasts_actions else now, self.bounds
        )

    def _outlook(self, now: Situations) -> Outlook:
        outlook = self.outlook or WaitingOutlook(
            Payoff("time" if self.columns.time_to_go else "leaving", self.gamma)
        )
        if now.idle is not None and outlook.reads_purchases and not now.past:
            raise InputError(
                "--as-of needs each episode's rows from its first, with their rewards, for this model."
            )
        if now.idle is not None and not (outlook.reads_silence or outlook.payoff.earned == "time"):
            raise InputError("This model has not learned what silence means. Fit it again, with --as-of.")
        return outlook

    def _situations(self, queries: Queries) -> Situations:
        return Situations(
            states := queries.states[:], self.values(states), queries.idle, queries.past, queries.whole
        )

    def values_of(self, queries: Queries) -> Floats:
        return self._rate(queries).values

    def _distribution(self, queries: Queries) -> tuple[Outlook, Situations, Floats]:
        """What gives the rows' distributions, and each one's chance of going on at all."""
        if not self.has_quantiles:
            raise InputError(
                "This model's value is the outcome's probability, so it has no quantiles."
                if self.schema.chance
                else "This model has no distribution of outcomes. That takes a new fit, to 10 episodes or "
                "200 rows or more, with no --action and no gru."
            )
        return self._outlook(now := self._situations(queries)), now, self._going_on(queries, slice(None))

    def _quantiles(self, queries: Queries, levels: Floats) -> Floats:
        outlook, now, going_on = self._distribution(queries)
        own = (levels - 1 + going_on[:, None]) / going_on[:, None].clip(min=1e-12)
        return np.where(own > 0, outlook.quantiles(now, self.bounds, own.clip(0, 1)), 0.0)

    def _within(self, queries: Queries, amount: str | float) -> Floats:
        if not self.columns.time_to_go or (self.outlook and self.outlook.payoff.row_discount < 1):
            raise InputError(
                "--within is a chance of finishing. It needs a fit of --time-to-go and no --gamma."
            )
        outlook, now, going_on = self._distribution(queries)
        span, payoff = (unit := self.schema.unit).amount(amount, "--within"), outlook.payoff
        if payoff.horizon and span >= payoff.horizon:
            raise InputError(
                f"The model looks {payoff.horizon:,g} {unit.name} ahead, so --within must be less."
            )
        return 1 - going_on * (1 - outlook.chances(now, self.bounds, span))

    def _explain(self, queries: Queries) -> Array:
        if not self.reasons:
            raise InputError("This model has no reasons. That takes a new fit, with no --action and no gru.")
        now, count = self._situations(queries), len(self.variables)
        past = now.past and (now.past[0], now.past[1].timeline.at_rows(now.past[1].places))
        found = self.corrected(now)
        idle = np.zeros(len(now.values)) if now.idle is not None and found.own.any() else None
        at_row = self.corrected(now._replace(idle=idle, past=past)).values
        parts = (
            self.reasons.contributions(self.values, now.states),
            at_row - now.values,
            found.values - at_row,
        )

        def subject(row: int, place: int) -> str:
            if place >= count:
                return "history" if place == count or now.idle is None else f"idle={now.idle[row]:.4g}"
            return named(self.variables[place], float(now.states[row, place]))

        return worded(np.column_stack(parts) * self._going_on(queries, slice(None))[:, None], subject)

    def _going_on(self, queries: Queries, rows: Ints | slice) -> Floats:
        terminal = None if queries.terminal is None else queries.terminal[rows]
        return self.schema.ends.going_on(queries.states[rows], terminal)

    def _interval(self, values: Floats, margins: Floats, doubted: Bools | bool = True) -> Floats:
        margins = np.hypot(margins, values * doubted * (self.outlook.doubt if self.outlook else 0.0))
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
