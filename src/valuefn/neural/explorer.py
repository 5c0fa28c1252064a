"""ε-greedy exploration, with random actions optionally held for a while (εz-greedy: Dabney et al., 2021)."""

from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Array, Bools, Ints
from valuefn.core.bundle import Bundle


class Explorer:
    """Chooses an action for each copy of the environment. A random one lasts up to `persist` steps."""

    def __init__(self, envs: int, persist: int, rng: np.random.Generator) -> None:
        self._persist, self._rng = persist, rng
        self._held, self._left = [0] * envs, [0] * envs

    def choose(self, values: Callable[[], Array], allowed: Bools, epsilon: float) -> tuple[Ints, Bools]:
        """The actions, and which of them are exploratory. `values` is called only if needed."""
        for k, left in enumerate(self._left):
            if left > 1 and allowed[k, self._held[k]]:
                self._left[k] = left - 1
            elif self._rng.random() < epsilon:
                options = np.flatnonzero(allowed[k])
                self._held[k], self._left[k] = int(options[self._rng.integers(len(options))]), self._hold()
            else:
                self._left[k] = 0
        explored = np.array(self._left, dtype=bool)
        if all(self._left):
            return np.array(self._held), explored
        greedy = np.where(allowed, values(), -np.inf).argmax(axis=1)
        return np.where(explored, self._held, greedy) if any(self._left) else greedy, explored

    def release(self, copies: Bools) -> None:
        """Stop holding actions in these copies, which begin new episodes."""
        for k in np.flatnonzero(copies):
            self._left[k] = 0

    def save(self) -> Bundle:
        return Bundle({"held": self._held[:], "left": self._left[:], "rng": self._rng.bit_generator.state})

    def restore(self, saved: Bundle) -> None:
        self._held, self._left = list(saved.data["held"]), list(saved.data["left"])
        self._rng.bit_generator.state = saved.data["rng"]

    def _hold(self) -> int:
        while (steps := int(self._rng.zipf(2))) > self._persist:
            pass
        return steps
