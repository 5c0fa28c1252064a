"""Settings that change as learning goes on."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from valuefn.settings import Count, NonNegative, Settings

_SPELLING = re.compile(r"(?P<start>.+?)\.\.(?P<end>[^@]+)@(?P<steps>[^@]+)(@(?P<shape>\w+))?")


class Schedule(Settings):
    """A value that moves from `start` to `end` over the first `steps` steps, and then stays.

    As text: `0.1`, `1..0.05@100000`, or `0.5..0.001@1e6@geometric`.
    """

    start: NonNegative
    end: NonNegative
    steps: Count = 1
    shape: Literal["linear", "geometric"] = "linear"

    def __post_init__(self) -> None:
        if self.shape == "geometric" and min(self.start, self.end) == 0:
            raise ValueError("A geometric schedule can neither start nor end at 0")

    def at(self, step: int) -> float:
        share = min(step / self.steps, 1.0)
        if self.shape == "geometric":
            return float(self.start * (self.end / self.start) ** share)
        return self.start + (self.end - self.start) * share

    @property
    def largest(self) -> float:
        return max(self.start, self.end)

    def __str__(self) -> str:
        if self.start == self.end:
            return f"{self.start:g}"
        shape = "" if self.shape == "linear" else f"@{self.shape}"
        return f"{self.start:g}..{self.end:g}@{self.steps}{shape}"


def as_schedule(given: Any) -> Schedule:
    """Read a number, a schedule's text or its JSON form."""
    if isinstance(given, Schedule):
        return given
    if isinstance(given, dict):
        return Schedule(**given)
    match = _SPELLING.fullmatch(str(given))
    start, end, steps = match.group("start", "end", "steps") if match else (given, given, 1)
    try:
        start, end, steps = float(start), float(end), round(float(steps))
    except (TypeError, ValueError, OverflowError):
        raise ValueError("it should be a number, or a schedule such as 1..0.05@100000") from None
    if not min(start, end) >= 0:
        raise ValueError("it should be at least 0")
    return Schedule(start, end, steps, (match and match["shape"]) or "linear")  # type: ignore[arg-type]


def _at_most_one(schedule: Schedule) -> Schedule:
    if schedule.largest > 1:
        raise ValueError("it should lie between 0 and 1")
    return schedule


Scheduled = Annotated[Any, BeforeValidator(as_schedule)]
"""A field that takes a number, a schedule's text or a `Schedule`, and holds a `Schedule`."""
ScheduledShare = Annotated[Scheduled, AfterValidator(_at_most_one)]
