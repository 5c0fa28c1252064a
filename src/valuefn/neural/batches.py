"""The one form in which transitions pass from the environments, through buffers, to a loss."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Arrays
from valuefn.core.bundle import nest, under
from valuefn.neural.inputs import HIDDEN, SHIFT

_STORED = (
    "action reward discount allowed ended explored first carry weight next_action next_value allowed_now"
)
"""The stored names of the fields of a `Batch`, in order, between its two states."""


class Batch(NamedTuple):
    """Transitions, as NumPy or JAX arrays with the same leading axes. A field that nothing needs is None."""

    state: dict[str, Any]
    action: Any
    reward: Any
    """The reward, or the return of several steps folded into one. With no `next_state`, the whole target."""
    discount: Any = None
    """On the value of `next_state`. It is 0 at termination."""
    allowed: Any = None
    """The action mask in `next_state`."""
    ended: Any = None
    """Whether the episode ends here, whatever the discount."""
    explored: Any = None
    """Whether the action was exploratory."""
    first: Any = None
    """Whether the episode begins here."""
    carry: Any = None
    """The importance ratio ρ, or 0 where returns and traces do not link this step to the one before."""
    weight: Any = None
    """Of the step's loss: ρ times the interest."""
    next_action: Any = None
    """−1 where the episode ended."""
    next_value: Any = None
    allowed_now: Any = None
    """The action mask in `state`."""
    next_state: dict[str, Any] = {}  # noqa: RUF012 (never changed)

    def map(self, function: Callable[..., Any], *others: "Batch") -> "Batch":
        """With a function applied to each array, and to its counterparts in any other batches."""

        def apply(first: Any, *rest: Any) -> Any:
            if isinstance(first, dict):
                return {name: function(first[name], *(each[name] for each in rest)) for name in first}
            return None if first is None else function(first, *rest)

        return Batch._make(map(apply, self, *others))

    def arrays(self) -> Arrays:
        """Each array under its stored name."""
        named = zip(_STORED.split(), self[1:-1], strict=True)
        return nest(state=self.state, next_state=self.next_state) | {k: v for k, v in named if v is not None}

    @classmethod
    def open(cls, arrays: Arrays) -> "Batch":
        fields: list[Any] = [under("state", arrays), *map(arrays.get, _STORED.split())]
        return cls._make([*fields, under("next_state", arrays)])


def by_time(steps: Sequence[Batch], count: int) -> Batch:
    """Batches in which so many copies take turns, as one that is indexed by time and copy."""
    return steps[0].map(lambda *rows: np.concatenate(rows).reshape(-1, count, *rows[0].shape[1:]), *steps[1:])


def minibatches(steps: Batch, span: int, size: int, epochs: int, rng: np.random.Generator) -> Batch:
    """What a loss needs of the steps, shuffled anew for each epoch. Each `span` steps stay together."""
    count = len(steps.action) // span
    each = min(max(size // span, 1), count)
    pieces = np.concatenate([rng.permutation(count)[: count - count % each] for _ in range(epochs)])
    starts = span * pieces.reshape(-1, each)
    rows = (starts[..., None] + np.arange(span)).reshape(len(starts), -1)
    discount = steps.discount if steps.next_state else None
    needed = Batch(
        {}, *steps[1:3], discount, first=steps.first, weight=steps.weight, next_state=steps.next_state
    )
    state = {
        name: column.take(starts if name == HIDDEN else rows, axis=0) for name, column in steps.state.items()
    }
    return needed.map(lambda column: column.take(rows, axis=0))._replace(state=state)


def shifted(batches: Batch, most: int, rng: np.random.Generator) -> Batch:
    """With each state's images to be moved at random, by up to so many pixels each way."""

    def moved(state: dict[str, Any]) -> dict[str, Any]:
        return state and state | {SHIFT: rng.integers(-most, most + 1, (*batches.action.shape, 2))}

    return (
        batches._replace(state=moved(batches.state), next_state=moved(batches.next_state))
        if most
        else batches
    )
