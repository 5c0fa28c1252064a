"""An account of a fit: how the log was understood, what was chosen, and how far to trust the values."""

from typing import Any

import numpy as np

from valuefn.batch.platt import Platt
from valuefn.batch.predictors import Linear, Tabular
from valuefn.batch.rules import Rules
from valuefn.core.arrays import Floats, Ints, chunks, largest, one_hot
from valuefn.core.predictor import Blend
from valuefn.core.transitions import States, Transitions
from valuefn.features.columns.splines import Splines
from valuefn.fitting.forecast_summary import described
from valuefn.fitting.leaks import find_leaks, leak_notes
from valuefn.fitting.open_cases import open_cases
from valuefn.fitting.solution import Solution
from valuefn.logs.settings import NO_STATE
from valuefn.logs.watch import show_moment
from valuefn.models.decisions import Decisions
from valuefn.models.log_model import LogModel
from valuefn.survival.outlook import Situations

_LISTED_STATES = 1000
_NAMED_STATES, _OPENINGS = 5, 5000
_PROFILED_COLUMNS, _PROFILE_POINTS, _PROFILE_ROWS = 12, 12, 200
_SAMPLED_STATES, _MOST_RULES = 5000, 5
_FEW_EPISODES = 20


def summarise(solution: Solution, method: str) -> dict[str, Any]:
    log, decisions = solution.log, solution.decisions
    function, leaks = (
        decisions.policy.q if decisions else solution.function,
        find_leaks(log.data, solution.gamma),
    )
    outlook, moment = solution.outlook, log.watch.moment
    payoff = outlook.payoff if outlook else None
    own = _policy(solution, decisions) if decisions else _values(solution)
    if solution.selection:
        forecast = described(log, solution.selection)
        own |= forecast | {"notes": forecast["notes"] + own["notes"]}
    return {
        "status": "finished",
        "rows": log.rows,
        "episodes": log.count,
        "unfinished": log.unfinished,
        "reward_left_out": log.reward_left_out,
        "columns": log.columns.to_json(),
        "categories": {
            each.name: len(each.labels) for each in log.schema.variables if each.labels is not None
        },
        "probability": log.schema.chance,
        "method": method,
        "gamma": solution.gamma,
        "gamma_per": payoff and payoff.per,
        "horizon": payoff and payoff.horizon,
        "unit": log.unit.name,
        "as_of": None if moment is None else show_moment(moment, log.unit.seconds if log.dated else None),
        "history": bool(outlook and (outlook.informed or outlook.reads_purchases)),
        "features": str(function),
        "size": function.size,
        **solution.settings,
        **solution.findings,
        "over_time": _over_time(solution),
        **own,
        "leaks": leaks,
        "notes": log.notes + leak_notes(leaks) + solution.notes + own.get("notes", []),
    }


def _over_time(solution: Solution) -> list[dict[str, Any]]:
    """The held-out error by when episodes began or, without dates, by a row's place in its episode."""
    found, seconds = solution.findings.get("over_time", []), solution.log.unit.seconds
    dated = solution.folds.began is not None
    return [row | {"at": str(show_moment(row["at"], seconds))[:19] if dated else row["at"]} for row in found]


