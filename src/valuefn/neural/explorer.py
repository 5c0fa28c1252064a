"""ε-greedy exploration, with random actions optionally held for a while (εz-greedy: Dabney et al., 2021)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from valuefn.compiled import part, stepping_kernel
from valuefn.compiled.numpy_internals import address_of, sampler
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.errors import InputError
from valuefn.methods.parts.exploration import Exploration, Greedy

_uniform, _zipf = sampler("standard_uniform", "", "f"), sampler("zipf", "f", "i")
_bounded = sampler("bounded_uint64", "iiib", "i")


@part
class Holding(NamedTuple):
    """Each copy's random action, and for how many steps it is still `held`. With none left, it is greedy."""

    held: Ints
    left: Ints
    share: Floats
    """Each copy's ε, as a share of the first's."""
    persist: int
    bit_generator: int
    practising: int
    """How many copies begin at exploring starts, where the first action is random."""

    def release(self, copy: int) -> None:
        """The copy begins a new episode."""
        self.left[copy] = -1 if copy < self.practising else 0

    def draw(self, allowed: Bools, epsilon: float) -> bool:
        """Go on to the next step. True if any copy is greedy in it."""
        greedy = False
        for k in range(len(self.left)):
            if self.left[k] > 1 and allowed[k, self.held[k]]:
                self.left[k] -= 1
            elif self.left[k] < 0 or _uniform(self.bit_generator) < epsilon * self.share[k]:
                self.held[k], self.left[k] = self.any_of(allowed[k]), self.persist + 1
                while self.left[k] > self.persist:
                    self.left[k] = _zipf(self.bit_generator, 2.0)
            else:
                self.left[k], greedy = 0, True
        return greedy

    def any_of(self, allowed: Bools) -> int:
        count = 0
        for flag in allowed:
            count += flag
        skip = _bounded(self.bit_generator, 0, count - 1, 0, False)
        for action in range(len(allowed)):
            skip -= allowed[action]
            if skip < 0:
                return action
        return 0


@stepping_kernel
def _draw(holding: Holding, allowed: Bools, epsilon: float) -> bool:
    return holding.draw(allowed, epsilon)


class Explorer:
    """Chooses an action for each copy of the environment. A random one lasts up to `persist` steps."""

    def __init__(
        self,
        envs: int,
        persist: int,
        rng: np.random.Generator,
        spread: float = 1.0,
        rule: Exploration = Greedy(),
        practising: int = 0,
    ) -> None:
        self._rng, self.rule, (held, left) = rng, rule, np.zeros((2, envs), np.int64)
        self.explored = np.zeros(envs, bool)
        """Which of the latest actions were random, or the rule's and not greedy."""
        self.holding = Holding(
            held, left, np.geomspace(1, 1 / spread, envs), persist, address_of(rng), practising
        )

    def choose(self, values: Callable[[], Array], allowed: Bools, epsilon: float, step: int = 0) -> Ints:
        """The actions. `values` is called only if needed."""
        needed, self.explored = _draw(self.holding, allowed, float(epsilon)), self.holding.left > 0
        if not needed:
            return self.holding.held.copy()
        ranked = np.where(allowed, values(), -np.inf)
        ruled, greedy = np.asarray(self.rule(ranked, step, self._rng)), ranked.argmax(axis=1)
        if (strayed := ruled != greedy).any() and not allowed[strayed, ruled[strayed]].all():
            raise InputError(f"The exploration {self.rule} chose a forbidden action, whose value is -inf.")
        actions, self.explored = np.where(self.explored, self.holding.held, ruled), self.explored | strayed
        return actions

    def release(self, copies: Bools) -> None:
        """Stop holding actions in these copies, which begin new episodes."""
        for copy in np.flatnonzero(copies).tolist():
            self.holding.release(copy)

    def save(self) -> Bundle:
        held, left = self.holding.held.tolist(), self.holding.left.tolist()
        return Bundle({"held": held, "left": left, "rng": self._rng.bit_generator.state})

    def restore(self, saved: Bundle) -> None:
        self.holding.held[:], self.holding.left[:] = saved.data["held"], saved.data["left"]
        self._rng.bit_generator.state = saved.data["rng"]
