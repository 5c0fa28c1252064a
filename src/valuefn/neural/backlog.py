"""Steps that wait for their returns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from valuefn.core.arrays import Arrays, Bools
from valuefn.neural.returns import lam_of, returns

_MOST_STEPS = 100_000
_MOST_BYTES = 100e6
"""Over all lanes. Episodes that outgrow either limit are cut there, and bootstrap."""


class Backlog:
    """Each lane's steps, in order, lane after lane.

    A step is due when n steps are known from it on, or at its episode's end. A method with neither n nor
    whole episodes as its target does not wait: its returns stop at the end of the rollout.
    """

    def __init__(self, method: Any, gamma: float, span: int) -> None:
        self._method, self._gamma, self._span = method, gamma, span
        self.steps: Arrays = {}

    def add(self, steps: Arrays) -> None:
        if self.steps:
            steps = {name: np.concatenate([self.steps[name], new]) for name, new in steps.items()}
        order = np.argsort(steps["lane"], kind="stable")
        self.steps = {name: column[order] for name, column in steps.items()}

    def take(self, count: int, time: int) -> Iterator[Arrays]:
        """Give up `count` due steps at a time, with their targets, in whole pieces of `span` steps."""
        due = np.flatnonzero(self._due(time).reshape(-1, self._span).all(axis=1).repeat(self._span))
        if len(due) < count:
            return
        steps, due = self.steps, due[: len(due) - len(due) % count]
        carry = steps["carry"] * ~np.append(True, (steps["ended"] | self._newest())[:-1])
        target = returns(self._method, time, steps["reward"], steps["discount"], steps["after"], carry)
        self.steps = {name: np.delete(column, due, axis=0) for name, column in steps.items()}
        for rows in due.reshape(-1, count):
            yield {name: column[rows] for name, column in (steps | {"target": target}).items()}

    def _newest(self) -> Bools:
        return np.diff(self.steps["lane"], append=-1) != 0

    def _due(self, time: int) -> Bools:
        steps, newest, n = self.steps, self._newest(), getattr(self._method, "n", None)
        steps["ended"][:-1] |= steps["first"][1:] & ~newest[:-1]
        full = len(newest) >= _MOST_STEPS or sum(column.nbytes for column in steps.values()) > _MOST_BYTES
        if full or not (n or self._method.episodic):
            steps["ended"] |= newest
        stops = np.flatnonzero(steps["ended"] | newest)
        stop = np.repeat(stops, np.diff(stops, prepend=-1))
        return steps["ended"][stop] | (stop - np.arange(len(stop)) + 1 >= self._wait(time))

    def _wait(self, time: int) -> float:
        """How many steps a return needs. An episode that far outlasts its discount need not be awaited."""
        if n := getattr(self._method, "n", None):
            return round(n.at(time))
        fading = self._gamma * lam_of(self._method, time)
        return max(10 / (1 - fading), 1000 / self._method.envs) if fading < 1 else np.inf
