"""The target that an action's value is moved towards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from valuefn.core.settings import NonNegative, Positive, Share
from valuefn.methods.parts.base import Part
from valuefn.methods.parts.heads import Head


def select(values: Any, actions: Any) -> Any:
    """Each state's values for its own action. Actions run along the last axis."""
    xp = values.__array_namespace__()
    return xp.where(actions[:, None] == xp.arange(values.shape[-1]), values, 0).sum(axis=-1)


@dataclass(frozen=True)
class Steps:
    """A batch of steps, as a backup sees it. A network runs only if its values are read.

    Values have the axes (return, step, action). A plain head has one return, and a quantile head many.
    """

    action: Any
    reward: Any
    """The discounted sum of up to n rewards."""
    discount: Any
    """On the next state, which follows those rewards. It is 0 at termination."""
    allowed: Any
    next_allowed: Any
    head: Head
    double: bool
    look: Callable[[str], Any]
    """The values that go by one of the four names below."""

    @property
    def q(self) -> Any:
        return self.look("q")

    @property
    def next_q(self) -> Any:
        return self.look("next_q")

    @property
    def target_q(self) -> Any:
        """The target network's values, or the online network's if there is none."""
        return self.look("target_q")

    @property
    def next_target_q(self) -> Any:
        return self.look("next_target_q")

    def ranked(self, q: Any, allowed: Any) -> Any:
        """The head's preference by step and action, with −∞ for forbidden actions."""
        xp = q.__array_namespace__()
        return xp.where(allowed, self.head.preference(q), -xp.inf)

    def taken(self, q: Any) -> Any:
        """The values of the action that each step took."""
        return select(q, self.action)


class Backup(Part):
    """The targets of some `Steps`, by return and step. No gradient flows through them."""

    family: ClassVar[str] = "backup"
    built_in: ClassVar[Mapping[str, str]] = {"max": f"{__name__}:Max", "munchausen": f"{__name__}:Munchausen"}

    def __call__(self, steps: Steps) -> Any:
        raise NotImplementedError("A Backup needs __call__(self, steps).")


class Max(Backup):
    """r + γ' q⁻(s', a*). With `double`, the online network picks a* (van Hasselt et al., 2016)."""

    name: ClassVar[str] = "max"

    def __call__(self, steps: Steps) -> Any:
        ranked = steps.ranked(steps.next_q if steps.double else steps.next_target_q, steps.next_allowed)
        return steps.reward + steps.discount * select(steps.next_target_q, ranked.argmax(axis=-1))


class Munchausen(Backup):
    """r + α·clip(τ ln π(a|s)) + γ' Σ π(a'|s')(q⁻(s', a') − τ ln π(a'|s')), where π = softmax(q⁻/τ).

    From Vieillard, Pietquin and Geist (2020). With n rewards, only the first action earns the bonus.
    """

    name: ClassVar[str] = "munchausen"

    tau: Positive = 0.03
    alpha: Share = 0.9
    clip: NonNegative = 1.0

    def __call__(self, steps: Steps) -> Any:
        now = self._log_policy(steps.ranked(steps.target_q, steps.allowed))
        after = self._log_policy(steps.ranked(steps.next_target_q, steps.next_allowed))
        xp = now.__array_namespace__()
        bonus = self.alpha * xp.maximum(self.tau * steps.taken(now), -self.clip)
        soft = xp.exp(after) * (steps.next_target_q - self.tau * xp.where(steps.next_allowed, after, 0))
        return steps.reward + bonus + steps.discount * soft.sum(axis=-1)

    def _log_policy(self, ranked: Any) -> Any:
        xp, logits = ranked.__array_namespace__(), (ranked - ranked.max(axis=-1, keepdims=True)) / self.tau
        return logits - xp.log(xp.exp(logits).sum(axis=-1, keepdims=True))
