"""Fitting a forecast's members to the episodes of a log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.core.seeds import generator
from valuefn.core.validation import FOLDS, in_threads
from valuefn.forecast.booster import Booster
from valuefn.forecast.buying import Buying
from valuefn.forecast.design import Design
from valuefn.forecast.endings import Endings
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.life_table import knots_of
from valuefn.forecast.member import Member
from valuefn.forecast.model import Forecast
from valuefn.forecast.pace import Exposure, Pace
from valuefn.forecast.sample import Sample, Task
from valuefn.forecast.till import Till
from valuefn.forecast.trend import Trend
from valuefn.survival.history import HistoryInputs
from valuefn.survival.payoff import Payoff

_CELLS, _SPANS = 80, 14
"""The grid has this many quantiles of the time left, and the trees have a factor for this many spans."""
_LEAST_EPISODES = 40
"""With fewer there are no trees."""


@dataclass(frozen=True)
class Candidate:
    """One way to make a forecast."""

    simple: bool = False
    """Each state's Kaplan–Meier curve and each customer's past average, with no trees."""
    half_life: float | None = None
    """The time in which the weight of what was seen halves, in the log's unit."""


class Learner:
    def __init__(self, episodes: Episodes, payoff: Payoff, seed: int, trend: Trend | None = None) -> None:
        """The clock follows any `trend`, which `trend` of an earlier learner gives."""
        self.episodes, self._seed, line = episodes, seed, episodes.line
        flows = (
            np.zeros(len(line.rows))
            if payoff.earned == "time" or line.rewards is None
            else line.rewards.copy()
        )
        marks = flows[line.last] * episodes.marked
        flows[line.last] -= marks
        till = Till.of(line) if flows.any() else None
        pace = replace(_pace(episodes, till), trend=trend)
        self.endings = Endings(episodes, pace, marks)
        self._buying = Buying(episodes, till, pace, flows, generator(seed, "purchases")) if till else None
        self._sample = Sample(episodes, pace, self.endings.window, till, generator(seed, "landmarks"))
        self.design = self._designed(payoff, pace, till)
        self._landmarks = self._sample.landmarks(self.design)

    def trend(self) -> Trend | None:
        """Any change over the log in the pace of purchases."""
        episodes, line, till = self.episodes, self.episodes.line, self.design.till
        if not till or episodes.watch.moment is None:
            return None
        rows = np.flatnonzero(till.begins(line))
        times = self.design.pace.forward(np.append(line.times[rows] + episodes.grain / 2, episodes.now))
        return Trend.of(times[:-1], line.episode[rows], times[-1])

    def forecast(self, candidate: Candidate) -> Forecast:
        """One member for each fold left out, or a single one if the episodes are too few."""
        endings = np.count_nonzero(self.episodes.watch.finished)
        divisible = len(self.episodes) >= 2 * FOLDS and not 0 < endings < 2 * FOLDS
        alike = candidate.simple and not endings  # a customer's own average owes nothing to the others
        folds = range(FOLDS) if divisible and not alike else [FOLDS]
        return Forecast(self.design, in_threads(lambda fold: self._members(fold, [candidate])[0], folds))

    def trials(self, candidates: Sequence[Candidate]) -> dict[Candidate, Forecast]:
        """A quicker forecast for each candidate, of one member."""
        members = zip(candidates, self._members(0, candidates), strict=True)
        return {candidate: Forecast(self.design, [member]) for candidate, member in members}

    def _members(self, fold: int, candidates: Sequence[Candidate]) -> list[Member]:
        """Each candidate's member that leaves out this fold. They share their trees."""
        used, buying = self.episodes.folds != fold, self._buying
        simple = full = Member(self.endings.table(used), self.endings.mean_marks(used))
        if buying:
            purchases, amounts = buying.own_averages()
            simple = replace(simple, purchases=purchases, amounts=amounts)
        if not all(each.simple for each in candidates):
            full = (
                replace(full, purchases=buying.purchases(used), amounts=buying.amounts(used))
                if buying
                else full
            )
            full = (
                self._boosted(full, fold) if fold < FOLDS and len(self.episodes) >= _LEAST_EPISODES else full
            )
        return [simple if each.simple else self._recent(full, used, each.half_life) for each in candidates]

    def _boosted(self, base: Member, fold: int) -> Member:
        design, at, sample, tasks = self.design, self._landmarks, self._sample, list[Task]()
        held = self.episodes.folds[sample.owners] == fold
        if held.all() or not held.any():
            return base
        if base.table:
            base = replace(base, ageing=sample.ageing(design, at, base, self.episodes.folds != fold))
            tasks += sample.ending_tasks(design, at, base, self.endings.shares)
        if self._buying:
            tasks += sample.purchase_tasks(design, at, base, self._buying.sizes)
        boosters = {
            task.name: Booster.fit(
                variables=design.variables(self.episodes.states.variables, task.inputs.shape[1]),
                inputs=task.inputs,
                outcomes=task.outcomes,
                baseline=task.baseline,
                loss=task.loss,
                episodes=sample.owners,
                held=held,
                rng=generator(self._seed, task.name, fold),
            )
            for task in tasks
        }
        return replace(base, boosters=boosters)

    def _recent(self, member: Member, used: Bools, half_life: float | None) -> Member:
        """With the baseline moved toward what was seen lately. The trees' factors stay."""
        if not half_life:
            return member
        trend, table = self.design.pace.trend, self.endings.table(used, half_life)
        if not self._buying:
            return replace(member, table=table)
        speed = trend.recent(half_life) if trend else 1.0
        return replace(
            member, table=table, amounts=self._buying.recent(member.amounts, used, half_life, speed)
        )

    def _designed(self, payoff: Payoff, pace: Pace, till: Till | None) -> Design:
        episodes, endings = self.episodes, self.endings
        grid = spans = lags = (
            _purchase_lags(payoff, endings.longest) if till or not endings.exist else np.empty(0)
        )
        if till:
            grid = spans = lags = np.unique(till.rounded(lags))
        if endings.exist:
            ahead = self._sample.endings[np.isfinite(self._sample.endings)]
            grid = np.union1d(knots_of(ahead, endings.longest, _CELLS), lags)
            levels = (1 - np.cos(np.linspace(0, np.pi, _SPANS + 1)[1:-1])) / 2  # closer toward both ends
            inner = np.searchsorted(grid, np.quantile(ahead if len(ahead) else grid, levels))
            spans = np.union1d(grid[[0, -1]], grid[inner.clip(max=len(grid) - 1)])
        scale = payoff.horizon or float(np.mean(episodes.watch.until - episodes.line.began)) or 1.0
        return Design(
            payoff=payoff,
            pace=pace,
            grain=episodes.grain,
            accrues=episodes.line.rates is not None,
            history=None if episodes.late else HistoryInputs.of(episodes.states, episodes.line, scale),
            strata=endings.strata,
            mark_strata=endings.mark_strata,
            marks=endings.atoms,
            mark_range=endings.mark_range,
            till=till,
            grid=grid,
            spans=spans,
            lags=lags,
        )


