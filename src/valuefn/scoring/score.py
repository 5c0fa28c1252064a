"""A policy's score, and its comparison with another on the same draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.intervals import of_mean
from valuefn.core.words import number, with_interval
from valuefn.envs.source import LONGEST_EPISODE
from valuefn.methods.requirements import Requirement
from valuefn.scoring.steady import rates

EPISODE, STEP, TIME = "an episode", "a step", "a unit of time"
"""What a score is for."""
_ROUNDING = 1e-9
_PENALTY = 100


@dataclass(frozen=True)
class Score:
    returns: Floats = field(repr=False)
    """One an episode or, in a task that never ends, one a run after its warm-up."""
    cut: int = 0
    """How many episodes had no time limit, and were stopped."""
    sticky_actions: bool | None = None
    longest: int = LONGEST_EPISODE
    """After how many steps."""
    unit: str = EPISODE
    durations: Floats | None = field(default=None, repr=False)
    """In a task that never ends, the time over which each return was earned."""
    warm_up: int = 0
    """The steps of each such run that are left out."""
    steady: bool = True
    """Whether the reward had stopped drifting by then."""
    named: Mapping[str, Floats] = field(default_factory=dict, repr=False)
    """Like `values`, for each number that a simulator returns by name."""
    steps: int = 0
    """How many were played."""
    baseline: "Score | None" = field(default=None, repr=False)
    """On the same draws."""

    @property
    def values(self) -> Floats:
        """Independent numbers, one an episode or a run, whose mean is the `headline`."""
        return self.returns if self.durations is None else rates(self.returns, self.durations)

    @property
    def headline(self) -> float:
        """The rate if there is one, and otherwise the mean return."""
        return float(self.values.mean())

    @property
    def measures(self) -> dict[str, float]:
        """The mean of each named number, in the score's unit."""
        return {name: float(values.mean()) for name, values in self.named.items()}

    def requirements(self, limits: Sequence[Requirement]) -> dict[str, dict[str, Any]]:
        """For each limit: its measure's mean and interval, and whether it is `met` or `broken`."""
        found = {}
        for limit in limits:
            mean, interval = self.measures[limit.name], of_mean(self.named[limit.name])
            found[str(limit)] = {"mean": mean, "interval": interval, "verdict": limit.verdict(interval)}
        return found

    def merit(self, limits: Sequence[Requirement]) -> float:
        """The headline, less a steep penalty for each limit that is not shown to be met."""
        breach = 0.0
        for limit in limits:
            worst = max(map(limit.excess, of_mean(self.named[limit.name])))
            breach += max(worst, 0.0) / (abs(limit.bound) or 1.0)
        return self.headline - _PENALTY * breach * (abs(self.headline) or 1.0) if breach else self.headline

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        return of_mean(self.returns)

    @property
    def reward_rate(self) -> float | None:
        """The steady reward for a step or a unit of time, in a task that never ends."""
        return None if self.durations is None else self.headline

    @property
    def reward_rate_interval(self) -> tuple[float, float] | None:
        return None if self.durations is None else of_mean(self.values)

    @property
    def baseline_return(self) -> float | None:
        return self.baseline.headline if self.baseline else None

    @property
    def gain(self) -> float | None:
        return Gain.of(self, self.baseline).mean if self.baseline else None

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        return Gain.of(self, self.baseline).interval if self.baseline else None

    @property
    def verdict(self) -> str | None:
        """Beside the baseline: `better`, `worse` or `cannot tell`."""
        return Gain.of(self, self.baseline).verdict if self.baseline else None

    def to_json(self) -> dict[str, Any]:
        names = ["mean_return", "interval", "unit", "cut"]
        if self.durations is not None:
            names += ["reward_rate", "reward_rate_interval", "warm_up", "steady"]
        if self.sticky_actions is not None:
            names.append("sticky_actions")
        if self.measures:
            names.append("measures")
        if self.baseline:
            names += ["baseline_return", "gain", "gain_interval", "verdict"]
        data = {name: getattr(self, name) for name in names} | {"episodes": len(self.returns)}
        if self.baseline and self.measures:
            data["baseline_measures"] = self.baseline.measures
        return data

    def __str__(self) -> str:
        lines = [self._headline_text()]
        if self.measures:
            measures = ", ".join(f"{name} {number(value)}" for name, value in self.measures.items())
            lines.append(f"Measures, {self.unit}: {measures}.")
        if self.baseline:
            lines.append(gain_text(self.to_json()))
        return "\n".join(lines)

    def _headline_text(self) -> str:
        count, value = len(self.returns), with_interval(self.headline, of_mean(self.values), "95% interval ")
        if self.durations is not None:
            runs = f"{count:,} fresh runs of {self.longest:,} steps, less a warm-up of {self.warm_up:,}"
            return f"Reward {self.unit} {value} over {runs}.{'' if self.steady else f' {DRIFTING}'}"
        text = f"Mean return {value} over {count:,} fresh episodes"
        if self.sticky_actions is not None:
            text += f", {'with' if self.sticky_actions else 'without'} sticky actions"
        return text + (f"; {self.cut:,} were stopped after {self.longest:,} steps." if self.cut else ".")


DRIFTING = "The reward was still drifting, so the policy may have no steady state."


@dataclass(frozen=True)
class Gain:
    """How much more one policy earns than another, from their differences on the same draws."""

    mean: float
    interval: tuple[float, float]

    @classmethod
    def of(cls, own: Score, other: Score) -> Self:
        shared = min(len(own.returns), len(other.returns))
        ours, theirs = own.values[:shared], other.values[:shared]
        gaps = np.where(np.isclose(ours, theirs, rtol=_ROUNDING, atol=0), 0.0, ours - theirs)
        return cls(float(gaps.mean()), of_mean(gaps))

    @property
    def verdict(self) -> str:
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "cannot tell"


def gain_text(result: Mapping[str, Any]) -> str:
    """The comparison with the baseline in words, from a score's JSON."""
    found = {
        "better": "Better than the baseline",
        "worse": "Worse than the baseline",
        "cannot tell": "It cannot be told from the baseline",
    }[result["verdict"]]
    gain = with_interval(result["gain"], result["gain_interval"], "95% interval ")
    return f"{found}, which earns {number(result['baseline_return'])} on the same draws. The gain is {gain}."
