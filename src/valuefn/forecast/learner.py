"""Fitting a forecast's members to the episodes of a log."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.seeds import generator
from valuefn.core.validation import FOLDS, in_threads
from valuefn.forecast.amounts import Amounts
from valuefn.forecast.booster import Booster, Loss
from valuefn.forecast.design import Design, situations
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.landmarks import Landmarks, Till, drawn
from valuefn.forecast.life_table import Ageing, LifeTable, Lives, knots_of, mean_marks, tally
from valuefn.forecast.member import FLOWS, HAZARD, MARK, Baseline, Member
from valuefn.forecast.model import Forecast
from valuefn.forecast.pace import Pace
from valuefn.forecast.purchases import Pasts, Purchases
from valuefn.forecast.trend import Trend
from valuefn.logs.timeline import Moments
from valuefn.survival.history import HistoryInputs
from valuefn.survival.payoff import Payoff
from valuefn.survival.strata import Nested, Strata

_LANDMARKS, _SAMPLE = 24_000, 8000
"""The most landmarks that trees learn from, and the most customers and purchases that their baseline does."""
_SPANS, _ATOMS, _STRATUM = 14, 64, 3
_LEAST_EPISODES = 40
"""With fewer there are no trees."""
_PRIOR_PURCHASES = 50.0
"""A recent change in amounts is shrunk toward none as if by this many purchases."""
_UNKNOWN = 0.1
"""The share of landmarks whose history is hidden, so that the trees can do without it."""
_MISSING = 7.0
"""An export has a window if this many endings were due before its first. By chance that is 1 in 1,000."""


@dataclass(frozen=True)
class Candidate:
    """One way to make a forecast."""

    simple: bool = False
    """Each state's Kaplan–Meier curve and each customer's past average, with no trees."""
    half_life: float | None = None
    """The time in which the weight of what was seen halves, in the log's unit."""


