"""The episodes that are open at the end of a log, and have the most or the least still to come."""

from typing import Any

import numpy as np

from valuefn.core.arrays import Ints
from valuefn.fitting.solution import Solution
from valuefn.logs.queries import Queries

_LISTED, _RANKED = 10, 20_000
"""So many are listed at each end, from among so many whose states alone are the most extreme."""


def open_cases(solution: Solution) -> dict[str, list[dict[str, Any]]]:
    """The `highest` and the `lowest`, each with its key, value and idle time, and any range and reason."""
    log, model, line = solution.log, solution.model, solution.log.timeline
    if not line or not model.reasons or len(log.watch.finished) != log.count:
        return {}
    silence = bool(model.outlook and (model.outlook.waits or model.outlook.attrition))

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
    cases = listed(np.append(ranked[:_LISTED], ranked[_LISTED:][::-1][:_LISTED]))
    return {"highest": cases[:_LISTED], "lowest": cases[_LISTED:]}
