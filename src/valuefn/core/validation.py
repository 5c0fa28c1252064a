"""Cross-validation over whole episodes, some of which are censored.

A censored episode has no observed return, and scoring only the finished ones would favour models that
think everything ends soon. So each return is completed with the held-out values of one reference model.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.predictor import Predictor
from valuefn.core.returns import Bounds
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions

T = TypeVar("T")
FOLDS = 5
LEAST_EPISODES = 3
"""With fewer, nothing can be held out."""
_LEAST_FORWARD, _FIRST_FORWARD = 100, 2
"""A backtest takes so many episodes, and begins at this fold."""
_SCORED_STEPS = 100_000
_CALIBRATION_BINS, _PERIODS = 10, 8
_MOST_THREADS = 4
_SUREST = 1e-4
"""In a log loss, no probability counts as nearer than this to 0 or 1."""
_SHARES = np.linspace(0, 1, 21)
_BETTER, _CLEAR = 0.985, 1.7
"""A gain is clear if it brings the loss down to this share, and by so many standard errors."""


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(function, items))


@dataclass(frozen=True)
class Folds:
    """Episodes in a random order. The one in place p is in fold p mod 5."""

    data: Transitions
    order: Ints
    forward: bool = False
    """Whether the folds follow each other in time, so that each is valued by the earlier ones: a backtest."""
    began: Floats | None = None
    """In that case, when each episode did."""

    @classmethod
    def in_time(cls, data: Transitions, began: Floats | None, seed: int) -> Self:
        """Forward folds by when each episode began, if that is known and they are enough."""
        folds = cls.of(data, seed)
        if (
            began is None
            or len(began) != data.episodes
            or len(np.unique(began)) < FOLDS
            or len(began) < _LEAST_FORWARD
        ):
            return folds
        order, ranked = np.empty_like(folds.order), np.argsort(began[folds.order], kind="stable")
        for fold, block in enumerate(np.array_split(ranked, FOLDS)):
            order[fold::FOLDS] = folds.order[np.sort(block)]
        return cls(data, order, True, began)

    @classmethod
    def of(cls, data: Transitions, seed: int) -> Self:
        return cls(data, generator(seed, "folds").permutation(data.episodes))

    def __len__(self) -> int:
        """0 if there are too few episodes to hold any out."""
        return min(FOLDS, self.data.episodes) if self.data.episodes >= LEAST_EPISODES else 0

    def sample(self, steps: int) -> "Folds":
        """The first episodes, with about so many steps. Each stays in its fold."""
        if len(self.data) <= steps:
            return self
        data = self.data.take_about(self.order, steps, least=FOLDS)
        began = None if self.began is None else self.began[self.order[: data.episodes]]
        return Folds(data, np.arange(data.episodes), self.forward, began)

    def without(self, fold: int) -> Transitions:
        return self.data.take(np.delete(self.order, np.s_[fold::FOLDS]))


class Scores(NamedTuple):
    """The errors of held-out values, under the summary's keys."""

    held_out: dict[str, Any]
    over_time: list[dict[str, float]]


@dataclass(frozen=True)
class ValidationSet:
    """The steps on which models are scored."""

    data: Transitions
    """The episodes that they are drawn from."""
    visits: Ints
    """Places on the data's path: those of the steps, and then those at which their runs end."""
    states: Floats
    folds: Ints
    """This and `states` have an entry for each of `visits`."""
    ends: Ints
    """For each step, where in `states` its run ends."""
    earned: Floats
    discounts: Floats
    bounds: Bounds
    when: Floats
    """For each step, when its episode began or, if the folds do not say, its place in that episode."""

    @classmethod
    def of(cls, folds: Folds) -> Self:
        folds = folds.sample(5 * _SCORED_STEPS)
        data, fold_of = folds.data, np.argsort(folds.order) % FOLDS
        steps = np.flatnonzero(np.repeat(fold_of >= _FIRST_FORWARD * folds.forward, data.lengths))
        if len(steps) > _SCORED_STEPS:
            steps = np.sort(np.random.default_rng(0).choice(steps, _SCORED_STEPS, replace=False))
        path, (earned, discounts) = data.path(), data.observed()
        last, ends = np.unique(data.run_ends()[steps], return_inverse=True)
        visits = np.concatenate([path.places[steps], path.places[last] + data.censored[last]])
        episodes = np.searchsorted(data.starts, np.concatenate([steps, last]), side="right") - 1
        own = data.states[path.rows[visits]], fold_of[episodes], len(steps) + ends
        when = (
            data.times[steps].astype(float) + 1
            if folds.began is None
            else folds.began[episodes[: len(steps)]]
        )
        return cls(data, visits, *own, earned[steps], discounts[steps], data.bounds, when)

    @property
    def episodes(self) -> Ints:
        """Each step's."""
        starts = self.data.path().places[self.data.starts[:-1]]
        return np.searchsorted(starts, self.visits[: len(self.ends)], side="right") - 1

    def cross_validate(
        self, learn: Callable[[int], Predictor], threads: bool = False
    ) -> tuple[Sequence[Predictor], Floats]:
        """What `learn` makes without each fold, and their held-out values of `states`, one row an output."""
        folds = np.unique(self.folds).tolist()
        members, held = in_threads(learn, folds) if threads else list(map(learn, folds)), []
        for fold, member in zip(folds, members, strict=True):
            rows = np.flatnonzero(self.folds == fold)
            whole = (
                along(member, self.data)[self.visits[rows]] if member.remembers else member(self.states[rows])
            )
            held.append(whole[:, 0])
        return members, np.concatenate(held)[np.argsort(np.argsort(self.folds, kind="stable"))].T

    def returns(self, values: Floats) -> Floats:
        """The steps' returns, completed with these values of `states`."""
        return self.earned + self.discounts * values[self.ends]

    def error(self, values: Floats, returns: Floats) -> float:
        """The root mean square, which is infinite for a model that could not be solved."""
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.nan_to_num(_rmse(values[: len(returns)], returns), nan=np.inf))

    def own_error(self, values: Floats) -> float:
        """The error against returns that the model itself completes. Wild values cannot hide from it."""
        with np.errstate(invalid="ignore"):
            return self.error(values, self.returns(values))

    def scores(self, values: Floats, returns: Floats) -> Scores:
        """The errors of held-out values, those of constants from the other folds, and calibration."""
        folds = self.folds[: len(returns)]
        mean, median = np.zeros(len(returns)), np.zeros(len(returns))
        for fold in np.unique(folds):
            others = returns[folds != fold] if (folds != fold).any() else returns
            mean[folds == fold], median[folds == fold] = others.mean(), np.median(others)
        values = values[: len(returns)].clip(*self.bounds)
        over_time = [
            {"at": float(np.median(self.when[own])), "rows": int(own.sum())}
            | {"rmse": _rmse(values[own], returns[own]), "baseline_rmse": _rmse(mean[own], returns[own])}
            for own in _groups(self.when, _PERIODS)
        ]
        return Scores(compare(values, returns, mean, median, self.episodes, self.bounds == (0, 1)), over_time)


