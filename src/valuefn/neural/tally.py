"""Counting a vector environment's steps, episodes and rewards."""

import numpy as np

from valuefn.compiled import scalars, stepping_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.envs.vector import Outcome
from valuefn.envs.world import StepResult
from valuefn.methods.training import Totals

_MEMORY = 50_000
"""About how many of the latest steps make up the means."""
_RECENT = ("recent", "mean_reward", "mean_duration")
_TOTALS = ("episodes", "total_return", "total_length", "total_reward", "total_time")


@stepping_kernel
def _add(
    steps: StepResult, left_out: Bools, returns: Floats, lengths: Ints, totals: Array, whole: int
) -> None:
    """The sums run in the order of the steps, so that they do not depend on how many come at once."""
    sums = totals[0]
    for t in range(len(left_out) // len(returns)):
        for k in range(len(returns)):
            i = t * len(returns) + k
            if left_out[i]:
                continue
            returns[k] += steps.reward[i]
            lengths[k] += 1
            sums["total_reward"] += steps.reward[i]
            sums["total_time"] += steps.duration[i]
            sums["recent"] = min(sums["recent"] + 1, _MEMORY)
            sums["mean_reward"] += (steps.reward[i] - sums["mean_reward"]) / sums["recent"]
            sums["mean_duration"] += (steps.duration[i] - sums["mean_duration"]) / sums["recent"]
            if steps.terminated[i] or (steps.truncated[i] and lengths[k] >= whole):
                sums["episodes"] += 1
                sums["total_return"] += returns[k]
                sums["total_length"] += lengths[k]
            if steps.terminated[i] or steps.truncated[i]:
                returns[k] = lengths[k] = 0


class Tally:
    def __init__(self, count: int, whole: int) -> None:
        """An episode that is cut before it is `whole` steps long does not count."""
        self.steps, self._whole = 0, whole
        self._returns, self._lengths = np.zeros(count), np.zeros(count, np.int64)
        kinds = dict.fromkeys((*_RECENT, *_TOTALS), float) | {"episodes": np.int64, "total_length": np.int64}
        self._sums = scalars(**kinds)

    def add(self, steps: Outcome) -> None:
        """Count steps in which the copies take turns. Those from exploring starts count only as steps."""
        self.steps += (count := len(steps.result.reward))
        left_out = np.zeros(count, bool) | steps.void | steps.practice
        result = StepResult._make(map(np.array, steps.result))
        _add(result, left_out, self._returns, self._lengths, self._sums, self._whole)

    def abandon(self, copies: Bools) -> None:
        """These copies' episodes will not end."""
        self._returns[copies] = self._lengths[copies] = 0

    def totals(self, diverged: str | None) -> Totals:
        sums = dict(zip(_TOTALS, self._sums.item()[len(_RECENT) :], strict=True))
        return Totals(steps=self.steps, diverged=diverged, **sums)

    @property
    def typical(self) -> StepResult:
        """The mean of the latest steps."""
        _, reward, duration = self._sums.item()[: len(_RECENT)]
        return StepResult(reward, duration or 1.0, 1.0, False, False)

    def save(self, diverged: str | None) -> Bundle:
        data = {"tally": self.totals(diverged).to_json(), "recent": [*self._sums.item()[: len(_RECENT)]]}
        return Bundle(data, {"returns": self._returns.copy(), "lengths": self._lengths.copy()})

    def restore(self, saved: Bundle) -> str | None:
        """Returns why the run had diverged, if it had."""
        totals = Totals.from_json(saved.data["tally"])
        self.steps = totals.steps
        self._sums[0] = *saved.data["recent"], *(getattr(totals, name) for name in _TOTALS)
        self._returns[:], self._lengths[:] = saved.arrays["returns"], saved.arrays["lengths"]
        return totals.diverged
