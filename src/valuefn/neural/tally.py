"""Counting a vector environment's steps, episodes and rewards."""

import numpy as np

from valuefn.compiled import stepping_kernel
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.methods.training import Totals

_MEMORY = 50_000
"""About how many of the latest steps make up the mean reward."""


@stepping_kernel
def _add(
    reward: Floats,
    terminated: Bools,
    ended: Bools,
    void: Bools,
    returns: Floats,
    lengths: Ints,
    sums: Floats,
    whole: int,
) -> None:
    """The sums run in the order of the steps, so that they do not depend on how many come at once."""
    for t in range(len(reward) // len(returns)):
        for k in range(len(returns)):
            i = t * len(returns) + k
            if void[i]:
                continue
            returns[k], lengths[k] = returns[k] + reward[i], lengths[k] + 1
            sums[5] += reward[i]
            sums[3] = min(sums[3] + 1, _MEMORY)
            sums[4] += (reward[i] - sums[4]) / sums[3]
            if ended[i]:
                if terminated[i] or lengths[k] >= whole:
                    sums[0], sums[1], sums[2] = sums[0] + 1, sums[1] + returns[k], sums[2] + lengths[k]
                returns[k] = lengths[k] = 0


class Tally:
    def __init__(self, count: int, whole: int) -> None:
        """An episode that is cut before it is `whole` steps long does not count."""
        self.steps, self._whole = 0, whole
        self._returns, self._lengths, self._sums = np.zeros(count), np.zeros(count, np.int64), np.zeros(6)
        """The sums: episodes, their returns and lengths; a count and the mean reward; and all rewards."""

    def add(self, reward: Floats, terminated: Bools, ended: Bools, void: Bools) -> None:
        """Count steps in which the copies take turns."""
        self.steps += len(reward)
        steps = map(np.array, (reward, terminated, ended, void))
        _add(*steps, self._returns, self._lengths, self._sums, self._whole)  # type: ignore[call-arg, arg-type]

    def abandon(self, copies: Bools) -> None:
        """These copies' episodes will not end."""
        self._returns[copies] = self._lengths[copies] = 0

    def totals(self, diverged: str | None) -> Totals:
        episodes, total_return, total_length = self._sums[:3].tolist()
        return Totals(
            self.steps, int(episodes), total_return, int(total_length), diverged, float(self._sums[5])
        )

    @property
    def mean_reward(self) -> float:
        """Of the latest steps."""
        return float(self._sums[4])

    def save(self, diverged: str | None) -> Bundle:
        data = {"tally": self.totals(diverged).to_json(), "rewards": self._sums[3:].tolist()}
        return Bundle(data, {"returns": self._returns.copy(), "lengths": self._lengths.copy()})

    def restore(self, saved: Bundle) -> str | None:
        """Returns why the run had diverged, if it had."""
        totals = Totals.from_json(saved.data["tally"])
        self.steps, self._sums[:3] = totals.steps, (totals.episodes, totals.total_return, totals.total_length)
        self._sums[3:] = saved.data["rewards"]
        self._returns[:], self._lengths[:] = saved.arrays["returns"], saved.arrays["lengths"]
        return totals.diverged
