"""Settings that change as learning goes on."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator

from valuefn.compiled import part
from valuefn.core.settings import Count, NonNegative, Positive, Settings

_SPELLING = re.compile(r"(?P<start>.+?)\.\.(?P<end>[^@]+)@(?P<steps>[^@]+)(@(?P<shape>\w+))?")

_SHAPES = ("linear", "geometric", "harmonic")


@part
class Ramp(NamedTuple):
    """A `Schedule` for compiled code."""

    start: float
    end: float
    steps: int
    shape: int

    def at(self, step: int) -> float:
        if step >= self.steps:
            return self.end
        share = step / self.steps
        if self.shape == 0:
            return self.start + (self.end - self.start) * share
        if self.shape == 1:
            return self.start * (self.end / self.start) ** share
        return self.start / (1 + (self.start / self.end - 1) * share)


class Schedule(Settings):
    """A value that moves from `start` to `end` over the first `steps` steps, and then stays.

    A harmonic one falls like 1/t. As text: `0.1`, `1..0.05@100000`, or `0.5..0.001@1e6@geometric`.
    """

    start: NonNegative
    end: NonNegative
    steps: Count = 1
    shape: Literal["linear", "geometric", "harmonic"] = "linear"
    share: Positive | None = None
    """The share of a run that `steps` is, if the schedule is to follow the run's length."""
    least: Count | None = None
    """The fewest `steps` that it then takes."""

    def __post_init__(self) -> None:
        if self.shape != "linear" and min(self.start, self.end) == 0:
            raise ValueError(f"A {self.shape} schedule can neither start nor end at 0")

    def at(self, step: int) -> float:
        return self.ramp().at(step)

    def spanning(self, steps: int) -> Self:
        """The schedule for a run of this length."""
        return self.replace(steps=max(round(self.share * steps), self.least or 1)) if self.share else self

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if value is not None}

    def ramp(self) -> Ramp:
        return Ramp(self.start, self.end, self.steps, _SHAPES.index(self.shape))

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


def following(given: Any, usual: int) -> Schedule:
    """A schedule that is written for a run of the `usual` length, as one that follows any run's."""
    schedule = as_schedule(given)
    return schedule if schedule.start == schedule.end else schedule.replace(share=schedule.steps / usual)


def _at_most_one(schedule: Schedule) -> Schedule:
    if schedule.largest > 1:
        raise ValueError("it should lie between 0 and 1")
    return schedule


Scheduled = Annotated[Any, BeforeValidator(as_schedule)]
"""A field that takes a number, a schedule's text or a `Schedule`, and holds a `Schedule`."""
ScheduledShare = Annotated[Scheduled, AfterValidator(_at_most_one)]
