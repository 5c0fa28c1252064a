"""Steps that wait for their returns."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from valuefn.core.arrays import Bools
from valuefn.core.bundle import Bundle
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.returns import returns

_MOST_STEPS = 100_000
_MOST_BYTES = 100e6
"""Over all copies. Episodes that outgrow either limit are cut there, and bootstrap."""


class RolloutBuffer:
    """The steps of each copy of the environment, in order, copy after copy.

    A step is due when n steps are known from it on, or at its episode's end. A method with neither n nor
    whole episodes as its target does not wait: its returns stop at the end of the rollout.
    """

    def __init__(self, hp: Hyperparameters, gamma: float, span: int) -> None:
        self._hp, self._gamma, self._span = hp, gamma, span
        self._steps, self._copy = Batch.open({}), np.zeros(0, np.int64)

    def add(self, steps: Batch) -> None:
        """Add a rollout, in which the copies take turns."""
        copy = np.append(self._copy, np.arange(len(steps.action)) % self._hp.envs)
        if len(self._copy):
            steps = self._steps.map(lambda *both: np.concatenate(both), steps)
        order = np.argsort(copy, kind="stable")
        self._steps, self._copy = steps.map(itemgetter(order)), copy[order]

    def take(self, count: int, time: int) -> Iterator[Batch]:
        """Remove `count` due steps at a time, in whole pieces of `span`, with returns as their rewards."""
        due = np.flatnonzero(self._due(time).reshape(-1, self._span).all(axis=1).repeat(self._span))
        if len(due) < count:
            return
        steps, due = self._steps, due[: len(due) - len(due) % count]
        carry = steps.carry * ~np.append(True, (steps.ended | self._newest())[:-1])
        targets = steps._replace(reward=returns(self._hp, time, steps._replace(carry=carry)))
        waiting = np.delete(np.arange(len(self._copy)), due)
        self._steps, self._copy = steps.map(itemgetter(waiting)), self._copy[waiting]
        for rows in due.reshape(-1, count):
            yield targets.map(itemgetter(rows))

    def save(self) -> Bundle:
        return Bundle({}, self._steps.arrays() | {"copy": self._copy} if len(self._copy) else {})

    def restore(self, saved: Bundle) -> None:
        self._steps, self._copy = Batch.open(saved.arrays), saved.arrays.get("copy", self._copy[:0])

    def _newest(self) -> Bools:
        return np.append(self._copy[1:] != self._copy[:-1], True)

    def _due(self, time: int) -> Bools:
        ended, newest = self._steps.ended, self._newest()
        ended[:-1] |= self._steps.first[1:] & ~newest[:-1]
        if not (self._hp.n or self._hp.episodic) or self._is_full():
            ended |= newest
        stops = np.flatnonzero(ended | newest)
        stop = stops[stops.searchsorted(np.arange(len(ended)))]
        return ended[stop] | (stop - np.arange(len(stop)) + 1 >= self._wait(time))

    def _is_full(self) -> bool:
        size = self._copy.nbytes + sum(column.nbytes for column in self._steps.arrays().values())
        return len(self._copy) >= _MOST_STEPS or size > _MOST_BYTES

    def _wait(self, time: int) -> float:
        """How many steps a return needs: n, or enough for γλ to fade to e⁻¹⁰, and 1,000 over all copies."""
        if self._hp.n:
            return round(self._hp.n.at(time))
        fading = self._gamma * self._hp.lam.at(time)
        return max(10 / (1 - fading), 1000 / self._hp.envs) if fading < 1 else np.inf
