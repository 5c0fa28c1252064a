"""Trying history: boosted trees that correct a state's value, kept if they help on later episodes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from valuefn.batch.trees import Trees, boost, label_levels
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.predictor import Ensemble, Predictor
from valuefn.core.seeds import generator
from valuefn.core.validation import compare, in_threads
from valuefn.fitting.task import FitTask
from valuefn.logs.timeline import Moments
from valuefn.survival.hazards import AtRisk
from valuefn.survival.history import HistoryInputs
from valuefn.survival.outcomes import completed, draw_moments, within_horizon
from valuefn.survival.outlook import Outlook

_LEAST_EPISODES = 200
_LEAST_MOMENTS, _MOST_MOMENTS = 4_000, 24_000
_MEMBERS = 3
_TESTED = 0.3
"""The share of the episodes, the latest if there are dates, on which history must show its worth."""
_BETTER, _CLEAR = 0.98, 2.0
"""It must bring the RMSE down to this share, or raise the hazards' likelihood by so many standard errors."""

Scores = dict[str, Any]


def inform(
    task: FitTask, outlook: Outlook, function: Predictor, seed: int
) -> tuple[Outlook, dict[str, Scores]]:
    """The outlook with the corrections that help, and their errors under the summary's keys."""
    log, line, payoff, rng = task.log, task.log.timeline, task.payoff, generator(seed, "history")
    timed = payoff.earned == "time"
    if (
        not line
        or log.entered is not None
        or log.count < _LEAST_EPISODES
        or (timed and payoff.row_discount < 1)
    ):
        return outlook, {}
    states, watch, firsts = log.data.states, log.watch, line.at_rows(line.starts[:-1])
    history = HistoryInputs.of(
        states, line, payoff.horizon or float(np.mean(watch.until - firsts.times)) or 1.0
    )
    outlook, last, found = replace(outlook, history=history), line.between(line.last, watch.until), {}
    ranks = np.argsort(
        np.argsort(firsts.times + 1e-9 * rng.random(log.count) if log.dated else rng.random(log.count))
    )

    def plain(now: Moments, between: bool) -> Floats:
        values = function.values(states[now.rows])[:, 0].clip(*task.bounds)
        return (
            outlook.corrected(states[now.rows], values, now.idle(), (states, now), task.bounds)[0]
            if between
            else values
        )

    def sample(now: Moments, between: bool) -> _Sample:
        inputs, values = history.inputs(states, now), plain(now, between)
        labelled = np.flatnonzero([each.labels is not None for each in inputs.variables])
        clocks = [each.name.startswith(("@idle", "@elapsed", "@since:")) for each in inputs.variables]
        if outlook.attrition:
            targets = within_horizon(now, watch, payoff, outlook.attrition)
        else:
            completions = plain(last, between=True)
            if line.rewards is not None and not (outlook.waits or line.on_arrival):
                completions = completions - line.rewards[line.last]  # which the row's value already holds
            targets = completed(now, watch, payoff, completions)
        x = np.column_stack([inputs[:], values])
        return _Sample(x, labelled, np.array([*clocks, False]), targets, ranks[now.episodes], log.count)

    places = np.flatnonzero(np.isin(line.rows, log.data.state))
    if len(places) > 1.2 * log.count:
        now = line.at_rows(np.sort(rng.permutation(places)[:_MOST_MOMENTS]))
        trees, scores = sample(now, between=False).residuals()
        outlook, found = replace(outlook, at_rows=trees), {"held_out": scores} if trees else {}
    if watch.moment is not None and log.unfinished:
        now = draw_moments(firsts, watch.until, min(_MOST_MOMENTS, max(_LEAST_MOMENTS, 3 * log.count)), rng)
        own, left = sample(now, between=True), watch.until[now.episodes] - now.times
        ended, clear = watch.finished[now.episodes], 0.0 if outlook.informed else _CLEAR
        censored = timed and not payoff.per and min(ended.sum(), watch.finished.sum()) >= _LEAST_EPISODES / 2
        trees, scores = own.hazards(left, ended, payoff.limit, clear) if censored else own.residuals()
        outlook, found = replace(outlook, between=trees), found | {"open_backtest": scores}
    return outlook, found


@dataclass(frozen=True)
class _Sample:
    inputs: Floats
    """The last is the value to correct."""
    labelled: Ints
    clocks: Bools
    targets: Floats
    ranks: Ints
    """The place of each row's episode among all."""
    episodes: int

    @property
    def tested(self) -> Bools:
        return self.ranks >= (1 - _TESTED) * self.episodes

    def scores(self, change: Floats | float) -> Scores:
        tested = self.tested if self.tested.any() else ~self.tested
        earlier = self.targets[~tested] if not tested.all() else self.targets
        return compare(
            self.inputs[tested, -1] + change, self.targets[tested], earlier.mean(), float(np.median(earlier))
        )

    def is_enough(self) -> bool:
        return (
            min(len(np.unique(self.ranks[own])) for own in (self.tested, ~self.tested))
            >= _LEAST_EPISODES / 10
        )

    def residuals(self) -> tuple[Predictor | None, Scores]:
        """Trees fitted to what the value misses, scaled down by as much as the tested episodes ask."""
        residuals, tested = self.targets - self.inputs[:, -1], self.tested
        if not self.is_enough() or residuals.std() <= 1e-6 * np.abs(self.targets).mean():
            return None, self.scores(0.0)

        def fit(used: Bools, held: Bools) -> Trees:
            levels = label_levels(
                self.inputs[used & ~held], self.labelled, self.targets[used & ~held], self.ranks[used & ~held]
            )
            return boost(
                self.inputs[used], self.labelled, levels, residuals[used], self.ranks[used], held[used]
            )

        change = fit(~tested, self.ranks % 4 == 0).values(self.inputs[tested])[:, 0]
        share = float(np.clip(change @ residuals[tested] / (change @ change or 1.0), 0, 1))
        if np.linalg.norm(residuals[tested] - share * change) >= _BETTER * np.linalg.norm(residuals[tested]):
            return None, self.scores(0.0)
        members = in_threads(lambda k: fit(self.ranks >= 0, self.ranks % _MEMBERS == k), range(_MEMBERS))
        return Ensemble([member.scaled(share) for member in members]), self.scores(share * change)

    def hazards(
        self, left: Floats, ended: Bools, limit: float, clear: float
    ) -> tuple[Predictor | None, Scores]:
        """Boosted hazards, if held-out episodes favour them over those of the value and idle time alone.

        They must do so by `clear` standard errors.
        """
        if not self.is_enough():
            return None, self.scores(0.0)
        risk = AtRisk.of(self.inputs, self.labelled, self.clocks, left, ended, self.ranks)
        tested, held = self.tested, self.ranks % 4 == 0
        plainest = np.isin(np.arange(len(self.clocks)), [int(self.clocks.argmax()), len(self.clocks) - 1])
        rich, poor = in_threads(lambda own: risk.fit(~tested, held, limit, own), (plainest | True, plainest))
        gains = risk.losses(poor, tested | held, plainest) - risk.losses(rich, tested | held)
        if gains.sum() <= clear * np.linalg.norm(gains):
            return None, self.scores(0.0)
        members = in_threads(
            lambda k: risk.fit(self.ranks >= 0, self.ranks % _MEMBERS == k, limit), range(_MEMBERS)
        )
        return Ensemble(members), self.scores(rich.values(self.inputs[tested])[:, 0])
