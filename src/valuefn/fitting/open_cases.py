"""The episodes that are open at the end of a log, and have the most or the least still to come."""

from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.fitting.solution import Solution
from valuefn.forecast.selection import Selection
from valuefn.logs.queries import Queries

_LISTED, _RANKED = 10, 10_000
"""So many are listed at each end, from among so many whose states alone are the most extreme."""


def open_cases(solution: Solution) -> dict[str, list[dict[str, Any]]]:
    """The `highest`, the `lowest` and any `overdue`, with their keys, values, ranges and reasons."""
    log, model, line = solution.log, solution.model, solution.log.timeline
    if not line or not model.reasons or len(log.watch.finished) != log.count:
        return {}
    silence = bool(model.outlook and model.outlook.reads_silence)

    def asked(episodes: Ints) -> Queries:
        own = line.take(episodes)
        now = own.between(own.last, log.watch.until[episodes])
        entered = 0.0 if log.entered is None else log.entered[now.rows]
        past = log.data.states, now if silence else own.at_rows(now.places)
        return Queries(
            log.data.states.take(now.rows), past=past, idle=now.idle() + entered if silence else None
        )

    def listed(episodes: Ints) -> list[dict[str, Any]]:
        found = model.answer(asked(episodes), explain=True)
        found = {name: found[name] for name in ("value", "q10", "q90", "reason_1") if name in found}
        found["idle"] = log.watch.until[episodes] - line.times[line.last[episodes]]
        keys = [key.take(episodes).to_pylist() for key in log.keys] or [map(str, episodes + 1)]
        rows = zip(zip(*keys, strict=True), *(each.tolist() for each in found.values()), strict=True)
        return [{"case": ", ".join(key)} | dict(zip(found, cells, strict=True)) for key, *cells in rows]

    episodes = np.flatnonzero(~log.watch.finished)
    if len(episodes) > _RANKED:
        order = np.argsort(model.values(log.data.states[line.rows[line.last[episodes]]]), kind="stable")
        episodes = episodes[np.delete(order, np.s_[_RANKED // 2 : -_RANKED // 2])]
    if not len(episodes):
        return {}
    ranked = episodes[np.argsort(-model.values_of(asked(episodes)), kind="stable")]
    lists = {"highest": ranked[:_LISTED], "lowest": ranked[_LISTED:][::-1][:_LISTED]}
    if not (solution.selection and log.columns.time_to_go):
        return {name: listed(own) for name, own in lists.items() if len(own)}
    ages, ended = _overdue(solution.selection, episodes)
    late = np.lexsort((-ages, -ended))[:_LISTED]
    overdue = [
        case | {"age": age, "ended_by_now": share}
        for case, age, share in zip(
            listed(episodes[late]), ages[late].tolist(), ended[late].tolist(), strict=True
        )
    ]
    return {"overdue": overdue} | {name: listed(own) for name, own in lists.items() if len(own)}


def _overdue(selection: Selection, episodes: Ints) -> tuple[Floats, Floats]:
    """These episodes' ages, and the share of those that begin like each which have ended by that age."""
    own, forecast = selection.episodes.take(episodes), selection.forecast
    ages = own.watch.until - (0.0 if own.late else own.line.began)
    at = forecast.design.at_openings(own)
    return ages, forecast.read(at, lambda ahead, part: ahead.chances(ages[part], None))
