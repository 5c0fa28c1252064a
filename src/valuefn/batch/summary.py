"""An account of a fit: how the log was understood, what was chosen, and how far to trust the values."""

from typing import Any

import numpy as np

from valuefn.batch.leaks import find_leaks, leak_notes
from valuefn.batch.learn import Learned
from valuefn.batch.model import LogModel
from valuefn.batch.splines import Splines
from valuefn.batch.table import StateTable
from valuefn.logs.episodes import Episodes
from valuefn.logs.read import Log
from valuefn.methods.base import Method

_LISTED_STATES = 1000
_NAMED_STATES = 5
_PROFILED_COLUMNS, _PROFILE_POINTS, _PROFILE_ROWS = 30, 12, 200
_FEW_EPISODES = 20


def understood(log: Log) -> dict[str, Any]:
    variables = log.episodes.variables
    return {
        "status": "finished",
        "rows": log.rows,
        "episodes": log.count,
        "unfinished": log.unfinished,
        "reward_left_out": log.reward_left_out,
        "columns": log.columns.to_json(),
        "categories": {each.name: len(each.labels) for each in variables if each.labels is not None},
    }


def summarise(log: Log, method: Method, learned: Learned) -> dict[str, Any]:
    model, solution, episodes = learned.model, learned.solution, log.episodes
    starts = episodes.starts[learned.log.order[:50_000]]
    start = model.mean(episodes.states(starts))
    summary = understood(log) | {
        "method": method.name,
        "gamma": model.gamma,
        "lam": solution.lam,
        "ridge": solution.ridge,
        **solution.chosen,
        "features": str(model.encoder),
        "size": model.encoder.size,
        "start_value": start["value"],
        "start_interval": start["interval"],
        "held_out": solution.scores,
        "by_lambda": solution.by_lambda,
    }
    if isinstance(table := model.encoder, StateTable):
        summary["values"] = _listed(model, table, episodes)
        lost = [model.describe(state) for state in table.states[model.lost][:_LISTED_STATES]]
        count = int(model.lost.sum())
    else:
        count = len(lost := _never_left(episodes))
    codes, leaks = _numbers_as_labels(model), find_leaks(episodes, model.gamma)
    told = [
        f"Each number in {name!r} has a level of its own, like a label, since held-out episodes show that "
        "near numbers differ."
        for name in codes
    ]
    return summary | {
        "numbers_as_labels": codes,
        "leaks": leaks,
        "undetermined": lost[:_LISTED_STATES],
        "notes": log.notes + told + leak_notes(leaks) + _warnings(log, learned, lost, count),
    }


def _numbers_as_labels(model: LogModel) -> list[str]:
    splines = model.fallback[0] if model.fallback else model.encoder
    variables = [model.variables[i] for i in splines.levelled] if isinstance(splines, Splines) else []
    return [variable.name for variable in variables if variable.labels is None]


def _listed(model: LogModel, table: StateTable, episodes: Episodes) -> list[dict[str, Any]]:
    visits = np.bincount(table.cells_of(episodes)[episodes.steps], minlength=table.size)
    cells = np.sort(np.argsort(-visits, kind="stable")[:_LISTED_STATES])
    states = table.states[cells]
    rows = zip(
        states, model.values(states).tolist(), model.margins(states).tolist(), visits[cells], strict=True
    )
    return [
        {
            "state": model.describe(state),
            "value": value,
            "interval": model.interval(value, half),
            "rows": int(count),
        }
        for state, value, half, count in rows
    ]


def _never_left(episodes: Episodes) -> list[dict[str, Any]]:
    """The labels that are seen only where episodes stop unfinished."""
    if episodes.steps.all():
        return []
    left, stops = episodes.rows[episodes.steps], episodes.rows[~episodes.steps]
    return [
        {variable.name: variable.labels[code]}
        for variable, column in zip(episodes.variables, episodes.columns, strict=True)
        if variable.labels is not None
        for code in np.unique(
            column[stops][np.bincount(column[left], minlength=len(variable.labels))[column[stops]] == 0]
        )
    ]


def _warnings(log: Log, learned: Learned, lost: list[dict[str, Any]], count: int) -> list[str]:
    notes, scores, finished = [], learned.solution.scores, log.count - log.unfinished
    if lost:
        named = "; ".join(map(state_name, lost[:_NAMED_STATES])) + ("; ..." if count > _NAMED_STATES else "")
        notes.append(
            f"The log cannot determine {count:,} of the states, since no episode is seen to get "
            f"from them to an end: {named}. They get an average value, "
            "on which the states that lead to them partly rest."
        )
    if not finished:
        notes.append(f"No episode finishes, so the values are discounted by {learned.model.gamma:g} a step.")
    elif log.unfinished and learned.model.gamma == 1 and finished < min(_FEW_EPISODES, log.unfinished):
        notes.append(f"Only {finished} of the episodes finish, and the level of all values rests on those.")
    if not scores:
        notes.append("There is no held-out error: too few episodes could be fitted without the others.")
    elif scores["rmse"] > scores["baseline_rmse"]:
        notes.append("On held-out episodes the values do no better than a constant.")
    if scores and log.count < _FEW_EPISODES:
        notes.append("With so few episodes, the held-out error and the intervals are rough.")
    return notes


def state_name(state: dict[str, Any]) -> str:
    return ", ".join(f"{name}={'(empty)' if value in (None, '') else value}" for name, value in state.items())


def profiles(learned: Learned) -> list[dict[str, Any]]:
    """For each state column, the mean value of some of the log's rows as that column alone is changed."""
    if learned.model.remembers:
        return []
    model, sample = learned.model, learned.log.sample(20_000).episodes
    steps = np.flatnonzero(sample.steps)
    states = sample.states(steps[:: 1 + len(steps) // 20_000])
    rows = states[np.random.default_rng(0).permutation(len(states))[:_PROFILE_ROWS]]
    found = []
    for place, variable in enumerate(model.variables[:_PROFILED_COLUMNS]):
        known = states[~np.isnan(states[:, place]), place]
        points, counts = np.unique(known, return_counts=True)
        if variable.labels is not None:
            points = points[np.argsort(-counts, kind="stable")[:_PROFILE_POINTS]]
        elif len(points) > _PROFILE_POINTS:
            points = np.unique(np.quantile(known, np.linspace(0.01, 0.99, _PROFILE_POINTS), method="nearest"))
        if len(points) > 1:
            changed = (np.where(np.arange(rows.shape[1]) == place, point, rows) for point in points)
            means = [
                {"at": variable.show(x)} | model.mean(each)
                for x, each in zip(points.tolist(), changed, strict=True)
            ]
            found.append({"column": variable.name, "points": means})
    return found