def _newness(solution: Solution) -> float:
    """How much more a first row is worth, on average, than its state is with the history unknown."""
    model, log, data = solution.model, solution.log, solution.folds.data
    rewarded = solution.selection and not log.columns.time_to_go
    if not (log.timeline and (model.informed or rewarded)):
        return 0.0
    drifts = solution.selection and solution.selection.chosen.half_life
    if rewarded and not (drifts and model.informed):
        firsts, states = data.starts[:-1], data.states[data.state[data.starts[:-1]]]
        returns = data.returns(model.values(data.states[data.next_state]))
        return float(returns[firsts].mean() - model.values(states).mean())
    some = log.timeline.take(np.arange(0, log.count, 1 + log.count // _OPENINGS))
    now = some.at_rows(some.starts[:-1])
    values = model.values(states := log.data.states[now.rows])
    corrected = model.corrected(Situations(states, values, None, (log.data.states, now)))
    return float(np.mean(corrected.values - values))


def _values(solution: Solution) -> dict[str, Any]:
    model, data, describe = solution.model, solution.log.data, solution.log.schema.describe
    start, codes = model.mean(solution.log.openings[:], _newness(solution)), _numbers_as_labels(model)
    summary = {"start_value": start["value"], "start_interval": start["interval"], "numbers_as_labels": codes}
    summary |= {"importance": _importance(model), "open_cases": open_cases(solution)}
    if isinstance(table := model.function, Tabular):
        cells, visits = _commonest(table, data)
        states = table.cells.states[cells]
        rows = zip(states, *model.estimates(states), visits[cells].tolist(), strict=True)
        summary["values"] = [
            {"state": describe(s), "value": v, "interval": i, "rows": n} for s, v, i, n in rows
        ]
        undetermined = table.cells.states[table.undetermined]
        lost, count = list(map(describe, undetermined[:_LISTED_STATES])), len(undetermined)
    else:
        count = len(lost := _never_left(data))
    told = [
        f"Each number in {name!r} has a level of its own, like a label, since held-out episodes show that "
        "near numbers differ."
        for name in codes
    ]
    return summary | {"undetermined": lost[:_LISTED_STATES], "notes": told + _warnings(solution, lost, count)}


def _importance(model: LogModel) -> list[dict[str, Any]]:
    effects = model.reasons.effects.tolist() if model.reasons else []
    ranked = sorted(zip(model.variables, effects, strict=False), key=lambda pair: -pair[1])
    return [{"column": each.name, "effect": effect} for each, effect in ranked if each.name != NO_STATE]


def _policy(solution: Solution, decisions: Decisions) -> dict[str, Any]:
    """How often each action is logged and recommended and, in a table, what is recommended where."""
    data = solution.folds.data
    steps = slice(None, None, 1 + len(data) // 20_000)
    choices = decisions.policy(data.states[data.state[steps]])[0]
    shares = (np.bincount(each, minlength=data.actions) / len(each) for each in (data.action, choices))
    summary: dict[str, Any] = {
        "actions": [
            {"action": action, "logged": float(before), "recommended": float(after)}
            for action, before, after in zip(decisions.actions, *shares, strict=True)
        ],
        "agreement": float(np.mean(choices == data.action[steps])),
    }
    if decisions.costs:
        means = decisions.prices(data.states[data.state[steps]]).mean(axis=0).tolist()
        summary["actions"] = [
            row | {"cost": mean} for row, mean in zip(summary["actions"], means, strict=True)
        ]
    summary["rules"] = _rules(decisions, data)
    if not summary["rules"]:
        summary["rough_rules"] = _rough_rules(decisions, data.states.take(data.state[steps]), choices)
    if isinstance(table := decisions.policy.evidence, Tabular) or isinstance(
        table := solution.function, Tabular
    ):
        cells, visits = _commonest(table, data)
        states = table.cells.states[cells[visits[cells] > 0]]
        worth = (decisions.worth or solution.function).values(states) - decisions.charges(states)
        summary["policy"] = [
            {
                "state": solution.log.schema.describe(state),
                "action": decisions.actions[choice],
                "value": float(q[choice]),
                "support": round(float(counts[choice])),
            }
            for state, q, choice, counts in zip(states, worth, *decisions.policy(states), strict=True)
        ]
    return summary


def _rules(decisions: Decisions, data: Transitions) -> list[dict[str, Any]]:
    """Each rule, with how many rows it covers and how many of those took its action."""
    rules, found = decisions.policy.rules, []
    for rule in rules.rules if rules else ():
        covered = np.concatenate([rule.covers(data.states[data.state[part]]) for part in chunks(len(data))])
        counts = {"rows": int(covered.sum()), "support": int(np.sum(covered & (data.action == rule.action)))}
        found.append(
            {"when": rule.text(data.states.variables), "action": decisions.actions[rule.action]} | counts
        )
    return found


def _rough_rules(decisions: Decisions, states: States, choices: Ints) -> list[dict[str, Any]]:
    """A few rules that mimic a richer policy, each with its share of rows and how often the two agree."""
    rules = Rules.grown(
        states.variables, rows := states[:], one_hot(choices, len(decisions.actions)), _MOST_RULES
    )
    return [
        {"when": rule.text(states.variables), "action": decisions.actions[rule.action]}
        | {"share": float(own.mean()), "agreement": float(np.mean(choices[own] == rule.action))}
        for rule, own in ((rule, rule.covers(rows)) for rule in rules.rules)
    ]


def _commonest(table: Tabular, data: Transitions) -> tuple[Ints, Ints]:
    """The cells to list, and how many steps leave each cell."""
    visits = np.bincount(table.cells.numbered(data).state, minlength=table.size)
    return np.sort(largest(visits, _LISTED_STATES)), visits


def _numbers_as_labels(model: LogModel) -> list[str]:
    function = model.function
    while isinstance(function, Blend | Platt):
        function = function.base
    linear = function.fallback if isinstance(function, Tabular) else function
    splines = linear.features.basis if isinstance(linear, Linear) else None
    variables = [model.variables[i] for i in sorted(splines.levels)] if isinstance(splines, Splines) else []
    return [variable.name for variable in variables if variable.labels is None]


def _never_left(data: Transitions) -> list[dict[str, Any]]:
    """The labels that are seen only where episodes are censored."""
    stops = data.next_state[data.censored]
    return [
        {variable.name: variable.labels[code]}
        for variable, column in zip(data.states.variables, data.states.columns, strict=True)
        if variable.labels is not None and len(stops)
        for code in np.setdiff1d(column[stops], np.flatnonzero(np.bincount(column[data.state])))
    ]


def _warnings(solution: Solution, lost: list[dict[str, Any]], count: int) -> list[str]:
    log, scores = solution.log, solution.findings["held_out"]
    notes, finished = [], log.count - log.unfinished
    if lost:
        named = "; ".join(map(state_name, lost[:_NAMED_STATES])) + ("; ..." if count > _NAMED_STATES else "")
        notes.append(
            f"The log cannot determine {count:,} of the states, since no episode is seen to get "
            f"from them to an end: {named}. They get an average value, "
            "on which the states that lead to them partly rest."
        )
    payoff = solution.outlook.payoff if solution.outlook else None
    if not finished and not (payoff and (payoff.per or payoff.horizon)):
        notes.append(f"No episode finishes, so the values are discounted by {solution.gamma:g} a step.")
    elif log.unfinished and solution.gamma == 1 and 0 < finished < min(_FEW_EPISODES, log.unfinished):
        notes.append(f"Only {finished} of the episodes finish, and the level of all values rests on those.")
    if solution.selection and solution.selection.tests and log.unfinished:
        return notes
    if not scores:
        notes.append("There is no held-out error: too few episodes could be fitted without the others.")
    elif not scores["beats_constant"] and scores["baseline_rmse"]:
        notes.append(
            "On held-out episodes the values do no better than a constant, beyond what chance gives."
        )
    if scores and log.count < _FEW_EPISODES:
        notes.append("With so few episodes, the held-out error and the intervals are rough.")
    return notes


def state_name(state: dict[str, Any]) -> str:
    named = {name: "(empty)" if value in (None, "") else value for name, value in state.items()}
    return ", ".join(f"{name}={value}" for name, value in named.items() if name != NO_STATE) or "all"


def some_states(solution: Solution) -> Floats:
    sample = solution.folds.sample(20_000).data
    return sample.states[sample.state[:: 1 + len(sample) // _SAMPLED_STATES]]


def profiles(model: LogModel, states: Floats) -> list[dict[str, Any]]:
    """For each state column, the mean value of some of these states as that column alone is changed."""
    if not model.reasons:
        return []
    rows = states[np.random.default_rng(0).permutation(len(states))[:_PROFILE_ROWS]]
    found = []
    for place in largest(model.reasons.effects, _PROFILED_COLUMNS).tolist():
        variable = model.variables[place]
        known = states[~np.isnan(states[:, place]), place]
        points, counts = np.unique(known, return_counts=True)
        if variable.labels is not None:
            points = points[largest(counts, _PROFILE_POINTS)]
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