def _pace(episodes: Episodes, till: Till | None) -> Pace:
    """By the purchases after the first, if there are any, and otherwise by the endings."""
    line, finished = episodes.line, episodes.watch.finished
    events = line.times[np.setdiff1d(np.flatnonzero(till.begins(line)), line.starts)] if till else None
    return Pace.of(
        events=episodes.watch.until[finished] if events is None else events,
        exposure=_exposure(episodes, by_age=not till),
        now=episodes.now,
        seconds=line.seconds,
        hourly=not episodes.grain,
    )


def _exposure(episodes: Episodes, by_age: bool) -> Exposure:
    """The time at risk or, `by_age`, Nelson and Aalen's hazard: a wave of arrivals is then no season."""
    began = episodes.line.began
    lives = np.minimum(episodes.endings, episodes.limits) - began
    order = np.argsort(lives)
    ages = lives[order]
    due = np.cumsum(episodes.watch.finished[order] / np.arange(len(order), 0, -1)) if by_age else ages
    kept = np.linspace(0, len(ages) - 1, 200).astype(int)
    ages, due = np.append(0.0, ages[kept]), np.append(0.0, due[kept])
    return lambda times: np.array([np.interp((t - began).clip(0, lives), ages, due).sum() for t in times])


def _purchase_lags(payoff: Payoff, longest: float) -> Floats:
    """Lags that grow by half, through the horizon and as far beyond it as a busy season could reach."""
    faded = payoff.per * np.log(0.01) / np.log(payoff.gamma) if payoff.per else np.inf
    horizon = min(payoff.horizon or np.inf, faded, 1000 * longest)
    steps = int(np.ceil(np.log(24 * max(1.0, horizon / longest)) / np.log(1.5)))
    return np.append(0.0, horizon * np.append(1.5 ** np.arange(-steps, 2), [3, 8]))
