"""What a log shows of when and how its episodes end: the data of the life table and of the marks."""

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.forecast.episodes import Episodes
from valuefn.forecast.life_table import LifeTable, Lives, knots_of, mean_marks, tally
from valuefn.forecast.pace import Pace
from valuefn.survival.strata import Nested, Strata

_STRATUM, _STRATIFIED = 3, 24_000
"""A stratum needs as many rows as this many episodes have. The strata are found from this many rows."""
_ATOMS = 64
_MISSING = 7.0
"""An export has a window if this many endings were due before its first. By chance that is 1 in 1,000."""


class Endings:
    """Arrays have an entry for each row that an ending can follow."""

    def __init__(self, episodes: Episodes, pace: Pace, marks: Floats) -> None:
        """`marks` is what each episode's ending brought."""
        self._episodes, self._pace, line = episodes, pace, episodes.line
        self.exist = bool(episodes.watch.finished.any())
        self.window = self._window()
        """The time before which the log lacks the episodes that ended, or minus infinity."""
        rows = np.flatnonzero(~episodes.final | episodes.final.all())
        self._owners, self._states = line.episode[rows], episodes.states[line.rows[rows]]
        lives = self._lives_of(rows, self.window)
        watched, self._ended = np.minimum(lives.ending, lives.limit), np.isfinite(lives.ending)
        self.longest = float(watched.max()) or 1.0
        self.strata = self._stratified(self._states, watched * self.exist, self._ended.astype(float))
        self._lives = lives._replace(strata=self.strata(self._states))
        self._knots = knots_of(lives.ending[self._ended], self.longest)

        own = marks[self._owners[self._ended]]
        self.mark_strata = self._stratified(self._states[self._ended], own, own) if own.any() else None
        self.mark_range = np.array([own.min(), np.ptp(own) or 1.0] if own.any() else [0.0, 1.0])
        self.atoms = self._atoms(own)
        self.shares = ((marks - self.mark_range[0]) / self.mark_range[1]).clip(0, 1)
        """Each episode's mark, as a share of the marks' range."""

    def table(self, used: Bools, half_life: float = np.inf) -> LifeTable | None:
        """The life table of the episodes that are `used`."""
        if not self.exist:
            return None
        rows = np.flatnonzero(used[self._owners])
        endings = np.count_nonzero(used & self._episodes.watch.finished)
        rows_an_ending = max(1.0, self._ended[rows].sum() / (endings or 1))
        table = LifeTable.of(
            self._lives.take(rows), self._knots, self.strata.parents, rows_an_ending, half_life
        )
        return table if table.cures or np.isfinite(self.window) else table.with_means(self._chained(used))

    def mean_marks(self, used: Bools) -> Floats | None:
        """The mean `shares` of the episodes that are `used`, by stratum and cell of the table."""
        if not self.mark_strata:
            return None
        own = used[self._owners] & self._ended
        rows = np.flatnonzero(own if own.any() else self._ended)
        lives = self._lives.take(rows)._replace(strata=self.mark_strata(self._states[rows]))
        return mean_marks(lives, self.shares[self._owners[rows]], self._knots, self.mark_strata.parents)

    def _window(self) -> float:
        """The sign is a long early stretch with no endings, in which later episodes would have had many."""
        episodes = self._episodes
        if episodes.watch.moment is None or not self.exist:
            return -np.inf
        first, openings = (
            float(episodes.watch.until[episodes.watch.finished].min()),
            episodes.line.starts[:-1],
        )
        lives = self._lives_of(openings[~episodes.final[openings]], first)
        later = lives.take(np.flatnonzero(lives.entry == 0))
        ended = later.ending[np.isfinite(later.ending)]
        if episodes.late or not len(ended):
            return -np.inf
        knots = knots_of(ended, float(later.age.max()), quantiles=16)
        (endings,), (at_risk,) = tally(later, knots, 1)
        hazards = np.append(0.0, np.cumsum(endings / (at_risk + 2)))
        due = -np.expm1(-np.interp(lives.entry, knots, hazards))
        return first if due.sum() > _MISSING else -np.inf

    def _chained(self, used: Bools) -> Floats:
        """Each stratum's mean time left in a Markov renewal process. NaN unless it mostly leads to another.

        The stages of a case may each be seen often in a log that is too short to show them all in turn.
        """
        count, own, lives = len(self.strata.parents), used[self._owners], self._lives
        moves = np.append(np.diff(self._owners) == 0, False)
        waits = np.where(moves, lives.age - np.roll(lives.age, -1), np.minimum(lives.ending, lives.limit))
        onward, left = own & moves, np.bincount(lives.strata[own], (moves | self._ended)[own], count)
        cells = lives.strata[onward] * count + np.roll(lives.strata, -1)[onward]
        chances = np.bincount(cells, minlength=count**2).reshape(count, count) / (left[:, None] + 1e-3)
        means = np.bincount(lives.strata[own], waits[own], count) / left.clip(min=1)
        return np.where(chances.sum(axis=1) > 0.5, np.linalg.solve(np.eye(count) - chances, means), np.nan)

    def _lives_of(self, rows: Ints, window: float) -> Lives:
        episodes, times, own = (
            self._episodes,
            self._episodes.line.times[rows],
            self._episodes.line.episode[rows],
        )
        origins = 0 * times if episodes.late else times

        def lags(moments: Floats | float) -> Floats:
            return self._pace.lags(origins, moments - origins).clip(min=0)

        return Lives(
            entry=lags(times.clip(min=window)),
            ending=lags(episodes.endings[own]),
            limit=lags(episodes.limits[own]),
            age=lags(episodes.now),
            strata=np.zeros(len(rows), np.int64),
        )

    def _stratified(self, states: Floats, ranked: Floats, averaged: Floats) -> Nested:
        """The strata that best explain the ranks of one number and the mean of another."""
        some = slice(None, None, 1 + len(states) // _STRATIFIED)
        size = round(_STRATUM * len(self._owners) / len(self._episodes)) or 1
        strata = Strata.of(self._episodes.states.variables, states[some], ranked[some], averaged[some], size)
        return Nested.of(strata, states[some])

    def _atoms(self, marks: Floats) -> Floats:
        """Equally likely marks for each stratum. One with too few takes those of its class, or all."""
        if not (strata := self.mark_strata):
            return np.zeros((1, 1))
        own, levels, atoms = strata(self._states[self._ended]), (np.arange(_ATOMS) + 0.5) / _ATOMS, []
        for stratum, parent in enumerate(strata.parents):
            groups = marks[own == stratum], marks[strata.parents[own] == parent]
            group = next((each for each in groups if len(each) >= _STRATUM), marks)
            atoms.append(np.quantile(group, levels, method="inverted_cdf"))
        return np.array(atoms)