def _rmse(values: Floats | float, returns: Floats) -> float:
    return float(np.sqrt(np.mean((values - returns) ** 2)))


def _groups(values: Floats, count: int) -> list[Bools]:
    """Up to so many, of about equal size, in order."""
    bins = np.searchsorted(np.unique(np.quantile(values, np.linspace(0, 1, count + 1)[1:-1])), values)
    return [bins == each for each in np.unique(bins)]


def along(function: Predictor, data: Transitions) -> Floats:
    """What a function gives for each visit on the data's path. Whole episodes are read at a time."""
    path = data.path()
    starts, first = path.places[data.starts[:-1]], path.spread(data.times == 0)
    edges = np.union1d(starts[starts.searchsorted(np.arange(0, starts[-1] + 1, 2**16))], len(path.rows))
    parts = map(slice, edges, edges[1:])
    return np.concatenate([function(data.states[path.rows[part]], first[part]) for part in parts])


def completed_returns(data: Transitions, function: Predictor | None) -> Floats:
    """Each step's return, with censored runs completed by this function's values."""
    values, censored = np.zeros(len(data)), data.censored
    if function and censored.any():
        values[censored] = function.values(data.states[data.next_state[censored]])[:, 0].clip(*data.bounds)
    return data.returns(values)


def losses(values: Floats | float, returns: Floats, chance: bool) -> Floats:
    """Each value's squared error or, for a chance, its log loss."""
    if not chance:
        return (values - returns) ** 2
    values, returns = np.clip(values, _SUREST, 1 - _SUREST), returns.clip(0, 1)
    return -returns * np.log(values) - (1 - returns) * np.log(1 - values)


def is_clear_gain(before: Floats, after: Floats, episodes: Ints, better: float = _BETTER) -> bool:
    """Whether these losses are lower than those before, by more than chance would give among the episodes."""
    gains = np.bincount(episodes, before - after) / (before.sum() or 1.0)
    noise = np.linalg.norm(gains - np.bincount(episodes) * gains.sum() / len(before))
    return bool(gains.sum() > max(1 - better, _CLEAR * noise))


def blend_share(values: Floats, others: Floats, returns: Floats, episodes: Ints, chance: bool) -> float:
    """The weight on the other values that gives the least loss, or 0 if they bring no clear gain."""
    tried = [losses(values + share * (others - values), returns, chance) for share in _SHARES]
    best = int(np.argmin([each.sum() for each in tried]))
    return round(float(_SHARES[best]), 2) if is_clear_gain(tried[0], tried[best], episodes) else 0.0


def compare(
    values: Floats,
    returns: Floats,
    mean: Floats | float,
    median: Floats | float,
    episodes: Ints | None = None,
    chance: bool = False,
) -> dict[str, Any]:
    """The errors of some values and of two constants, and the values' calibration."""
    found: dict[str, Any] = {}
    if episodes is not None:
        found["beats_constant"] = is_clear_gain(
            (mean - returns) ** 2, (values - returns) ** 2, episodes, 0.999
        )
    for name, each in {"": values, "baseline_": mean}.items() if chance else ():
        found[f"{name}log_loss"] = float(losses(each, returns, True).mean())
        found[f"{name}brier"] = float(np.mean((each - returns) ** 2 + returns * (1 - returns)))
    return found | {
        "rmse": _rmse(values, returns),
        "mae": float(np.mean(np.abs(values - returns))),
        "baseline_rmse": _rmse(mean, returns),
        "baseline_mae": float(np.mean(np.abs(median - returns))),
        "scored_rows": len(returns),
        "calibration": [
            {
                "predicted": float(values[own].mean()),
                "observed": float(returns[own].mean()),
                "rows": int(own.sum()),
            }
            for own in _groups(values, _CALIBRATION_BINS)
        ],
    }
