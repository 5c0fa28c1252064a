"""Numbers, counts and rows as people read them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Interval = Sequence[float] | None


def number(value: float, digits: int = 4) -> str:
    """So many significant digits, or all of a large number's."""
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value:,.{digits}g}"


def is_bounded(interval: Interval) -> bool:
    """Whether both ends are known. In stored results, an infinite one is None."""
    return bool(interval and all(end is not None and math.isfinite(end) for end in interval))


def with_interval(value: float, interval: Interval, label: str = "") -> str:
    if not interval:
        return number(value)
    if not is_bounded(interval):
        return "unknown" if value is None else f"{number(value)} (could be anything)"
    return f"{number(value)} ({label}{number(interval[0])} to {number(interval[1])})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def extent(rows: int, episodes: int, unfinished: int) -> str:
    """How much a log holds."""
    return f"{counted(rows, 'row')} in {counted(episodes, 'episode')}, {unfinished:,} unfinished"


def with_parameters(parameters: Mapping[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
    """A row of a study's table. A parameter that has a column's name, such as `mean`, goes by `vary.mean`."""
    return {f"vary.{name}" if name in columns else name: v for name, v in parameters.items()} | columns
