"""Finding the line at which a compiled function departs from its Python, by tracing both on one input."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

from valuefn.compiled.marks import Site
from valuefn.core.arrays import Floats

RETURNED = "@returned"
_reports: list[tuple[int, int, Floats]] = []


def can_report(kind: Any) -> bool:
    if isinstance(kind, types.BaseAnonymousTuple):
        return all(map(can_report, kind))
    return isinstance(kind, types.Number | types.Boolean | types.Array)


@register_jitable
def report(site: int, variable: int, value: Any) -> None:
    """Tell Python what a line has given to a variable. That is its place among the locals, or -1."""
    with numba.objmode():
        _record(site, variable, value)


def _record(site: int, variable: int, value: Any) -> None:
    _reports.append((site, variable, _numbers(value)))


def departure(
    compiled: Callable[[], Any], python: Callable[[], Any], codes: Sequence[CodeType]
) -> Site | None:
    """The first line at which a run that reports its values has one that the run in Python does not."""
    _reports.clear()
    compiled()
    expected, agreed = _traced(python, codes), None
    lines = {site for site, _ in expected}
    functions = {site.function for site in lines}
    for number, variable, value in _reports:
        site = Site.unpacked(number)
        name = RETURNED if variable < 0 else codes[site.function].co_varnames[variable]
        others = expected.get((site, name))
        if site.function not in functions:  # valuefn's own, which Python has no need of
            continue
        if site not in lines:
            return agreed or site  # Python took another branch
        if others and not any(_same(value, other) for other in others):
            return site
        agreed = site
    return agreed


def _traced(run: Callable[[], Any], codes: Sequence[CodeType]) -> dict[tuple[Site, str], list[Floats]]:
    """The values that each local variable had after each line, and those that each line returned."""
    seen, lines = defaultdict[tuple[Site, str], list[Floats]](list), dict[FrameType, int]()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code not in codes:
            return None
        if frame in lines:
            site = Site(codes.index(frame.f_code), lines[frame] - frame.f_code.co_firstlineno)
            returned = {RETURNED: argument} if event == "return" else {}
            for name, value in {**frame.f_locals, **returned}.items():
                seen[site, name].append(_numbers(value))
        lines[frame] = frame.f_lineno
        return trace

    theirs = sys.gettrace()
    sys.settrace(trace)
    try:
        run()
    finally:
        sys.settrace(theirs)
    return seen


def _numbers(value: Any) -> Floats:
    """All the numbers in a value, in order."""
    if isinstance(value, dict):
        return _numbers([value[name] for name in sorted(value, key=str)])
    if isinstance(value, tuple | list):
        return np.concatenate([[], *map(_numbers, value)])
    try:
        return np.array(value, float).ravel()
    except (TypeError, ValueError, OverflowError):
        return np.empty(0)


def _same(one: Floats, other: Floats) -> bool:
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-6, atol=1e-12, equal_nan=True)
