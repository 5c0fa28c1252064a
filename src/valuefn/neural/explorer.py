"""ε-greedy actions, with random ones optionally held for a while (Dabney et al., 2021)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from valuefn.core.arrays import Array, Bools, Ints


class Explorer:
    """Holding a random action carries an agent further from what it knows than dithering does."""

    def __init__(self, lanes: int, persist: int, random: np.random.Generator) -> None:
        self._persist, self._random = persist, random
        self._held = [0] * lanes
        self._left = [0] * lanes

    def choose(self, values: Callable[[], Array], allowed: Bools, epsilon: float) -> tuple[Ints, Bools]:
        """An action for each lane, and which of them are exploratory. `values` is called only if needed."""
        for lane, left in enumerate(self._left):
            if left > 1 and allowed[lane, self._held[lane]]:
                self._left[lane] = left - 1
            elif self._random.random() < epsilon:
                options = np.flatnonzero(allowed[lane])
                self._held[lane], self._left[lane] = (
                    int(options[self._random.integers(len(options))]),
                    self._hold(),
                )
            else:
                self._left[lane] = 0
        explored = np.array(self._left, dtype=bool)
        if all(self._left):
            return np.array(self._held), explored
        greedy = np.where(allowed, values(), -np.inf).argmax(axis=1)
        return np.where(explored, self._held, greedy) if any(self._left) else greedy, explored

    def release(self, lanes: Bools) -> None:
        """These lanes begin new episodes."""
        for lane in np.flatnonzero(lanes):
            self._left[lane] = 0

    def save(self) -> dict[str, Any]:
        return {
            "held": list(self._held),
            "left": list(self._left),
            "random": self._random.bit_generator.state,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self._held, self._left = list(saved["held"]), list(saved["left"])
        self._random.bit_generator.state = saved["random"]

    def _hold(self) -> int:
        while (steps := int(self._random.zipf(2))) > self._persist:
            pass
        return steps
