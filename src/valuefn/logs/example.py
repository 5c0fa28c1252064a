"""A made-up log of support tickets, to try things on."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from valuefn.core.seeds import generator

STAGES = {
    "new": (1.0, {"triaged": 0.9, "closed": 0.1}),
    "triaged": (2.0, {"in progress": 0.8, "waiting": 0.2}),
    "in progress": (3.0, {"resolved": 0.7, "waiting": 0.3}),
    "waiting": (8.0, {"in progress": 0.8, "closed": 0.2}),
    "resolved": (2.0, {"closed": 0.85, "in progress": 0.15}),
}
"""The mean days that a ticket spends at each stage, and where it goes next."""
PACE = {"normal": 1.0, "urgent": 0.4}
_OPENING, _DAYS = datetime(2025, 1, 1), 90


def example_log(tickets: int = 2000, seed: int = 0) -> pa.Table:
    """90 days of tickets' events, exported on 1 April 2025 with some in the middle of a wait."""
    return pa.Table.from_pylist(sorted(_events(tickets, seed), key=lambda event: event["at"]))


def _events(tickets: int, seed: int) -> Iterator[dict[str, Any]]:
    rng = generator(seed, "tickets")
    for number, day in enumerate(sorted(rng.uniform(0, _DAYS, tickets)), 1):
        stage, priority = "new", "urgent" if rng.random() < 0.3 else "normal"
        while day <= _DAYS:
            at = _OPENING + timedelta(seconds=round(day * 86400))
            yield {"ticket": f"T{number}", "at": at, "stage": stage, "priority": priority}
            if stage == "closed":
                break
            days, onward = STAGES[stage]
            day += rng.gamma(4, days * PACE[priority] / 4)
            stage = str(rng.choice(list(onward), p=list(onward.values())))