class Learner:
    """Arrays have one entry a row of the timeline, unless they say otherwise."""

    def __init__(self, episodes: Episodes, payoff: Payoff, seed: int, trending: bool = False) -> None:
        """If `trending`, the clock follows any trend in the pace of purchases."""
        self.episodes, self.payoff, self.seed = episodes, payoff, seed
        self.line = line = episodes.line
        self.folds = episodes.folds
        self.ends = bool(episodes.watch.finished.any())
        rewards = (
            np.zeros(len(line.rows)) if payoff.earned == "time" or line.rewards is None else line.rewards
        )
        self.marks = np.where(episodes.marked, rewards[line.last], 0.0)
        """What each episode's ending brought."""
        self.flows = rewards.copy()
        self.flows[line.last[episodes.marked]] = 0.0
        self.till = Till.of(line) if self.flows.any() else None
        self.pace = self._pace(trending)

    def forecast(self, candidate: Candidate) -> Forecast:
        """One member for each fold left out, or a single one if the episodes are too few."""
        folds = range(FOLDS) if self.divisible else [FOLDS]
        self.prepare()
        members = in_threads(lambda fold: self.members(fold, [candidate])[0], folds)
        return Forecast(self.design, members)

    def trials(self, candidates: list[Candidate]) -> dict[Candidate, Forecast]:
        """A quicker forecast for each candidate, of one member."""
        members = zip(candidates, self.members(0, candidates), strict=True)
        return {candidate: Forecast(self.design, [member]) for candidate, member in members}

    @property
    def divisible(self) -> bool:
        endings = np.count_nonzero(self.episodes.watch.finished)
        return len(self.episodes) >= 2 * FOLDS and not 0 < endings < 2 * FOLDS

    def prepare(self) -> None:
        """Compute what the members share, before threads ask for it."""
        _ = self._sample, self._purchases if self.till else None

    def members(self, fold: int, candidates: list[Candidate]) -> list[Member]:
        """Each candidate's member that leaves out this fold. They share their trees."""
        used = self.folds != fold
        base = self._baseline(used)
        trees = fold < FOLDS and len(self.episodes) >= _LEAST_EPISODES
        boosted = trees and not all(each.simple for each in candidates)
        full = replace(base, ageing=self._ageing(base, used)) if boosted else base
        full = replace(full, boosters=self._boosters(full, fold)) if boosted else full
        found = []
        for candidate in candidates:
            member = self._simplified(base) if candidate.simple else full
            found.append(self._recent(member, used, candidate.half_life) if candidate.half_life else member)
        return found

    @cached_property
    def design(self) -> Design:
        episodes, lives, line = self.episodes, self._lives, self.line
        longest = self._longest
        grid = spans = lags = (
            _purchase_lags(self.payoff, longest) if self.till or not self.ends else np.empty(0)
        )
        if self.ends:
            ahead = np.concatenate([self._lags(each)[0] for each in self._moments])
            ahead = ahead[np.isfinite(ahead)]
            grid = np.union1d(knots_of(ahead, longest, quantiles=80), lags)
            levels = (1 - np.cos(np.linspace(0, np.pi, _SPANS + 1)[1:-1])) / 2
            inner = np.searchsorted(grid, np.quantile(ahead if len(ahead) else grid, levels))
            spans = np.union1d(grid[[0, -1]], grid[inner.clip(max=len(grid) - 1)])
        mark_strata, marks = self._mark_strata(np.isfinite(lives.ending))
        scale = self.payoff.horizon or float(np.mean(episodes.watch.until - line.began)) or 1.0
        return Design(
            payoff=self.payoff,
            pace=self.pace,
            grain=episodes.grain,
            history=None if episodes.late else HistoryInputs.of(episodes.states, line, scale),
            strata=self._strata,
            mark_strata=mark_strata,
            marks=marks,
            till=self.till,
            grid=grid,
            spans=spans,
            lags=lags,
        )

    @cached_property
    def window(self) -> float:
        """The time before which the log lacks the episodes that ended, or minus infinity.

        The sign is a long early stretch with no endings, in which the later hazards would have given many.
        """
        episodes = self.episodes
        if episodes.watch.moment is None or not self.ends:
            return -np.inf
        first = float(episodes.watch.until[episodes.watch.finished].min())
        rows = self.line.starts[:-1][~episodes.final[self.line.starts[:-1]]]
        lives = self._lives_of(rows, first)
        knots = knots_of(
            lives.ending[np.isfinite(lives.ending)], float(lives.age.max(initial=0)), quantiles=16
        )
        endings, at_risk = (each[0] for each in tally(lives, knots, 1))
        hazards = np.append(0.0, np.cumsum(endings / (at_risk + 2)))
        due = -np.expm1(-np.interp(lives.entry, knots, hazards))
        return first if due.sum() > _MISSING else -np.inf

    def _pace(self, trending: bool) -> Pace:
        """By the purchases after the first, if there are any, and otherwise by the endings."""
        episodes, line, finished = self.episodes, self.line, self.episodes.watch.finished
        lives = np.minimum(episodes.endings, episodes.limits) - line.began
        ages = due = np.array([0.0, lives.max()])
        events = episodes.watch.until[finished]
        if self.till:
            rows = np.flatnonzero(self.till.begins(line))
            events = line.times[np.setdiff1d(rows, line.starts)]
        else:  # Nelson and Aalen's hazard, so that a wave of arrivals is not taken for a season
            order = np.argsort(lives)
            ages, due = lives[order], np.cumsum(finished[order] / np.arange(len(order), 0, -1))
            kept = np.linspace(0, len(ages) - 1, 200).astype(int)
            ages, due = np.append(0.0, ages[kept]), np.append(0.0, due[kept])

        def exposure(times: Floats) -> Floats:
            return np.array(
                [np.interp((time - line.began).clip(0, lives), ages, due).sum() for time in times]
            )

        pace = Pace.of(events, exposure, episodes.now, line.seconds, hourly=not episodes.grain)
        if episodes.watch.moment is None or not (trending and self.till):
            return pace
        times = pace.forward(np.append(line.times[rows] + episodes.grain / 2, episodes.now))
        return replace(pace, trend=Trend.of(times[:-1], line.episode[rows], times[-1]))

    # Endings

    @cached_property
    def _rows(self) -> Ints:
        """The rows that an ending can follow."""
        return np.flatnonzero(~self.episodes.final | self.episodes.final.all())

    @cached_property
    def _states(self) -> Floats:
        return self.episodes.states[self.line.rows[self._rows]]

    @cached_property
    def _strata(self) -> Nested:
        lives = self._lives_of(self._rows, self.window)
        left = np.minimum(lives.ending, lives.limit) * self.ends
        return self._stratified(self._states, left, np.isfinite(lives.ending).astype(float))

    def _stratified(self, states: Floats, ranked: Floats, averaged: Floats) -> Nested:
        """The strata that best explain the ranks of one number and the mean of another."""
        some = slice(None, None, 1 + len(states) // _LANDMARKS)
        size = round(_STRATUM * len(self._rows) / len(self.episodes)) or 1  # an episode's rows are much alike
        strata = Strata.of(self.episodes.states.variables, states[some], ranked[some], averaged[some], size)
        return Nested.of(strata, states[some])

    @cached_property
    def _lives(self) -> Lives:
        return self._lives_of(self._rows, self.window)._replace(strata=self._strata(self._states))

    @cached_property
    def _longest(self) -> float:
        return float(np.minimum(self._lives.ending, self._lives.limit).max()) or 1.0

    @cached_property
    def _knots(self) -> Floats:
        return knots_of(self._lives.ending[np.isfinite(self._lives.ending)], self._longest)

    def _lives_of(self, rows: Ints, window: float) -> Lives:
        episodes, times, own = self.episodes, self.line.times[rows], self.line.episode[rows]
        origins = 0 * times if episodes.late else times
        entry, ending, limit, age = (
            self.pace.lags(origins, moments - origins).clip(min=0)
            for moments in (times.clip(min=window), episodes.endings[own], episodes.limits[own], episodes.now)
        )
        return Lives(entry, ending, limit, age, np.zeros(len(rows), np.int64))

    def _mark_strata(self, ended: Bools) -> tuple[Nested | None, Floats]:
        if not self.marks.any() or not ended.any():
            return None, np.zeros((1, 1))
        states, marks = self._states[ended], self.marks[self.line.episode[self._rows[ended]]]
        strata, levels = self._stratified(states, marks, marks), (np.arange(_ATOMS) + 0.5) / _ATOMS
        own, atoms = strata(states), []
        for stratum, parent in enumerate(strata.parents):
            groups = marks[own == stratum], marks[strata.parents[own] == parent], marks
            group = next((each for each in groups if len(each) >= _STRATUM), marks)
            atoms.append(np.quantile(group, levels, method="inverted_cdf"))
        return strata, np.array(atoms)

    def _table(self, used: Bools, half_life: float = np.inf) -> LifeTable:
        own = self.line.episode[self._rows]
        lives = self._lives.take(np.flatnonzero(used[own]))
        endings = np.count_nonzero(used & self.episodes.watch.finished)
        rows_an_ending = max(1.0, np.isfinite(lives.ending).sum() / max(endings, 1))
        return LifeTable.of(lives, self._knots, self._strata.parents, rows_an_ending, half_life)

    def _mean_marks(self, used: Bools) -> Floats | None:
        strata, own = self.design.mark_strata, self.line.episode[self._rows]
        if not strata:
            return None
        rows = np.flatnonzero(used[own] & np.isfinite(self._lives.ending))
        lives = self._lives.take(rows)._replace(strata=strata(self._states[rows]))
        return mean_marks(lives, self._shares(own[rows]), self._knots, strata.parents)

    def _shares(self, episodes: Ints) -> Floats:
        """The marks of these episodes, as shares of the marks' range."""
        low, size = self.design.mark_range
        return (self.marks[episodes] - low) / size

    # Purchases

    @cached_property
    def _net(self) -> Floats:
        """The rewards before the endings, without those that cancel each other."""
        assert self.till
        return np.where(self.till.cancelled(self.line), 0.0, self.flows)

    @cached_property
    def _purchases(self) -> tuple[Ints, Pasts, Ints, Floats, dict[int, Floats]]:
        """Some customers and their pasts. Then some purchases, the spending before each, and amounts."""
        assert self.till
        episodes, line, rng = self.episodes, self.line, generator(self.seed, "purchases")
        customers = rng.permutation(len(episodes))[:_SAMPLE]
        last = np.maximum(line.last - episodes.final[line.last], line.starts[:-1])[customers]
        until = np.minimum(episodes.endings, episodes.limits)[customers]
        pasts = Pasts(*self.till.spending(line.between(last, until), self.pace, episodes.grain).T[:4])
        begins = self.till.begins(line)
        kept = np.bincount(np.cumsum(begins) - 1, (self._net == self.flows) & ~episodes.final) > 0
        some = rng.permutation(np.flatnonzero(kept | ~kept.any()))[: 2 * _SAMPLE]
        rows = np.flatnonzero(begins)[some]
        before = self.till.spending(Moments(line, rows, line.times[rows], False), self.pace, episodes.grain)
        sizes = {sign: (sign * self._net).clip(min=0) for sign in FLOWS}
        amounts = {sign: np.bincount(np.cumsum(begins) - 1, x)[some] for sign, x in sizes.items() if x.any()}
        return customers, pasts, rows, before, amounts

    def _baseline(self, used: Bools) -> Member:
        member = Member(self._table(used), self._mean_marks(used)) if self.ends else Member()
        if not self.till:
            return member
        customers, pasts, rows, before, amounts = self._purchases
        buyers = self.line.episode[rows]
        own = used[buyers] | ~used[buyers].any()
        sizes = {
            sign: Amounts.of(before[own, 5 if sign > 0 else 6], before[own, 4], each[own])
            for sign, each in amounts.items()
        }
        return replace(
            member, purchases=Purchases.of(pasts.take(np.flatnonzero(used[customers]))), amounts=sizes
        )

    def _simplified(self, member: Member) -> Member:
        if not self.till:
            return member
        _, pasts, _, _, amounts = self._purchases
        sizes = {sign: Amounts.own_average(each) for sign, each in amounts.items()}
        return replace(member, purchases=Purchases.own_average(pasts), amounts=sizes)

    def _recent(self, member: Member, used: Bools, half_life: float) -> Member:
        """With the baseline moved toward what was seen lately. The trees' factors stay."""
        member = replace(member, table=self._table(used, half_life)) if member.table else member
        if not member.purchases:
            return member
        _, _, rows, before, amounts = self._purchases
        weights = 0.5 ** ((self.episodes.now - self.line.times[rows]) / half_life)
        weights *= used[self.line.episode[rows]] & (before[:, 4] > 0)
        levels = {}
        for sign, own in member.amounts.items():
            ratios = own.ratios(before[:, 5 if sign > 0 else 6], before[:, 4], amounts[sign])
            levels[sign] = own.scaled(
                (weights @ ratios + _PRIOR_PURCHASES) / (weights.sum() + _PRIOR_PURCHASES)
            )
        trend = self.pace.trend
        return replace(member, amounts=levels, speed=trend.recent(half_life) if trend else 1.0)

    # Landmarks

    @cached_property
    def _moments(self) -> tuple[Moments, Moments]:
        count = min(_LANDMARKS, 3 * len(self.line.rows)) // (2 if self.till else 1)
        return drawn(self.episodes, self.window, count, generator(self.seed, "landmarks"))

    def _lags(self, now: Moments) -> tuple[Floats, Floats]:
        """From these moments to their episodes' endings, and to the limits of their watch."""
        ending, limit = (
            each[now.episodes] - now.times for each in (self.episodes.endings, self.episodes.limits)
        )
        return self.pace.lags(now.times, ending).clip(min=1e-12), self.pace.lags(now.times, limit)

    @cached_property
    def _sample(self) -> tuple[Landmarks, Ints]:
        """The landmarks that trees learn from, and their episodes."""
        episodes, rng, parts = self.episodes, generator(self.seed, "histories"), []
        for now in self._moments:
            idle = now.times if episodes.late else now.idle() if now is self._moments[1] else None
            whole = rng.random(len(now)) >= _UNKNOWN
            parts.append(self.design.landmarks(situations(episodes.states, now, idle, whole)))
        columns = (np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Landmarks))
        return Landmarks(*columns), np.concatenate([each.episodes for each in self._moments])

    @cached_property
    def _followed(self) -> tuple[Floats, Floats]:
        """The sample's `_lags`, as columns."""
        ending, limit = np.hstack([self._lags(each) for each in self._moments])
        return ending[:, None], limit[:, None]

    @cached_property
    def _watched(self) -> Floats:
        """The share of its own row and of each span of purchases for which a landmark was watched."""
        shares = _shares_before(self.design.lags, np.minimum(*self._followed))
        return np.column_stack([np.ones(len(shares)), shares])

    @cached_property
    def _spent(self) -> dict[int, Floats]:
        """By sign, the size of the reward that came in each of those."""
        (at, episodes), line = self._sample, self.line
        places = np.concatenate([each.places for each in self._moments])
        edges = at.times[:, None] + self.pace.spans(at.times[:, None], self.design.lags[1:])
        reached = line.latest(episodes[:, None], edges - self.episodes.grain / 2)
        reached = np.column_stack([places - at.unpaid, places, np.maximum(reached, places[:, None])])
        sums = {sign: np.append(0.0, np.cumsum((sign * self._net).clip(min=0))) for sign in FLOWS}
        return {sign: np.diff(each[reached + 1], axis=1) for sign, each in sums.items()}

    def _ageing(self, base: Member, used: Bools) -> Ageing | None:
        (at, episodes), (ending, limit), grid = self._sample, self._followed, self.design.grid
        rows = np.flatnonzero(used[episodes] & ~np.isnan(at.ages))[:: 1 + len(at) // _SAMPLE]
        ended = np.isfinite(ending[rows, 0])
        if not base.table or not ended.any():
            return None
        at_risk = _shares_before(grid, limit[rows]) * (grid[:-1] < ending[rows])
        repeats = ended.sum() / len(np.unique(episodes[rows][ended]))
        return Ageing.of(
            at.ages[rows], grid, base.hazards(at.take(rows), grid) * at_risk, ending[rows, 0], repeats
        )

    def _boosters(self, base: Member, fold: int) -> dict[str, Booster]:
        design, (at, episodes), (ending, limit) = self.design, self._sample, self._followed
        tasks: dict[str, tuple[Loss, Array, Baseline]] = {}
        if base.table:
            entered = design.spans[:-1] < np.minimum(ending, limit)
            ended = entered & (ending <= design.spans[1:])
            hazards = base.hazards(at, design.grid) * _shares_before(design.grid, limit)
            hazards = np.add.reduceat(hazards, np.searchsorted(design.grid, design.spans[:-1]), axis=1)
            inputs = base.hazard_inputs(design, at)
            tasks[HAZARD] = Loss.HAZARD, 1.0 * ended, Baseline(hazards.clip(1e-7, 20) * entered, inputs)
            if base.marks is not None:
                odds, inputs = base.mark_odds(at, ending)
                shares = self._shares(episodes)[:, None].clip(0, 1)
                tasks[MARK] = Loss.ODDS, shares * ended, Baseline(odds * ended, inputs)
        for sign, (means, inputs) in base.flows(design, at).items():
            sizes = means[:, 1:].sum(axis=1, keepdims=True)
            unit = (float(means.mean()) or 1.0) / np.sqrt(1 + sizes / (sizes.mean() or 1.0))
            means = (means / unit).clip(min=1e-7) * self._watched
            means[:, 0] *= at.unpaid
            tasks[FLOWS[sign]] = Loss.AMOUNT, self._spent[sign] / unit, Baseline(means, inputs)
        held, found = self.folds[episodes] == fold, {}
        for name, (loss, outcomes, (means, inputs)) in tasks.items():
            if 0 < held.sum() < len(held):
                variables = design.variables(self.episodes.states.variables, inputs.shape[1])
                rng = generator(self.seed, name, fold)
                found[name] = Booster.fit(variables, inputs, outcomes, means, loss, episodes, held, rng)
        return found


def _shares_before(lags: Floats, limits: Floats) -> Floats:
    """The share of each span between the lags that lies before each of a column of limits."""
    return ((limits - lags[:-1]) / np.diff(lags)).clip(0, 1)


def _purchase_lags(payoff: Payoff, longest: float) -> Floats:
    """Lags that grow by half, through the horizon and as far beyond it as a busy season could reach."""
    faded = payoff.per * np.log(0.01) / np.log(payoff.gamma) if payoff.per else np.inf
    horizon = min(payoff.horizon or np.inf, faded, 1000 * longest)
    steps = int(np.ceil(np.log(24 * max(1.0, horizon / longest)) / np.log(1.5)))
    return np.append(0.0, horizon * np.append(1.5 ** np.arange(-steps, 2), [3, 8]))
